"""Other encoders under LabGNN."""

import shutil

import lightning as L
import pytest
import torch
from making import BRIEF, TINY, refusal, results, run
from torch import nn

import metalab
from datamodules.episodic import EpisodicDataModule
from datamodules.system.errors import UserError
from metalab.checkpoint import Checkpoint
from metalab.models.labnet import COLOUR, LIGHT


def test_resnet12_has_the_usual_layers_and_keeps_light_and_colour_apart():
    encoder = metalab.MetaLab(backbone="resnet12").encoder.eval()
    widths = [layer.out_channels for layer in encoder.modules() if getattr(layer, "kernel_size", None) == (3, 3)]
    assert widths == [64] * 3 + [160] * 3 + [320] * 3 + [640] * 3
    encoder.transform, channels = nn.Identity(), torch.rand(1, 4, 16, 16).repeat(2, 1, 1, 1)
    channels[1, 2:] = 0
    first, second = encoder(channels)
    torch.testing.assert_close(first[:, LIGHT], second[:, LIGHT])
    assert not torch.allclose(first[:, COLOUR], second[:, COLOUR], atol=1e-3)


def test_a_resnet12_is_trained_and_evaluated(photos, tmp_path, trained):
    settings = [*TINY, "data=folder", f"data.root={photos}", "data.image_size=24", "backbone=resnet12"]
    run("train", *settings, f"output_dir={tmp_path / 'run'}")
    run("evaluate", f"checkpoint={tmp_path / 'run'}", "episodes=40", f"output_dir={tmp_path / 'out'}")
    found = results(tmp_path / "out")
    assert (found["accuracy"], found["backbone"], found["pretrained"]) == (
        results(tmp_path / "run")["accuracy"],
        "resnet12",
        False,
    )
    assert "backbone.name=resnet12" in refusal(
        "train", "backbone=labnet", f"output_dir={tmp_path / 'run'}", "resume=true"
    )
    assert "another backbone" in refusal(
        "train", *settings, f"pretrain.reuse={trained}", f"output_dir={tmp_path / 'b'}"
    )
    assert "no pretrained weights" in refusal(
        "fit", f"data.root={photos}", "backbone=resnet12", f"output_dir={tmp_path / 'c'}"
    )


def test_a_graph_on_a_pretrained_backbone_needs_only_its_checkpoint(photos, backbone, tmp_path):
    weights = shutil.copy(backbone[1].partition("=")[2], tmp_path)
    settings, folder = (
        [*BRIEF, "data=folder", f"data.root={photos}", *backbone, f"backbone.weights={weights}"],
        tmp_path / "run",
    )
    assert "already pretrained" in refusal("train", *settings, "pretrain.steps=5", f"output_dir={folder}")
    run("train", *settings, f"output_dir={folder}")
    original, checkpoint = torch.load(weights), Checkpoint.read(folder)
    assert torch.equal(checkpoint.weights["encoder.module.model.stem.0.weight"], original["stem.0.weight"])
    assert checkpoint.image_size == 64
    (tmp_path / "small.pt").unlink()
    run("evaluate", f"checkpoint={folder}", "episodes=40", f"output_dir={tmp_path / 'out'}")
    run("train", f"output_dir={folder}", "resume=true", "overwrite=true")
    for found in (results(folder), results(tmp_path / "out")):
        assert (found["accuracy"], found["pretrained"]) == (results(folder)["accuracy"], True)
    assert results(folder)["accuracy"] > 40


def test_a_module_of_ones_own_may_give_plain_features(photos):
    encoder = nn.Sequential(nn.Conv2d(3, 7, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    network, before = metalab.MetaLab(encoder=encoder, image_size=16), encoder[0].weight.clone()
    data = EpisodicDataModule.from_name(
        "folder", photos, image_size=16, steps=3, validation_episodes=4, test_episodes=20
    )
    for module in (metalab.PretrainModule(network, 16), metalab.EpisodicModule(network, frozen=True)):
        trainer = L.Trainer(max_epochs=1, logger=False, enable_checkpointing=False, enable_progress_bar=False)
        trainer.fit(module, data)
    assert not torch.equal(encoder[0].weight, before)
    assert trainer.test(module, data, verbose=False)[0]["test/accuracy"] > 40
    with pytest.raises(UserError, match="Pool its maps"):
        metalab.MetaLab(encoder=encoder[0]).embed(torch.rand(1, 3, 16, 16))
