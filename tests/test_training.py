"""Training and evaluation, through the commands."""

import shutil
from unittest import mock

import numpy as np
import pytest
import torch
from making import BRIEF, SMALL, TINY, make_classes, refusal, results, rows, run
from PIL import Image
from scipy import stats
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import metalab
from datamodules.contract import one_at_a_time
from datamodules.system.errors import UserError
from fsl_baselines.evaluation.evaluator import accuracies
from metalab.checkpoint import Checkpoint
from metalab.training.module import NetworkModule


def test_a_short_run_learns(tmp_path):
    common = ["model.hidden=24", "model.embedding=32", "data.image_size=24", "episodes=200", "validation_episodes=20"]
    run("train", *common, "pretrain.steps=0", "episodic.steps=0", f"output_dir={tmp_path / 'untrained'}")
    run(
        "train",
        *common,
        "pretrain.steps=120",
        "pretrain.batch=64",
        "episodic.steps=20",
        f"output_dir={tmp_path / 'run'}",
    )
    assert results(tmp_path / "run")["accuracy"] > results(tmp_path / "untrained")["accuracy"] + 15


def test_results_hold_the_interval_over_episodes(trained):
    result, each = results(trained), [float(row["accuracy"]) for row in rows(trained / "episodes.csv")]
    expected = {"episodes": 40, "way": 5, "shot": 1, "query": 15, "balance": "balanced", "dataset": "folder"}
    assert result.items() >= (expected | {"split": "test", "model": "metalab", "seed": 0}).items()
    assert result["accuracy"] == pytest.approx(np.mean(each))
    assert result["ci95"] == pytest.approx(stats.t.ppf(0.975, 39) * stats.sem(each))


def test_the_split_is_recorded_and_shares_no_class(trained):
    classes = results(trained, "classes.json")
    assert len({name for names in classes.values() for name in names}) == sum(map(len, classes.values())) == 16
    assert results(trained)["classes"] == classes["test"]


def test_tensorboard_has_losses_accuracies_speed_and_pictures(trained):
    tags = EventAccumulator(str(trained / "tensorboard")).Reload().Tags()
    losses = [f"episodic_loss/{name}" for name in ("light_edges", "colour_edges", "light_nodes", "prediction")]
    others = ["episodic_accuracy/generation_02", "train/loss", "val/lower", "val/accuracy", "test/accuracy"]
    assert {*losses, *others, "speed/learning_rate", "speed/images_per_second"} <= {*tags["scalars"]}
    assert {*tags["images"]} == {"episode/rgb_L_a_b", "graphs/edges_by_generation"}


def test_a_moved_checkpoint_alone_gives_the_runs_result(trained, tmp_path):
    shutil.copy(trained / "best.ckpt", tmp_path / "my model, v2.ckpt")
    run("evaluate", f"checkpoint={tmp_path / 'my model, v2.ckpt'}", "episodes=40", f"output_dir={tmp_path}")
    assert rows(tmp_path / "episodes.csv") == rows(trained / "episodes.csv")


def test_any_shape_on_any_other_folder_over_all_its_classes(trained, tmp_path):
    root = make_classes(tmp_path / "other", dict.fromkeys("abcdefg", 8), first=40)
    shape = ["episode.way=7", "episode.shot=3", "episode.query=2", "episode.balance=dirichlet"]
    run("evaluate", f"checkpoint={trained}", f"data.root={root}", *shape, "episodes=20", f"output_dir={tmp_path}")
    assert (
        results(tmp_path).items()
        >= {"way": 7, "shot": 3, "query": 2, "split": "all", "classes": list("abcdefg")}.items()
    )


def test_trained_classes_are_left_out_and_the_result_says_so(trained, photos, tmp_path):
    seen = results(trained, "classes.json")["train"]
    root = make_classes(tmp_path / "other", dict.fromkeys([*"abcde", seen[0]], 4), first=40)
    shutil.copytree(photos / seen[1], root / "renamed")
    run("evaluate", f"checkpoint={trained}", f"data.root={root}", "episodes=5", f"output_dir={tmp_path}")
    assert results(tmp_path)["trained_classes_left_out"] == ["renamed", seen[0]]
    assert results(tmp_path)["classes"] == list("abcde")


def test_a_folder_of_uneven_classes_trains(tmp_path):
    root = make_classes(tmp_path / "photos", dict(zip("abcdefghij", [1, 2, 2, 3, 3, 4, 5, 9, 20, 30], strict=True)))
    output = run(
        "train",
        *TINY,
        "data=folder",
        f"data.root={root}",
        "data.image_size=16",
        "episode.way=3",
        f"output_dir={tmp_path}",
    )
    assert "a (1)" in output
    assert results(tmp_path)["query"] < 15


