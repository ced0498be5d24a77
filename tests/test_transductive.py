"""The transductive classifiers, against plain restatements of one episode."""

import pytest
import torch
import torch.nn.functional as F
import yaml

from datamodules.episodes import Sampler, Shape
from fsl_baselines.classifiers import laplacian_shot
from fsl_baselines.classifiers.alpha_tim import AlphaTim
from fsl_baselines.classifiers.bavardage import Bavardage
from fsl_baselines.classifiers.prototype import Prototype
from fsl_baselines.classifiers.pt_map import PtMap
from fsl_baselines.evaluation.evaluator import accuracies
from metalab.models.factory import create_model
from metalab.settings.configs import config_text

NAMES = ["soft_kmeans", "tim", "alpha_tim", "laplacian_shot", "pt_map", "bavardage"]


def clusters(seed=0):
    source, labels = torch.Generator().manual_seed(seed), torch.arange(20).repeat_interleave(40)
    return 0.65 * torch.randn(20, 32, generator=source)[labels] + torch.randn(800, 32, generator=source), labels


def episode():
    features = F.normalize(clusters()[0]).view(20, 40, -1)[:3]
    return features[:, :2].flatten(0, 1), torch.arange(3).repeat_interleave(2), features[:, 2:9].flatten(0, 1)


def logits(classify, *parts):
    return classify(*(each[None] for each in parts))[0]


@pytest.mark.parametrize("name", NAMES)
def test_each_beats_nearest_prototype_and_its_config_has_its_defaults(name):
    classify, sampler = create_model(name), Sampler(dict.fromkeys(range(20), 40), Shape(), 0, "test")
    assert repr(create_model(**yaml.safe_load(config_text(f"model/{name}")))) == repr(classify)
    ours, plain = (accuracies(each, clusters()[0], sampler, 40).mean() for each in (classify, Prototype("cosine")))
    assert ours > plain + 0.04


@pytest.mark.parametrize("name", NAMES)
def test_one_query_under_inference_mode(name):
    with torch.inference_mode():
        support, labels, query = episode()
        assert logits(create_model(name), support, labels, query[:1]).isfinite().all()


def test_alpha_tim_minimises_its_papers_loss():
    (support, labels, query), alpha = episode(), 2 + (7 - 2) / 4
    weights = support.view(3, 2, -1).mean(dim=1).requires_grad_()
    optimizer = torch.optim.Adam([weights], 1e-3)
    for _ in range(20):
        known, probs = (-7.5 * torch.cdist(each, weights) ** 2 for each in (support, query))
        probs = probs.softmax(dim=1)
        information = ((probs**alpha).sum(dim=1).mean() - (probs.mean(dim=0) ** alpha).sum()) / (alpha - 1)
        optimizer.zero_grad()
        (F.cross_entropy(known, labels) - information).backward()
        optimizer.step()
    found = logits(AlphaTim(2, 7, 15, 20, 1e-3, 1), support, labels, query)
    torch.testing.assert_close(
        found.softmax(1), (-7.5 * torch.cdist(query, weights) ** 2).softmax(1), atol=1e-3, rtol=0
    )


def test_pt_map_gives_every_class_an_equal_share():
    support, labels, query = episode()
    shares = logits(PtMap(0.5), support, labels, query[:12]).softmax(dim=1).sum(dim=0)
    torch.testing.assert_close(shares, torch.full((3,), 4.0), atol=0.05, rtol=0)


def test_laplacian_shot_finds_the_same_neighbours_a_few_rows_at_a_time(monkeypatch):
    query = episode()[2]
    monkeypatch.setattr(laplacian_shot, "chunk_size", lambda *_: 4)
    found = laplacian_shot.LaplacianShot(3)._nearest(query[None])[0].T
    assert torch.equal(found, torch.cdist(query, query).argsort(dim=1)[:, 1:4])


def test_bavardage_is_its_papers_step_with_the_projection():
    classify = Bavardage(steps=1, start_steps=1, most_scale=5).fit(*clusters(1))
    support, labels, query = episode()
    known, new = (F.normalize(each - classify.mean) for each in (support, query))
    probs = (-10 * torch.cdist(new, known.view(3, 2, -1).mean(dim=1)) ** 2).softmax(dim=1)
    whitened = torch.cat([known, new]) @ torch.linalg.cholesky(classify.whitening)
    counts = (weights := torch.cat([F.one_hot(labels), probs])).sum(dim=0)
    means = weights.T @ whitened / (10 + counts[:, None])
    span = torch.linalg.qr((means[1:] - means[0]).T).Q
    distances = torch.cdist(whitened[6:] @ span, means @ span) ** 2
    expected = (2 + probs.sum(dim=0)).digamma() - 16 * distances - 2 / (2 * (10 + counts))
    torch.testing.assert_close(logits(classify, support, labels, query).softmax(1), expected.softmax(1))
