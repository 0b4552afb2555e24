"""Writes what PyTorch gives for each layer and optimiser, for tests/testthat/test-layers.R and test-array-optimisers.R.

Usage: python tools/torch-fixtures.py tests/testthat/fixtures/torch.json

The inputs are not stored. Both sides make them with `wave`, and the loss is the sum of a result times another wave.
"""
import json
import math
import sys
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, optim

torch.set_default_dtype(torch.float64)
CASES: dict[str, dict] = {}


def wave(number: int, *dims: int) -> Tensor:
    """The dims are R's, so they are reversed here."""
    index = torch.arange(1, math.prod(dims) + 1, dtype=torch.float64)
    return torch.sin(index**2 * 0.37 + number).reshape(dims[::-1])


def listed(x: Tensor) -> list[float]:
    return [float(f"{value:.10g}") for value in x.flatten().tolist()]


def case(name: str, f: Callable[..., Tensor], *shapes: tuple[int, ...]) -> None:
    inputs = [wave(number, *dims).requires_grad_() for number, dims in enumerate(shapes, 1)]
    value = f(*inputs)
    gradients = torch.autograd.grad((value.flatten() * wave(0, value.numel())).sum(), inputs)
    CASES[name] = dict(shapes=shapes, dims=value.shape[::-1], value=listed(value), gradients=list(map(listed, gradients)))


def attention(q: Tensor, k: Tensor, v: Tensor, heads: int, key_heads: int, **settings: object) -> Tensor:
    split = [x.unflatten(-1, (count, -1)).transpose(1, 2) for x, count in [(q, heads), (k, key_heads), (v, key_heads)]]
    return F.scaled_dot_product_attention(*split, enable_gqa=True, **settings).transpose(1, 2).flatten(2)


def rope(x: Tensor, interleaved: bool) -> Tensor:
    heads = x.unflatten(-1, (2, 2, 2))
    pairs = torch.view_as_complex((heads if interleaved else heads.transpose(-1, -2)).contiguous())
    angles = torch.arange(x.shape[1])[:, None, None] * 100.0 ** (-torch.arange(2) / 2)
    turned = torch.view_as_real(pairs * torch.polar(torch.ones_like(angles), angles))
    return (turned if interleaved else turned.transpose(-1, -2)).flatten(2)


def recurrent(kind: type, x: Tensor, weights: list[Tensor], state: object) -> Tensor:
    names = ["weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0"]
    return torch.func.functional_call(kind(3, 2, batch_first=True), dict(zip(names, weights)), (x, state))[0]


def running_statistics(x: Tensor) -> Tensor:
    mean, variance = torch.zeros(3), torch.ones(3)
    F.batch_norm(x.detach(), mean, variance, training=True, momentum=0.3)
    return F.batch_norm(x, mean, variance)


case("dense", F.linear, (3, 2, 2), (3, 4), (4,))
case("embedding", lambda w: F.embedding(torch.tensor([[2, 0], [2, 3]]), w), (3, 4))
case("conv_1d", lambda x, w, b: F.conv1d(x, w, b, 2, 1, 2), (9, 2, 2), (3, 2, 3), (3,))
case("conv_2d", lambda x, w, b: F.conv2d(x, w, b, (1, 2), (1, 0)), (6, 4, 2, 2), (3, 2, 2, 3), (3,))
case("conv_same", lambda x, w: F.conv2d(x, w, padding="same"), (4, 3, 1, 1), (2, 3, 1, 2))
case("conv_groups", lambda x, w: F.conv2d(x, w, groups=2), (4, 3, 4, 1), (2, 2, 2, 6))
case("conv_depthwise", lambda x, w: F.conv2d(x, w, None, 2, 1, groups=3), (5, 4, 3, 2), (3, 3, 1, 3))
case("conv_3d", lambda x, w, b: F.conv3d(x, w, b, (2, 1, 1), 1, groups=2), (3, 2, 4, 2, 2), (2, 2, 3, 1, 2), (2,))
case("transposed_1d", lambda x, w, b: F.conv_transpose1d(x, w, b, 3, 1, 2, 1, 2), (4, 2, 2), (3, 3, 2), (3,))
case("transposed_2d", lambda x, w: F.conv_transpose2d(x, w, None, 2, 1, groups=2), (3, 2, 4, 1), (4, 3, 1, 4))
case("transposed_3d", lambda x, w: F.conv_transpose3d(x, w, None, (2, 1, 1), (1, 0, 0), (1, 0, 0)), (2, 2, 3, 2, 2), (2, 1, 3, 2, 2))
case("max_pool_1d", lambda x: F.max_pool1d(x, 2), (7, 2, 1))
case("max_pool_2d", lambda x: F.max_pool2d(x, 3, 2, 1), (6, 5, 2, 2))
case("max_pool_3d", lambda x: F.max_pool3d(x, 2), (4, 3, 4, 2, 1))
case("mean_pool_1d", lambda x: F.avg_pool1d(x, 3, 2, 1), (7, 2, 1))
case("mean_pool_3d", lambda x: F.avg_pool3d(x, 2, 1, (1, 0, 0)), (3, 2, 3, 1, 2))
case("nearest", lambda x: F.interpolate(x, (2, 7)), (3, 5, 1, 1))
case("linear", lambda x: F.interpolate(x, (3, 2, 5), mode="trilinear"), (3, 3, 2, 1, 1))
case("cubic", lambda x: F.interpolate(x, (5, 3), mode="bicubic", align_corners=True), (4, 3, 1, 2))
for mode in "constant", "reflect", "replicate", "circular":
    case(mode, lambda x: F.pad(x, (2, 1, 0, 1), mode, 0.5 if mode == "constant" else None), (3, 2, 1, 1))
