"""Nothing is lost: kills, signals, overwriting, divergence, and runs on several processes."""

import os
import shutil
import signal
import subprocess
import sys

import pytest
import torch
from making import METALAB, TINY, refusal, results, rows, run, save_noise

from datamodules.episodes import Shape
from datamodules.episodic import EpisodicDataModule
from datamodules.sources.own import read_folder
from datamodules.steps import WholeClassDataModule
from datamodules.store import Store
from metalab.checkpoint import Checkpoint
from metalab.training.stages import Stage

# Trains as the command does, but saves at every step and signals itself at a given one.
SIGNALLED = """
import os, sys
from metalab.cli import main
from metalab.training import keeper, stages
keeper._SAVE_EVERY = 0 if sys.argv[3] == "9" else 1000
name, step, number = (sys.argv.pop(1) for _ in range(3))
start = stages.Stage.on_train_batch_start
def signalling(self, *arguments):
    if (self.name, self.step) == (name, int(step)):
        os.kill(os.getpid(), int(number))
    start(self, *arguments)
stages.Stage.on_train_batch_start = signalling
main("train")
"""


@pytest.fixture
def settings(photos):
    return [*TINY, "data=folder", f"data.root={photos}", "data.image_size=24"]


def same_weights(first, second):
    torch.testing.assert_close(Checkpoint.read(first).weights, Checkpoint.read(second).weights, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("stage", "step", "number", "saved"),
    [
        ("pretrain", 7, signal.SIGKILL, 7),
        ("episodic", 4, signal.SIGKILL, 4),
        ("pretrain", 2, signal.SIGINT, 3),
        ("episodic", 2, signal.SIGTERM, 3),
    ],
)
def test_a_stopped_run_resumes_to_the_unbroken_result(trained, settings, tmp_path, stage, step, number, saved):
    arguments = [stage, str(step), str(int(number)), *settings, f"output_dir={tmp_path}"]
    stopped = subprocess.run([sys.executable, "-c", SIGNALLED, *arguments], capture_output=True, text=True)
    assert stopped.returncode == (-9 if number == signal.SIGKILL else 128 + number), stopped.stderr
    progress = Checkpoint.read(tmp_path / "last.ckpt").progress
    assert (progress["stage"], progress["step"]) == (stage, saved)
    run("train", f"output_dir={tmp_path}", "resume=true")
    same_weights(tmp_path, trained)
    assert rows(tmp_path / "episodes.csv") == rows(trained / "episodes.csv")


def test_a_run_is_never_overwritten_nor_resumed_with_other_settings(trained, settings, photos, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "run")
    output = f"output_dir={folder}"
    assert "resume=true" in refusal("train", *settings, output)
    assert "already holds a training run" in refusal("evaluate", f"checkpoint={folder}", output)
    assert "data.name=folder" in refusal("train", "data=demo", output, "resume=true")
    assert "model.hidden=8" in refusal("train", "model.hidden=16", output, "resume=true")
    assert "model.name=metalab" in refusal("train", "model=metalab_paper", output, "resume=true")
    moved = shutil.copytree(photos, tmp_path / "moved")
    run("train", f"data.root={moved}", output, "resume=true")
    save_noise(moved / "shell 00/new.png", 0)
    assert "have changed" in refusal("train", output, "resume=true")
    same_weights(folder, trained)


def test_a_non_finite_loss_stops_the_run_and_keeps_the_best(settings, tmp_path, monkeypatch):
    monkeypatch.setattr(Stage, "rate", lambda self: 1.0 if self.step < 6 else float("nan"))
    assert "no longer finite" in refusal("train", *settings, f"output_dir={tmp_path}")
    for name in ("best.ckpt", "last.ckpt"):
        assert all(weight.isfinite().all() for weight in Checkpoint.read(tmp_path / name).weights.values())
    assert not (tmp_path / "results.json").exists()


def test_two_processes_train_and_one_writes(trained, settings, tmp_path, empty_cache):
    done = subprocess.run(
        [*METALAB, "train", *settings, "trainer.devices=2"], cwd=tmp_path, capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stderr
    (folder,) = (tmp_path / "runs").iterdir()
    assert done.stdout.count("Written to") == len(list((folder / "tensorboard").iterdir())) - 1 == 1
    assert len(list(empty_cache.glob("stores/*.u8"))) == 3
    run("evaluate", f"checkpoint={folder}", "episodes=40", f"output_dir={tmp_path}")
    assert rows(tmp_path / "episodes.csv") == rows(folder / "episodes.csv")
    assert results(folder)["accuracy"] != results(trained)["accuracy"]  # the second rank's batches counted


def test_evaluation_under_torchrun_is_exactly_that_of_one_process(trained, tmp_path):
    common = ["evaluate", f"checkpoint={trained}", "episodes=1501"]
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    command = [*torchrun, "-m", "metalab", *common, "trainer.devices=2", f"output_dir={tmp_path / 'two'}"]
    subprocess.run(command, check=True, timeout=200, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    run(*common, f"output_dir={tmp_path / 'one'}")
    assert rows(tmp_path / "two/episodes.csv") == rows(tmp_path / "one/episodes.csv")


def test_ranks_draw_different_batches(photos, monkeypatch):
    stores = {"train": Store(read_folder(photos)["all"], 16)}
    for data in (WholeClassDataModule(stores, batch=8, steps=1), EpisodicDataModule(stores, Shape(), batch=1, steps=1)):
        batches = []
        for rank in (0, 1, 0):
            for module in ("steps", "episodic"):
                monkeypatch.setattr(f"datamodules.{module}.rank_and_world", lambda rank=rank: (rank, 2))
            batches.append(data.batch(0)[0])
        assert torch.equal(batches[0], batches[2])
        assert not torch.equal(batches[0], batches[1])
