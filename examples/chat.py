"""A conversation, streamed. The second turn reuses the first one's KV cache. Usage: python chat.py [MODEL]"""

import sys

import ortgen as og

pipeline = og.Pipeline(sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct")
messages = []
for question in ["Name the largest planet in the solar system.", "What is it made of?"]:
    print(f"> {question}")
    messages.append({"role": "user", "content": question})
    stream = pipeline.stream(messages, max_new_tokens=60)
    for piece in stream:
        print(piece, end="", flush=True)
    reply = stream.completion
    print(f"\n({reply.tokens_cached} of {reply.tokens_in} prompt tokens were cached)")
    messages.append(reply.message)
