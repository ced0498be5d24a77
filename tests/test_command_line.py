"""Configs, help and refusals."""

import resource
import subprocess
import sys
import warnings
from types import SimpleNamespace

import pytest
import torch
from making import METALAB, TINY, make_classes, refusal, results, rows, run
from test_photos import oversized_png

from datamodules.source import DataSource
from datamodules.system.hardware import images_per_chunk
from metalab.cli import COMMANDS
from metalab.cli.arguments import jobs
from metalab.models.factory import create_model
from metalab.settings.configs import options
from metalab.settings.job import Job


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("group", ["data", "model", "backbone", "experiment"])
def test_every_config_composes(group):
    for option in options(group):
        command = "evaluate" if group == "backbone" or "_to_" in option else "train"
        for job in jobs(command, [f"{group}={option}"]):
            data = job.settings.data
            assert data == DataSource.named(data.name)  # which Python users get
            if command == "train":
                inductive = job.settings.model["name"] in (
                    "knn",
                    "prototype",
                    "matching",
                    "logistic",
                    "relation",
                    "maml",
                )
                assert create_model(**job.settings.model).is_transductive != inductive


def test_the_papers_sweeps_run_over_any_dataset():
    ways = [job.settings for job in jobs("train", ["experiment=paper_ways", "data=meta_inat"])]
    assert [(each.model["way"], each.episode.query, each.data.name) for each in ways] == [
        (way, 5, "meta_inat") for way in range(5, 11)
    ]
    assert [job.settings.episode.query for job in jobs("train", ["experiment=paper_queries"])] == [1, 5, 10, 15]
    assert len({job.settings.output_dir for job in jobs("train", ["--multirun", "seed=0,1", "episode.shot=1,5"])}) == 4


@pytest.mark.parametrize("command", COMMANDS)
def test_help_lists_the_settings(command):
    assert "output_dir" in run(command, "--help")
    assert command in run("--help")


def test_help_and_config_errors_do_not_import_torch():
    script = (
        "import sys; from metalab.cli import execute; execute(['fit', '--help']); execute(['train', 'episode.way=0'])"
    )
    subprocess.run([sys.executable, "-c", f"{script}; assert 'torch' not in sys.modules"], check=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trian", "Did you mean train?"),
        ("train data=mini_imagnet", "Did you mean mini_imagenet?"),
        ("train episode.shots=5", "Did you mean episode.shot?"),
        ("train shot=5", "Did you mean episode.shot?"),
        ("train episode.shot=0", "must be positive"),
        ("train episode.query=-1", "episode.query"),
        ("train episode.way=1", "at least 2"),
        ("train episode.way=five", "whole number"),
        ("train episode.way=30", "has 20"),
        ("train episode.shot=60", "Lower episode.way or episode.shot"),
        ("train episode.balance=uneven", "dirichlet"),
        ("train seed=1,2", "--multirun"),
        ("train episodic.class_order=true", "no setting"),
        ("train data=folder", "data.root is not set"),
        ("train data=folder data.root=nowhere", "does not exist"),
        ("train data=folder data.root=.", "no folders of photos"),
        ("train data=stanford_cars", "cannot be downloaded"),
        ("train model=knn", "nothing to train"),
        ("train trainer.max_time=1", "write +trainer.max_time"),
        ("train +episode.shots=1", "Did you mean episode.shot?"),
        ("train model.hidden=wide", "model.hidden must be a whole number"),
        ("train pretrain.rotations=2", "true or false"),
        ("train seed=${sead}", "sead"),
        ("train logger=cvs", "Did you mean csv?"),
        ("train --config-dir nowhere", "is not a folder"),
        ("evaluate +trainer.max_time=1", "runs no Lightning Trainer"),
        ("train resume=true", "needs output_dir"),
        ("evaluate", "Give checkpoint=RUN"),
        ("evaluate checkpoint=.", "holds no checkpoint"),
        ("evaluate model=knn backbone=resnet1", "Did you mean"),
        ("evaluate model=knn backbone=test_byobnet", "could not be downloaded"),
        ("predict checkpoint=.", "needs images="),
        ("study", "needs data.root="),
        ("gather runs=.", "no results"),
    ],
)
def test_a_mistake_gets_one_message(arguments, message):
    assert message in refusal(*arguments.split())


def test_interpolation_and_literal_paths(tmp_path, monkeypatch):
    (odd := tmp_path / "a ${b}, [é]=1").mkdir()
    monkeypatch.setenv("SHOTS", "3")
    arguments = ["data=folder", f"data.root={odd}", "episode.query=${episode.way}", "episode.way=7", "seed=1,2", "-m"]
    shots = "episode.shot='${oc.decode:${oc.env:SHOTS}}'"
    first, second = (job.settings for job in jobs("train", [*arguments, shots, "output_dir=my runs/${data.name}"]))
    assert (first.data.root, first.episode.query, first.episode.shot) == (str(odd), 7, 3)
    assert second.logger["save_dir"] == second.output_dir == "my runs/folder/seed=2"


