"""The classes that trained or selected a model, and how they are known again under other names."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from datamodules.pictures import Classes, Photo, class_key, digests
from datamodules.system.errors import UserError, first_few

_SAMPLE = 20  # photos a class of a benchmark, which would otherwise take megabytes of every checkpoint


def photo_digests(classes: Classes, sample: bool = False) -> list[bytes]:
    """Of the files themselves, so that a photo is the same however it is cropped."""
    files = ([Photo(each.path) for each in pictures if isinstance(each, Photo)] for pictures in classes.values())
    return digests([photo for photos in files for photo in photos[: _SAMPLE if sample else None]])


@dataclass(frozen=True)
class Seen:
    """A model's record of its classes. It was trained on "train" and selected on "val"."""

    classes: Mapping[str, list[str]] = field(default_factory=dict)  # by split
    photos: Mapping[str, list[bytes]] = field(default_factory=dict)  # by split, from `photo_digests`
    benchmark: bool = False  # the names are a benchmark's, and not as someone typed them

    def among(self, classes: Classes, split: str, benchmark: bool = False) -> Classes:
        """Those of `classes` that have the name, or any photo, of a class of the split; in the recorded order."""
        # Benchmarks that share a class spell it alike. CIFAR's "forest" is not EuroSAT's "Forest", seen from space.
        key = str if benchmark and self.benchmark else class_key
        position = {key(name): at for at, name in enumerate(self.classes.get(split, ()))}
        found = {name for name in classes if key(name) in position}
        if known := {*self.photos.get(split, ())}:
            # A benchmark's own split stands, even though CIFAR-100 has one image in a training and a test class.
            own = {name for names in self.classes.values() for name in names} if key is str else set()
            files = {name: each for name, each in classes.items() if name not in found and name not in own}
            owners = (name for name, each in files.items() for picture in each if isinstance(picture, Photo))
            found |= {name for name, digest in zip(owners, photo_digests(files), strict=True) if digest in known}
        ordered = sorted(found, key=lambda name: (position.get(key(name), len(position)), name))
        return {name: classes[name] for name in ordered}

    def split_of(self, classes: Classes, split: str) -> tuple[str, Classes]:
        """The model's own split of a folder, if the folder holds that split; otherwise "all" of the folder."""
        if split != "test":
            return (split, own) if (own := self.among(classes, split)) else ("all", classes)
        found = {each: self.among(classes, each) for each in self.classes}
        if 2 * sum(map(len, found.values())) <= sum(map(len, self.classes.values())):
            return "all", classes  # another folder
        tests = len(self.classes.get("test", ()))
        if len(found.get("test", ())) >= tests > 0:
            return split, found["test"]
        self._require_recognised(found)
        used = found["train"] | found.get("val", {})
        rest = {name: each for name, each in classes.items() if name not in used}
        return (split, rest) if len(rest) == tests else ("all", classes)

    def _require_recognised(self, found: Mapping[str, Classes]) -> None:
        """Without a record of its photos, a class that is missing by name could be any of the others."""
        for split in ("train", "val"):
            here = {class_key(name) for name in found.get(split, ())}
            missing = [name for name in self.classes.get(split, ()) if class_key(name) not in here]
            if missing and not self.photos.get(split):
                raise UserError(
                    f"The model was trained or selected on {first_few(missing)}, and knows those classes by name "
                    "only. They may be in this folder under new names. Restore the names, or give a folder of new "
                    "classes only."
                )
