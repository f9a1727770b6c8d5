"""Decoding, resampling and the log-mel features."""

import contextlib
import io
import os
import sys
import tempfile
import wave
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ortgen import ArgumentError
from ortgen.media.audio import open_audio
from ortgen.media.log_mel import log_mel
from support.damage import damage_header
from support.fuzzing import check_cases
from support.whisper import RATE, tone, write_audio


def read(audio, sample_rate=None):
    with open_audio(audio, sample_rate) as stream:
        return np.concatenate([np.zeros(0, np.float32), *stream.blocks])


def assert_is_tone(samples, level=0.4):
    """Two seconds at 440 Hz. A lossy codec may add a little at either end."""
    assert samples.dtype == np.float32
    assert abs(len(samples) - 2 * RATE) < RATE // 10
    spectrum = np.abs(np.fft.rfft(samples[RATE // 2 :][:RATE])) * 2 / RATE
    assert spectrum.argmax() == 440
    assert spectrum.max() == pytest.approx(level, rel=0.1)


@pytest.mark.parametrize(
    ("name", "codec", "rate", "layout"),
    [
        ("a.wav", "pcm_s16le", 8000, "mono"),
        ("a.wav", "pcm_u8", 22050, "stereo"),
        ("a.wav", "pcm_f32le", 16000, "stereo"),
        ("a.flac", "flac", 96000, "7.1"),
        ("a.mp3", "libmp3lame", 44100, "stereo"),
        ("a.m4a", "aac", 48000, "stereo"),
        ("a.ogg", "libopus", 48000, "mono"),
        ("a.webm", "libopus", 48000, "stereo"),
    ],
)
def test_every_format_comes_out_as_16_khz_mono(tmp_path, name, codec, rate, layout):
    channels = {"mono": 1, "stereo": 2, "7.1": 8}[layout]
    path = write_audio(tmp_path / name, np.tile(tone(440, 2, rate)[:, None], channels), rate, codec, layout)
    assert_is_tone(read(path))
    np.testing.assert_array_equal(read(path.read_bytes()), read(str(path)))


@pytest.mark.parametrize("channels", [3, 11])
def test_channels_with_no_layout_are_averaged(tmp_path, channels):
    samples = np.zeros((2 * 11025, channels), np.int16)
    samples[:, -1] = tone(440, 2, 11025) * 32768
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((channels, 2, 11025, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    assert_is_tone(read(tmp_path / "a.wav"), 0.4 / channels)


def test_arrays_of_any_rate_and_either_orientation():
    stereo = np.tile(tone(440, 2, 44100), (2, 1))
    for array in (stereo[0].astype(np.float64), stereo, stereo.T):
        assert_is_tone(read(array, 44100))
    np.testing.assert_array_equal(read(tone(440, 5)), tone(440, 5))
    assert np.abs(read(tone(12000, 1, 48000), 48000)[1000:-1000]).max() < 0.004  # Filtered out, not folded down.


def test_empty_audio(tmp_path):
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
    assert [len(read(audio)) for audio in (b"", np.zeros(0), np.zeros((0, 2)), tmp_path / "a.wav")] == [0] * 4


def test_a_pipe_reads_like_a_file(tmp_path):
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 30 * RATE).astype(np.float32)
    data = write_audio(tmp_path / "a.m4a", noise, codec="aac").read_bytes()  # Its index comes last.
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor(1) as writer:
        writer.submit(pipe.write_bytes, data)
        np.testing.assert_array_equal(read(pipe), read(data))


@pytest.mark.parametrize("kind", [io.BytesIO, tempfile.NamedTemporaryFile, tempfile.SpooledTemporaryFile])
def test_an_open_file_is_read_from_where_it_stands_and_left_open(tmp_path, kind):
    data = write_audio(tmp_path / "a.wav", tone(440, 1)).read_bytes()
    for before in (b"", b"something else"):
        with kind() as file:
            file.write(before + data)
            file.seek(len(before))
            np.testing.assert_array_equal(read(file), read(data))
            assert not file.closed


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("name", "codec"), [("a.wav", "pcm_s16le"), ("a.wav", "pcm_f32le"), ("a.flac", "flac")])
def test_a_damaged_header_gives_samples_or_an_argument_error(tmp_path, name, codec):
    data = write_audio(tmp_path / name, tone(440, 0.1), codec=codec).read_bytes()

    def check(rng):
        with contextlib.suppress(ArgumentError):
            assert np.isfinite(read(damage_header(data, rng))).all()

    check_cases(check, 15)


def test_a_file_that_was_cut_gives_what_it_has(tmp_path):
    data = write_audio(tmp_path / "a.flac", tone(440, 4), codec="flac").read_bytes()
    assert RATE < len(read(data[: len(data) * 3 // 4])) < 4 * RATE


@pytest.mark.parametrize(
    ("audio", "rate", "message"),
    [
        (b"These are words, not sound. " * 50, None, "the data is not audio"),
        ("no/such.wav", None, "cannot read no/such.wav: No such file"),
        (".", None, "Is a directory"),
        (b"RIFF", 8000, "sample_rate is for an array"),
        (np.zeros(10, np.int16), None, "floats from -1 to 1; got int16"),
        (np.zeros((2, 2, 2)), None, r"shape \(2, 2, 2\)"),
        (None, None, "got NoneType"),
        (np.array([0, np.nan]), None, "NaN"),
        (np.zeros(10), 0, "from 1000 to 768000 Hz, not 0"),
        (np.zeros(10), 44.1, "whole number"),
    ],
)
def test_bad_audio(audio, rate, message):
    with pytest.raises(ArgumentError, match=message):
        read(audio, rate)


def test_a_playlist_cannot_name_another_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_audio(tmp_path / "other.wav", tone(440, 1))
    with pytest.raises(ArgumentError, match="is not audio"):
        read(b"ffconcat version 1.0\nfile other.wav\n")


def test_only_files_and_resampling_need_pyav(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    assert len(read(tone(440, 1))) == RATE
    with pytest.raises(ArgumentError, match=r"\[audio\]"):
        read(b"RIFF")


def test_log_mel_puts_a_tone_in_its_band_and_time():
    features = log_mel(np.concatenate([np.zeros(RATE, np.float32), tone(1000, 1)]), 80)
    assert (features.shape, features.dtype) == ((80, 3000), np.float32)
    assert features[:, 150].argmax() == 26  # 1 kHz is 15 of 45.2 mels, and band n peaks at (n + 1) / 81 of them.
    floor = features.max() - 2
    np.testing.assert_allclose(features[:, [*range(98), *range(202, 3000)]], floor, atol=1e-6)
    np.testing.assert_array_equal(log_mel(np.zeros(0, np.float32), 128), np.full((128, 3000), -1.5))
