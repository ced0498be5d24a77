"""scikit-learn is the oracle."""

import numpy as np
import pytest
import torch
from sklearn.kernel_ridge import KernelRidge as ReferenceRidge
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid

from datamodules.system.errors import UserError
from fsl_baselines.classifiers.knn import NearestNeighbour
from fsl_baselines.classifiers.logistic import Logistic
from fsl_baselines.classifiers.matching import Matching
from fsl_baselines.classifiers.prototype import Prototype
from fsl_baselines.classifiers.relation import Relation
from fsl_baselines.identifier import ridge
from fsl_baselines.identifier.calibration import calibration_error, fit_scale


def task(shots, width=32, scale=1.0, queries=60):
    torch.manual_seed(0)
    labels, truth = torch.arange(len(shots)).repeat_interleave(torch.tensor(shots)), torch.arange(queries) % len(shots)
    centres = 1 + 0.5 * torch.randn(len(shots), width)
    support, query = (scale * (centres[each] + torch.randn(len(each), width)) for each in (labels, truth))
    return support, labels, query, truth


def logits(classifier, support, labels, query):
    return classifier(support[None], labels[None], query[None])[0]


@pytest.mark.filterwarnings("ignore:self.within_class_std_dev_")
@pytest.mark.parametrize(
    ("ours", "oracle"),
    [
        (NearestNeighbour(), KNeighborsClassifier(1)),
        (NearestNeighbour("cosine"), KNeighborsClassifier(1, metric="cosine")),
        (NearestNeighbour(normalise=True), KNeighborsClassifier(1, metric="cosine")),
        (Prototype(), NearestCentroid()),
    ],
)
def test_same_predictions(ours, oracle):
    support, labels, query, _ = task([1, 4, 9, 2])
    np.testing.assert_array_equal(
        logits(ours, support, labels, query).argmax(dim=1), oracle.fit(support, labels).predict(query)
    )


@pytest.mark.parametrize(("metric", "temperature"), [("cosine", 0.075), ("euclidean", 1.0)])
def test_matching_is_a_softmax_vote(metric, temperature):
    support, labels, query, _ = task([1, 4, 9, 2])
    oracle = KNeighborsClassifier(16, metric=metric, weights=lambda distance: np.exp(-distance / temperature))
    expected = oracle.fit(support.double(), labels).predict_proba(query.double())
    np.testing.assert_allclose(logits(Matching(metric, temperature), support, labels, query).exp(), expected, atol=1e-4)


def test_matching_caps_large_classes_only():
    support, labels = torch.ones(52, 4), torch.tensor([0] * 50 + [1] * 2)
    votes = logits(Matching(most_vectors=20), support, labels, torch.ones(1, 4)).exp()
    np.testing.assert_allclose(votes, [[10 / 12, 2 / 12]], atol=1e-5)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("shots", "width", "scale", "C"),
    [
        ([1] * 5, 512, 1, 1),
        ([5] * 5, 64, 10, 1),
        ([3, 8], 16, 1, 1),
        ([60, 50, 4, 2], 8, 1, 30),
        ([2, 9, 4], 32, 0.05, 0.1),
    ],
)
def test_logistic_gives_the_same_probabilities(shots, width, scale, C, weighted):
    support, labels, query, _ = task(shots, width, scale)
    oracle = LogisticRegression(alpha=1 / C, class_weight="balanced" if weighted else None, tol=1e-10, max_iter=20000)
    expected = oracle.fit(support.double(), labels).predict_proba(query.double())
    np.testing.assert_allclose(
        logits(Logistic(C, weighted), support, labels, query).softmax(dim=1), expected, atol=1e-3
    )


def test_an_untrained_relation_network_never_predicts():
    with pytest.raises(UserError, match="untrained"):
        logits(Relation(), *task([2, 2])[:3])


@pytest.mark.parametrize("groups", [range(17), [0, 0, 0, 1, 1, 2, 3, 3, 3, 4, 5, 5, 5, 5, 6, 7, 7]])
def test_left_out_scores_are_those_of_a_real_refit(groups):
    (features, labels, _, _), groups = task([9, 5, 3]), np.array(groups)
    fitted, _ = ridge.KernelRidge.fit(features, labels)
    _, scores = next(fitted._solved(features, labels, torch.from_numpy(groups)))
    kernel, sizes = fitted._kernel(features).numpy(), labels.bincount().double()
    for photo in range(17):
        rest = np.flatnonzero(groups != groups[photo])
        oracle = ReferenceRidge(alpha=ridge._PENALTIES[0], kernel="precomputed")
        oracle.fit(kernel[np.ix_(rest, rest)], np.eye(3)[labels[rest]], (sizes.mean() / sizes)[labels[rest]].numpy())
        np.testing.assert_allclose(scores[photo], oracle.predict(kernel[None, photo, rest])[0], atol=1e-4)


def test_a_group_larger_than_the_landmarks_is_left_out_alike():
    source = torch.Generator().manual_seed(0)
    rows, residuals = (torch.randn(6, size, generator=source).double() / 5 for size in (3, 2))
    left_out = ridge._left_out(residuals, rows, torch.zeros(6, dtype=torch.int64))
    torch.testing.assert_close(left_out, torch.linalg.solve(torch.eye(6) - rows @ rows.T, residuals))


def test_held_out_accuracy_is_at_chance_on_noise():
    torch.manual_seed(0)
    _, held_out = ridge.KernelRidge.fit(torch.randn(200, 64), torch.arange(100).repeat(2))
    assert (held_out.logits.argmax(dim=1) == held_out.labels).float().mean() < 0.06


def test_the_scale_that_made_the_labels_is_found():
    torch.manual_seed(0)
    scores = torch.randn(20000, 5)
    labels = torch.multinomial((3 * scores).softmax(dim=1), 1)[:, 0]
    assert fit_scale(scores, labels) == pytest.approx(3, rel=0.05)
    stated, answers = (3 * scores).softmax(dim=1).max(dim=1)
    assert calibration_error(stated, answers == labels) < 0.02 < calibration_error(stated.sqrt(), answers == labels)


def test_a_few_right_answers_do_not_claim_certainty():
    scores = torch.eye(2).repeat(2, 1)
    assert (scores * fit_scale(scores, scores.argmax(dim=1))).softmax(dim=1).max().item() == pytest.approx(
        5 / 6, abs=0.01
    )
