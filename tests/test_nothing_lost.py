"""Output folders and the cache: one writer, no result replaced unasked, no leftovers, and a limit."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from filelock import FileLock
from making import make_specimens, noise, refusal, results, rows, run

from datamodules.sources.torch_dataset import read_dataset
from datamodules.store import Store


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file() and file.name != ".lock"}


@pytest.mark.parametrize("command", ["evaluate", "audit", "gather", "inspect", "study", "predict"])
def test_no_result_is_replaced_unasked(command, trained, uneven, backbone, tmp_path):
    settings = {
        "evaluate": [f"checkpoint={trained}", "episodes=5"],
        "audit": [f"checkpoint={trained}", "episodes=30"],
        "gather": [f"runs={trained}"],
        "inspect": [f"data.root={uneven}"],
        "study": [f"data.root={uneven}", *backbone, "splits=1"],
        "predict": [f"checkpoint={trained}", f"support={uneven}", f"images={uneven / 'single'}"],
    }[command] + [f"output_dir={tmp_path}"]
    run(command, *settings)
    for name in (written := [name for name in contents(tmp_path) if not name.startswith(".")]):
        (tmp_path / name).unlink()
    for name in written:  # each alone is enough
        (tmp_path / name).write_text("someone's work")
        assert "overwrite=true" in refusal(command, *settings)
        assert (tmp_path / name).read_text() == "someone's work"
        (tmp_path / name).unlink()
    (tmp_path / written[0]).write_text("someone's work")
    run(command, *settings, "overwrite=true")
    assert contents(tmp_path)[written[0]] != b"someone's work"


def test_a_finished_runs_test_stands(trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "run")
    before, settings = contents(folder), [f"output_dir={folder}", "resume=true"]
    assert "tested on 40 episodes" in refusal("train", *settings, "episodes=5")
    assert contents(folder) == before
    assert f"{results(folder)['accuracy']:.2f}" in run("train", *settings)
    assert contents(folder)["results.json"] == before["results.json"]
    assert "already holds a training run" in refusal("train", f"output_dir={folder}", "overwrite=true")
    run("train", *settings, "episodes=5", "overwrite=true")
    assert results(folder)["episodes"] == 5


def test_a_second_writer_is_refused(backbone, tmp_path):
    root, model = make_specimens(tmp_path / "photos", {"a": 2, "b": 2}), tmp_path / "model"
    run("fit", f"data.root={root}", *backbone, f"output_dir={model}")
    with FileLock(model / ".lock"):
        for command in (["fit", f"data.root={root}", "resume=true"], ["train"], ["inspect", f"data.root={root}"]):
            assert "Another process" in refusal(*command, f"output_dir={model}")


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the next command in that folder clears it")
def test_a_killed_writer_leaves_nothing(tmp_path):
    script = """
import os, pathlib, sys
from datamodules.system.atomic import atomic_write
with atomic_write(pathlib.Path(sys.argv[1], "identifier.pt")) as file:
    file.write(bytes(100_000))
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path], check=False).returncode == -9
    assert not list(tmp_path.iterdir())


def test_output_inside_the_photo_folder_is_never_a_class(tmp_path, backbone, monkeypatch):
    monkeypatch.chdir(root := make_specimens(tmp_path, {"a": 2, "b": 2}))
    monkeypatch.setenv("METALAB_CACHE", str(root / "cache"))
    for more in ([], ["output_dir=out"], ["output_dir=a"]):
        run("inspect", "data.root=.", *more)
    run("fit", "data.root=.", *backbone, "output_dir=model")
    assert "Note" not in run("inspect", "data.root=.", "output_dir=last")
    assert [(row["class"], row["photos"]) for row in rows(root / "last/classes.csv")] == [("a", "2"), ("b", "2")]


def test_a_cache_that_cannot_be_written_is_named(uneven, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("METALAB_CACHE", str(tmp_path / "file/cache"))
    assert "METALAB_CACHE" in refusal("inspect", f"data.root={uneven}", f"output_dir={tmp_path / 'out'}")


def test_the_cache_drops_what_was_used_least_recently(empty_cache, monkeypatch):
    def store(seed):
        return Store(read_dataset([(noise(seed, 256), 0)]), 256)  # 197 kB

    monkeypatch.setenv("METALAB_CACHE_GB", "0.0005")
    first, second, _, third = map(store, (1, 2, 1, 3))
    assert [each.path.exists() for each in (first, second, third)] == [True, False, True]
    np.testing.assert_array_equal(second[np.zeros(1, int)][0].permute(1, 2, 0), noise(2, 256))
