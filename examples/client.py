"""OpenAI's client (`pip install openai`) against `ortgen serve MODEL`. Usage: python client.py [URL]"""

import os
import sys

import openai

url = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:7216/v1"
client = openai.OpenAI(base_url=url, api_key=os.environ.get("ORTGEN_API_KEY", "none"))
model = client.models.list().data[0].id
messages = [{"role": "user", "content": "Why is the sky blue?"}]
for chunk in client.chat.completions.create(model=model, messages=messages, max_tokens=60, temperature=0, stream=True):
    print(chunk.choices[0].delta.content or "", end="", flush=True)
print()
