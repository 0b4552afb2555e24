"""Puts the models of onnx.R in a folder, and times onnxruntime on them. Prints each name and its median milliseconds.

Usage: python onnx-peer.py FOLDER THREADS
"""

import statistics
import sys
import time
import urllib.request
from pathlib import Path

import numpy as np
import torch
import torchvision
import onnxruntime  # It comes after PyTorch, which may need a newer C++ library than the system's.

folder, threads = Path(sys.argv[1]), int(sys.argv[2])
folder.mkdir(parents=True, exist_ok=True)


def measure(name: str, model: str, inputs: dict[str, np.ndarray]) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(folder / f"{model}.onnx", options)
    times: list[float] = []
    while len(times) < 8 or sum(times) < 1.5:
        start = time.perf_counter()
        session.run(None, inputs)
        times.append(time.perf_counter() - start)
    print(f"{name}\t{1e3 * statistics.median(times[3:]):.3f}")


for kind, file in {"f32": "model", "int8": "model_quantized"}.items():
    if not (folder / f"{file}.onnx").exists():
        address = f"https://huggingface.co/Xenova/all-MiniLM-L6-v2/resolve/main/onnx/{file}.onnx"
        urllib.request.urlretrieve(address, folder / f"{file}.onnx")
    for shape in (1, 16), (8, 128):
        ones = np.ones(shape, np.int64)
        tokens = {"input_ids": np.random.randint(30000, size=shape), "attention_mask": ones, "token_type_ids": 0 * ones}
        measure(f"minilm_{kind}_{shape[0]}x{shape[1]}", file, tokens)

for network in "resnet18", "mobilenet_v3_small":
    image = torch.randn(1, 3, 224, 224)
    if not (folder / f"{network}.onnx").exists():
        model = torchvision.models.get_model(network).eval()
        settings = {"input_names": ["x"], "dynamic_axes": {"x": [0]}, "dynamo": False}
        torch.onnx.export(model, (image,), folder / f"{network}.onnx", **settings)
    measure(network, network, {"x": image.numpy()})
