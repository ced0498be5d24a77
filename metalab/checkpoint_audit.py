"""The audit of a checkpoint or a classifier, beside two plain classifiers on the same embeddings."""

import torch
from torch import Tensor

from datamodules.contract import Classifier
from datamodules.pictures import labels_of
from datamodules.system.hardware import Hardware
from datamodules.system.outputs import write_json
from fsl_baselines.classifiers.prototype import Prototype
from fsl_baselines.classifiers.soft_kmeans import SoftKMeans
from metalab.audit import Audit, audit
from metalab.entrant import Entrant, entrant_of
from metalab.models.network import Network
from metalab.output_folder import claimed
from metalab.settings.job import Job
from metalab.settings.schema import ScoringSettings

_NOISE_IMAGES = 128


def audit_checkpoint(job: Job[ScoringSettings], hardware: Hardware) -> Audit:
    """Writes audit.json."""
    with claimed(job) as folder:
        entrant = entrant_of(job, hardware)
        network, sampler, episodes = entrant.network, entrant.scoring.sampler, job.settings.episodes
        plain: dict[str, Classifier] = {"prototype": Prototype(), "soft k-means": SoftKMeans()}
        result = audit(
            entrant.classify,
            entrant.features,
            torch.from_numpy(labels_of(entrant.scoring.classes)),
            sampler.shape,
            episodes=episodes,
            seed=sampler.seed,
            split=sampler.split,
            noise=_embedded_noise(entrant, hardware),
            references={name: on_features(network, each) if network else each for name, each in plain.items()},
            any_query_count=network is None or network.shape is None,
            groups=sampler.groups,
        )
        about = {"split": sampler.split, "episodes": episodes, "seed": sampler.seed, **entrant.facts}
        write_json(folder / "audit.json", about | vars(sampler.shape) | result.as_json())
    return result


@torch.no_grad()
def _embedded_noise(entrant: Entrant, hardware: Hardware) -> Tensor | None:
    if entrant.network is None:
        return None
    size, source = entrant.scoring.source.image_size, torch.Generator().manual_seed(entrant.scoring.sampler.seed)
    noise = torch.randint(256, (_NOISE_IMAGES, 3, size, size), generator=source, dtype=torch.uint8)
    with hardware.autocast():
        return entrant.network.embed(noise.to(hardware.device))


def on_features(network: Network, classify: Classifier) -> Classifier:
    """A classifier of plain vectors, made to take the network's embeddings."""

    def adapted(support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
        return classify(network.features(support), support_labels, network.features(query))

    return adapted
