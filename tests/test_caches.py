"""The store and the feature cache."""

import errno
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from making import noise, save_noise
from torch import nn

from datamodules.pictures import flatten
from datamodules.sources.own import read_folder
from datamodules.sources.torch_dataset import read_dataset
from datamodules.store import Store
from datamodules.system.errors import UserError
from datamodules.system.hardware import Hardware
from datamodules.system.outputs import write_csv
from fsl_baselines.backbones.backbone import Backbone
from fsl_baselines.backbones.features import extract
from fsl_baselines.evaluation.evaluator import embed_store

CPU = Hardware.choose("cpu", "32")


@pytest.fixture
def root(tmp_path, empty_cache):
    for seed in range(6):
        save_noise(tmp_path / f"photos/{'ab'[seed // 3]}/{seed}.png", seed)
    return tmp_path / "photos"


def everything(store):
    return store[np.arange(len(store))].permute(0, 2, 3, 1).numpy()


def stored(root):
    return Store(read_folder(root)["all"], 8)


@given(st.lists(st.integers(0, 3), min_size=1, max_size=20), st.integers(8, 12), st.integers(0, 1000))
def test_a_store_gives_back_each_image_under_its_label(labels, size, seed):
    items = [(noise(seed + index, size), label) for index, label in enumerate(labels)]
    store = Store(read_dataset(items), size)
    names = list(store.counts)
    found = sorted(
        (image.tobytes(), names[label]) for image, label in zip(everything(store), store.labels, strict=True)
    )
    assert found == sorted((image.tobytes(), str(label)) for image, label in items)


def test_the_store_notices_changes_even_under_the_old_name_size_and_date(root):
    assert stored(root).path.stat().st_mtime_ns == stored(root).path.stat().st_mtime_ns
    before = (root / "a/0.png").stat()
    save_noise(root / "a/0.png", 10)
    os.utime(root / "a/0.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    save_noise(root / "b/6.png", 11)
    (root / "a/1.png").unlink()
    np.testing.assert_array_equal(everything(stored(root)), [noise(seed) for seed in (10, 2, 3, 4, 5, 11)])


@pytest.mark.parametrize("damage", [lambda data: data[:50], lambda data: bytes(len(data))])
@pytest.mark.parametrize("pattern", ["stores/*.u8", "tables/*.sqlite"])
def test_damaged_caches_are_rebuilt(root, empty_cache, damage, pattern):
    good, features = everything(stored(root)), Counting().of(root)
    for file in empty_cache.glob(pattern):
        file.write_bytes(damage(file.read_bytes()))
    np.testing.assert_array_equal(everything(stored(root)), good)
    assert torch.equal(Counting().of(root), features)


def test_a_full_disk_leaves_nothing_that_passes_for_complete(root, empty_cache, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_csv(tmp_path / "out/a.csv", ["old"], [])
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UserError, match=r"No space.*METALAB_CACHE"):
        stored(root)
    with pytest.raises(OSError, match="No space"):
        write_csv(tmp_path / "out/a.csv", ["new"], [])
    assert {file.suffix for file in (empty_cache / "stores").iterdir()} <= {".lock", ".used"}
    assert [file.read_text() for file in (tmp_path / "out").iterdir()] == ["old\n"]


def test_two_processes_building_at_once_both_get_it_right(empty_cache):
    script = """
import hashlib, numpy, torch
from datamodules.system.hardware import Hardware
from datamodules.pictures import flatten
from datamodules.sources.demo import demo_splits
from datamodules.store import Store
from fsl_baselines.backbones.backbone import Backbone
from fsl_baselines.backbones.features import extract
classes = demo_splits(16)["val"]
print(flush=True), input()
pixels = Store(classes, 16)[numpy.arange(1200)]
features = extract(Backbone(torch.nn.Flatten(), 16, {}), flatten(classes), Hardware.choose("cpu", "32"))
assert torch.equal(features, pixels.flatten(1) / 255)
"""
    processes = [
        subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        for _ in range(2)
    ]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        os.write(process.stdin.fileno(), b"\n")
    for process in processes:
        process.communicate()
    assert [process.returncode for process in processes] == [0, 0]


class Counting(nn.Module):
    def __init__(self, gain=1.0):
        super().__init__()
        self.gain, self.images = nn.Parameter(torch.tensor(gain)), 0

    def forward(self, images):
        self.images += int(images.flatten(1).any(dim=1).sum())  # a batch is filled up with blanks
        return self.gain * images.flatten(1)

    def of(self, root, size=8):
        return extract(Backbone(self, size, {}), flatten(read_folder(root)["all"]), CPU)


def test_only_new_photos_are_embedded(root):
    first, second = Counting(), Counting()
    features = first.of(root)
    (root / "a/0.png").rename(root / "a/00.png")
    assert torch.equal(second.of(root), features)
    assert (first.images, second.images) == (6, 0)
    for seed in range(10, 20):
        save_noise(root / f"b/{seed}.png", seed)
    assert len(second.of(root)) == 16
    assert second.images == 10


def test_other_weights_or_preprocessing_are_not_served_from_the_cache(root):
    assert torch.equal(Counting(2.0).of(root), 2 * Counting().of(root))
    assert Counting().of(root, 16).shape[1] == 3 * 16 * 16


def test_evaluation_embeds_each_image_once(root):
    counter = Counting()
    embed_store(counter, stored(root))
    assert counter.images <= 6 + 1  # and one probe for the shape


@pytest.mark.parametrize("convert", [lambda x: x, lambda x: x.float(), lambda x: x / 255])
def test_torch_and_learn2learn_datasets_are_sources(convert):
    import learn2learn

    images = np.stack([noise(seed) for seed in range(4)])
    dataset = torch.utils.data.TensorDataset(
        convert(torch.from_numpy(images).permute(0, 3, 1, 2)), torch.tensor([7, 7, 9, 9])
    )
    store = Store(read_dataset(learn2learn.data.MetaDataset(dataset)), 8)
    assert store.counts == {"7": 2, "9": 2}
    np.testing.assert_array_equal(everything(store), images)


def test_a_normalised_dataset_is_refused():
    with pytest.raises(UserError, match="normalised"):
        read_dataset([(torch.linspace(-2, 2, 192).view(3, 8, 8), 0)])
