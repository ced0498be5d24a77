"""Each job, as MetaLab does it and as a peer does. A slow peer does fewer units, since its cost a unit is constant."""

import copy
import os
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

from benchmarks.inputs import labelled_images, photo_folder
from benchmarks.timing import CORES, Race, Side
from datamodules.augment import Augment
from datamodules.batches import gather
from datamodules.contract import Classifier, one_hot_labels
from datamodules.episodes import Sampler, Shape
from datamodules.episodic import EpisodicDataModule
from datamodules.sources.folders import read_tree
from datamodules.sources.torch_dataset import read_dataset
from datamodules.store import Store
from datamodules.system.hardware import Hardware
from fsl_baselines.classifiers.laplacian_shot import LaplacianShot
from fsl_baselines.classifiers.logistic import Logistic
from fsl_baselines.classifiers.prototype import Prototype
from fsl_baselines.classifiers.pt_map import PtMap
from fsl_baselines.classifiers.tim import Tim
from fsl_baselines.evaluation.evaluator import accuracies, embed_store
from metalab.models.labnet import LabNet
from metalab.models.paper import PaperMetaLab
from metalab.training.episodic import EpisodicModule

AUGMENT = Augment(shift=4, flip=True, brightness=0.1, contrast=0.1, saturation=0.1)
_LEAST_AGREEMENT = 0.99
# Workers that are not forked import everything again, which would be most of a peer's short turn.
_WORKERS: dict[str, Any] = {"num_workers": CORES, "multiprocessing_context": "fork"}
COUNTS = {str(label): 600 for label in range(20)}


class _Transformed(Dataset[tuple[Tensor, int]]):
    """Images already decoded in memory, which is the peers' best case."""

    def __init__(self, items: list[tuple[Any, int]], transform: Any) -> None:
        self.items, self.transform = items, transform

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(self.items[index][0]), self.items[index][1]

    def get_labels(self) -> list[int]:
        return [label for _, label in self.items]


def labelled_features(classes: int = 20, each: int = 600, width: int = 512) -> tuple[Tensor, Tensor]:
    """Non-negative and overlapping, as a ResNet's pooled features are."""
    torch.manual_seed(0)
    labels = torch.arange(classes).repeat_interleave(each)
    return (0.4 * torch.randn(classes, width)[labels] + torch.randn(len(labels), width)).relu(), labels


def training_episodes(hardware: Hardware, _: Path) -> Race:
    """Augmented training episodes, 32 px"""
    from learn2learn import data as l2l

    items = labelled_images(20, 100, 32)
    ours = EpisodicDataModule(
        {"train": Store(read_dataset(items), 32).to(hardware.device)}, Shape(), batch=8, steps=50, augment=AUGMENT
    )
    steps = [
        transforms.RandomCrop(32, 4),
        transforms.RandomHorizontalFlip(),
        transforms.ColorJitter(0.1, 0.1, 0.1),
        transforms.ToTensor(),
    ]
    dataset = l2l.MetaDataset(_Transformed(items, transforms.Compose(steps)))
    chain = [
        l2l.transforms.FusedNWaysKShots(dataset, 5, 16),
        l2l.transforms.LoadData(dataset),
        l2l.transforms.RemapLabels(dataset),
    ]
    tasks = l2l.Taskset(dataset, chain, num_tasks=20000)

    def peer() -> None:
        for _ in DataLoader(torch.utils.data.Subset(tasks, range(160)), 8, **_WORKERS):
            pass

    def own() -> None:
        for step in range(50):
            tuple(ours.training_episodes(step))

    return Race("episodes", "learn2learn Taskset, a worker a core", Side(own, 400), Side(peer, 160))


def _easyfsl(dataset: Any, model: nn.Module, episodes: int, hardware: Hardware) -> Side:
    from easyfsl.samplers import TaskSampler
    from easyfsl.utils import evaluate

    with mock.patch("torch.utils.data.Sampler.__init__", return_value=None):  # it passes an argument that torch dropped
        sampler = TaskSampler(dataset, n_way=5, n_shot=1, n_query=15, n_tasks=episodes)
    loader = DataLoader(dataset, batch_sampler=sampler, collate_fn=sampler.episodic_collate_fn)
    model.to(hardware.device)
    return Side(lambda: evaluate(model, loader, hardware.device.type, use_tqdm=False), episodes)


