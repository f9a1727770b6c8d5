"""Files as cameras and editors save them, and files that are not images."""

import io
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageFile
import pytest

import ortgen as og
from ortgen.media.images import MAX_IMAGES, open_picture
from support.vision import data_url, encoded, picture, user

CLEAN = picture(48, 32)
GREY = CLEAN.convert("L")


def pixels(source):
    opened = open_picture(source)
    assert opened.size == opened.pixels().size
    return np.asarray(opened.pixels()).astype(int)


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "TIFF", "JPEG", "AVIF"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [
        (2, np.fliplr),
        (3, lambda x: np.rot90(x, 2)),
        (5, lambda x: x.swapaxes(0, 1)),
        (6, np.rot90),
        (8, lambda x: np.rot90(x, 3)),
    ],
)
def test_exif_turns_an_image_upright(kind, orientation, stored):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    best = {"JPEG": {"quality": 100, "subsampling": 0}, "AVIF": {"quality": 100, "subsampling": "4:4:4"}}
    data = encoded(PIL.Image.fromarray(stored(np.asarray(CLEAN))), kind, exif=exif, lossless=True, **best.get(kind, {}))
    for source in (data, PIL.Image.open(io.BytesIO(data))):
        assert np.abs(pixels(source) - np.asarray(CLEAN)).max() <= (5 if kind in best else 0)


@pytest.mark.parametrize(
    ("image", "kind", "expected"),
    [
        (CLEAN.convert("CMYK"), "TIFF", CLEAN),
        (CLEAN.convert("RGBA"), "PNG", CLEAN),
        (CLEAN, "BMP", CLEAN),
        (CLEAN, "PPM", CLEAN),
        (CLEAN.quantize(16), "GIF", CLEAN.quantize(16)),
        (CLEAN.quantize(16), "PNG", CLEAN.quantize(16)),
        (GREY, "PNG", GREY),
        (GREY.convert("1"), "PNG", GREY.convert("1")),
        *((PIL.Image.fromarray(np.asarray(GREY) * np.uint16(257)), kind, GREY) for kind in ("PNG", "TIFF", "PPM")),
        (PIL.Image.fromarray((np.asarray(GREY) * np.uint16(257)).astype(">u2")), "TIFF", GREY),
        (PIL.Image.fromarray(np.asarray(GREY) / np.float32(255)), "TIFF", GREY),
    ],
    ids=lambda value: getattr(value, "mode", value),
)
def test_every_kind_of_pixel_becomes_the_same_colour(image, kind, expected):
    for source in (encoded(image, kind), image):
        assert np.array_equal(pixels(source), expected.convert("RGB"))


def test_a_cmyk_jpeg_is_not_inverted():
    assert np.abs(pixels(encoded(CLEAN.convert("CMYK"), "JPEG", quality=100)) - np.asarray(CLEAN)).max() <= 5


def test_what_is_transparent_is_white():
    black, palette = PIL.Image.new("RGBA", (3, 1)), PIL.Image.new("P", (3, 1))
    black.putalpha(PIL.Image.fromarray(np.array([[0, 102, 255]], np.uint8)))
    for source in (encoded(black), encoded(black.convert("LA")), encoded(black, "WEBP", lossless=True)):
        assert pixels(source)[0].tolist() == [[255] * 3, [153] * 3, [0] * 3]
    for source in (palette, palette.convert("RGB"), PIL.Image.fromarray(np.zeros((1, 3), np.uint16))):
        assert (pixels(encoded(source, transparency=(0, 0, 0) if source.mode == "RGB" else 0)) == 255).all()


def test_a_pngs_exif_is_found_after_its_pixels_without_decoding_them(monkeypatch):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    chunk, data = b"eXIf" + exif.tobytes()[6:], encoded(CLEAN.rotate(90, expand=True))
    late = data[:-12] + struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) + data[-12:]
    assert np.array_equal(pixels(late), CLEAN)
    monkeypatch.setattr(PIL.ImageFile.ImageFile, "load", None)
    assert [open_picture(file).size for file in (late, data)] == [(48, 32), (32, 48)]


