import os

import pytest
import torch
from hypothesis import settings
from making import TINY, make_classes, run

from fsl_baselines.backbones.backbone import Backbone

os.environ["HF_HUB_OFFLINE"] = "1"  # before anything imports the hub's client, which reads it once
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """No test touches the user's cache."""
    os.environ["METALAB_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("METALAB_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Sixteen classes of twenty shells, enough to split for training."""
    return make_classes(tmp_path_factory.mktemp("photos"), {f"shell {number:02d}": 20 for number in range(16)})


@pytest.fixture(scope="session")
def uneven(tmp_path_factory):
    """Three known classes, two rare ones and one too small for the study, under awkward names."""
    sizes = {"Morum, grande": 30, "<b>é&": 26, "芋螺": 28, "=1+1": 8, "rare": 6, "single": 1}
    return make_classes(tmp_path_factory.mktemp("uneven [1], é"), sizes)


@pytest.fixture(scope="session")
def trained(tmp_path_factory, photos, _own_cache):
    folder = tmp_path_factory.mktemp("trained")
    run("train", *TINY, "data=folder", f"data.root={photos}", "data.image_size=24", f"output_dir={folder}")
    return folder


@pytest.fixture
def colours():
    """A backbone whose features are the pixels, for tests of what is done with them."""
    return Backbone(torch.nn.Flatten(), 12, {})


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    """Settings for a small timm model with random weights, which do tell the shells' colours apart."""
    import timm

    torch.manual_seed(0)
    weights = tmp_path_factory.mktemp("weights") / "small.pt"
    torch.save(timm.create_model("test_convnext").state_dict(), weights)
    return ["backbone.name=test_convnext", f"backbone.weights={weights}", "backbone.image_size=64"]
