"""Exports models with random weights by both of PyTorch's exporters, and saves onnxruntime's outputs for two shapes.

Usage: python model-cases.py FOLDER [PATTERN]
"""

import re
import shutil
import sys
from pathlib import Path
from typing import Any, Callable

import onnxruntime
import torch
import torchvision
import transformers
from cases import save_values
from torch import nn

# A model, and a function that makes its inputs for a batch and a length.
Case = tuple[nn.Module, Callable[[int, int], tuple[torch.Tensor, ...]]]
SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}


class Wrapped(nn.Module):
    def __init__(self, inner: nn.Module, call: Callable[..., Any]) -> None:
        super().__init__()
        self.inner, self.call = inner, call

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.call(self.inner, *inputs)


def images(batch: int, length: int) -> tuple[torch.Tensor]:
    return (torch.randn(batch, 3, 8 * length, 8 * length),)


def squares(batch: int, _: int) -> tuple[torch.Tensor]:
    return (torch.randn(batch, 3, 32, 32),)


def tokens(batch: int, length: int) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.randint(3, 90, (batch, length)), (torch.arange(length) < length - torch.arange(batch)[:, None]).long()


def unet() -> Case:
    def block(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(2, outputs), nn.SiLU())

    def call(parts: Any, x: torch.Tensor) -> torch.Tensor:
        first = parts[0](x)
        second = parts[1](nn.functional.max_pool2d(first, 2))
        third = parts[2](nn.functional.avg_pool2d(second, 2))
        up = parts[3](torch.cat([second, nn.functional.interpolate(third, scale_factor=2, mode="bilinear")], 1))
        return nn.functional.pixel_shuffle(torch.cat([first, parts[4](up)], 1), 2)

    parts = [block(3, 4), block(4, 8), block(8, 8), block(16, 8), nn.ConvTranspose2d(8, 4, 2, 2)]
    return Wrapped(nn.ModuleList(parts), call), images


def recurrent() -> Case:
    parts = [nn.LSTM(5, 6, 2, batch_first=True, bidirectional=True), nn.GRU(12, 4, batch_first=True)]
    model = Wrapped(nn.ModuleList(parts), lambda parts, x: parts[1](parts[0](x)[0]))
    return model, lambda batch, _: (torch.randn(batch, 7, 5),)


def encoder(kind: str, make: Callable[[int, int], tuple[torch.Tensor, ...]], **settings: Any) -> Case:
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **settings))
    return Wrapped(model, lambda model, *inputs: model(*inputs).last_hidden_state), make


def decoder() -> Case:
    config = transformers.LlamaConfig(vocab_size=99, num_key_value_heads=2, **{**SMALL, "num_hidden_layers": 1})

    def call(model: Any, ids: torch.Tensor, mask: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> Any:
        cache = transformers.DynamicCache([(keys, values)])
        return model(ids, mask, past_key_values=cache).logits, cache.layers[0].keys

    def make(batch: int, length: int) -> tuple[torch.Tensor, ...]:
        past = [torch.randn(batch, 2, length + 1, 8) for _ in range(2)]
        return tokens(batch, length)[0], tokens(batch, 2 * length + 1)[1].flip(1), *past

    return Wrapped(transformers.LlamaForCausalLM(config), call), make


def sound(batch: int, length: int) -> tuple[torch.Tensor]:
    return (torch.randn(batch, 100 * length),)


MODELS: dict[str, Callable[[], Case]] = {
    "resnet": lambda: (torchvision.models.resnet18(), images),
    "mobilenet": lambda: (torchvision.models.mobilenet_v3_small(), images),
    "shufflenet": lambda: (torchvision.models.shufflenet_v2_x0_5(), images),
    "unet": unet,
    "recurrent": recurrent,
    "bert": lambda: encoder("bert", tokens, vocab_size=99, **SMALL),
    "deberta": lambda: encoder("deberta-v2", tokens, vocab_size=99, relative_attention=True, **SMALL),
    "vit": lambda: encoder("vit", squares, image_size=32, patch_size=8, **SMALL),
    "swin": lambda: encoder("swin", squares, image_size=32, embed_dim=8, depths=[2, 2], num_heads=[2, 2], window_size=4),
    "convnext": lambda: encoder("convnext", images, hidden_sizes=[8, 8, 16, 16], depths=[1, 1, 1, 1]),
    "wav2vec2": lambda: encoder("wav2vec2", sound, conv_dim=[8] * 7, **SMALL),
    "decoder": decoder,
}


def export(name: str, is_dynamo: bool, root: Path) -> None:
    torch.manual_seed(1)
    model, make = MODELS[name]()
    first, second = make(2, 8), make(3, 12)
    names = [f"input{position}" for position in range(len(first))]
    varying = [[axis for axis in range(a.dim()) if a.shape[axis] != b.shape[axis]] for a, b in zip(first, second)]
    shapes = tuple({axis: torch.export.Dim.AUTO for axis in axes} for axes in varying)
    settings: dict[str, Any] = {"dynamic_axes": dict(zip(names, varying)), "opset_version": 17}
    if is_dynamo:
        settings = {"dynamic_shapes": (shapes,) if isinstance(model, Wrapped) else shapes}
    folders = [root / f"{name}-{'dynamo' if is_dynamo else 'script'}-{shape}" for shape in (1, 2)]
    folders[0].mkdir(parents=True)
    path = folders[0] / "model.onnx"
    torch.onnx.export(model.eval(), first, path, input_names=names, dynamo=is_dynamo, verbose=False, **settings)
    shutil.copytree(*folders)
    session = onnxruntime.InferenceSession(path)
    for folder, tensors in zip(folders, (first, second)):
        inputs = {name: tensor.numpy() for name, tensor in zip(names, tensors)}
        outputs = session.run(None, inputs)
        save_values(folder, inputs, outputs, {"rtol": 1e-3, "atol": 1e-4 * float(abs(outputs[0]).max())})


for model_name in filter(re.compile((sys.argv[2:] or [""])[0]).search, MODELS):
    # The newer exporter fails on this one.
    for dynamo in (False,) if model_name == "swin" else (False, True):
        export(model_name, dynamo, Path(sys.argv[1]))
