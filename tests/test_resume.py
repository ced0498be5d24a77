"""Nothing is lost: kills, signals, overwriting, divergence, and runs on several processes."""

import os
import shutil
import signal
import subprocess
import sys
from unittest import mock

import pytest
import torch
from filelock import FileLock
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.trainer.connectors.accelerator_connector import _AcceleratorConnector
from making import METALAB, TINY, refusal, results, rows, run, save_noise

from datamodules.augment import Augment
from datamodules.batches import ImageBatches
from datamodules.episodes import Shape
from datamodules.episodic import EpisodicDataModule
from datamodules.sources.own import read_folder
from datamodules.store import Store
from metalab.checkpoint import Checkpoint
from metalab.training.episodic import EpisodicModule
from metalab.training.module import NetworkModule
from metalab.training.pretrain import PretrainModule

# Trains as the command does, but saves at every step and signals itself at a given one.
SIGNALLED = """
import os, sys
from metalab.cli import main
from metalab.training import safekeeping
safekeeping._SAVE_EVERY = 0 if sys.argv[3] == "9" else 1000
name, step, number = (sys.argv.pop(1) for _ in range(3))
start = safekeeping.Resumable.on_train_batch_start
def signalling(self, trainer, module, *arguments):
    if (module.stage, trainer.global_step) == (name, int(step)):
        os.kill(os.getpid(), int(number))
    start(self, trainer, module, *arguments)
safekeeping.Resumable.on_train_batch_start = signalling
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
        ("episodic", 3, signal.SIGKILL, 2),
        ("pretrain", 2, signal.SIGINT, 3),
        ("episodic", 2, signal.SIGTERM, 4),
    ],
)
def test_a_stopped_run_resumes_to_the_unbroken_result(trained, settings, tmp_path, stage, step, number, saved):
    arguments = [stage, str(step), str(int(number)), *settings, f"output_dir={tmp_path}"]
    stopped = subprocess.run([sys.executable, "-c", SIGNALLED, *arguments], capture_output=True, text=True)
    assert stopped.returncode == (-9 if number == signal.SIGKILL else 128 + number), stopped.stderr
    progress = Checkpoint.read(tmp_path / "last.ckpt").content
    assert (progress["stage"], progress["global_step"]) == (stage, saved)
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
    monkeypatch.setattr(NetworkModule, "lr_share", lambda self, step, steps: 1.0 if step < 6 else float("nan"))
    assert "no longer finite" in refusal("train", *settings, f"output_dir={tmp_path}")
    for name in ("best.ckpt", "last.ckpt"):
        assert all(weight.isfinite().all() for weight in Checkpoint.read(tmp_path / name).weights.values())
    assert not (tmp_path / "results.json").exists()


def test_one_fp16_overflow_is_left_to_the_loss_scaler_whose_state_is_saved(settings, tmp_path, monkeypatch):
    scaler = torch.amp.GradScaler("cpu", init_scale=64)
    plugin = MixedPrecision("16-mixed", "cpu", scaler)
    monkeypatch.setattr(_AcceleratorConnector, "_check_and_init_precision", lambda self: plugin)
    compute_loss = PretrainModule.compute_loss

    def overflowing(self, images, labels):
        return compute_loss(self, images + (torch.inf if self.global_step == 2 else 0), labels)

    monkeypatch.setattr(PretrainModule, "compute_loss", overflowing)
    run("train", *settings, "episodic.steps=0", f"output_dir={tmp_path}")
    last = Checkpoint.read(tmp_path / "last.ckpt")
    assert last.content["MixedPrecision"]["scale"] == 32
    assert all(weight.isfinite().all() for weight in last.weights.values())


@pytest.mark.parametrize(
    ("module", "remedy"),
    [(PretrainModule, ["pretrain.batch=8"]), (EpisodicModule, ["episodic.batch=1", "resume=true"])],
)
def test_after_running_out_of_memory_a_lower_batch_works_in_the_same_folder(settings, tmp_path, module, remedy):
    with mock.patch.object(module, "compute_loss", side_effect=torch.OutOfMemoryError("CUDA out of memory")):
        assert "lower pretrain.batch" in refusal("train", *settings, f"output_dir={tmp_path}")
    run("train", *settings, *remedy, f"output_dir={tmp_path}")
    assert Checkpoint.read(tmp_path).config[module.stage]["batch"] == int(remedy[0][-1])


def test_a_folder_in_which_another_process_trains_is_refused(settings, tmp_path):
    with FileLock(tmp_path / ".lock"):
        assert "Another process" in refusal("train", *settings, f"output_dir={tmp_path}")


def test_two_processes_train_and_one_writes(trained, settings, tmp_path, empty_cache):
    done = subprocess.run(
        [*METALAB, "train", *settings, "trainer.devices=2"], cwd=tmp_path, capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stderr
    (folder,) = (tmp_path / "runs").iterdir()
    assert done.stdout.count("Written to") == 1
    assert len({file.name.split(".")[-2] for file in folder.glob("tensorboard/events.*")}) == 1  # process numbers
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
    episodic = EpisodicDataModule(stores, Shape(), batch=1, steps=1)
    for batch in (ImageBatches(stores["train"], 8, Augment(), 0), episodic.training_episodes):
        batches = []
        for rank in (0, 1, 0):
            for module in ("batches", "episodic"):
                monkeypatch.setattr(f"datamodules.{module}.rank_and_world", lambda rank=rank: (rank, 2))
            batches.append(batch(0)[0])
        assert torch.equal(batches[0], batches[2])
        assert not torch.equal(batches[0], batches[1])
