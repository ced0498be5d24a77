"""What the levels of a user's folders mean: genera, species and specimens."""

from pathlib import Path
from typing import cast

from datamodules.pictures import Photo, Splits, by_class, class_key
from datamodules.sources.folders import name_within
from datamodules.system.errors import first_few, note

LAYOUTS = ("species/specimen", "genus/species", "species")


def by_layout(found: Splits, root: Path, layout: str) -> Splits:
    """From the photos of each top folder to those of each class, with their specimens and genera."""
    levels = ("genus", "species", "specimen") if layout == "genus/species" else layout.split("/")
    splits: Splits = {}
    example, shallow = None, []
    for split, tops in found.items():
        splits[split] = {} if "genus" in levels else {name: [] for name in tops}  # so that an empty class is named
        for photo in (cast(Photo, each) for pictures in tops.values() for each in pictures):
            folders = name_within(root, photo).split("/")[split != "all" : -1]
            named = dict(zip(levels, folders, strict=False))
            example = example or (folders if len(folders) > 1 else None)
            if "species" in named:
                described = photo._replace(specimen=named.get("specimen", ""), genus=named.get("genus", ""))
                splits[split].setdefault(named["species"], []).append(described)
            else:
                shallow.append(name_within(root, photo))
    if example:
        reading = " and ".join(f"{name} as a {level}" for level, name in zip(levels[:2], example, strict=False))
        others = " or ".join(f"data.layout={each}" for each in LAYOUTS if each != layout)
        note(f"Photos lie two folders deep. {'/'.join(example[:2])} is read with {reading}. If wrongly, give {others}.")
    if shallow and example:
        note(f"Photos in a genus's folder and in no species' are left out: {first_few(shallow)}")
    return splits


def one_genus_each(found: Splits) -> Splits:
    """A name that stands in two genera, as an epithet may, is two classes, each with its genus before it."""
    genera: dict[str, dict[str, str]] = {}
    for name, photos in (entry for classes in found.values() for entry in classes.items()):
        for genus in filter(None, (cast(Photo, photo).genus for photo in photos)):
            genera.setdefault(name, {}).setdefault(class_key(genus), genus)
    if not (shared := {name: each for name, each in genera.items() if len(each) > 1}):
        return found
    note(f"These names are in more than one genus, so each genus's is a class of its own: {first_few(shared)}")

    def full_name(name: str, photo: Photo) -> str:
        return f"{shared[name][class_key(photo.genus)]} {name}" if name in shared and photo.genus else name

    return {
        split: by_class((full_name(name, cast(Photo, each)), each) for name in classes for each in classes[name])
        for split, classes in found.items()
    }