case("layer_norm", lambda x, w, b: F.layer_norm(x, (4,), w, b), (4, 3, 2), (4,), (4,))
case("rms_norm", lambda x, w: F.rms_norm(x, (4,), w, 1e-5), (4, 3), (4,))
case("group_norm", lambda x, w, b: F.group_norm(x, 2, w, b), (3, 4, 2), (4,), (4,))
case("batch_norm", lambda x, w, b: F.batch_norm(x, None, None, w, b, True), (2, 2, 3, 2), (3,), (3,))
case("running", running_statistics, (3, 4))
for name in "relu", "leaky_relu", "elu", "gelu", "silu", "sigmoid", "hardsigmoid", "hardswish":
    case(name, lambda x: getattr(F, name)(4 * x), (8,))
case("gelu_tanh", lambda x: F.gelu(4 * x, approximate="tanh"), (8,))
case("log_softmax", lambda x: F.log_softmax(x, -1), (3, 2))
case("causal", lambda q, k, v: attention(q, k, v, 4, 2, is_causal=True), (8, 3, 2), (4, 3, 2), (6, 3, 2))
case("masked", lambda q, k, v: attention(q, k, v, 1, 1, attn_mask=wave(9, 3, 1, 1, 2) > -0.5), (16, 2, 2), (16, 3, 2), (16, 3, 2))
case("biased", lambda q, k, v, m: attention(q, k, v, 2, 2, attn_mask=m, scale=0.3), (4, 2, 1), (4, 3, 1), (4, 3, 1), (3, 2, 2))
case("rope", lambda x: rope(x, False), (8, 3, 1))
case("rope_interleaved", lambda x: rope(x, True), (8, 3, 1))
case("lstm", lambda x, w, u, b, h, c: recurrent(torch.nn.LSTM, x, [w, u, b, 0 * b], (h[None], c[None])), (3, 4, 2), (3, 8), (2, 8), (8,), (2, 2), (2, 2))
case("gru", lambda x, w, u, b, c: recurrent(torch.nn.GRU, x.flip(1), [w, u, b, c], None).flip(1), (3, 4, 2), (3, 6), (2, 6), (6,), (6,))
case("classes", lambda x: F.cross_entropy(5 * x, torch.tensor([2, 0, 1, 2]), label_smoothing=0.1), (3, 4))
case("shares", lambda x, y: F.cross_entropy(x, y.softmax(-1), reduction="none"), (3, 4), (3, 4))
case("binary", lambda x: F.binary_cross_entropy_with_logits(30 * x, (wave(9, 5) + 1) / 2), (5,))


def path_of(name: str, make: Callable[..., optim.Optimizer], clip: Callable | None = None, schedule: Callable | None = None) -> None:
    """The parameters after twenty steps."""
    a, b = wave(1, 2, 3).requires_grad_(), wave(2, 3).requires_grad_()
    optimiser = make([a, b])
    scheduler = schedule and schedule(optimiser)
    for _ in range(20):
        optimiser.zero_grad()
        ((torch.tanh(a * b[:, None]) - wave(3, 2, 3)) ** 2).sum().backward()
        if clip:
            clip([a, b])
        optimiser.step()
        if scheduler:
            scheduler.step()
    PATHS[name] = listed(torch.cat([a.flatten(), b]))


PATHS: dict[str, list[float]] = {}
path_of("sgd", lambda p: optim.SGD(p, 0.1), lambda p: torch.nn.utils.clip_grad_value_(p, 0.2))
path_of("momentum", lambda p: optim.SGD(p, 0.05, 0.9, weight_decay=0.1))
path_of("nesterov", lambda p: optim.SGD(p, 0.05, 0.8, nesterov=True), schedule=lambda o: optim.lr_scheduler.StepLR(o, 6, 0.5))
path_of("adam", lambda p: optim.Adam(p, 0.05, weight_decay=0.1), lambda p: torch.nn.utils.clip_grad_norm_(p, 0.5))
path_of("adamw", lambda p: optim.AdamW(p, 0.05, (0.8, 0.95)), schedule=lambda o: optim.lr_scheduler.CosineAnnealingLR(o, 20, 0.01))
path_of("rmsprop", lambda p: optim.RMSprop(p, momentum=0.5))

with open(sys.argv[1], "w") as file:
    json.dump(dict(layers=CASES, optimisers=PATHS), file, separators=(",", ":"))
