"""One suite over every classifier but the published model, which depends on position by design."""

import pytest
import torch
import torch.nn.functional as F

from datamodules.episodes import Sampler, Shape
from datamodules.system.errors import UserError
from fsl_baselines.classifiers.alpha_tim import AlphaTim
from fsl_baselines.classifiers.bavardage import Bavardage
from fsl_baselines.classifiers.knn import NearestNeighbour
from fsl_baselines.classifiers.laplacian_shot import LaplacianShot
from fsl_baselines.classifiers.logistic import Logistic
from fsl_baselines.classifiers.matching import Matching
from fsl_baselines.classifiers.prototype import Prototype
from fsl_baselines.classifiers.pt_map import PtMap
from fsl_baselines.classifiers.relation import Relation
from fsl_baselines.classifiers.soft_kmeans import SoftKMeans
from fsl_baselines.classifiers.tim import Tim
from fsl_baselines.evaluation.evaluator import accuracies
from metalab.audit import in_class_order
from metalab.models.maml import Maml
from metalab.models.metalab import MetaLab

WIDTH = 48


def labgnn():
    network = MetaLab(8, WIDTH // 4, 3).eval()
    for parameter in network.graph.parameters():  # or the interacters, which start at zero, would go untested
        parameter.data += 0.05 * torch.randn_like(parameter)
    network.graph.confidence.data.zero_()
    return on(lambda each: F.normalize(each.unflatten(-1, (2, 2, -1)), dim=-1), network.classify)


def maml(first_order):
    return on(lambda each: each.unflatten(-1, (3, 4, 4)).sigmoid(), Maml(32, 2, first_order=first_order).classify)


def on(convert, classify):
    def converted(support, labels, query):
        return classify(convert(support), labels, convert(query)).detach()

    converted.is_transductive = classify.__self__.is_transductive
    return converted


def relation():
    labels = torch.arange(20).repeat(10)
    return Relation(steps=60).fit(torch.randn(20, WIDTH)[labels] + 0.3 * torch.randn(200, WIDTH), labels)


CLASSIFIERS = {
    "knn": NearestNeighbour,
    "knn cosine centred": lambda: NearestNeighbour("cosine", centre=True),
    "prototype": Prototype,
    "prototype cosine": lambda: Prototype("cosine", normalise=True),
    "matching": Matching,
    "matching capped": lambda: Matching("euclidean", 1.0, most_vectors=8),
    "logistic": Logistic,
    "logistic weighted": lambda: Logistic(class_weights=True, centre=True, normalise=True),
    "relation": relation,
    "maml": lambda: maml(False),
    "maml first order": lambda: maml(True),
    "soft k-means": SoftKMeans,
    "tim": lambda: Tim(steps=20, lr=1e-3),
    "alpha-tim": lambda: AlphaTim(steps=20, lr=1e-3),
    "laplacian shot": LaplacianShot,
    "pt-map": PtMap,
    "bavardage": Bavardage,
    "bavardage fitted": lambda: Bavardage().fit(torch.randn(200, WIDTH), torch.arange(20).repeat(10)),
    "metalab": labgnn,
}


@pytest.fixture(scope="module", params=CLASSIFIERS)
def classify(request):
    torch.manual_seed(0)
    return CLASSIFIERS[request.param]()


def episodes(spread=1.0):
    """Three episodes of four classes with unequal shots, and the queries' labels."""
    torch.manual_seed(1)
    labels = torch.tensor([[0, 1, 1, 2, 2, 2, 3, 3], [3, 3, 3, 3, 0, 1, 2, 0], [2, 0, 1, 3, 1, 1, 1, 1]])
    truth, centres = torch.randint(4, (3, 9)), torch.randn(3, 4, WIDTH)
    support, query = (
        centres.take_along_dim(each[..., None], 1) + spread * torch.randn(*each.shape, WIDTH)
        for each in (labels, truth)
    )
    return support, labels, query, truth


def same(first, second):
    torch.testing.assert_close(first, second, atol=2e-3, rtol=1e-4)


def test_permuting_queries_permutes_the_rows(classify):
    (support, labels, query, _), order = episodes(), torch.randperm(9)
    same(classify(support, labels, query[:, order]), classify(support, labels, query)[:, order])


def test_permuting_supports_changes_nothing(classify):
    (support, labels, query, _), order = episodes(), torch.randperm(8)
    same(classify(support[:, order], labels[:, order], query), classify(support, labels, query))


def test_renaming_labels_permutes_the_columns(classify):
    (support, labels, query, _), names = episodes(), torch.tensor([2, 0, 3, 1])
    same(classify(support, names[labels], query)[..., names], classify(support, labels, query))


def test_an_episode_does_not_depend_on_its_batch_mates(classify):
    support, labels, query, _ = episodes()
    same(classify(support[1:2], labels[1:2], query[1:2]), classify(support, labels, query)[1:2])


def test_clear_classes_are_told_apart(classify):
    support, labels, query, truth = episodes(spread=0.1)
    logits = classify(support, labels, query)
    assert logits.shape == (3, 9, 4)
    assert (logits.argmax(dim=-1) == truth).float().mean() > 0.5


def reads_the_position(support, labels, query):
    return F.one_hot(torch.arange(query.shape[1]) * 4 // query.shape[1], 4).expand(len(query), -1, -1).float()


def score_on_noise(classify):
    """In class order, since shuffled queries would put even a classifier that cheats at chance."""
    torch.manual_seed(2)
    sampler = Sampler(dict.fromkeys("abcdefgh", 100), Shape(4, 1, 10), 0, "test")
    return accuracies(classify, torch.randn(800, WIDTH), sampler, 60, in_class_order).mean().item()


def test_noise_scores_at_chance(classify):
    assert score_on_noise(classify) == pytest.approx(0.25, abs=0.04)


def test_that_check_catches_a_classifier_that_reads_the_position():
    assert score_on_noise(reads_the_position) == 1


def test_labels_with_gaps_are_refused(classify):
    support, labels, query, _ = episodes()
    with pytest.raises(UserError, match="0, 2, 4, 6"):
        classify(support, 2 * labels, query)


def test_queries_affect_one_another_only_in_a_classifier_that_says_so(classify):
    support, labels, query, _ = episodes()
    alone, together = classify(support, labels, query[:, :1]), classify(support, labels, query)[:, :1]
    assert torch.allclose(alone, together, atol=2e-3, rtol=1e-4) != classify.is_transductive
