import pytest
from tokenizers import Tokenizer

from support.server import make_served_model, serve


@pytest.fixture(scope="session")
def served_model(tmp_path_factory):
    """It has the weights of `tiny_oracle`."""
    return make_served_model(tmp_path_factory.mktemp("served"))


@pytest.fixture(scope="session")
def vocabulary(served_model):
    return Tokenizer.from_file(str(served_model / "tokenizer.json"))


@pytest.fixture(scope="session")
def server(served_model):
    with serve(served_model, "--max-requests", "24", key="secret") as endpoint:
        yield endpoint
