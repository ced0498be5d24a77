"""Each photo of a user's classes once, however many copies there are of it."""

from collections import defaultdict
from typing import NamedTuple, cast

from datamodules.copies import copy_pairs, equal_pairs, joined
from datamodules.fingerprints import fingerprints
from datamodules.pictures import Classes, Photo, Picture, digests, flatten, labels_of
from datamodules.system.errors import note
from datamodules.system.listing import listing


class Copies(NamedTuple):
    """Sets of files that are one photo, the largest first."""

    repeated: list[list[Picture]]  # within a class, which keeps the first
    disputed: list[list[Picture]]  # left out, because they are in more than one class


def each_photo_once(classes: Classes) -> tuple[Classes, Copies]:
    """The classes with the largest of each set of copies, and those sets.

    A copy in its own class would be tested against itself. One in two classes has no label to trust, and is left out.
    """
    names, photos, labels = list(classes), cast(list[Photo], flatten(classes)), labels_of(classes)
    prints = fingerprints(photos)
    links = [equal_pairs(digests(photos)), copy_pairs(prints, labels)]
    sets = defaultdict(list)
    for at, number in enumerate(joined(len(photos), links).tolist()):
        sets[number].append(at)

    # Two specimens that share a photo are one.
    specimens = [
        (label, photo.specimen) if photo.specimen else None for label, photo in zip(labels, photos, strict=True)
    ]
    groups = joined(len(photos), [*links, equal_pairs(specimens)]).tolist()
    specimen_of = {group: photo.specimen for group, photo in zip(groups, photos, strict=True) if photo.specimen}

    kept, repeated, disputed, pixels = [], [], [], prints["pixels"].tolist()
    for members in sets.values():
        members.sort(key=lambda at: (-pixels[at], len(photos[at].path)))
        if len({labels[at] for at in members}) > 1:
            disputed.append(members)
        else:
            kept.append(members[0])
            repeated += [members] * (len(members) > 1)

    def files(found: list[list[int]]) -> list[list[Picture]]:
        return [[photos[at] for at in members] for members in found]

    def listed(found: list[list[int]]) -> str:
        return listing([", ".join(map(str, copies)) for copies in files(found)])

    if disputed:
        note(f"The same photo is in more than one class, and is left out until only one has it:{listed(disputed)}")
    if repeated:
        note(f"{len(repeated):,} of the photos have copies. Each is used once, at its largest:{listed(repeated)}")
    once: Classes = {name: [] for name in names}
    for at in sorted(kept):
        once[names[labels[at]]].append(photos[at]._replace(specimen=specimen_of.get(groups[at], "")))
    return once, Copies(files(repeated), files(disputed))
