"""What users stored with a release opens in every later one. The files in stored/ are never made again."""

from pathlib import Path

import pytest
import torch
from making import refusal, results, run

import metalab
from datamodules.hardware import Hardware
from fsl_baselines.backbones import BACKBONE
from fsl_baselines.identifier import IDENTIFIER, Identifier
from metalab.checkpoint import CHECKPOINT
from metalab.cli.backbones import open_backbone

STORED = Path(__file__).with_name("stored")
EXPECTED = results(STORED, "expected.json")
IMAGES = (torch.arange(4 * 3 * 24 * 24).view(4, 3, 24, 24) ** 2 // 997 % 256).byte()


def test_there_is_an_example_of_each_current_version():
    for kind in (CHECKPOINT, IDENTIFIER, BACKBONE):
        assert kind.read(STORED / f"{kind.name}_v{kind.version}")["version"] == kind.version


@pytest.mark.parametrize("name", ["best.ckpt", "paper.ckpt", "maml.ckpt"])
def test_version_1_checkpoints(name):
    logits = metalab.load(STORED / "checkpoint_v1" / name, "cpu")(IMAGES[:2], torch.arange(2), IMAGES[2:])
    torch.testing.assert_close(logits, torch.tensor(EXPECTED[name]), atol=1e-3, rtol=1e-3)


def test_a_version_1_run_resumes(tmp_path):
    (tmp_path / "last.ckpt").write_bytes((STORED / "checkpoint_v1/last.ckpt").read_bytes())
    run("train", f"output_dir={tmp_path}", "resume=true")
    assert CHECKPOINT.read(tmp_path / "last.ckpt")["progress"]["step"] == 6


def test_a_version_1_identifier():
    (answer,) = Identifier.load(STORED / "identifier_v1").predict(STORED / "shell.png", Hardware.choose("cpu", "32"))
    assert [answer.label, answer.similar_photo, answer.unknown] == EXPECTED["answer"][:3]
    assert answer.probability == pytest.approx(EXPECTED["answer"][3], abs=1e-3)


def test_a_version_1_backbone():
    backbone = open_backbone({"name": str(STORED / "backbone_v1")})
    torch.testing.assert_close(
        backbone.module(torch.nn.functional.interpolate(IMAGES / 255, 32))[0, :4],
        torch.tensor(EXPECTED["features"]),
        atol=1e-3,
        rtol=1e-3,
    )
    assert backbone.classes == ["a", "b"]


def test_a_later_version_is_refused_by_name(tmp_path):
    CHECKPOINT.write(tmp_path / "best.ckpt", {"version": 99})
    assert "Upgrade MetaLab" in refusal("evaluate", f"checkpoint={tmp_path}", f"output_dir={tmp_path / 'out'}")