def prototypes_from_images(hardware: Hardware, _: Path) -> Race:
    """2,000 prototype episodes from images, LabNet at 32 px"""
    from easyfsl.methods import PrototypicalNetworks

    items, backbone = (
        labelled_images(20, 600, 32),
        nn.Sequential(LabNet.pooled(64, 128), nn.Flatten()).eval().to(hardware.device),
    )
    store = Store(read_dataset(items), 32).to(hardware.device)

    def own() -> None:
        with hardware.autocast():
            accuracies(Prototype(), embed_store(backbone, store), Sampler(COUNTS, Shape(), 0, "test"), 2000)

    return Race(
        "episodes",
        "EasyFSL",
        Side(own, 2000),
        _easyfsl(_Transformed(items, transforms.ToTensor()), PrototypicalNetworks(backbone), 50, hardware),
    )


def prototypes_from_features(hardware: Hardware, _: Path) -> Race:
    """2,000 prototype episodes from 512 cached features"""
    from easyfsl.datasets import FeaturesDataset
    from easyfsl.methods import PrototypicalNetworks

    features, labels = labelled_features()
    resident = features.to(hardware.device)
    ours = Side(lambda: accuracies(Prototype(), resident, Sampler(COUNTS, Shape(), 0, "test"), 2000), 2000)
    dataset = FeaturesDataset(labels.tolist(), features, list(COUNTS))
    return Race("episodes", "EasyFSL FeaturesDataset", ours, _easyfsl(dataset, PrototypicalNetworks(), 2000, hardware))


def _transductive(ours: Classifier, peer: Any, hardware: Hardware, norm: int = 2) -> Race:
    """Both at EasyFSL's settings, on features of unit length. They must give the same answers."""
    from easyfsl.datasets import FeaturesDataset

    features, classes = labelled_features()
    features, sampler = nn.functional.normalize(features, norm), Sampler(COUNTS, Shape(), 0, "test")
    support, labels, query, _ = gather(resident := features.to(hardware.device), sampler[:40])
    same = []
    for *known, new, own in zip(support, labels, query, ours(support, labels, query), strict=True):
        peer.process_support_set(*known)
        same.append(peer(new).argmax(dim=-1) == own.argmax(dim=-1))
    if (agreement := torch.cat(same).float().mean()) < _LEAST_AGREEMENT:
        raise AssertionError(f"{ours} agrees with EasyFSL on only {agreement:.1%} of the queries.")
    return Race(
        "episodes",
        f"EasyFSL FeaturesDataset, which agrees on {agreement:.1%}",
        Side(lambda: accuracies(ours, resident, sampler, 1000), 1000),
        _easyfsl(FeaturesDataset(classes.tolist(), features, list(COUNTS)), peer, 100, hardware),
    )


def tim(hardware: Hardware, _: Path) -> Race:
    """TIM, 50 steps, 512 cached features"""
    from easyfsl.methods import TIM

    ours = Tim(10, 50, 1e-4, support_weight=1, conditional_weight=0.1, metric="cosine", centre=False)
    return _transductive(ours, TIM(), hardware)


def laplacian_shot(hardware: Hardware, _: Path) -> Race:
    """LaplacianShot, 512 cached features"""
    from easyfsl import methods

    return _transductive(LaplacianShot(), methods.LaplacianShot(), hardware)


def pt_map(hardware: Hardware, _: Path) -> Race:
    """PT-MAP, 10 steps, 512 cached features"""
    from easyfsl.methods import PTMAP

    ours = PtMap(0.5, steps=10, lr=0.2, centre=False, normalise=False)
    return _transductive(ours, PTMAP(), hardware, norm=1)  # so that their square roots are of unit length


def logistic(hardware: Hardware, _: Path) -> Race:
    """Logistic regression, 5-way 5-shot, 512 cached features"""
    from sklearn.linear_model import LogisticRegression

    features, sampler = labelled_features()[0], Sampler(COUNTS, Shape(shot=5), 0, "test")
    resident = features.to(hardware.device)
    drawn = [each.numpy() for each in gather(features, sampler[:200])]

    def peer() -> None:
        for support, labels, query, _ in zip(*drawn, strict=True):
            LogisticRegression().fit(support, labels).predict(query)

    return Race(
        "episodes",
        "scikit-learn loop",
        Side(lambda: accuracies(Logistic(), resident, sampler, 4000), 4000),
        Side(peer, 200),
    )


