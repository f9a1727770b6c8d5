"""SubRip and WebVTT: their syntax, and cues that can be read."""

import io
import re

import av
import pytest

import ortgen as og

SPEECH = (
    "Every morning the baker opened his shop before the sun was up, and the smell of fresh bread filled the street. "
    "The children walked to school along the water throwing stones and telling stories about the old bridge."
    " Nobody knew."
)


def cues_of(srt):
    """As FFmpeg reads them."""
    with av.open(io.BytesIO(srt.encode()), format="srt") as container:
        packets = [packet for packet in container.demux() if packet.size]
        return [(one.pts / 1000, (one.pts + one.duration) / 1000, bytes(one).decode()) for one in packets]


def timed(text, step=0.3, pause_before=None):
    """A transcript in segments of ten words, which take no notice of the sentences."""
    words, clock = [], 0
    for word in text.split():
        clock += 5 * (word == pause_before)
        words.append(og.Word(round(clock, 3), round(clock := clock + step, 3), word, 1))
    groups = [words[first : first + 10] for first in range(0, len(words), 10)]
    segments = [og.Segment(one[0].start, one[-1].end, " ".join(word.text for word in one), one) for one in groups]
    return og.Transcript(text, "en", segments, clock)


def test_cues_follow_clauses_and_not_segments():
    assert cues_of(timed(SPEECH).to_srt())[:2] == [
        (0, 3.6, "Every morning the baker opened\nhis shop before the sun was up,"),
        (3.6, 6.3, "and the smell of fresh\nbread filled the street."),
    ]


@pytest.mark.parametrize(("line_length", "step"), [(42, 0.3), (42, 1.5), (16, 0.3), (200, 0.3)])
def test_cues_are_short_and_lie_on_their_words(line_length, step):
    transcript = timed(SPEECH, step, pause_before="stones")
    words = iter([word for segment in transcript.segments for word in segment.words])
    for start, end, text in cues_of(transcript.to_srt(line_length)):
        own = [next(words) for _ in text.split()]
        assert (start, end, text.split()) == (own[0].start, own[-1].end, [word.text for word in own])
        assert end - start == pytest.approx(step * len(own))
        assert end - start <= 7
        assert len(text.splitlines()) <= 2
        assert max(map(len, text.splitlines())) <= line_length
    assert not list(words)


def test_without_words_a_cut_is_timed_by_the_text():
    transcript = og.Transcript("", "en", [og.Segment(10, 20, "aaaa bbbb cccc dddd")], 20)
    assert cues_of(transcript.to_srt(4)) == [(10, 15, "aaaa\nbbbb"), (15, 20, "cccc\ndddd")]
    assert cues_of(transcript.to_srt(None)) == [(10, 20, "aaaa bbbb cccc dddd")]
    assert cues_of(transcript.to_srt(2))[0] == (10, 12.5, "aaaa")


def test_a_segment_whose_text_was_edited_shows_that_text():
    segment = og.Segment(1, 2, "Kubernetes rocks", [og.Word(1, 1.5, "Cooper", 1), og.Word(1.5, 2, "Nettie's", 1)])
    assert cues_of(og.Transcript("", "en", [segment], 2).to_srt()) == [(1, 2, "Kubernetes rocks")]


def test_a_script_without_spaces_is_cut_too():
    text = "今日は天気がとてもいいので、子供たちは庭で遊んでいます。" * 3
    cues = cues_of(og.Transcript("", "ja", [og.Segment(0, 18, text)], 18).to_srt())
    lines = [line for *_, cue in cues for line in cue.splitlines()]
    assert lines == ["今日は天気がとてもいいので、", "子供たちは庭で遊んでいます。"] * 3


@pytest.mark.parametrize("line_length", [0, 201, 4.5, "42"])
def test_a_bad_line_length(line_length):
    with pytest.raises(og.ArgumentError, match="line_length"):
        timed(SPEECH).to_vtt(line_length)


def test_markup_is_broken_across_lines_too():
    assert "<\u2060font\nb>" in og.Transcript("", "en", [og.Segment(0, 1, "<font b>")], 1).to_srt(5)


def test_subtitles():
    segments = [og.Segment(0, 1.5, "a <b> &\n\nc"), og.Segment(3599.999, 3661.02, "x --> y")]
    transcript = og.Transcript("", "en", segments, 4000)
    assert transcript.to_srt() == (
        "1\n00:00:00,000 --> 00:00:01,500\na <\u2060b> & c\n\n2\n00:59:59,999 --> 01:01:01,020\nx -> y\n\n"
    )
    assert transcript.to_vtt() == (
        "WEBVTT\n\n00:00:00.000 --> 00:00:01.500\na &lt;b&gt; &amp; c\n\n00:59:59.999 --> 01:01:01.020\nx --&gt; y\n\n"
    )


@pytest.mark.parametrize("text", ["<i>a</i> < b >", r"{\an8}a {y:i}b \N", "1 < 2 & 3", "a ---> b ----> c", "a\x1b\0b"])
def test_ffmpeg_reads_a_subrip_cue_as_plain_text(text):
    srt = og.Transcript("", "en", [og.Segment(0, 1, text)], 1).to_srt()
    with av.open(io.BytesIO(srt.encode()), format="srt") as container:
        [cue] = [cue for packet in container.demux() if packet.size for cue in packet.decode()]
    shown = cue.ass.decode().split(",", 8)[-1]  # Markup has become {\...} by now.
    assert not re.search(r"\{\\|\\N", shown)
    assert shown.replace("\u2060", "") == re.sub("-+>", "->", text).replace("\x1b\0", " ")
    assert srt.count("-->") == 1
