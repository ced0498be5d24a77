"""How well `metalab fit` does on a folder: `python -m benchmarks.identifier PHOTOS [SPLITS [SEED]]`."""

import sys
from collections import defaultdict

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor

from datamodules.episodes import generator
from datamodules.pictures import labels_of
from datamodules.sources.own import PhotoFolder, read_collection
from datamodules.system.hardware import tune_process
from datamodules.system.outputs import table
from fsl_baselines.backbones.looks import Looks, Sight
from fsl_baselines.backbones.pretrained import DEFAULT, pretrained
from fsl_baselines.classifiers.logistic import Logistic
from fsl_baselines.evaluation.interval import score
from fsl_baselines.identifier import Identifier, references_in
from fsl_baselines.identifier.calibration import calibration_error
from fsl_baselines.identifier.ridge import KernelRidge
from fsl_baselines.study.protocol import StudyProtocol


def main(root: str, splits: int = 50, seed: int = 0) -> None:
    tune_process()
    classes, backbone = read_collection(PhotoFolder(root)).classes, pretrained(DEFAULT)
    everything = references_in(classes, root, Looks.most(backbone), None)
    features, labels, groups = everything.features, labels_of(classes), everything.groups
    truth, protocol = torch.from_numpy(labels), StudyProtocol(most_training=len(labels))
    known = truth.bincount() >= protocol.known_from
    figures: dict[str, list[float]] = defaultdict(list)
    stated, correct = [], []

    def record(name: str, logits: Tensor, wanted: Tensor) -> Tensor:
        right = logits.argmax(dim=1) == wanted
        for group, mask in (("known", known[wanted]), ("rare", ~known[wanted])):
            figures[f"{name}, {group}"].append(right[mask].float().mean().item())
        return right

    for number in range(splits):
        train, test = protocol.split(labels, np.zeros(len(labels), bool), seed, number, groups.numpy())
        ridge, held_out = KernelRidge.fit(
            features[train], truth[train], backbone.width, None, groups[train], everything.looks
        )
        logits = ridge(features[test])
        correct.append(record("identifier", logits, truth[test]))
        stated.append(logits.softmax(dim=1).amax(dim=1))
        record("accuracy that it said to expect", held_out.logits, held_out.labels)
        last = features[None, :, : backbone.width]
        for name, weighted in (("logistic regression", False), ("class-weighted logistic regression", True)):
            record(
                name,
                Logistic(class_weights=weighted)(last[:, train], truth[None, train], last[:, test])[0],
                truth[test],
            )

        absent = generator(seed, "absent", number).permutation(len(classes))[: max(1, len(classes) // 5)]
        kept, strangers = train[~np.isin(labels[train], absent)], np.isin(labels[test], absent)
        identifier = Identifier.of(everything[kept], backbone)
        resemblance, logits = identifier.resemblance, identifier.ridge(features[test])
        similarity = resemblance.of(resemblance.cosines(features[test]), logits).numpy()
        flagged = identifier.judge.in_parts(Sight.of(features[test])).unknown
        figures["unknown: AUROC on a fifth of the classes, held out"].append(roc_auc_score(strangers, -similarity))
        figures["unknown: flagged among those"].append(flagged[strangers].mean())
        figures["unknown: flagged among the others"].append(flagged[~strangers].mean())
        if (rare := ~strangers & ~known[truth[test]].numpy()).any():
            figures["unknown: flagged among the others that are rare"].append(flagged[rare].mean())
    print(table(["figure", "%, 95% interval"], ([name, score(torch.tensor(each))] for name, each in figures.items())))
    print(f"Calibration error: {calibration_error(torch.cat(stated), torch.cat(correct)):.3f}")


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
