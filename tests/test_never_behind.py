"""LabGNN against nearest prototype, and the episodes that teach it when to trust itself."""

import lightning as L
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import metalab
from datamodules.batches import TrainingLoader, gather
from datamodules.episodes import STRANGER, Sampler, Shape, generator
from datamodules.varied import draw_varied
from fsl_baselines.classifiers.prototype import Prototype
from fsl_baselines.evaluation.evaluator import accuracies
from metalab.checkpoint_audit import on_features
from metalab.models import evidence, query_edges

CLASSES, EACH = 20, 60


def clusters(seed):
    """Embeddings [CLASSES * EACH, 2, 2, 8] of overlapping classes."""
    torch.manual_seed(seed)
    centres = torch.randn(CLASSES, 1, 32)
    return (centres + 1.3 * torch.randn(CLASSES, EACH, 32)).flatten(0, 1)


def network(**options):
    torch.manual_seed(0)
    return metalab.MetaLab(4, 8, 2, **options)


def unit(features):
    return F.normalize(features.unflatten(-1, (2, 2, 8)), dim=-1)


def test_episodic_training_improves_on_the_untrained_graph_and_on_nearest_prototype():
    trained, sizes, features = network(), np.full(CLASSES, EACH), unit(clusters(0))
    trained.embed = lambda embeddings: embeddings
    loader = TrainingLoader(lambda step: gather(features, draw_varied(generator(0, "", step), sizes, Shape(), 4)), 200)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "limit_val_batches": 0}
    trainer = L.Trainer(max_epochs=1, gradient_clip_val=1, accelerator="cpu", **quiet)
    trainer.fit(metalab.EpisodicModule(trained, frozen=True), loader)

    sampler = Sampler(dict.fromkeys(range(CLASSES), EACH), Shape(), 0, "test")
    classifiers = trained.eval().classify, network().eval().classify, on_features(trained, Prototype())
    after, before, plain = (100 * accuracies(each, unit(clusters(1)), sampler, 200).mean() for each in classifiers)
    assert after > before + 5
    assert before > plain - 1


def test_a_lone_query_gets_nearest_prototypes_answer():
    model, features = network().eval(), unit(clusters(0))
    model.graph.confidence.data.fill_(5)
    support, labels, query, _ = gather(features, Sampler(dict.fromkeys("abcdefgh", EACH), Shape(8, 2, 1), 0, "")[:200])
    ours, plain = (each(support, labels, query[:, :1]) for each in (model.classify, on_features(model, Prototype())))
    assert torch.equal(ours.argsort(dim=-1), plain.argsort(dim=-1))


def test_very_many_queries_get_the_same_answers_without_a_matrix_of_all_pairs(monkeypatch):
    model, features = network(node_hidden=4).eval(), unit(clusters(0))
    for parameter in model.graph.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    model.graph.confidence.data.fill_(5)
    episodes = gather(features, Sampler(dict.fromkeys("abcde", EACH), Shape(), 0, "")[:2])[:3]
    dense = model.classify(*episodes)
    monkeypatch.setattr(query_edges, "MAX_DENSE", 10)
    monkeypatch.setattr(query_edges, "_ROWS", 20)
    torch.testing.assert_close(model.classify(*episodes), dense, atol=1e-4, rtol=1e-4)


def test_the_graph_is_told_how_often_its_queries_repeat(monkeypatch):
    monkeypatch.setattr(evidence, "_ROWS", 7)
    queries = unit(clusters(0))[None, ::50]
    for times in (1, 4):
        facts = evidence.overview(queries[:, :2], queries.repeat(1, times, 1, 1, 1), torch.ones(1, 2, 1)).facts
        assert facts[0, -1].exp() == pytest.approx(times)


@pytest.mark.parametrize("sizes", [[100] * 64, [2, 2, 3, 1, 30, 9, 4]])
def test_varied_episodes_are_labelled_rightly_and_keep_to_their_budget(sizes):
    sizes, shapes, strangers = np.array(sizes), set(), 0
    classes = np.repeat(np.arange(len(sizes)), sizes)
    for step in range(200):
        support, support_labels, query, labels = draw_varied(generator(0, "", step), sizes, Shape(), 4)
        assert support.size + query.size <= 4 * Shape().images
        assert not (query[:, :, None] == support[:, None]).any()
        same = classes[query][:, :, None] == classes[support][:, None]
        np.testing.assert_array_equal(same, labels[:, :, None] == support_labels[:, None])
        assert (labels != STRANGER).any(axis=1).all()
        shapes.add((support.shape[1], query.shape[1]))
        strangers += (labels == STRANGER).any()
    assert len(shapes) > 40
    assert strangers > 20
