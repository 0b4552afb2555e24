"""A compiled ggml as a black box, and the rows that encoders are compared on."""

import ctypes
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]

CODES = {
    "q1_0": 41, "iq1_s": 19, "tq1_0": 34, "iq1_m": 29, "tq2_0": 35, "iq2_xxs": 16, "iq2_xs": 17, "iq2_s": 22,
    "q2_K": 10, "iq3_xxs": 18, "iq3_s": 21, "q3_K": 11, "iq4_xs": 23, "mxfp4": 39, "nvfp4": 40, "iq4_nl": 20,
    "q4_0": 2, "q4_K": 12, "q4_1": 3, "q5_0": 6, "q5_K": 13, "q5_1": 7, "q6_K": 14, "q8_0": 8, "q8_1": 9, "q8_K": 15,
}


def pointer(array):
    return None if array is None else array.ctypes.data_as(ctypes.c_void_p)


class Type:
    def __init__(self, library, name):
        self.library, self.name, self.code = ctypes.CDLL(library), name, CODES[name]
        self.len, self.bytes = self.library.ggml_blck_size(self.code), self.library.ggml_type_size(self.code)
        self.library.ggml_quantize_init(self.code)

    def encode(self, rows, weights=None):
        if weights is None and self.library.ggml_quantize_requires_imatrix(self.code) & 1:
            weights = np.ones(rows.shape[1], "f4")
        blocks = np.zeros(rows.size // self.len * self.bytes, "u1")
        if self.name in ("q8_1", "q8_K"):
            # ggml_quantize_chunk() refuses these.
            encode = getattr(self.library, f"quantize_row_{self.name}_ref")
            encode(pointer(rows), pointer(blocks), ctypes.c_int64(rows.size))
        else:
            extents = map(ctypes.c_int64, (0, *rows.shape))
            self.library.ggml_quantize_chunk(self.code, pointer(rows), pointer(blocks), *extents, pointer(weights))
        return blocks

    def decode(self, blocks):
        if self.name == "q8_1":
            # ggml has no decoder for it. Without its sum, a block is one of Q8_0.
            return Type(self.library._name, "q8_0").decode(np.delete(blocks.reshape(-1, 36), [2, 3], 1).ravel())
        values = np.zeros(blocks.size // self.bytes * self.len, "f4")
        decode = getattr(self.library, f"dequantize_row_{self.name}")
        decode(pointer(blocks), pointer(values), ctypes.c_int64(values.size))
        return values

    def error(self, rows, blocks, weights=None):
        """The weighted RMS error, over the weighted RMS of the rows."""
        rows, weights = rows.astype("f8"), 1 if weights is None else weights
        errors = rows - self.decode(blocks).reshape(rows.shape)
        return np.sqrt((weights * errors**2).sum() / (weights * rows**2).sum())


def samples(shape, size=0.02):
    """Normal rows, rows from Student's t with 3 degrees of freedom, and log-normal weights for their columns."""
    random = np.random.default_rng(1)
    rows = {"normal": random.standard_normal(shape), "heavy": random.standard_t(3, shape)}
    weights = random.lognormal(size=shape[1]).astype("f4")
    return {kind: (size * values).astype("f4") for kind, values in rows.items()}, weights
