"""Writes tests/testthat/fixtures/quant, from the gguf package and, for what that lacks, from a compiled ggml.

Usage: python tools/quant/fixtures.py LIBGGML_BASE

TYPE.bin         512 values as random blocks with finite scales, then as little-endian F32
TYPE-plain.bin   plain.bin as blocks, for the types whose rounding is fixed
rows.bin         4 normal rows of 1024, 4 heavy-tailed ones, and a row of weights
errors.csv       ggml's relative RMS errors on those
"""

import sys

import gguf
import numpy as np

from ggml import CODES, ROOT, Type, samples

folder = ROOT / "tests/testthat/fixtures/quant"
folder.mkdir(parents=True, exist_ok=True)
random = np.random.default_rng(2)
kinds, importance = samples((4, 1024))
np.vstack([*kinds.values(), importance]).tofile(folder / "rows.bin")

# Ties between levels and between extremes, zeros, constants, and scales that F16 rounds to zero.
halves = np.arange(-16, 16) / 2
special = [halves, -halves, np.r_[halves[1:], 127], np.r_[3, -3, halves[2:] / 4], np.r_[-3, 3, halves[2:] / 4]]
special += [np.arange(32) / 2 - (np.arange(32) == 31) / 2, np.zeros(32), np.ones(32), -np.ones(32), halves * 1e-12]
plain = np.vstack([*special, random.standard_t(3, (22, 32)) * 10 ** random.uniform(-5, 2, (22, 1))]).astype("f4")
plain.tofile(folder / "plain.bin")

lines = ["type,normal,heavy,normal_weighted,heavy_weighted"]
for name, code in CODES.items():
    ggml = Type(sys.argv[1], name)
    in_gguf = name not in ("q8_1", "q8_K", "q1_0")
    decode = (lambda blocks: gguf.dequantize(blocks, gguf.GGMLQuantizationType(code))) if in_gguf else ggml.decode
    blocks = []
    while len(blocks) < 512 // ggml.len:
        block = random.integers(0, 256, ggml.bytes, "u1")
        with np.errstate(all="ignore"):
            if np.isfinite(decode(block)).all():
                blocks.append(block)
    blocks = np.concatenate(blocks)
    (folder / f"{name}.bin").write_bytes(blocks.tobytes() + decode(blocks).astype("<f4").tobytes())

    if name in ("q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q8_1"):
        blocks = gguf.quantize(plain, gguf.GGMLQuantizationType(code)) if in_gguf else ggml.encode(plain)
        blocks.tofile(folder / f"{name}-plain.bin")

    cases = [(rows, weights) for weights in (None, importance) for rows in kinds.values()]
    errors = [ggml.error(rows, ggml.encode(rows, weights), weights) for rows, weights in cases]
    lines.append(",".join([name, *(f"{error:.5g}" for error in errors)]))
(folder / "errors.csv").write_text("\n".join(lines) + "\n")

# Neither peer has Q2_0, so its values come from its definition.
scales = np.linspace(-3, 4, 8).astype("<f2")[:, None]
packed = np.random.default_rng(3).integers(0, 256, (8, 16), "u1")
codes = (packed[:, :, None] >> np.arange(0, 8, 2) & 3).reshape(8, 64)
values = (codes - 1).astype("<f4") * scales.astype("<f4")
(folder / "q2_0.bin").write_bytes(np.hstack([scales.view("u1"), packed]).tobytes() + values.tobytes())