def test_a_folder_of_ones_own_configs(tmp_path):
    (folder := tmp_path / "my configs, é/experiment").mkdir(parents=True)
    (folder / "mine.yaml").write_text("# @package _global_\ndefaults:\n  - paper_q1\nepisode: {shot: 4}\n")
    (job,) = jobs("train", ["--config-dir", str(folder.parent), "experiment=mine"])
    assert (job.settings.model["shot"], job.settings.episode.query) == (4, 1)


def test_a_schedule_follows_the_device_unless_it_is_one_number():
    job = Job("train", {"data": "cifar_fs", "pretrain.steps.gpu": 7, "episodic.steps": 3})
    assert job.settings.pretrain.steps != 7
    job.device = "gpu"
    assert (job.settings.pretrain.steps, job.settings.episodic.steps) == (7, 3)


def test_any_trainer_argument_logger_and_callback(photos, tmp_path):
    data = ["data=folder", f"data.root={photos}", "data.image_size=16", "output_dir=run"]
    stopping = [
        "callbacks=early_stopping",
        "callbacks.early_stopping.patience=1",
        "+callbacks.early_stopping.min_delta=100",
    ]
    run("train", *TINY, *data, *stopping, "episodic.validations=6", "logger=csv", "+trainer.accumulate_grad_batches=2")
    logged = rows(tmp_path / "run/csv/version_0/metrics.csv")
    assert [row["step"] for row in logged if row["val/accuracy"]] == ["4", "9", "10", "11"]
    assert float(logged[-1]["test/accuracy"]) == pytest.approx(results(tmp_path / "run")["accuracy"])
    last = torch.load(tmp_path / "run/last.ckpt")
    assert (last["global_step"], last["EpisodicDataModule"]["step"]) == (2, 4)
    assert "Did you mean max_time?" in refusal("train", *TINY, *data[:3], "+trainer.maxtime=1")


def test_a_gpu_that_cannot_be_used_is_not_passed_over(trained, monkeypatch):
    def too_old():
        warnings.warn("CUDA initialization: The NVIDIA driver on your system is too old. More", stacklevel=1)
        return False

    monkeypatch.setattr(torch.cuda, "is_available", too_old)
    for command in (["train"], ["evaluate", f"checkpoint={trained}"]):
        assert "too old). Update the NVIDIA driver" in refusal(*command)
    run("evaluate", f"checkpoint={trained}", "episodes=5", "trainer.accelerator=cpu")


def test_chunks_on_the_largest_cards_can_be_indexed_with_31_bits(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=288 << 30))
    assert images_per_chunk(torch.device("cuda"), 84) * 96 * 84**2 < 2**31  # the published LabNet's first maps


def test_an_absent_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "trainer.accelerator=cpu" in refusal("train", "trainer.accelerator=gpu")


def test_files_that_are_no_checkpoint(trained, tmp_path):
    whole = (trained / "best.ckpt").read_bytes()
    torch.save({"state_dict": {}}, tmp_path / "other.ckpt")
    torch.save(torch.nn.Linear(1, 1), tmp_path / "code.ckpt")
    (tmp_path / "text.ckpt").write_text("hello")
    (tmp_path / "cut.ckpt").write_bytes(whole[:5000])
    (tmp_path / "flipped.ckpt").write_bytes(whole[:300] + bytes([whole[300] ^ 1]) + whole[301:])
    for file in tmp_path.glob("*.ckpt"):
        assert "is not a MetaLab checkpoint" in refusal("evaluate", f"checkpoint={file}")


def capped(*arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (3 << 29, 3 << 29))

    done = subprocess.run([*METALAB, *arguments], preexec_fn=cap, capture_output=True, text=True, timeout=120)
    assert "Traceback" not in done.stderr
    assert done.returncode in (1, 2)
    return done.stdout + done.stderr


def test_past_the_limits_the_refusal_needs_little_memory(tmp_path):
    assert "past the limit of 20,000" in capped("train", "episode.query=100000000")
    oversized_png(make_classes(tmp_path / "photos", {"a": 1}) / "a/huge.png")
    assert "limit of 260 megapixels" in capped("inspect", "data.root=photos")


def test_exhausted_memory(photos):
    assert "Out of memory" in capped("train", "data=folder", f"data.root={photos}", "pretrain.batch=20000")


def test_a_normal_run_prints_nothing_of_the_libraries(photos):
    arguments = ["train", *TINY, "data=folder", f"data.root={photos}", "data.image_size=24"]
    done = subprocess.run([*METALAB, *arguments], capture_output=True, text=True, check=True)
    assert [line for line in done.stderr.splitlines() if line.strip() and "%|" not in line] == []
    assert len(done.stdout.splitlines()) == 6
