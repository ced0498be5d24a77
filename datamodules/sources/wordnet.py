"""From the descriptions in tiered-ImageNet's label files to the WordNet ids that ImageNet's classes go by."""

import json
from collections import Counter
from pathlib import Path


def wordnet_ids(descriptions: list[str], folder: Path) -> list[str] | None:
    """None unless each description is of a known class, and of a different one."""
    standard = json.loads((Path(__file__).with_name("splits") / "tiered_imagenet.json").read_bytes())
    known = {text: wnid for wnid, text in standard["descriptions"].items()} | _listed(folder)
    ids = [known[text] for text in map(str.strip, descriptions) if text in known]
    return ids if len(set(ids)) == len(descriptions) else None


def _listed(folder: Path) -> dict[str, str]:
    """The authors' archive has a table of its own, which the mirror lacks."""
    files = folder / "class_names.txt", folder / "synsets.txt"
    if not all(file.is_file() for file in files):
        return {}
    texts, ids = ([line.strip() for line in file.read_text("utf-8-sig", "replace").splitlines()] for file in files)
    counts = Counter(texts)  # it covers all of ImageNet, where "crane" is both a bird and a machine
    return {text: wnid for text, wnid in zip(texts, ids, strict=False) if counts[text] == 1}