@pytest.mark.parametrize(
    "model",
    [
        [*TINY, "episodic.frozen=false", "pretrain.rotations=true"],
        [*TINY, "trainer.precision=32", "model.colour_space=rgb", "model.groups=1", "model.graphs=colour"],
        [*BRIEF, *SMALL, "model=metalab_paper"],
        [*BRIEF, *SMALL, "model=metalab_paper", "model.loss=equations"],
        [*BRIEF, "model=maml", "model.hidden=8", "model.inner_steps=1"],
        [*BRIEF, "model=maml", "model.hidden=8", "model.inner_steps=1", "model.first_order=true"],
    ],
)
def test_every_network_trains_and_is_evaluated_from_its_checkpoint(photos, tmp_path, model):
    data = ["data=folder", f"data.root={photos}", "data.image_size=24", "episode.query=2"]
    run("train", *model, *data, f"output_dir={tmp_path / 'run'}")
    precision = [each for each in model if each.startswith("trainer.")]
    run("evaluate", f"checkpoint={tmp_path / 'run'}", *precision, "episodes=40", f"output_dir={tmp_path}")
    assert rows(tmp_path / "episodes.csv") == rows(tmp_path / "run/episodes.csv")
    if "model=metalab_paper" in model:
        assert "takes only" in refusal(
            "evaluate", f"checkpoint={tmp_path / 'run'}", "episode.shot=2", f"output_dir={tmp_path / 'other'}"
        )


@pytest.mark.parametrize("model", ["knn", "prototype", "matching", "logistic", "relation"])
def test_baselines_on_frozen_features(photos, backbone, tmp_path, model):
    data = ["data=folder", f"data.root={photos}", "episode.shot=5"]
    run("evaluate", f"model={model}", *backbone, *data, "episodes=50", f"output_dir={tmp_path}")
    assert results(tmp_path)["accuracy"] > (40 if model == "relation" else 60)
    assert results(tmp_path)["split"] == ("test" if model == "relation" else "all")


def test_a_run_as_a_backbone_meets_the_same_episodes(trained, tmp_path):
    """On one query LabGNN is nearest prototype, so on the same episodes the two must be right and wrong together."""
    root = make_classes(tmp_path / "other", dict.fromkeys("abcdefg", 8), first=40)
    shown = []

    def recording(classify, features, sampler, episodes):
        shown.append(sampler[:episodes])
        return accuracies(one_at_a_time(classify), features, sampler, episodes)

    with mock.patch("metalab.evaluation.accuracies", recording):
        common = {"data.root": root, "episodes": 40, "trainer.precision": 32, "episode.query": 3}
        own = metalab.evaluate(common | {"checkpoint": trained, "output_dir": tmp_path / "own"})
        plain = metalab.evaluate(common | {"model": "prototype", "backbone": trained, "output_dir": tmp_path / "plain"})
    np.testing.assert_equal(*shown)
    assert own.episodes == plain.episodes
    assert len({*own.episodes}) > 3


def test_a_sweep_is_gathered_with_paired_differences(trained, photos, tmp_path):
    data = ["data=folder", f"data.root={photos}", "data.image_size=24", f"pretrain.reuse={trained}"]
    run("train", *TINY, *data, "experiment=graph_ablation", f"output_dir={tmp_path}")
    run("gather", f"runs={tmp_path}")
    both, light, colour = rows(tmp_path / "summary.csv")
    assert [row["run"] for row in (both, light, colour)] == [
        f"model.graphs={each}" for each in ("both", "light", "colour")
    ]
    assert float(light["paired_difference"]) == pytest.approx(float(light["accuracy"]) - float(both["accuracy"]))
    assert Image.open(tmp_path / "summary.png").width > 100
    reused, original = (Checkpoint.read(each).weights for each in (tmp_path / both["run"], trained))
    assert all(torch.equal(reused[name], original[name]) for name in original if name.startswith("encoder."))


def test_load_classifies_images_of_any_size(trained):
    model = metalab.load(trained)
    support = torch.randint(256, (3, 3, 1, 1), dtype=torch.uint8, generator=torch.Generator().manual_seed(0)).repeat(
        1, 1, 50, 70
    )
    assert model(support, torch.tensor([1, 0, 2]), support[[2, 0]]).argmax(dim=1).tolist() == [2, 1]
    with pytest.raises(UserError, match="0, 2, 5"):
        model(support, torch.tensor([0, 2, 5]), support)
    with pytest.raises(UserError, match="uint8"):
        model(support / 255, torch.arange(3), support)


@pytest.mark.parametrize(("scores", "best"), [([30, 90, 50, 60], 1), ([30, 40, 70, 60], 2), ([30, 40, 50, 60], 3)])
def test_the_best_network_of_either_stage_is_the_one_tested(photos, tmp_path, monkeypatch, scores, best):
    """Two validations of pre-training, then two of the graph."""
    networks = []

    def scripted(module):
        networks.append({name: weight.clone() for name, weight in module.network.state_dict().items()})
        module.log_dict({"val/accuracy": float(scores[len(networks) - 1]), "val/ci95": 1.0})

    monkeypatch.setattr(NetworkModule, "on_validation_epoch_end", scripted)
    run("train", *TINY, "data=folder", f"data.root={photos}", "data.image_size=16", f"output_dir={tmp_path / 'run'}")
    torch.testing.assert_close(Checkpoint.read(tmp_path / "run").weights, networks[best], atol=0, rtol=0)
    assert results(tmp_path / "run")["validation"]["mean"] == scores[best]
    run("evaluate", f"checkpoint={tmp_path / 'run'}", "episodes=40", f"output_dir={tmp_path}")
    assert rows(tmp_path / "episodes.csv") == rows(tmp_path / "run/episodes.csv")
