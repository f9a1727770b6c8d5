"""Word timestamps: their arithmetic against plain loops, and what counts as a word."""

import itertools
import json
import shutil

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import ortgen as og
from ortgen.cli import main
from ortgen.media.log_mel import log_mel
from ortgen.tasks.speech.alignment import best_path, median_filter
from ortgen.tasks.speech.phrases import Decoded, read_phrases
from ortgen.tasks.speech.transcriber import engine_of
from support.whisper import END, FIRST_TIMESTAMP, PROMPT, RATE, decode_window, tone, write_audio

pytestmark = pytest.mark.skipif(og._core.instruction_sets() == ["portable"], reason="this CPU has no tuned path")
SOUND = np.concatenate([tone(hertz, 1) for hertz in range(200, 1000, 200)])


def plain_median(matrix):
    return np.median(sliding_window_view(np.pad(matrix, ((0, 0), (3, 3)), mode="reflect"), 7, axis=1), axis=2)


def plain_path(scores):
    best = {(-1, -1): (0, [])}
    for row, column in np.ndindex(scores.shape):
        total, path = max(
            best.get(at, (-np.inf, [])) for at in ((row - 1, column - 1), (row - 1, column), (row, column - 1))
        )
        best[row, column] = (total + float(scores[row, column]), path if len(path) > row else [*path, column])
    return best[row, column][1]


def test_the_median_of_every_order():
    rows = np.float32(list(itertools.permutations(range(7))))
    assert (median_filter(rows) == plain_median(rows)).all()


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (12, 60), (30, 8)])
def test_the_best_path(shape):
    scores = np.random.default_rng(0).standard_normal(shape, np.float32)
    assert best_path(scores) == plain_path(scores)


def test_a_window_is_aligned_as_the_oracles_weights_say(whisper, whisper_fp32):
    decoded, _ = decode_window(og.Transcriber(whisper_fp32, threads=1), SOUND, "en", alignment_heads=[(0, 1), (1, 0)])
    tokens = [*PROMPT, *(token for token in decoded.tokens if token < END), END]
    whisper.oracle.logits(whisper.oracle.encode(log_mel(SOUND, 80)), tokens, heads := [])
    weights = [head[:, :200] / head[:, :200].sum(axis=1, keepdims=True) for head in heads[1:3]]
    scores = sum(plain_median((head - head.mean(axis=0)) / head.std(axis=0)) for head in weights)
    assert decoded.boundaries == [320 * column for column in plain_path(scores[len(PROMPT) - 1 : -1])]


@pytest.mark.parametrize(
    "words",
    [[" Hi,", " (Zoë)", " it's", " 3.5", " well-known."], ["你", "好。", "OK", "吗", " ok"], [" 안녕", " 😀", "  x"]],
    ids=["latin", "chinese", "korean"],
)
def test_what_is_a_word(whisper_fp32, words):
    tokens = engine_of(og.Transcriber(whisper_fp32, threads=1)).tokens
    [text] = tokens._tokenizer.vocabulary.encode(["".join(words)], False)
    decoded = Decoded([FIRST_TIMESTAMP, *text], [0.0] * (1 + len(text)), boundaries=range(len(text) + 1))
    _, [phrase] = read_phrases(decoded, tokens, RATE)
    assert [word.text for word in phrase.words] == words
    assert [token for word in phrase.words for token in word.tokens] == text
    assert phrase.words[0].end == len(words[0].rstrip(",").encode())


def with_heads(whisper_fp32, folder, heads):
    shutil.copytree(whisper_fp32, folder)
    settings = json.loads((folder / "generation_config.json").read_text())
    (folder / "generation_config.json").write_text(json.dumps(settings | {"alignment_heads": heads}))
    return og.Transcriber(folder, threads=1)


def test_the_folder_chooses_the_heads(whisper_fp32, tmp_path):
    choices = enumerate([None, [[1, 0], [1, 1]], [[0, 0]]])
    models = [with_heads(whisper_fp32, tmp_path / str(index), heads) for index, heads in choices]
    default, later, other = (model.transcribe(np.tile(SOUND, 7), word_timestamps=True).to_json() for model in models)
    assert default == later != other


@pytest.mark.parametrize("heads", [[[2, 0]], [[0, -1]], [[0]], [0, 1], "all", [[[0], 1]]], ids=str)
def test_heads_that_the_model_lacks(whisper_fp32, tmp_path, heads):
    model = with_heads(whisper_fp32, tmp_path / "model", heads)
    assert model.transcribe(SOUND).text
    with pytest.raises(og.ModelError, match=r"alignment_heads .* a layer below 2"):
        model.transcribe(SOUND, word_timestamps=True)


def test_subtitles_do_without_heads_that_the_model_lacks(whisper_fp32, detector, tmp_path):
    """A model with fewer layers may keep the list of the one that it was distilled from."""
    with_heads(whisper_fp32, folder := tmp_path / "model", [[7, 0]])
    model, audio = og.Transcriber(folder, threads=1, vad_model=detector), write_audio(tmp_path / "a.wav", SOUND)
    command = ["transcribe", folder, audio, "--threads=1", "--vad-model", detector, "-o", tmp_path / "a.srt"]
    assert main(list(map(str, command))) == 0
    assert (tmp_path / "a.srt").read_bytes().decode() == model.transcribe(audio, vad=True).to_srt() != ""


@pytest.mark.parametrize("layout", ["early", "split", "merged"])
def test_every_layout_has_words(whisper_layouts, layout):
    segments = (
        og.Transcriber(whisper_layouts[layout][0], threads=1)
        .transcribe(np.tile(SOUND, 7), word_timestamps=True)
        .segments
    )
    assert segments
    assert all(segment.words for segment in segments)


def test_a_stock_graph_has_no_words_but_can_use_the_voice_detector(whisper_fp32, detector):
    stock = og.Transcriber(whisper_fp32, threads=1, tuned=False, vad_model=detector)
    with pytest.raises(og.ArgumentError, match=r"word timestamps need .*tuned=False"):
        stock.transcribe(SOUND, word_timestamps=True)
    segments = stock.transcribe(np.pad(SOUND, 40 * RATE), vad=True).segments
    assert 39.9 < segments[0].start <= segments[-1].end < 44.1
