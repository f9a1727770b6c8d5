"""Rank sentences by how likely the model finds them. Usage: python scoring.py [MODEL]"""

import sys

import ortgen as og

pipeline = og.Pipeline(sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct")
sentences = ["The cat sat on the mat.", "The mat sat on the cat.", "Mat the on sat cat the."]
totals = [float(logprobs.sum()) for logprobs in pipeline.score(sentences)]
for total, sentence in sorted(zip(totals, sentences, strict=True), reverse=True):
    print(f"{total:8.2f}  {sentence}")
