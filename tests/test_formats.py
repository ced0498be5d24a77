"""What users stored with a release opens in every later one. The files in stored/ are never made again."""

import shutil
from pathlib import Path

import pytest
import torch
from making import refusal, results, run

import metalab
from datamodules.system.hardware import Hardware
from fsl_baselines.backbones.backbone import BACKBONE
from fsl_baselines.identifier import IDENTIFIER, Identifier
from metalab.checkpoint import CHECKPOINT, Checkpoint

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
    assert CHECKPOINT.read(tmp_path / "last.ckpt")["global_step"] == 6


def test_a_trained_version_1_graph_gives_its_own_answers_through_lightning_too():
    images = (torch.arange(40 * 3 * 16 * 16).view(40, 3, 16, 16) ** 2 // 997 % 256).byte()
    episode = images[:6], torch.tensor([0, 1, 1, 2, 2, 2]), images[6:]
    expected, file = (
        torch.tensor(results(STORED / "later_v1", "expected.json")["logits"]),
        STORED / "later_v1/last.ckpt",
    )
    for model in (metalab.load(file, "cpu"), metalab.EpisodicModule.load_from_checkpoint(file, "cpu").eval()):
        torch.testing.assert_close(model(*episode), expected, atol=1e-4, rtol=0)


def test_a_version_1_run_resumes_its_graph_with_its_optimiser(tmp_path):
    file = shutil.copy(STORED / "later_v1/last.ckpt", tmp_path)
    old, new = torch.load(file)["progress"]["optimizer"], Checkpoint.read(file).content["optimizer_states"][0]
    assert new["state"][0]["exp_avg"] == old["state"][0]["exp_avg"] != 0
    run("train", f"output_dir={tmp_path}", "resume=true")
    resumed = Checkpoint.read(file).content
    assert (resumed["global_step"], resumed["EpisodicDataModule"]["step"]) == (44, 44)
    assert resumed["optimizer_states"][0]["state"][0]["step"] == 44


def test_a_version_1_identifier_on_a_runs_labnet():
    (answer,) = metalab.Identifier.load(STORED / "later_v1").predict(STORED / "shell.png", Hardware.choose("cpu", "32"))
    label, *figures = results(STORED / "later_v1", "expected.json")["answer"]
    assert answer.label == label
    assert [answer.probability, answer.similarity] == pytest.approx(figures, abs=1e-3)


def test_a_version_2_checkpoint_gives_its_answers_and_resumes(tmp_path):
    logits = metalab.load(STORED / "checkpoint_v2", "cpu")(IMAGES[:2], torch.arange(2), IMAGES[2:])
    expected = torch.tensor(results(STORED / "checkpoint_v2", "expected.json"))
    torch.testing.assert_close(logits, expected, atol=1e-3, rtol=1e-3)
    shutil.copy(STORED / "checkpoint_v2/last.ckpt", tmp_path)
    run("train", f"output_dir={tmp_path}", "resume=true")
    assert CHECKPOINT.read(tmp_path / "last.ckpt")["global_step"] == 6


def test_a_file_cannot_name_code_to_run(trained, tmp_path):
    content = CHECKPOINT.read(trained)
    content["hyper_parameters"]["network"] = {"name": "os.system", "_target_": "os.system", "command": "true"}
    CHECKPOINT.write(tmp_path / "best.ckpt", content)
    assert "no model called" in refusal("evaluate", f"checkpoint={tmp_path}", f"output_dir={tmp_path / 'out'}")


def test_nor_can_a_run_that_is_resumed(trained, tmp_path):
    content, harm = CHECKPOINT.read(trained / "last.ckpt"), {"_target_": "pathlib.Path.touch", "_args_": ["harm"]}
    content["config"]["model"]["_target_"], content["config"]["trainer"]["profiler"] = "subprocess.Popen", harm
    CHECKPOINT.write(tmp_path / "last.ckpt", content)
    run("train", f"output_dir={tmp_path}", "resume=true")
    config = CHECKPOINT.read(tmp_path / "last.ckpt")["config"]
    assert config["model"]["_target_"] == "metalab.models.metalab.MetaLab"
    assert "profiler" not in config["trainer"]


def test_a_version_1_identifier():
    identifier, (label, similar, unknown, probability) = Identifier.load(STORED / "identifier_v1"), EXPECTED["answer"]
    (answer,) = identifier.predict(STORED / "shell.png", Hardware.choose("cpu", "32"))
    assert (answer.label, answer.unknown) == (label, unknown)
    assert answer.probability == pytest.approx(probability, abs=1e-3)
    assert similar in [identifier.references.photos[closest] for closest, *_ in answer.grounds.similar]


def test_a_version_2_identifier():
    identifier = Identifier.load(STORED / "identifier_v2")
    (answer,) = identifier.predict(STORED / "shell.png", Hardware.choose("cpu", "32"))
    expected = results(STORED / "identifier_v2", "expected.json")
    assert {key: getattr(answer, key) for key in expected} == pytest.approx(expected, abs=1e-3)
    assert len(identifier.references.groups.unique()) == 6
    assert identifier.references.fingerprints["pixels"].tolist() == [24 * 24] * 9


def test_a_version_1_backbone():
    backbone = metalab.Identifier.open_backbone(STORED / "backbone_v1")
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
