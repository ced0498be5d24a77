"""A user's own classes: read with care, and split by seed where the folder does not split them."""

from pathlib import Path

from datamodules.episodes import Shape, generator
from datamodules.pictures import Classes, Splits, class_key, without_copies
from datamodules.sources.folders import SPLIT_NAMES, SUFFIXES, entries, existing, pooled, read_tree, subfolders
from datamodules.system.errors import UserError, first_few, note

_HELD_OUT = 0.2  # of the classes, for validation and again for testing


def read_folder(root: str | Path | None) -> Splits:
    """As `read_tree`, with no photo twice, no empty class and no class in two splits."""
    folder = existing(root)
    found = _one_spelling(read_tree(folder)) if folder.is_dir() else {}
    classes = pooled(found)
    if not any(classes.values()):
        raise UserError(f"{folder} holds no folders of photos. Expected one folder a class: {folder}/CLASS/photo.jpg.")
    if loose := [entry.name for entry in entries(folder) if entry.name.lower().endswith(SUFFIXES) and entry.is_file()]:
        note(f"Photos outside any class folder are left out: {first_few(loose)}")
    if "all" not in found and (
        beside := [top.name for top in subfolders(folder) if top.name.lower() not in SPLIT_NAMES]
    ):
        note(f"Folders beside train, val and test are left out: {first_few(beside)}")
    if sum(map(len, found.values())) > len(classes):
        note("Some classes are in more than one of train, val and test, so those folders are read as one.")
        found = {"all": classes}
    classes = without_copies(classes)
    if empty := [name for name, pictures in classes.items() if not pictures]:
        note(f"Classes with 0 photos are left out: {first_few(empty, 50)}")
    return {split: {name: classes[name] for name in names if classes[name]} for split, names in found.items()}


def _one_spelling(found: Splits) -> Splits:
    """Folders such as "Sp0" and "sp0 " are one class, or it could be both trained and tested on."""
    spelling: dict[str, str] = {}
    merged: Splits = {split: {} for split in found}
    others = []
    for split in sorted(found, key=lambda split: split != "train"):
        for name, pictures in found[split].items():
            first = spelling.setdefault(class_key(name), name)
            merged[split].setdefault(first, []).extend(pictures)
            if name != first:
                others.append(f"{name!r} as {first!r}")
    if others:
        note(f"Names that differ only in case, spacing or Unicode form are read as one class: {first_few(others)}")
    return merged


def read_pooled(root: str | Path | None) -> Classes:
    """All of `read_folder`'s classes, whatever splits they lie in."""
    return pooled(read_folder(root))


def split_classes(found: Splits, shape: Shape, seed: int) -> Splits:
    """Train, val and test. A split that is not given is drawn from the training classes by `seed`."""
    train = dict(found.get("train") or found.get("all") or {})
    splits = {split: found[split] for split in ("val", "test") if found.get(split)}
    missing = [split for split in ("test", "val") if split not in splits]
    # Classes too small for an episode can still help pre-training, so they stay among the training classes.
    usable = sorted(name for name, pictures in train.items() if len(pictures) > shape.shot)
    if missing and len(usable) < shape.way * (len(missing) + 1):
        most = len(usable) // (len(missing) + 1)
        raise UserError(
            "Training, validation and test classes must not overlap, "
            f"so {shape.way}-way {shape.shot}-shot episodes need "
            f"{shape.way * (len(missing) + 1)} classes of {shape.shot + 1} or more photos, "
            f"and there are {len(usable)}. "
            + (f"Use episode.way={most}, or add classes. " if most > 1 else "Add classes. ")
            + "To identify photos among these classes, fit an identifier instead."
        )
    size = max(shape.way, round(_HELD_OUT * len(usable)))
    order = generator(seed, "classes").permutation(len(usable))
    for turn, split in enumerate(missing):
        splits[split] = {usable[index]: train.pop(usable[index]) for index in sorted(order[turn * size :][:size])}
    return {"train": train, "val": splits["val"], "test": splits["test"]}
