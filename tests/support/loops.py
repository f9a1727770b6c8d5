"""The shortest uses of the public API, for tests whose subject is the model rather than the search."""

import ortgen as og


def start(model, prompt, **options):
    params = og.GeneratorParams(model)
    params.set_search_options(**options)
    generator = og.Generator(model, params)
    generator.append_tokens(prompt)
    return generator


def run(generator, count):
    """The first row's next `count` tokens."""
    tokens = []
    for _ in range(count):
        generator.generate_next_token()
        tokens.append(int(generator.get_next_tokens()[0]))
    return tokens


def greedy(model, prompt, count):
    return run(start(model, prompt), count)
