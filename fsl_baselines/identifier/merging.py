"""Adding photos to an identifier's: which are new, and which are its own again, changed or in another class."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

from datamodules.copies import copy_pairs, equal_pairs, joined
from datamodules.pictures import class_key
from datamodules.system.errors import first_few
from datamodules.system.listing import listing
from fsl_baselines.identifier.references import References

_SAME_FEATURES = 0.995  # a cosine, for photos from version 1, which have no fingerprint


@dataclass
class Changes:
    added: list[str] = field(default_factory=list)  # each photo's class
    new_classes: list[str] = field(default_factory=list)
    moved: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    unchanged: int = 0

    def __str__(self) -> str:
        lines = [f"Added {counted(self.added)}" if self.added else "Added no photo."]
        lines += [f"New classes: {first_few(self.new_classes, 50)}"] * bool(self.new_classes)
        for title, photos in (
            ("Moved {:,} to another class", self.moved),
            ("Replaced {:,} by a changed version", self.replaced),
            ("Removed {:,} that lie in more than one class", self.removed),
        ):
            lines += [f"{title.format(len(photos))}:{listing(photos)}"] if photos else []
        return "\n".join(lines + [f"Already had {self.unchanged:,}."] * bool(self.unchanged))


def counted(classes: list[str]) -> str:
    """From each photo's class."""
    sizes = (f"{name} ({count:,})" for name, count in Counter(classes).items())
    return f"{len(classes):,} photo{'s' * (len(classes) != 1)}: {first_few(sizes, 50)}"


def merged(old: References, new: References, disputed: References) -> tuple[References, Changes]:
    """A photo that is in both has its newer class, so that moving it to another folder corrects a label."""
    old = in_spelling_of(old, old)  # version 1 kept "monarch" apart from "Monarch"
    new, changes = in_spelling_of(new, old), Changes()
    earlier, namesakes = earlier_versions(old, new), _namesakes(old, new)
    if _is_the_same_folder(earlier, namesakes):  # then a name means one photo, however much it has changed
        taken = {was for versions in earlier.values() for was in versions}
        earlier |= {at: [was] for at, was in namesakes.items() if at not in earlier and was not in taken}
    gone = {was for versions in earlier_versions(old, disputed).values() for was in versions}
    changes.removed = [f"{old.photos[was]}, from {old.classes[was]}" for was in sorted(gone)]

    own, specimens, kept = list(old.specimens), list(new.specimens), []
    for at, (name, photo) in enumerate(zip(new.classes, new.photos, strict=True)):
        was = earlier[at][0] if at in earlier else None
        if was is None:
            changes.added.append(name)
            # Under an old name it may be an edited version, or a new photo: both are kept, as one specimen.
            if (was := namesakes.get(at)) is not None and old.closest(new.features[at : at + 1])[1] == was:
                own[was] = own[was] or photo
        elif any(old.classes[each] != name for each in earlier[at]):
            changes.moved.append(f"{photo}, from {old.classes[was]} to {name}")
        elif old.digests[was] == new.digests[at]:
            changes.unchanged += 1
        elif photo != old.photos[was] and new.fingerprints["pixels"][at] <= old.fingerprints["pixels"][was]:
            changes.unchanged += 1  # a copy, and no larger
            continue
        else:
            changes.replaced.append(f"{old.photos[was]}, in {name}")
        if was is not None and old.classes[was] == name:
            specimens[at] = specimens[at] or own[was]
        gone.update(earlier.get(at, ()))
        kept.append(at)
    changes.new_classes = sorted({*new.classes} - {*old.classes})
    staying = [was for was in range(len(old)) if was not in gone]
    return replace(old, specimens=own)[staying] + replace(new, specimens=specimens)[kept], changes


def in_spelling_of(new: References, old: References) -> References:
    """With each class that `old` has under that name. The same name in another genus is another class."""
    spelling = {class_key(name): name for name in reversed(old.classes)}

    def spelt(name: str) -> str:
        genus, known = new.genera.get(name, ""), spelling.get(class_key(name), name)
        if genus and class_key(f"{genus} {name}") in spelling and new is not old:
            return spelling[class_key(f"{genus} {name}")]
        return f"{genus} {name}" if genus and class_key(old.genera.get(known, genus)) != class_key(genus) else known

    names = {name: spelt(name) for name in {*new.classes}}
    genera = {names[name]: genus for name, genus in new.genera.items() if name in names}
    return replace(new, classes=[names[name] for name in new.classes], genera=genera)


def earlier_versions(old: References, new: References) -> dict[int, list[int]]:
    """For each new photo that is one of the old ones, or a copy: their numbers, that of the very same file first."""
    if not len(new):
        return {}
    classes = np.unique(old.classes + new.classes, return_inverse=True)[1]
    prints = np.concatenate([old.fingerprints, new.fingerprints])
    links = [equal_pairs(old.digests + new.digests), copy_pairs(prints, classes)]
    if len(bare := np.flatnonzero(old.fingerprints["pixels"] == 0)):
        cosines, nearest = (each.numpy() for each in replace(old[bare], width=None).closest(new.features))
        same = np.flatnonzero(cosines > _SAME_FEATURES)
        links.append(np.stack([bare[nearest[same]], len(old) + same], axis=1))
    sets, members = joined(len(prints), links).tolist(), defaultdict(list)
    for was, number in enumerate(sets[: len(old)]):
        members[number].append(was)
    return {
        at: sorted(members[number], key=lambda was: old.digests[was] != new.digests[at])
        for at, number in enumerate(sets[len(old) :])
        if number in members
    }


def _namesakes(old: References, new: References) -> dict[int, int]:
    """For each new photo, an old one of the same class and the same path within its folder."""
    places = {key: was for was, key in enumerate(zip(old.classes, old.photos, strict=True))}
    return {at: places[key] for at, key in enumerate(zip(new.classes, new.photos, strict=True)) if key in places}


def _is_the_same_folder(earlier: dict[int, list[int]], namesakes: dict[int, int]) -> bool:
    """Another folder may reuse names such as 1.jpg, but not for the same photos."""
    return 2 * sum(at in earlier for at in namesakes) >= len(namesakes)