def test_an_animation_gives_its_first_frame():
    assert np.array_equal(pixels(encoded(CLEAN, save_all=True, append_images=[picture(48, 32, 1)])), CLEAN)


@pytest.mark.parametrize("size", [(1, 1), (200_000, 1), (2, 50_000)])
def test_a_pixel_or_a_strip_gets_an_answer(folder, size):
    reply = og.Pipeline(folder).complete([user(PIL.Image.new("RGB", size, "red"), "Hi")], max_new_tokens=2)
    assert reply.tokens_in < 400 and reply.tokens_out > 0


def test_every_way_of_giving_an_image_gives_the_same_reply(smol, tmp_path):
    (path := tmp_path / "größe 写真.png").write_bytes(encoded(CLEAN))
    wrapped = data_url(CLEAN)[:99] + "\r\n" + data_url(CLEAN)[99:]
    parts = [{"type": "image", "image": source} for source in (CLEAN, path, str(path), encoded(CLEAN))]
    parts += [{"type": "image_url", "image_url": url} for url in ({"url": data_url(CLEAN), "detail": "low"}, wrapped)]
    parts += [{"type": "image", "path": str(path)}, {"type": "image", "image": picture(48, 32, 1)}]
    chats = [[{"role": "user", "content": [part, {"type": "text", "text": "Hi"}]}] for part in parts]
    *same, other = (smol.complete(chat, max_new_tokens=1, return_logits=True).logits for chat in chats)
    assert all(np.array_equal(logits, same[0]) for logits in same)
    assert not np.array_equal(other, same[0])


def png_claiming(width, height):
    """Its pixels are missing, so only a refusal from the header can name the size."""
    data, header = encoded(CLEAN), b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (b"", "is not an image in any of JPEG, PNG"),
        (b"<svg/>", "is not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "is not an image"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (encoded(CLEAN)[:900], "damaged image"),
        (encoded(CLEAN, "JPEG")[:900], "damaged image"),
        (png_claiming(9000, 9000), "is 9000 x 9000, but an image must have from 1 to 80,000,000 pixels"),
        (png_claiming(50_000, 50_000), "more than the 80,000,000 pixels"),
        (png_claiming(2_000_000, 1), "at most 1,000,000 on a side"),
        (PIL.Image.new("RGB", (0, 4)), "is 0 x 4"),
        ("absent.png", "cannot read the image absent.png: No such file"),
        (".", "cannot read the image"),
        ("https://example.org/cat.png", "ortgen fetches none"),
        ("data:image/png;base64,@@@", "not valid base64"),
        ("data:image/svg+xml,<svg/>", "must be in base64"),
        (None, "must be a path, a file's bytes or a PIL image, not NoneType"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_what_is_not_a_usable_image_is_refused_by_its_cause(smol, source, message):
    with pytest.raises(og.ArgumentError, match=message):
        smol.complete([{"role": "user", "content": [{"type": "image", "image": source}]}])


def test_too_many_images_are_refused_before_any_is_read(smol):
    with pytest.raises(og.ArgumentError, match=f"at most {MAX_IMAGES} images; got {MAX_IMAGES + 1}"):
        smol.complete([user(*[Path("absent.png")] * (MAX_IMAGES + 1))])


def test_a_prompt_that_is_too_long_is_refused_before_any_image_is_decoded(smol):
    with pytest.raises(og.ArgumentError, match="with its reply it must fit in 2048"):
        smol.complete([user(*[encoded(CLEAN, "JPEG")[:900]] * MAX_IMAGES)])


def test_without_pillow_text_works_and_an_image_names_the_extra(vision_folders):
    script = """import sys; sys.modules["PIL"] = None
import ortgen
pipeline = ortgen.Pipeline(sys.argv[1])
print(pipeline.complete("Hi", max_new_tokens=2, min_new_tokens=2).tokens_out)
pipeline.complete([{"role": "user", "content": [{"type": "image", "image": b""}]}])"""
    result = subprocess.run([sys.executable, "-c", script, vision_folders["gemma3"]], capture_output=True, text=True)
    assert result.stdout == "2\n" and '".[vision]"' in result.stderr.splitlines()[-1]
