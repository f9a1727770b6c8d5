import pytest

import ortgen as og
from support.vision import FAMILIES, make_vision_model


@pytest.fixture(scope="session")
def vision_folders(tmp_path_factory):
    """By family, converted at fp32. Each one's checkpoint is beside it."""
    return {family: make_vision_model(tmp_path_factory.mktemp(family), family) for family in FAMILIES}


@pytest.fixture(params=FAMILIES)
def family(request):
    return request.param


@pytest.fixture
def folder(vision_folders, family):
    return vision_folders[family]


@pytest.fixture(scope="session")
def smol(vision_folders):
    return og.Pipeline(vision_folders["idefics3"], threads=1)
