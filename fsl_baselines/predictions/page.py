"""predictions.html: the answers to look at, and to correct."""

import hashlib
import shlex
from pathlib import Path
from typing import Any

from datamodules.pictures import Photo, digests
from datamodules.sources.folders import as_text, name_within
from datamodules.thumbnails import thumbnails
from fsl_baselines.pages import as_base64, write_page
from fsl_baselines.predictions.answers import Answer, Catalogue

_SURE = 0.8  # the least probability


def write_predictions_page(answers: list[Answer], catalogue: Catalogue, images: Path, model: Path, file: Path) -> None:
    """`images` is the photo or the folder that was asked about, and `model` is what answered."""
    root, photos = images if images.is_dir() else images.parent, [Photo(each.image) for each in answers]
    names = [name_within(root, photo) for photo in photos]
    cited = {number for answer in answers for numbers in answer.grounds.similar for number in numbers}
    data = {
        "photos": [_entry(*each) for each in zip(answers, names, thumbnails(photos), strict=True)],
        "references": {at: [catalogue.photos[at], as_base64(catalogue.thumbnails[at])] for at in cited},
        "classes": catalogue.classes,
        # The browser keeps corrections under this key, so they never pass to other photos of the same names.
        "key": hashlib.sha256(repr((names, digests(photos))).encode()).hexdigest(),
    }
    can_learn = (model / "identifier.pt").is_file()
    settings = {"data.root": root.absolute(), "output_dir": model.absolute() if can_learn else "MODEL"}
    command = " ".join(f"{key}={shlex.quote(as_text(str(value)))}" for key, value in settings.items())
    write_page(file, "predictions", title=as_text(images.absolute().name), data=data, command=command, sure=_SURE)


def _entry(answer: Answer, name: str, thumbnail: bytes) -> dict[str, Any]:
    if answer.problem:
        return {"name": name, "kind": "unreadable", "problem": as_text(answer.problem), "candidates": []}
    ranked = zip([(answer.label, answer.probability), *answer.runners_up], answer.grounds.similar, strict=True)
    return {
        "name": name,
        "kind": "unknown" if answer.unknown else "sure" if answer.probability >= _SURE else "unsure",
        "picture": as_base64(thumbnail),
        "evidence": "".join(str(round(9 * each)) for row in answer.grounds.evidence for each in row),
        "candidates": [[label, round(probability, 4), similar] for (label, probability), similar in ranked],
        "genus": [answer.genus, round(answer.genus_probability, 4)] if answer.genus else None,
    }
