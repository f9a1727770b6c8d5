"""Decoding, resampling and the log-mel features."""

import contextlib
import io
import os
import socket
import sys
import tempfile
import wave
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest

from ortgen import ArgumentError
from ortgen.media.audio import open_audio
from ortgen.media.log_mel import log_mel
from support.damage import damage_header
from support.fuzzing import check_cases
from support.system import needs_fifo
from support.whisper import RATE, tone, write_audio


def read(audio, sample_rate=None):
    with open_audio(audio, sample_rate) as stream:
        return np.concatenate([np.zeros(0, np.float32), *stream.chunks])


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
        ("a.3gp", "aac", 32000, "mono"),
        ("a.au", "pcm_mulaw", 8000, "mono"),
        ("a.ac3", "ac3", 48000, "stereo"),
        ("a.wv", "wavpack", 44100, "stereo"),
        ("a.tta", "tta", 44100, "stereo"),
        ("a.ts", "mp2", 48000, "stereo"),
        ("a.mpg", "mp2", 44100, "stereo"),
        ("a.avi", "pcm_s16le", 22050, "mono"),
        ("a.flv", "libmp3lame", 44100, "stereo"),
        ("a.voc", "pcm_s16le", 8000, "mono"),
        ("a.wma", "wmav2", 44100, "stereo"),
    ],
)
def test_every_format_comes_out_as_16_khz_mono(tmp_path, name, codec, rate, layout):
    channels = {"mono": 1, "stereo": 2, "7.1": 8}[layout]
    path = write_audio(tmp_path / name, np.tile(tone(440, 2, rate)[:, None], channels), rate, codec, layout)
    assert_is_tone(read(path))
    np.testing.assert_array_equal(read(path.read_bytes()), read(str(path)))


@pytest.mark.parametrize(
    ("header", "speech", "noise"),
    [(b"#!AMR\n", (7, 31), (8, 5)), (b"#!AMR-WB\n", (8, 60), (9, 5))],
    ids=["narrow band", "wide band"],
)
def test_amr_keeps_the_time_of_its_pauses(header, speech, noise):
    """RFC 4867, section 5: each 20 ms is a byte with the frame's type, then that type's number of bytes."""
    rng = np.random.default_rng(0)
    kinds = [speech] * 50 + ([noise] + [(15, 0)] * 9) * 5 + [speech] * 50
    samples = read(header + b"".join(bytes([kind << 3 | 4]) + rng.bytes(size) for kind, size in kinds))
    assert abs(len(samples) - 3 * RATE) < 100
    assert np.abs(samples[:RATE]).max() > 0.01 < np.abs(samples[-RATE:]).max()


@pytest.mark.parametrize("signs", [(1, -1), (1, -0.9), (1, -1, -1, 1)])
def test_an_inverted_channel_does_not_cancel_the_sound(tmp_path, signs):
    samples = tone(440, 2, 44100)[:, None] * np.float32(signs)
    path = write_audio(tmp_path / "a.wav", samples, 44100, layout="stereo" if len(signs) == 2 else "quad")
    for mono in (read(path), read(samples, 44100), read(samples.T, 44100)):
        assert_is_tone(mono)


def test_only_the_inverted_part_of_a_recording_is_turned_back():
    left = tone(440, 24.576)  # Six chunks.
    right = left * np.repeat(np.float32([1, -1, 1]), len(left) // 3)
    np.testing.assert_array_equal(read(np.stack([left, right])), left)


def test_ordinary_stereo_is_the_average_even_where_it_is_briefly_out_of_phase(tmp_path):
    samples = np.random.default_rng(0).uniform(-0.5, 0.5, (2 * 65536 + 2000, 2)).astype(np.float32)
    for brief in (slice(RATE, 2 * RATE), slice(-2000, None)):
        samples[brief, 1] = -samples[brief, 0]
    for audio in (samples, write_audio(tmp_path / "a.wav", samples, codec="pcm_f32le", layout="stereo")):
        np.testing.assert_array_equal(read(audio), (samples[:, 0] + samples[:, 1]) / 2)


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


def test_tags_need_not_be_utf_8(tmp_path):
    clean = write_audio(tmp_path / "a.wav", tone(440, 1)).read_bytes()
    tagged = clean.replace(b"Lavf", "Café".encode("cp1252"))  # the encoder's name
    assert tagged != clean
    np.testing.assert_array_equal(read(tagged), read(clean))


@needs_fifo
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
        (".", None, "Is a directory|Permission denied"),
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


PLAYLISTS = {
    "a.ffconcat": "ffconcat version 1.0\nfile {target}\n",
    "a.m3u8": "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{target}\n#EXT-X-ENDLIST\n",
    "a.m3u": "{target}\n",
    "a.mpd": '<MPD profiles="urn:mpeg:dash:profile:isoff-on-demand:2011" type="static"><Period><AdaptationSet '
    'mimeType="audio/mp2t"><Representation><BaseURL>{target}</BaseURL></Representation></AdaptationSet></Period></MPD>',
    "a.sdp": "v=0\nc=IN IP4 127.0.0.1\nm=audio {port} RTP/AVP 0\n",
    "a.idx": "# VobSub index file, v7\nid: en, index: 0\n",
    "a%d.png": "{target}",
    "a.sbg": "a: 200+10/20\noff: -\nNOW a\n+00:00:01 off\n",
}


@pytest.mark.parametrize("name", PLAYLISTS)
def test_a_playlist_opens_no_other_file_and_no_address(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    write_audio(tmp_path / "other.ts", tone(440, 1), codec="mp2")
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        for target in ("other.ts", f"http://127.0.0.1:{port}/other.ts"):
            (tmp_path / name).write_text(PLAYLISTS[name].format(target=target, port=port), encoding="utf-8")
            if name in ("a.ffconcat", "a.m3u8") and target == "other.ts":  # PyAV by itself would follow them.
                with av.open(name) as container:
                    assert next(container.decode(audio=0)).samples
            for audio in (name, (tmp_path / name).read_bytes()):
                with pytest.raises(ArgumentError, match="is not audio"):
                    read(audio)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize("suffix", ["txt", "sln", "ul", "sw", "g722", "amr", "wma", "gsm", "ts", "ac3", "flac"])
def test_text_and_random_bytes_are_not_audio_under_any_name(tmp_path, suffix):
    for data in (b"These are words, not sound.\n" * 500, np.random.default_rng(0).bytes(20_000)):
        (path := tmp_path / f"a.{suffix}").write_bytes(data)
        with pytest.raises(ArgumentError, match=r"is not audio|no audio track|cannot be decoded"):
            read(path)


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
