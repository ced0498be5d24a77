"""Identifying photos with a MetaLab run and a folder of reference photos, one query an episode."""

from pathlib import Path

import torch
from torch import Tensor

from datamodules.contract import one_at_a_time
from datamodules.pictures import Picture, flatten
from datamodules.sources.folders import photos_at
from datamodules.sources.own import PhotoFolder, read_collection
from datamodules.system.errors import UserError
from datamodules.system.hardware import Hardware
from fsl_baselines.backbones.features import extract
from fsl_baselines.identifier.answers import Answer, answers, for_readable
from fsl_baselines.identifier.calibration import fit_scale
from fsl_baselines.identifier.references import References
from fsl_baselines.identifier.unknown import threshold_for
from metalab.backbones import of_run
from metalab.checkpoint import Checkpoint

_PROBES = 300  # reference photos held out in turn, to calibrate the probabilities


@torch.no_grad()
def identify(run: Path, support: str, images: str, hardware: Hardware) -> list[Answer]:
    checkpoint, classes, photos = Checkpoint.read(run), read_collection(PhotoFolder(support)).classes, photos_at(images)
    network = checkpoint.network()
    if network.shape or not network.is_transductive:  # the others take one episode shape, or no embeddings
        raise UserError(f"predict needs a run of model=metalab, and {run} holds model={network.name}.")
    backbone = of_run(checkpoint, whole=True)
    network.to(hardware.device)

    def embed(pictures: list[Picture]) -> Tensor:
        return extract(backbone, pictures, hardware, checkpoint.config.get("data", {}).get("fit", "crop")).unflatten(
            1, (2, 2, -1)
        )

    known = embed(flatten(classes))
    references = References.of(classes, support, network.features(known))
    labels, probes = references.labels, references.probes(_PROBES)

    def held_out(probe: Tensor) -> Tensor:
        others = references.groups != references.groups[probe]
        return network.classify(known[others][None], labels[others][None], known[probe][None, None])[0]

    scale = fit_scale(torch.cat([held_out(probe) for probe in probes]), labels[probes]) if len(probes) else 1.0
    threshold = threshold_for(references)

    def answered(pictures: list[Picture]) -> list[Answer]:
        logits = one_at_a_time(network.classify)(known[None], labels[None], (new := embed(pictures))[None])[0]
        return answers(references, pictures, scale * logits, network.features(new), threshold)

    return for_readable(answered, photos)
