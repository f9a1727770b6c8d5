"""A step that runs out of memory after its pass, while it hands out the tokens, advances every row or none."""

import json
import os
import subprocess
import sys

import pytest

from support.generation import finish, start

PROMPTS = [[5 + row] * 256 for row in range(16)]
SEARCHES = [{"max_new_tokens": 2}, {"max_new_tokens": 2, "num_beams": 2}]

# Takes all the free memory, gives some back and tries the step, with more each time until it succeeds.
SCRIPT = """
import json, resource, sys
import ortgen as og
model, limits = og.Model(sys.argv[1], threads=1), resource.getrlimit(resource.RLIMIT_AS)
prompts, searches = json.load(sys.stdin)

def step_with(generator, spare):
    ballast, count = [None] * 500_000, 0
    resource.setrlimit(resource.RLIMIT_AS, (0, limits[1]))
    try:
        for size in (1 << 16, 520):
            try:
                while True:
                    ballast[count] = bytes(size)
                    count += 1
            except MemoryError:
                pass
        while spare and count:
            count, spare = count - 1, spare - 1
            ballast[count] = None
        generator.generate_next_token()
        return True
    except MemoryError:
        return False
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)

for search in searches:
    params = og.GeneratorParams(model)
    params.set_search_options(**search)
    generator, failures = og.Generator(model, params), 0
    generator.append_tokens(prompts)
    while not step_with(generator, int(1.3**failures)):
        failures += 1
        assert generator.token_count() == len(prompts[0])
        generator.get_logits()
    generator.generate_next_token()
    print(json.dumps([failures, [generator.get_sequence(row).tolist() for row in range(len(prompts))]]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
@pytest.mark.skipif("ORTGEN_SANITIZED" in os.environ, reason="a sanitizer aborts where operator new would throw")
def test_the_step_can_be_taken_again(int4, tiny_int4):
    command, given = [sys.executable, "-c", SCRIPT, tiny_int4], json.dumps([PROMPTS, SEARCHES])
    result = subprocess.run(command, input=given, capture_output=True, text=True, timeout=120, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    for search, line in zip(SEARCHES, result.stdout.splitlines(), strict=True):
        failures, sequences = json.loads(line)
        generator = start(int4, PROMPTS, **search)
        finish(generator)
        assert failures > 0
        assert sequences == [generator.get_sequence(row).tolist() for row in range(len(PROMPTS))]
