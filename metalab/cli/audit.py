"""`metalab audit`."""

import torch
from torch import Tensor

from datamodules.contract import Classifier
from datamodules.evaluation import embed_store, rank_and_world
from datamodules.hardware import Hardware
from datamodules.outputs import write_json
from datamodules.store import Store
from fsl_baselines.classifiers.prototype import Prototype
from fsl_baselines.classifiers.soft_kmeans import SoftKMeans
from metalab.audit import Audit, audit
from metalab.checkpoint import Checkpoint
from metalab.cli.launch import output_folder, start
from metalab.cli.results import say
from metalab.cli.scoring import Scoring
from metalab.cli.settings import Config

_NOISE_IMAGES = 128


def run(config: Config) -> int:
    return int(examine(config, start(config)).leaks)


def examine(config: Config, hardware: Hardware) -> Audit:
    checkpoint = Checkpoint.read(config.require("checkpoint"))
    folder = output_folder(config, exclusive=False)
    network = checkpoint.network().to(hardware.device)
    scoring = Scoring.of(config, checkpoint, checkpoint.seen, network.shape)
    store = Store(scoring.classes, checkpoint.image_size, scoring.dataset.fit).to(hardware.device)
    source = torch.Generator().manual_seed(config["seed"])
    noise = torch.randint(256, (_NOISE_IMAGES, 3, store.size, store.size), generator=source, dtype=torch.uint8)
    with hardware.autocast(), torch.no_grad():
        embeddings, noise = embed_store(network.embed, store), network.embed(noise.to(hardware.device))

    def on_features(classify: Classifier) -> Classifier:
        def reference(support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
            return classify(network.features(support), support_labels, network.features(query))

        return reference

    result = audit(
        network.classify,
        embeddings,
        torch.from_numpy(store.labels),
        scoring.sampler.shape,
        episodes=config["episodes"],
        seed=config["seed"],
        split=scoring.sampler.split,
        noise=noise,
        references={"prototype": on_features(Prototype()), "soft k-means": on_features(SoftKMeans())},
        any_query_count=network.shape is None,
    )
    if rank_and_world()[0] == 0:
        about = {
            "dataset": scoring.dataset.name,
            "split": scoring.sampler.split,
            "episodes": config["episodes"],
            "seed": config["seed"],
            **scoring.facts,
        }
        write_json(folder / "audit.json", about | vars(scoring.sampler.shape) | result.as_json())
    say(f"{result}\nWritten to {folder / 'audit.json'}")
    return result
