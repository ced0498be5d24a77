"""Adding photos to an identifier, and the threshold for `unknown`."""

import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from making import make_specimens, refusal, retag, run, save, specimen
from PIL import Image

from datamodules.pictures import Photo, digests
from fsl_baselines.backbones.backbone import Backbone
from fsl_baselines.backbones.looks import Sight
from fsl_baselines.identifier import Identifier, ridge
from fsl_baselines.identifier.references import References
from fsl_baselines.predictions.answers import is_unknown


@pytest.fixture
def root(tmp_path):
    return make_specimens(tmp_path / "photos", {"Monarch": 4, "Viceroy": 4})


@pytest.fixture
def model(root, colours):
    return Identifier.fit(root, colours)


def sizes(identifier):
    return Counter(identifier.references.classes)


def test_fit_says_what_it_added_moved_and_replaced(root, backbone, tmp_path):
    output = f"output_dir={tmp_path / 'model'}"
    assert "Added 8 photos: Monarch (4), Viceroy (4)" in run("fit", f"data.root={root}", *backbone, output)
    (root / "Monarch/0.jpg").rename(root / "Viceroy/wrong.jpg")
    save(specimen(1, 50), root / "Viceroy/1.jpg")
    save(specimen(2, 0), root / "Queen/0.jpg")
    said = run("fit", f"data.root={root}", output, "resume=true")
    assert "Added 1 photo: Queen (1)\nNew classes: Queen" in said
    assert "Moved 1 to another class:\n  Viceroy/wrong.jpg, from Monarch to Viceroy" in said
    assert "Replaced 1 by a changed version:\n  Viceroy/1.jpg, in Viceroy\nAlready had 6." in said
    assert sizes(Identifier.load(tmp_path / "model")) == {"Monarch": 3, "Viceroy": 5, "Queen": 1}


def test_tagged_files_replace_their_earlier_versions(root, model):
    for file in root.rglob("*.jpg"):
        retag(file)
    again = model.add(root)
    assert sizes(again) == sizes(model)
    assert not {*again.references.digests} & {*model.references.digests}


def test_a_photo_that_trained_the_backbone_is_not_held_out_once_it_is_tagged(root, colours):
    colours.photos = digests([Photo(str(root / "Monarch/0.jpg"))])
    model = Identifier.fit(root, colours)
    retag(root / "Monarch/0.jpg")
    assert [held_out for _, held_out in model.add(root).cross_validation.values()] == [3, 4]


def test_a_smaller_copy_does_not_replace_the_original(model, tmp_path):
    save(specimen(0, 0).resize((192, 144)), tmp_path / "more/Monarch/small.jpg")
    assert model.add(tmp_path / "more").references.digests == model.references.digests


def test_another_folder_may_reuse_the_names(model, tmp_path):
    for number in range(4):
        save(specimen(0, 20 + number), tmp_path / f"more/Monarch/{number}.jpg")
    assert sizes(model.add(tmp_path / "more")) == {"Monarch": 8, "Viceroy": 4}


def test_an_edit_that_is_no_copy_is_not_tested_against_its_original(model, tmp_path):
    save(specimen(0, 1).rotate(10, fillcolor=(200, 200, 195)), tmp_path / "more/Monarch/1.jpg")
    references = model.add(tmp_path / "more").references
    assert (len(references), len(references.groups.unique())) == (9, 8)


@pytest.mark.parametrize("spelling", ["monarch", " MONARCH ", "\uff2donarch"])
def test_another_spelling_joins_its_class(model, tmp_path, spelling):
    save(specimen(0, 9), tmp_path / "more" / spelling / "9.jpg")
    assert sizes(model.add(tmp_path / "more")) == {"Monarch": 5, "Viceroy": 4}


def test_a_photo_copied_into_another_class_keeps_neither_label(root, model):
    shutil.copy(root / "Monarch/0.jpg", root / "Viceroy/copied.jpg")
    assert sizes(model := model.add(root)) == {"Monarch": 3, "Viceroy": 4}
    (root / "Monarch/0.jpg").unlink()
    assert sizes(model.add(root)) == {"Monarch": 3, "Viceroy": 5}


def test_resuming_nothing_is_refused(root, backbone, tmp_path):
    assert "no identifier" in refusal(
        "fit", f"data.root={root}", *backbone, f"output_dir={tmp_path / 'typo'}", "resume=true"
    )
    assert not (tmp_path / "typo").exists()


def test_the_order_of_adding_does_not_matter(tmp_path, colours, monkeypatch):
    monkeypatch.setattr(ridge, "_LANDMARKS", 8)
    first, second = (make_specimens(tmp_path / str(skip), {"a": 8, "b": 8}, skip) for skip in (0, 8))
    one, other = Identifier.fit(first, colours).add(second), Identifier.fit(second, colours).add(first)
    assert torch.equal(one.ridge.landmarks, other.ridge.landmarks)
    assert torch.equal(one.ridge.weights, other.ridge.weights)


def test_a_version_1_identifier_takes_photos_and_knows_its_own_again(tmp_path):
    old = Identifier.load(Path(__file__).with_name("stored") / "identifier_v1")
    root = make_specimens(tmp_path / "photos", {old.references.names[0].upper(): 2, "new": 2})
    grown = old.add(root)
    assert sizes(grown) == sizes(old) + Counter({old.references.names[0]: 2, "new": 2})
    bare = replace(grown.references, fingerprints=np.zeros_like(grown.references.fingerprints))
    for file in list(root.rglob("*.jpg")):
        Image.open(file).save(file.with_name(f"renamed {file.stem}.png"))
        file.unlink()
    assert sizes(Identifier.of(bare, old.backbone).add(root)) == sizes(grown)


def clusters(sizes, seed):
    centres = torch.randn(len(sizes), 32, generator=torch.Generator().manual_seed(0))
    labels = np.repeat(np.arange(len(sizes)), sizes)
    features = centres[labels] + 0.6 * torch.randn(len(labels), 32, generator=torch.Generator().manual_seed(seed))
    blanks = [""] * len(labels)
    return References(
        [f"{each:03d}" for each in labels], blanks, blanks, blanks, blanks, np.zeros(len(labels)), features
    )


def flagged(references, photos, share):
    judge = Identifier.of(references, Backbone(torch.nn.Identity(), 8, {})).judge
    return is_unknown(judge(Sight.of(photos.features)).typicality, share)


@pytest.mark.parametrize("sizes", [[2] + [1] * 10, [5, 5, 5], [40] + [1] * 20])
def test_with_too_little_evidence_nothing_is_flagged(sizes):
    strangers = replace(clusters(sizes, 2), features=torch.randn(100, 32))
    assert not flagged(clusters(sizes, 1), strangers, 0.5).any()


@pytest.mark.parametrize("share", [0.05, 0.2])
@pytest.mark.parametrize(("sizes", "least"), [([30] * 10, 0.7), ([3] * 60, 0.2), ([30] * 6 + [1] * 100, 0.2)])
def test_the_share_of_good_photos_that_is_flagged_is_the_one_asked_for_or_less_in_tiny_classes(sizes, least, share):
    found = torch.cat([flagged(clusters(sizes, seed), clusters(sizes, 100 + seed), share) for seed in range(1, 11)])
    assert least * share < found.float().mean() < 1.3 * share


def test_a_blend_of_two_classes_is_unknown_although_it_is_near_to_both():
    references, new = clusters([30] * 10, 1), clusters([30] * 10, 2)
    blends = replace(new, features=(new.features + new.features.roll(30, 0)) / 2)
    assert flagged(references, blends, 0.05).float().mean() > 0.8
