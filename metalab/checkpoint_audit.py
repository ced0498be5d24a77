"""The audit of a checkpoint, beside two plain classifiers on its embeddings."""

from pathlib import Path

import torch
from torch import Tensor

from datamodules.contract import Classifier
from datamodules.system.hardware import Hardware
from datamodules.system.outputs import write_json
from fsl_baselines.classifiers.prototype import Prototype
from fsl_baselines.classifiers.soft_kmeans import SoftKMeans
from metalab.audit import Audit, audit
from metalab.checkpoint import Checkpoint
from metalab.models.network import Network
from metalab.output_folder import claimed
from metalab.scoring import embed_for_scoring
from metalab.settings.job import Job
from metalab.settings.schema import ScoringSettings

_NOISE_IMAGES = 128


def audit_checkpoint(job: Job[ScoringSettings], hardware: Hardware) -> Audit:
    """Writes audit.json."""
    checkpoint = Checkpoint.read(job.require("checkpoint"))
    with claimed(job) as folder:
        return _audited(job, checkpoint, hardware, folder / "audit.json")


def _audited(job: Job[ScoringSettings], checkpoint: Checkpoint, hardware: Hardware, file: Path) -> Audit:
    network, scoring, store, embeddings = embed_for_scoring(job, checkpoint, hardware)
    sampler, episodes = scoring.sampler, job.settings.episodes
    source = torch.Generator().manual_seed(sampler.seed)
    noise = torch.randint(256, (_NOISE_IMAGES, 3, store.size, store.size), generator=source, dtype=torch.uint8)
    with hardware.autocast(), torch.no_grad():
        noise = network.embed(noise.to(hardware.device))
    result = audit(
        network.classify,
        embeddings,
        torch.from_numpy(store.labels),
        sampler.shape,
        episodes=episodes,
        seed=sampler.seed,
        split=sampler.split,
        noise=noise,
        references={"prototype": on_features(network, Prototype()), "soft k-means": on_features(network, SoftKMeans())},
        any_query_count=network.shape is None,
        groups=store.groups,
    )
    about = {"split": sampler.split, "episodes": episodes, "seed": sampler.seed, **scoring.facts}
    write_json(file, about | vars(sampler.shape) | result.as_json())
    return result


def on_features(network: Network, classify: Classifier) -> Classifier:
    """A classifier of plain vectors, made to take the network's embeddings."""

    def adapted(support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
        return classify(network.features(support), support_labels, network.features(query))

    return adapted
