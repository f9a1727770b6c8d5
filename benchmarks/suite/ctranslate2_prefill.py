"""Print CTranslate2's rate on a 512-token prompt: ctranslate2_prefill.py FOLDER THREADS"""

import json
import random
import sys
import time
from pathlib import Path

import ctranslate2


def main(folder: str, threads: str) -> None:
    generator = ctranslate2.Generator(folder, compute_type="int8", intra_threads=int(threads))
    vocabulary = json.loads(Path(folder, "vocabulary.json").read_text())[100:20_000]
    for length in (8, 512):  # The first warms up.
        prompt = random.Random(0).choices(vocabulary, k=length)
        started = time.perf_counter()
        generator.generate_batch([prompt], max_length=1, include_prompt_in_result=False)
        rate = length / (time.perf_counter() - started)
    print(rate)


if __name__ == "__main__":
    main(*sys.argv[1:])
