"""Writes the standard's node tests on tensors of numbers with at most five axes, each in a folder of its own.

Usage: python node-cases.py FOLDER
"""

import sys
import warnings
from pathlib import Path
from typing import Any, Iterator

import numpy as np
import onnx
import onnxruntime
from cases import save_values
from onnx.backend.test.case.node import collect_testcases

# Floats of 16, 32 and 64 bits, integers of 8 bits and more, and booleans.
TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13}
RANDOM = {"Bernoulli", "RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike", "Multinomial"}


def operators(graph: onnx.GraphProto) -> Iterator[str]:
    for node in graph.node:
        yield node.op_type
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from operators(attribute.g)


def as_array(value: Any) -> np.ndarray:
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def peer_passes(case: Any, inputs: dict[str, np.ndarray], outputs: list[np.ndarray]) -> bool:
    try:
        results = onnxruntime.InferenceSession(case.model.SerializeToString()).run(None, inputs)
        for got, wanted in zip(results, outputs):
            np.testing.assert_allclose(got, wanted, rtol=case.rtol, atol=case.atol)
    except Exception:
        return False
    return True


def main(root: Path) -> None:
    warnings.simplefilter("ignore")
    onnxruntime.set_default_logger_severity(4)
    for case in collect_testcases(None):
        graph = case.model.graph
        types = [port.type.tensor_type for port in [*graph.input, *graph.output]]
        if not all(of.elem_type in TYPES and len(of.shape.dim) <= 5 for of in types):
            continue
        inputs = {port.name: as_array(value) for port, value in zip(graph.input, case.data_sets[0][0])}
        outputs = [as_array(value) for value in case.data_sets[0][1]]
        used = sorted(set(operators(graph)))
        # These expect the numbers of one generator.
        if RANDOM & set(used) or ("training_dropout" in case.name and "zero_ratio" not in case.name):
            continue
        folder = root / case.name
        folder.mkdir(parents=True)
        onnx.save(case.model, folder / "model.onnx")
        facts = {"operators": used, "rtol": case.rtol, "atol": case.atol}
        save_values(folder, inputs, outputs, {**facts, "peer_passes": peer_passes(case, inputs, outputs)})


main(Path(sys.argv[1]))
