"""Prints the tables of docs/quantisation.md. ggml decodes the blocks of both encoders.

Usage: python tools/quant/compare.py LIBGGML_BASE [SIZE [TYPE...]]    SIZE scales the values. Needs numpy and cargo.
"""

import json
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np

from ggml import CODES, ROOT, Type, samples


def build():
    command = "cargo build --release --package ggmlrs-quant --example measure --message-format json-render-diagnostics"
    messages = subprocess.check_output(command.split(), cwd=ROOT / "src/rust").splitlines()
    return next(filter(None, (json.loads(message).get("executable") for message in messages)))


def ours(program, name, rows, weights):
    """The blocks, and the nanoseconds for each value to encode and to decode."""
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, file) for file in ("values", "blocks", "weights")]
        rows.tofile(files[0])
        if weights is not None:
            np.tile(weights, len(rows)).tofile(files[2])
        times = subprocess.check_output([program, name, *files[: 2 if weights is None else 3]])
        return np.fromfile(files[1], "u1"), *map(float, times.split())


def nanoseconds(work, rows):
    return 1e9 * min(timeit.repeat(work, timer=time.thread_time, number=1, repeat=3)) / rows.size


library, size, names = sys.argv[1], float((sys.argv[2:] or [0.02])[0]), sys.argv[3:] or CODES
program, (kinds, importance) = build(), samples((32, 4096), size)
errors = ["| Type | Bits | Normal | Heavy-tailed | Normal, weighted | Heavy-tailed, weighted |", "|---" * 6 + "|"]
speeds = ["| Type | Encode | Encode, weighted | Decode |", "|---" * 4 + "|"]
worst = 0
for name in names:
    ggml = Type(library, name)
    error_cells, speed_cells = [name, f"{8 * ggml.bytes / ggml.len:.3g}"], [name]
    for weights in (None, importance):
        for kind, rows in kinds.items():
            blocks, encoding, decoding = ours(program, name, rows, weights)
            pair = [ggml.error(rows, each, weights) for each in (blocks, ggml.encode(rows, weights))]
            worst = max(worst, pair[0] / pair[1])
            error_cells.append(f"{100 * pair[0]:#.3g} ({100 * pair[1]:#.3g})")
            if kind == "normal":
                speed_cells.append(f"{encoding:.1f} ({nanoseconds(lambda: ggml.encode(rows, weights), rows):.1f})")
    theirs = "none" if name == "q8_1" else f"{nanoseconds(lambda: ggml.decode(blocks), rows):.2f}"
    errors.append(f"| {' | '.join(error_cells)} |")
    speeds.append(f"| {' | '.join(speed_cells)} | {decoding:.2f} ({theirs}) |")
print(*errors, "", *speeds, "", f"Our error is at most {worst:.4f} times ggml's.", sep="\n")
