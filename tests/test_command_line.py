"""Configs, help and refusals."""

import resource
import subprocess
import sys

import pytest
import torch
from making import METALAB, TINY, make_classes, refusal, run
from test_photos import oversized_png

from datamodules.dataset import Dataset
from metalab.checkpoint import NETWORKS, build_network
from metalab.cli import COMMANDS, usage
from metalab.cli.sweep import jobs


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("group", ["data", "model", "backbone", "experiment"])
def test_every_config_composes(group):
    for option in usage.options(group):
        command = "evaluate" if group == "backbone" or "_to_" in option else "train"
        for config in jobs(command, [f"{group}={option}"]):
            assert Dataset(**config["data"]).image_size in (32, 84)
            if command == "train" and config["model"]["name"] in NETWORKS:
                assert list(build_network(config).parameters())


def test_the_papers_sweeps_run_over_any_dataset():
    ways = jobs("train", ["experiment=paper_ways", "data=meta_inat"])
    assert [(job["episode"]["way"], job["episode"]["query"], job["data"]["name"]) for job in ways] == [
        (way, 5, "meta_inat") for way in range(5, 11)
    ]
    assert [job["episode"]["query"] for job in jobs("train", ["experiment=paper_queries"])] == [1, 5, 10, 15]
    assert len({job["output_dir"] for job in jobs("train", ["--multirun", "seed=0,1", "episode.shot=1,5"])}) == 4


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
