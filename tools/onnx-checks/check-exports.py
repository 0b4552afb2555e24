"""Holds the files of export-cases.R to the standard's checker, and onnxruntime's values for them to ours.

Usage: python check-exports.py FOLDER
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

TYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(bool)": np.bool_}


def check(folder: Path) -> None:
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    case = json.loads((folder / "case.json").read_text())
    ends = np.cumsum([np.prod(shape) for shape in case["shapes"]])[:-1]
    parts = np.split(np.fromfile(folder / "values.bin"), ends)
    values = [part.reshape(shape, order="F") for part, shape in zip(parts, case["shapes"])]
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    inputs = {port.name: value.astype(TYPES[port.type]) for port, value in zip(session.get_inputs(), values)}
    assert list(inputs) == case["names"]
    for got, wanted in zip(session.run(None, inputs), values[len(inputs) :], strict=True):
        assert got.shape == wanted.shape, f"the shape is {got.shape}, not {wanted.shape}"
        scale = np.max(abs(wanted), initial=1, where=np.isfinite(wanted))
        np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-4 * scale)


onnxruntime.set_default_logger_severity(4)
folders = sorted(Path(sys.argv[1]).iterdir())
failures = 0
for each in folders:
    try:
        check(each)
    except Exception as error:
        failures += 1
        print(f"{each.name}: {' '.join(str(error).split())[:300]}")
print(f"onnxruntime gives our values for {len(folders) - failures} of {len(folders)} exported functions.")
sys.exit(failures > 0 or not folders)
