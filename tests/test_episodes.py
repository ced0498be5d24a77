import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from datamodules.augment import Augment
from datamodules.episodes import BALANCES, Sampler, Shape, feasible_shape
from datamodules.sources.own import split_classes
from datamodules.system.errors import UserError
from fsl_baselines.evaluation.interval import score
from fsl_baselines.evaluation.metric import MeanInterval
from fsl_baselines.study.protocol import StudyProtocol

COUNTS = dict.fromkeys("abcdefghij", 40)
shapes = st.builds(Shape, st.integers(2, 6), st.integers(1, 4), st.integers(1, 20), st.sampled_from(BALANCES))
seeds = st.integers(0, 2**32 - 1)


@given(shapes, st.lists(st.integers(5, 200), min_size=6, max_size=12), st.integers(0, 3), seeds)
def test_episodes_are_sound(shape, sizes, tiny, seed):
    sizes = [1] * tiny + sizes
    owner = np.repeat(np.arange(len(sizes)), sizes)
    drawn = Sampler({str(name): size for name, size in enumerate(sizes)}, shape, seed, "test")[:8]
    for support, support_labels, query, query_labels in zip(*drawn, strict=True):
        classes = owner[support[:: shape.shot]]
        assert len(set(classes)) == shape.way
        assert classes.min() >= tiny
        assert (owner[support] == classes[support_labels]).all()
        assert (owner[query] == classes[query_labels]).all()
        assert len(set(support)) == shape.way * shape.shot
        assert len(query) == shape.way * shape.query
        assert not set(support) & set(query)
        for label, each in enumerate(classes):
            own = query[query_labels == label]
            assert len(set(own)) == min(len(own), sizes[each] - shape.shot)
            assert shape.balance != "balanced" or len(own) == shape.query


@given(shapes, seeds, st.integers(0, 520), st.integers(1, 70))
def test_an_episode_follows_from_its_seed_and_number_alone(shape, seed, start, count):
    part = Sampler(COUNTS, shape, seed, "test")[start : start + count]
    for some, whole in zip(part, Sampler(COUNTS, shape, seed, "test")[:600], strict=True):
        np.testing.assert_array_equal(some, whole[start : start + count])


def test_another_seed_or_split_gives_other_episodes():
    drawn = [Sampler(COUNTS, Shape(), *key)[:1].query.tobytes() for key in ((0, "test"), (1, "test"), (0, "val"))]
    assert len(set(drawn)) == 3


def test_a_position_says_nothing_of_its_label_and_all_images_are_equally_likely():
    drawn = Sampler(COUNTS, Shape(query=2), 0, "test")[:5000]
    assert stats.chisquare(np.stack([np.bincount(column) for column in drawn.query_labels.T]).ravel()).pvalue > 0.001
    assert stats.chisquare(np.bincount(drawn.support.ravel() % 40)).pvalue > 0.001


def test_dirichlet_shares_have_the_stated_spread():
    labels = Sampler(COUNTS, Shape(balance="dirichlet"), 0, "test")[:4000].query_labels
    assert (labels == 0).mean(axis=1).std() == pytest.approx(stats.beta(2, 8).std(), rel=0.05)


def test_small_classes_lower_the_queries_or_are_refused():
    counts = dict.fromkeys("abcde", 6)
    assert feasible_shape(Shape(), counts, "test", adapt=True).query == 5
    with pytest.raises(UserError, match=r"episode\.query=5"):
        feasible_shape(Shape(), counts, "test", adapt=False)


@given(st.lists(st.integers(2, 9), min_size=9, max_size=60), st.integers(0, 4), seeds)
def test_splits_share_no_class_and_lose_none(sizes, singles, seed):
    classes = {str(name): [None] * size for name, size in enumerate(sizes + [1] * singles)}
    splits = split_classes({"all": classes}, Shape(3), seed)
    assert sorted(name for split in splits.values() for name in split) == sorted(classes)
    assert all(sum(len(each) > 1 for each in split.values()) >= 3 for split in splits.values())
    assert splits == split_classes({"all": dict(reversed(classes.items()))}, Shape(3), seed)


@given(st.lists(st.integers(2, 90), min_size=2, max_size=8), seeds)
def test_the_study_tests_no_photo_that_was_trained_on(sizes, seed):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    seen = np.arange(len(labels)) % 2 == 0
    train, test = StudyProtocol().split(labels, seen, seed, 0)
    assert not set(train) & set(test)
    assert not seen[test].any()
    assert set(labels[train]) == set(labels[test]) == set(labels)
    assert np.bincount(labels[train]).max() <= 50


@pytest.mark.parametrize("count", [2, 7, 1000])
def test_the_interval_is_scipys_however_the_episodes_are_batched(count):
    values = torch.rand(count, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    low, high = stats.ttest_1samp(values.numpy(), 0).confidence_interval(0.95)
    metric = MeanInterval()
    for batch in values.split(3):
        metric.update(batch)
    assert [each.item() for each in metric.compute()] == pytest.approx([(low + high) / 2, (high - low) / 2])
    assert score(values).ci95 == pytest.approx(50 * (high - low))


def test_augmentation_draws_for_each_image_and_can_do_nothing():
    images = torch.randint(256, (1, 3, 16, 16), dtype=torch.uint8).repeat(12, 1, 1, 1)
    torch.testing.assert_close(Augment()(images, np.random.default_rng(0)), images / 255, atol=1e-4, rtol=0)
    varied = Augment(2, True, 0.2, 10, 0.2, 0.2, 0.2)(images, np.random.default_rng(0))
    assert len(varied.unique(dim=0)) == 12
    flipped = (255 * Augment(flip=True)(images, np.random.default_rng(0))).round().byte()
    assert {each.numpy().tobytes() for each in flipped} == {
        each.numpy().tobytes() for each in (images[0], images[0].flip(-1))
    }
