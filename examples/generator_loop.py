"""Generate a token at a time, with the API of onnxruntime-genai 0.18. Usage: python generator_loop.py [MODEL]"""

import sys

import ortgen as og

model = og.Model(sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct")
tokenizer = og.Tokenizer(model)
prompt = tokenizer.apply_chat_template([{"role": "user", "content": "Why is the sky blue?"}])

params = og.GeneratorParams(model)
params.set_search_options(max_new_tokens=60)
generator = og.Generator(model, params)
generator.append_tokens(tokenizer.encode(prompt))

stream = tokenizer.create_stream()
while not generator.is_done():
    generator.generate_next_token()
    print(stream.decode(generator.get_next_tokens()[0]), end="", flush=True)
print(stream.flush())
