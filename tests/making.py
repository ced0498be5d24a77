"""Inputs for the tests, and ways to run a command."""

import contextlib
import csv
import io
import json
import sys
import warnings

import numpy as np
from PIL import Image, ImageDraw

from datamodules.sources.demo import Shells
from metalab.cli import execute

METALAB = [sys.executable, "-m", "metalab"]
BRIEF = ["episodes=40", "validation_episodes=10", "episodic.steps=6", "episodic.batch=2", "episodic.validations=2"]
SMALL = ["model.hidden=8", "model.embedding=8", "model.generations=2"]
TINY = [*BRIEF, *SMALL, "pretrain.steps=10", "pretrain.batch=16", "pretrain.validations=2"]


def make_classes(root, sizes, first=0, skip=0):
    """A folder of tinted close-ups of shells for each name; `skip` starts at a later specimen."""
    shells = Shells(64)
    for species, (name, count) in enumerate(sizes.items(), first):
        (root / name).mkdir(parents=True, exist_ok=True)
        for specimen in range(skip, skip + count):
            tinted = shells[60 * species + specimen][20:44, 20:44] * np.random.default_rng(species).uniform(0.2, 1, 3)
            Image.fromarray(tinted.astype(np.uint8)).save(root / name / f"{specimen}.png")
    return root


def specimen(species, number, side=96):
    """One outline on a plain background. Its colour is the species', and its spots are its own."""
    rng, image = np.random.default_rng([species, number]), Image.new("RGB", (4 * side, 3 * side), (200, 200, 195))
    colour = np.random.default_rng(species).integers(60, 170, 3) + rng.integers(-25, 25, 3)
    draw = ImageDraw.Draw(image)
    draw.ellipse((side, 0.8 * side, 3 * side, 2.2 * side), tuple(colour.tolist()))
    for x, y in side * rng.uniform((1.3, 1.05), (2.55, 1.8), (6, 2)):
        draw.ellipse((x, y, x + side / 6, y + side / 6), tuple((colour // 3).tolist()))
    return image


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path


def make_specimens(root, sizes, skip=0):
    for species, (name, count) in enumerate(sizes.items()):
        for number in range(skip, skip + count):
            save(specimen(species, number), root / name / f"{number}.jpg", quality=90)
    return root


def retag(path):
    """Adds a comment to a JPEG, as a photo manager adds a keyword, and leaves its pixels alone."""
    content = path.read_bytes()
    path.write_bytes(content[:2] + b"\xff\xfe\x00\x05tag" + content[2:])


def noise(seed, size=8):
    return np.random.default_rng(seed).integers(256, size=(size, size, 3), dtype=np.uint8)


def save_noise(path, seed, size=8):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(noise(seed, size)).save(path)
    return path


def run(*arguments, code=0):
    """All that the command printed."""
    output = io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output), warnings.catch_warnings():
        actual = execute([str(argument) for argument in arguments])
    assert actual == code, output.getvalue()
    return output.getvalue()


def refusal(*arguments):
    output = run(*arguments, code=2)
    assert output.count("Error: ") == 1
    return output


def results(folder, name="results.json"):
    return json.loads((folder / name).read_bytes())


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
