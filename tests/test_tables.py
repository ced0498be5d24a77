"""From several runs to a paper's table, with a classifier of one's own beside them."""

import shutil
import sys

import numpy as np
import pytest
import torch
from making import TINY, refusal, results, rows, run
from scipy import stats

from datamodules.episodes import Sampler, Shape
from fsl_baselines.evaluation.result import Result
from fsl_baselines.evaluation.summary import summarise
from metalab import scoring

OWN = """
class Nearest:
    def __init__(self, sign=1):
        self.sign = sign

    def __call__(self, support, support_labels, query):
        return self.sign * query @ support.mT

class Labels:
    def __call__(self, support, support_labels, query):
        return (query @ support.mT).argmax(dim=-1)
"""


@pytest.fixture(scope="module")
def sweep(tmp_path_factory, photos):
    folder, data = tmp_path_factory.mktemp("sweep"), ["data=folder", f"data.root={photos}", "data.image_size=16"]
    run("train", "-m", *TINY, *data, "model.generations=1,2", "seed=0,1", f"output_dir={folder}")
    return folder


@pytest.mark.parametrize("listed", [True, False])
def test_a_sweeps_own_folders_are_swept_and_gathered(sweep, tmp_path, listed):
    runs = ",".join(map(str, sorted(sweep.iterdir()))) if listed else sweep / "*"
    settings = [
        f"checkpoint={runs}",
        "model=metalab,bavardage",
        "episode.shot=1,2",
        "episodes=10",
        f"output_dir={tmp_path}",
    ]
    assert "--multirun" in refusal("evaluate", *settings)
    run("evaluate", "--multirun", *settings)
    assert len(list(tmp_path.glob("*/results.json"))) == 16
    shown = run("gather", f"runs={tmp_path}", "reference=bavardage")
    found = rows(tmp_path / "summary.csv")
    assert {row["method"] for row in found} == {
        f"{model} on labnet, model.generations={count}" for model in ("metalab", "bavardage") for count in (1, 2)
    }
    assert [row["seeds"] for row in found] == ["2"] * 8
    assert sum(bool(row["paired_difference"]) for row in found) == 6
    assert "minus bavardage on labnet, model.generations=1" in shown


def test_a_checkpoint_is_embedded_once_for_any_classifier(trained, tmp_path, empty_cache, monkeypatch):
    calls, embed_store = [], scoring.embed_store
    monkeypatch.setattr(scoring, "embed_store", lambda *given: calls.append(1) or embed_store(*given))
    common = ["evaluate", "-m", f"checkpoint={trained}", "episodes=10", "episode.shot=1,2"]
    run(*common, "model=metalab,tim", f"output_dir={tmp_path / 'a'}")
    assert len(calls) == 1
    for file in empty_cache.glob("embeddings/*.pt"):
        file.write_bytes(file.read_bytes()[:-99])
    run(*common, "model=metalab,tim", f"output_dir={tmp_path / 'b'}")
    assert len(calls) == 2
    assert all(
        results(each)["accuracy"] == results(tmp_path / "b" / each.name)["accuracy"]
        for each in (tmp_path / "a").iterdir()
    )

    content = torch.load(shutil.copy(trained / "best.ckpt", tmp_path))
    content["state_dict"]["network.encoder.last_block.0.weight"][0] += 0.1
    torch.save(content, tmp_path / "best.ckpt")
    run("evaluate", f"checkpoint={tmp_path / 'best.ckpt'}", "episodes=10", f"output_dir={tmp_path / 'c'}")
    assert len(calls) == 3


def test_a_class_of_ones_own_is_evaluated_and_audited(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [each for each in sys.path if each])
    (tmp_path / "my_file.py").write_text(OWN)
    common = [f"checkpoint={trained}", "episodes=30"]
    run("evaluate", "-m", *common, "model=my_file.Nearest", "model.sign=1,-1", "output_dir=own")
    run("evaluate", *common, "model=prototype", "output_dir=plain")
    own, reversed_ = (results(tmp_path / f"own/model.sign={sign}") for sign in (1, -1))
    assert own["accuracy"] == pytest.approx(results(tmp_path / "plain")["accuracy"], abs=0.2) != reversed_["accuracy"]
    assert "PASS" in run("audit", *common, "model=my_file.Nearest")
    assert "[episodes, queries, ways]" in refusal("evaluate", *common, "model=my_file.Labels")
    assert "no class my_file.Absent" in refusal("evaluate", *common, "model=my_file.Absent")
    assert "no class absent.Class" in refusal("evaluate", *common, "model=absent.Class")
    assert "'typo'" in refusal("evaluate", *common, "model=my_file.Nearest", "model.typo=1")


def write(folder, scores, seed=0, shot=1, **facts):
    sampler = Sampler(dict.fromkeys("abcde", 20), Shape(shot=shot), seed, "test")
    Result.write(folder, sampler, torch.tensor(scores), **{"dataset": "d", "training_seed": seed, "recipe": {}} | facts)


def test_intervals_are_over_seeds_and_differences_within_each_setting(tmp_path):
    scores = np.random.default_rng(0).random((2, 2, 3, 6))  # model, shots, seed, episode
    for model, shots, seed in np.ndindex(2, 2, 3):
        write(
            tmp_path / f"{model}{shots}{seed}", scores[model, shots, seed], seed, 1 + shots, model=["a", "b_&"][model]
        )
    write(tmp_path / "again", scores[0, 0, 0, :2], model="a")
    write(tmp_path / "apart", scores[0, 0, 0], model="c", pretrained=True, training_seed=None)
    text = summarise(tmp_path, tmp_path, "a")
    found = {(row["model"], row["shot"]): row for row in rows(tmp_path / "summary.csv")}
    for shots in (0, 1):
        row, (first, second) = found["b_&", str(1 + shots)], 100 * scores[:, shots].mean(axis=2)
        for key, interval, means in (
            ("accuracy", "ci95", second),
            ("paired_difference", "paired_ci95", second - first),
        ):
            expected = means.mean(), stats.t.ppf(0.975, 2) * stats.sem(means)
            assert (float(row[key]), float(row[interval])) == pytest.approx(expected)
    assert found["a", "1"]["episodes"] == "18"
    assert (found["c", "1"]["paired_difference"], found["c", "1"]["seeds"]) == ("", "1")
    assert text.index("b_&") < text.index("On a pretrained backbone") < text.index("| c ")
    assert r"b\_\& & " in (tmp_path / "summary.tex").read_text()


def test_results_on_other_episodes_are_not_paired(tmp_path):
    write(tmp_path / "a", [0.1, 0.2], seed=0, model="a")
    write(tmp_path / "b", [0.1, 0.3], seed=1, model="b")
    assert "minus" not in summarise(tmp_path, tmp_path)
