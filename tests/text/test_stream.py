import random

import pytest

import ortgen as og

TEXT = "the dog  said: naïve café, 日本語のテキスト 😀😀👩‍👩‍👧\n\nand \ufffd the end"


def pieces_of(stream, tokens):
    return [*(stream.decode(token) for token in tokens), stream.flush()]


def test_pieces_are_whole_characters(folder):
    tokenizer = og.Tokenizer(folder)
    stream = tokenizer.create_stream()
    pieces = [stream.decode(token) for token in tokenizer.encode(TEXT * 3)]
    assert "".join(pieces) == TEXT * 3
    assert "" in pieces


def test_a_character_comes_with_its_last_byte(folder):
    tokenizer = og.Tokenizer(folder)
    stream = tokenizer.create_stream()
    assert [stream.decode(token) for token in tokenizer.encode("\U0010fffd")][-4:] == ["", "", "", "\U0010fffd"]


@pytest.mark.parametrize("skip_special_tokens", [True, False])
def test_any_tokens_join_to_what_decode_gives(folder, backend, skip_special_tokens):
    tokenizer = og.Tokenizer(folder)
    tokenizer.update_options(skip_special_tokens=skip_special_tokens)
    rng = random.Random(0)
    for _ in range(200):
        tokens = tokenizer.encode(TEXT).tolist()[rng.randrange(9) : rng.randrange(20, 90)]
        for _ in range(rng.randrange(12)):
            noise = rng.choice([[rng.randrange(backend.get_vocab_size())], [2] * rng.randrange(20)])
            place = rng.randrange(len(tokens))
            tokens[place:place] = noise
        assert "".join(pieces_of(tokenizer.create_stream(), tokens)) == tokenizer.decode(tokens)


def test_context_keeps_the_leading_space(folder):
    tokenizer = og.Tokenizer(folder)
    prompt, whole = tokenizer.encode("over the"), tokenizer.encode("over the dog")
    assert "".join(pieces_of(tokenizer.create_stream(context=prompt), whole[len(prompt) :])) == " dog"


def test_stop_strings_cut_as_a_search_of_the_whole_text_does(folder):
    tokenizer = og.Tokenizer(folder)
    rng = random.Random(1)
    for _ in range(300):
        text, *stops = ("".join(rng.choices(["the", " ", "h", "日", "😀"], k=k)) for k in (25, 2, 3, 4))
        text = "a" + text
        matches = [(text.find(stop) + len(stop), text.find(stop), i) for i, stop in enumerate(stops) if stop in text]
        _, start, index = min(matches, default=(None, len(text), None))
        stream = tokenizer.create_stream(stop=stops)
        assert "".join(pieces_of(stream, tokenizer.encode(text))) == text[:start]
        assert stream.stop_index == index


def test_only_a_possible_stop_string_is_held_back(folder):
    tokenizer = og.Tokenizer(folder)
    stream = tokenizer.create_stream(stop="dog!")
    assert "".join(stream.decode(token) for token in tokenizer.encode("the dog")) == "the "
    assert stream.flush() == "dog"


def test_bad_input_leaves_the_stream_usable(folder):
    tokenizer = og.Tokenizer(folder)
    with pytest.raises(ValueError, match="stop string 1 is empty"):
        tokenizer.create_stream(stop=["a", ""])
    with pytest.raises(ValueError, match="stop"):
        tokenizer.create_stream(stop=[3])
    stream, tokens = tokenizer.create_stream(), tokenizer.encode("\U0010fffd")
    del tokenizer
    for token in tokens[:-1]:
        stream.decode(token)
    for bad, message in [
        (-1, "-1 is outside"),
        (10**6, "outside the vocabulary"),
        ([5, 6], "one token"),
        (1.5, "float"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            stream.decode(bad)
    assert stream.decode(tokens[-1:]) == "\U0010fffd"


@pytest.mark.parametrize(
    ("stop", "expected"),
    [
        ("<s>", "the fox."),
        ("<s>\n", "the fox."),
        ("fox.<s>", "the "),
        (".<s>\nd", "the fox"),
        ("<s", "the fox."),
        (".\nd", "the fox"),  # over the token, as the text reads
        ("<s>x", None),
        ("s>", None),  # from inside the token, which is not text
    ],
)
def test_a_stop_string_may_spell_a_special_token(folder, backend, stop, expected):
    tokenizer = og.Tokenizer(folder)
    tokens = tokenizer.encode("the fox.\ndog").tolist()
    place = next(n for n in range(len(tokens)) if backend.decode(tokens[:n]) == "the fox.")
    stream = tokenizer.create_stream(stop=["never", stop])
    text = "".join(pieces_of(stream, [*tokens[:place], 1, *tokens[place:]]))
    assert (text, stream.stop_index) == (("the fox.\ndog", None) if expected is None else (expected, 1))
