"""A damaged image file, or a changed tensor from the processor, is either used or refused with an error of ours."""

import numpy as np
import pytest

import ortgen as og
from ortgen.media.images import open_picture
from support import vision
from support.damage import damage_header
from support.fuzzing import check_cases

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM"])
def test_damaged_files(kind):
    data = vision.encoded(vision.picture(), kind)

    def check(rng):
        try:
            opened = open_picture(damage_header(data, rng, rng.choice([80, len(data)])))
            assert opened.pixels().size == opened.size
            return True
        except og.ArgumentError:
            return False

    check_cases(check, 20, must_work=0 if kind == "PNG" else 0.1)  # Every part of a PNG has a checksum.


def mutate_array(array, rng):
    """A copy with another size, shape or type, or with one odd value."""
    array, action = np.array(array), rng.random()
    axis = rng.randrange(array.ndim)
    if action < 0.5:
        odd = [0, 1, -1, 3, 2**31 - 1, rng.choice(array.ravel())]
        array.flat[rng.randrange(array.size)] = rng.choice(odd + [np.nan, np.inf] * (array.dtype.kind == "f"))
        return array
    if action < 0.75:
        return rng.choice([np.delete(array, 0, axis), array.repeat(2, axis), array.take([], axis)])
    return rng.choice([array.T, array[None], array.ravel(), array.astype(np.float16), array.astype(np.uint8)])


@pytest.mark.parametrize("family", vision.FAMILIES)
def test_mutated_inputs(family, tmp_path):
    folder = vision.make_vision_model(tmp_path, family)
    models = [og.Model(folder, threads=1, tuned=tuned) for tuned in (True, False)]
    images = og.Images.open_bytes(vision.encoded(vision.picture()))
    inputs = dict(models[0].create_multimodal_processor()(f"Hi {vision.MARKERS[family]}!", images=images))

    def check(rng):
        model, name = rng.choice(models), rng.choice(sorted(inputs))
        generator = og.Generator(model, og.GeneratorParams(model))
        try:
            generator.set_inputs(inputs | {name: mutate_array(inputs[name], rng)})
            generator.generate_next_token()
            return True
        except (og.ArgumentError, og.OrtException):
            return False

    check_cases(check, 20, must_work=0.1)
