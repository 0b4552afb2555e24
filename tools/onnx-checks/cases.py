"""Saves a model with its inputs and its expected outputs, in the form that cases.R reads."""

import json
from pathlib import Path
from typing import Any, Sequence

import numpy as np


def save_values(folder: Path, inputs: dict[str, Any], outputs: Sequence[Any], facts: dict[str, Any]) -> None:
    """The values are doubles in R's order, one tensor after another."""
    arrays = [np.asarray(value) for value in [*inputs.values(), *outputs]]
    with open(folder / "values.bin", "wb") as file:
        for array in arrays:
            file.write(array.astype("<f8").tobytes(order="F"))
    listing = {"names": list(inputs), "shapes": [array.shape for array in arrays], **facts}
    (folder / "case.json").write_text(json.dumps(listing))
