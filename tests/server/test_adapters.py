"""`serve --adapter`: a request's model chooses the adapter."""

import pytest

from ortgen.cli import main
from support.oracle import NumpyLlama
from support.peft import merged, write_peft
from support.server import serve

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client, of plain completions

PROMPT = "The quick brown fox jumps"


def test_a_request_chooses_its_adapter(served_model, tiny_checkpoint, tiny_oracle, vocabulary, tmp_path):
    folders = {name: write_peft(tmp_path / f"rank=5 {name}", tiny_checkpoint, seed) for seed, name in enumerate("ab")}
    oracles = {name: NumpyLlama(merged(folder, tiny_checkpoint)) for name, folder in folders.items()}
    oracles[str(served_model)] = tiny_oracle
    with serve(served_model, *(f"--adapter={name}={folder}" for name, folder in folders.items())) as server:
        assert {model.id for model in server.client.models.list()} == set(oracles)
        chats = set()
        for name, oracle in oracles.items():
            settings = {"model": name, "max_tokens": 6, "temperature": 0}
            reply = server.client.completions.create(prompt=PROMPT, **settings)
            assert (reply.model, reply.choices[0].text) == (
                name,
                vocabulary.decode(oracle.greedy(vocabulary.encode(PROMPT).ids, 6)),
            )
            chat = server.client.chat.completions.create(messages=[{"role": "user", "content": "Hello"}], **settings)
            chats.add(chat.choices[0].message.content)
        assert len(chats) == 3


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["a=x", "a=y"], "names 'a' twice"),
        (["a=./absent"], "./absent is not a PEFT adapter"),
        (["x"], "sql=./sql-lora"),
    ],
)
def test_a_bad_adapter_option_is_explained(served_model, capsys, values, message):
    try:
        status = main(["serve", str(served_model), "--port", "0", *(f"--adapter={value}" for value in values)])
    except SystemExit as stop:
        status = stop.code
    assert (bool(status), message in capsys.readouterr().err) == (True, True)
