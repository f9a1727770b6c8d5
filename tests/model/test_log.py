"""The log's destinations and its model_* options."""

import pytest

import ortgen as og
from support.generation import start

MODEL_OPTIONS = ("model_input_values", "model_output_shapes", "model_output_values", "model_logits", "ort_lib")


@pytest.fixture
def entries():
    collected = []
    og.set_log_callback(collected.append)
    yield collected
    og.set_log_options(
        enabled=False, ansi_tags=True, value_stats=True, filename="", **dict.fromkeys(MODEL_OPTIONS, False)
    )


@pytest.fixture(scope="module")
def model(tiny_fp32):
    return og.Model(tiny_fp32, threads=1, tuned=False)


@pytest.mark.parametrize(
    ("option", "text"),
    [
        ("model_input_values", "input_ids int64[1, 3] {5 6 7} min=5 max=7 mean=6"),
        ("model_output_shapes", "logits [1, 3, 384]"),
        ("model_output_values", "present.1.value float32[1, 2, "),
        ("model_logits", "float32[1, 384] {"),
    ],
)
def test_each_option_logs_only_its_own_entries(model, entries, option, text):
    og.set_log_options(ansi_tags=False, **{option: True})
    start(model, [5, 6, 7])
    assert not entries
    og.set_log_options(enabled=True)
    start(model, [5, 6, 7])
    assert all(entry.startswith(f"[{option}] ") for entry in entries)
    assert any(text in entry for entry in entries)


def test_ansi_tags_and_value_stats(model, entries):
    og.set_log_options(enabled=True, model_logits=True, value_stats=False)
    start(model, [5])
    assert entries[0].startswith("\033[")
    assert "mean=" not in entries[0]


def test_ort_lib_passes_on_the_runtimes_messages(tiny_fp32, entries):
    og.set_log_options(enabled=True, ort_lib=True)
    og.Model(tiny_fp32, threads=1, tuned=False)
    assert any("ort_lib" in entry and "Initializing session" in entry for entry in entries)


def test_a_file_and_then_stderr(model, entries, tmp_path, capfd):
    og.set_log_options(enabled=True, model_logits=True, filename=tmp_path / "журнал.txt")
    start(model, [5])
    og.set_log_options(filename="")
    start(model, [5])
    assert "model_logits" in capfd.readouterr().err == (tmp_path / "журнал.txt").read_text(encoding="utf-8")
    assert not entries


@pytest.mark.parametrize(
    "bad", [{"verbose": True}, {"hit_eos": 1}, {"filename": 3}, {"filename": "no/such/folder/log"}]
)
def test_a_bad_call_changes_nothing(model, entries, bad):
    with pytest.raises(og.ArgumentError):
        og.set_log_options(enabled=True, model_logits=True, **bad)
    start(model, [5])
    assert not entries


@pytest.mark.usefixtures("entries")
def test_a_failing_callback_does_not_stop_generation(model, monkeypatch):
    failures = []
    monkeypatch.setattr("sys.unraisablehook", lambda failure: failures.append(failure.exc_type))
    og.set_log_callback(lambda entry: 1 / 0)
    og.set_log_options(enabled=True, model_logits=True)
    assert start(model, [5]).token_count() == 1
    assert failures == [ZeroDivisionError]
