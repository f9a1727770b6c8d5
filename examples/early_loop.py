"""Generate a batch with the early API of onnxruntime-genai. Usage: python early_loop.py [MODEL]"""

import sys

import ortgen as og

model = og.Model(sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct")
tokenizer = og.Tokenizer(model)
prompts = ["The capital of France is", "Once upon a time, there was"]

params = og.GeneratorParams(model)
params.set_search_options(max_length=40)
params.input_ids = tokenizer.encode_batch(prompts)
generator = og.Generator(model, params)
while not generator.is_done():
    generator.compute_logits()
    generator.generate_next_token()

for row in range(len(prompts)):
    print(repr(tokenizer.decode(generator.get_sequence(row))))
