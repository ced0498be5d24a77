"""Identifying photos with a MetaLab run and a folder of reference photos, one query an episode."""

from pathlib import Path

import torch
from torch import Tensor

from datamodules.contract import one_at_a_time
from datamodules.pictures import Picture, flatten
from datamodules.sources.own import PhotoFolder, read_collection
from datamodules.system.errors import UserError
from datamodules.system.hardware import Hardware
from fsl_baselines.backbones.features import extract
from fsl_baselines.backbones.looks import Sight
from fsl_baselines.identifier.calibration import fit_scale
from fsl_baselines.identifier.judge import Judge
from fsl_baselines.identifier.references import References
from fsl_baselines.identifier.unknown import Resemblance
from fsl_baselines.predictions.answers import Catalogue, Judging
from metalab.backbones import of_run
from metalab.checkpoint import Checkpoint

_PROBES = 300  # reference photos held out in turn, to calibrate the probabilities


@torch.no_grad()
def identifying(run: Path, support: str, hardware: Hardware) -> tuple[Catalogue, Judging]:
    checkpoint, classes = Checkpoint.read(run), read_collection(PhotoFolder(support)).classes
    network = checkpoint.network()
    if network.shape or not network.is_transductive:  # the others take one episode shape, or no embeddings
        raise UserError(f"predict needs a run of model=metalab, and {run} holds model={network.name}.")
    backbone = of_run(checkpoint, whole=True)
    network.to(hardware.device)

    def features(pictures: list[Picture]) -> Tensor:
        return extract(backbone, pictures, hardware, checkpoint.config.get("data", {}).get("fit", "crop")).cpu()

    def embeddings(features: Tensor) -> Tensor:
        return features.to(hardware.device).unflatten(1, (2, 2, -1))

    references = References.of(classes, support, features(flatten(classes)))
    known, labels = embeddings(references.features), references.labels.to(hardware.device)
    probes = references.probes(_PROBES).tolist()

    def held_out(probe: int) -> Tensor:
        others = references.groups != references.groups[probe]
        return network.classify(known[others][None], labels[others][None], known[probe][None, None])[0]

    scale = fit_scale(torch.cat([held_out(probe) for probe in probes]), labels[probes]) if probes else 1.0

    @torch.no_grad()
    def classify(new: Tensor) -> Tensor:
        return scale * one_at_a_time(network.classify)(known[None], labels[None], embeddings(new)[None])[0].cpu()

    judge = Judge(classify, Resemblance.fit(references))
    return references.catalogue, lambda pictures: judge.in_parts(Sight.of(features(pictures)))
