import torch
import torch.nn.functional as F
from making import BRIEF, SMALL, results, run

from datamodules.episodes import Shape
from fsl_baselines.classifiers.prototype import Prototype
from metalab.audit import Audit, audit
from metalab.models.paper import PaperMetaLab

LABELS = torch.arange(10).repeat(20)


def test_the_published_graph_learns_the_position_from_noise_and_is_caught():
    torch.manual_seed(0)
    network, order = PaperMetaLab(3, 1, 1, 24, 8, 8, generations=2), torch.arange(3).repeat(32, 1)
    optimizer = torch.optim.Adam(network.graph.parameters(), 2e-2)
    for _ in range(200):
        support, query = torch.randn(2, 32, 3, 2, 2, 8)
        optimizer.zero_grad()
        sum(network.compute_loss(support, F.one_hot(order).float(), query, order)[0].values()).backward()
        optimizer.step()
    found = audit(network.eval().classify, torch.randn(200, 2, 2, 8), LABELS, Shape(3, 1, 1), any_query_count=False)
    assert found.leaks
    assert found.scores["class order"]["model"].mean > 60
    assert abs(found.scores["shuffled"]["model"].mean - 100 / 3) < 4


def test_a_small_leak_in_a_good_classifier_is_caught():
    torch.manual_seed(0)
    items = torch.randn(10, 16)[LABELS] + torch.randn(200, 16)

    def leaky(support, labels, query):
        return Prototype()(support, labels, query) + 0.1 * F.one_hot(
            torch.arange(query.shape[1]) * 5 // query.shape[1], 5
        )

    assert audit(leaky, items, LABELS, episodes=200).leaks
    assert not audit(Prototype(), items, LABELS, episodes=200).leaks


def test_our_graph_passes(trained, tmp_path):
    assert "PASS" in run("audit", f"checkpoint={trained}", "episodes=40", f"output_dir={tmp_path}")
    conditions = results(tmp_path, "audit.json")["conditions"]
    assert {"class order", "shuffled", "noise, class order", "imbalanced", "one at a time"} <= conditions.keys()
    assert abs(conditions["shuffled"]["model"]["mean"] - results(trained)["accuracy"]) < 1e-6
    assert "prototype" in conditions["shuffled"]


def test_the_leak_experiment_reports_shuffled_accuracy_and_a_failed_audit_exits_with_1(photos, tmp_path, monkeypatch):
    data = ["data=folder", f"data.root={photos}", "data.image_size=24"]
    run("train", "experiment=label_leak", *data, *BRIEF, *SMALL, "episodes=1000", f"output_dir={tmp_path}")
    shuffled = results(tmp_path, "audit.json")["conditions"]["shuffled"]["model"]["mean"]
    assert abs(results(tmp_path)["accuracy"] - shuffled) < 1e-6
    monkeypatch.setattr(Audit, "leaks", True)
    assert "FAIL" in run("audit", f"checkpoint={tmp_path}", "episodes=40", f"output_dir={tmp_path / 'again'}", code=1)
