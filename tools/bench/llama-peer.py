"""Times llama.cpp's decoding, for comparison with inst/examples/generate.R. Prints tokens a second.

Usage: llama-peer.py GGUF THREADS. The prompt has 40 tokens, and 128 more are decoded one by one.
"""
import sys
import time

from llama_cpp import Llama

threads = int(sys.argv[2])
model = Llama(sys.argv[1], n_ctx=256, n_threads=threads, n_threads_batch=threads, flash_attn=True, verbose=False)
model.eval(list(range(100, 140)))
start = time.perf_counter()
for token in range(1000, 1128):
    model.eval([token])
print(f"{128 / (time.perf_counter() - start):.1f}")