class _AllPairs(nn.Module):
    def forward(self, function: nn.Module, nodes: Tensor) -> Tensor:
        return function((nodes[:, :, None] - nodes[:, None]).abs()).squeeze(-1)


def _paper_pair(size: int, hardware: Hardware) -> tuple[PaperMetaLab, PaperMetaLab]:
    fast = PaperMetaLab(5, 1, 15, size).to(hardware.device)
    plain = copy.deepcopy(fast)
    plain.graph.pairs = _AllPairs()
    return fast, plain


def paper_step(hardware: Hardware, _: Path) -> Race:
    """`metalab_paper` training step, 12 generations: 2 episodes at 32 px on a CPU, 8 at 84 px on a GPU"""
    size, episodes, steps = (84, 8, 10) if hardware.device.type == "cuda" else (32, 2, 1)
    store = Store(read_dataset(labelled_images(20, 20, size)), size).to(hardware.device)
    data = EpisodicDataModule({"train": store}, Shape(), batch=episodes, augment=AUGMENT)
    fast, plain = _paper_pair(size, hardware)

    def side(network: PaperMetaLab, mode: Hardware) -> Side:
        module = EpisodicModule(network, lr=1e-3, weight_decay=1e-6)
        optimizer = module.make_optimizer()

        def train() -> None:
            for step in range(steps):
                support, support_labels, query, query_labels = batch = data.training_episodes(step)
                with mode.autocast():
                    terms, _ = module.compute_loss(
                        support, one_hot_labels(support_labels, batch.ways), query, query_labels
                    )
                optimizer.zero_grad()
                torch.stack(list(terms.values())).sum().backward()
                optimizer.step()

        train()  # kernels are chosen in the first
        return Side(train, steps)

    return Race(
        "steps",
        "its layers as plain fp32 products, on all pairs",
        side(fast, hardware),
        side(plain, Hardware(hardware.device, "32-true")),
    )


def paper_evaluation(hardware: Hardware, _: Path) -> Race:
    """`metalab_paper` evaluation: 100 episodes of 400 images on a CPU, 20,000 of 12,000 at 84 px on a GPU"""
    size, each, episodes = (84, 600, 20000) if hardware.device.type == "cuda" else (32, 20, 100)
    store = Store(read_dataset(labelled_images(20, each, size)), size).to(hardware.device)
    sampler = Sampler(store.counts, Shape(), 0, "test")
    fast, plain = (network.eval() for network in _paper_pair(size, hardware))

    def own() -> None:
        with hardware.autocast():
            accuracies(fast.classify, embed_store(fast.embed, store), sampler, episodes)

    @torch.no_grad()
    def peer() -> None:
        for support, labels, query, _ in zip(*sampler[:12], strict=True):
            first, rest = (plain.embed(store[indices])[None] for indices in (support, query))
            plain.classify(first, torch.tensor(labels[None], device=hardware.device), rest)

    return Race("episodes", "the same in fp32 with all pairs, from images", Side(own, episodes), Side(peer, 12))


def packing(_: Hardware, scratch: Path) -> Race:
    """Packing 12-megapixel JPEGs to 84 px"""
    root = photo_folder(scratch / "large", 4, 10, (4000, 3000))
    dataset = ImageFolder(
        root, transforms.Compose([transforms.Resize(84), transforms.CenterCrop(84), transforms.PILToTensor()])
    )

    def own() -> None:
        with mock.patch.dict(os.environ, METALAB_CACHE=tempfile.mkdtemp(dir=scratch)):
            Store(read_tree(root)["all"], 84)

    return Race(
        "photos",
        "ImageFolder, a worker a core",
        Side(own, 40),
        Side(lambda: list(DataLoader(dataset, 2, **_WORKERS)), 40),
    )


RACES = (
    training_episodes,
    prototypes_from_images,
    prototypes_from_features,
    logistic,
    tim,
    laplacian_shot,
    pt_map,
    paper_step,
    paper_evaluation,
    packing,
)
