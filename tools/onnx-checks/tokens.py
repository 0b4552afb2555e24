"""Writes texts, and the tokens that PyPI's tokenizers gives for them, as JSON.

Usage: python tokens.py FILE
"""

import json
import random
import sys
from pathlib import Path

from tokenizers import Tokenizer

tokenizer = Tokenizer.from_pretrained("Xenova/all-MiniLM-L6-v2").compile()
random.seed(1)
# Latin, Greek, Cyrillic, Devanagari, punctuation, kana, Chinese, Hangul, wide forms and faces.
blocks = [(1, 0x250), (0x391, 0x3CA), (0x400, 0x460), (0x905, 0x94E), (0x2000, 0x2060), (0x3041, 0x3097)]
blocks += [(0x4E00, 0x4F00), (0xAC00, 0xAD00), (0xFF01, 0xFF5F), (0x1F600, 0x1F640)]
words = ["unaffable", "Don't", "e-mail", "3.14", "[MASK]", "[cls]", " ", "\t", "\u039f\u0394\u039f\u03a3", "x" * 101]
texts = ["", *(Path(__file__).parents[2] / "README.md").read_text().split("\n\n")]
for _ in range(1000):
    parts = [chr(random.randrange(*random.choice(blocks))) for _ in range(8)] + random.choices(words, k=6)
    texts.append("".join(random.sample(parts, len(parts))))
tokens = [list(tokenizer.encode(text, padding=None).ids) for text in texts]
Path(sys.argv[1]).write_text(json.dumps({"texts": texts, "tokens": tokens}))
