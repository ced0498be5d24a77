"""On a small model with random weights, in the layout in which the model hub has BioCLIP."""

import json
import shutil
import sys

import open_clip
import pytest
import torch
from making import make_specimens, refusal, rows, run, specimen
from torchvision.transforms.functional import to_tensor

from fsl_baselines.backbones import bioclip
from fsl_baselines.backbones.pretrained import pretrained

CONFIG = {
    "embed_dim": 24,
    "vision_cfg": {"image_size": 32, "layers": 2, "width": 64, "patch_size": 8},
    "text_cfg": {"context_length": 4, "vocab_size": 49408, "width": 8, "heads": 1, "layers": 1},
}


@pytest.fixture
def weights(tmp_path):
    torch.manual_seed(0)
    (folder := tmp_path / "weights").mkdir()
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": CONFIG}))
    torch.save(open_clip.CLIP(**CONFIG).state_dict(), folder / "open_clip_pytorch_model.bin")
    return folder


def test_the_features_are_open_clips_own(weights, monkeypatch):
    model, preprocess = open_clip.create_model_from_pretrained(f"local-dir:{weights}")
    photo = specimen(0, 0).resize((32, 32))
    expected = model.eval().encode_image(preprocess(photo)[None])
    monkeypatch.setattr(bioclip, "_ARCHITECTURE", "small")
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "small", CONFIG)
    for source in (weights, weights / "open_clip_pytorch_model.bin"):
        torch.testing.assert_close(pretrained("bioclip", weights=str(source)).module(to_tensor(photo)[None]), expected)


def test_an_identifier_on_it_needs_its_weights_no_more(weights, tmp_path):
    photos, model = make_specimens(tmp_path / "photos", {"a": 3, "b": 3}), tmp_path / "model"
    run("fit", f"data.root={photos}", "backbone=bioclip", f"backbone.weights={weights}", f"output_dir={model}")
    shutil.rmtree(weights)
    run("predict", f"checkpoint={model}", f"images={photos}", f"output_dir={tmp_path / 'out'}")
    assert [row["label"] for row in rows(tmp_path / "out/predictions.csv")] == [*"aaabbb"]


def test_it_never_runs_on_random_weights_unasked(weights, uneven, tmp_path, monkeypatch):
    settings = "fit", f"data.root={uneven}", "backbone=bioclip", f"output_dir={tmp_path / 'model'}"
    (weights / "open_clip_pytorch_model.bin").unlink()
    assert "could not be read" in refusal(*settings, f"backbone.weights={weights}")
    assert "could not be downloaded" in refusal(*settings)
    monkeypatch.setitem(sys.modules, "open_clip", None)
    assert "pip install '.[bioclip]'" in refusal(*settings)
