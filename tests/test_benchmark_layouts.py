"""Benchmarks in the layouts that people hold them in, built to their descriptions."""

import io
import json
import os
import pickle

import numpy as np
import pytest
from making import TINY, noise, results, run, save_noise
from PIL import Image
from scipy.io import savemat
from timm.data import ImageNetInfo

from datamodules.decode import decode
from datamodules.episodes import Shape
from datamodules.pictures import Member, Photo, digests
from datamodules.seen import Seen
from datamodules.source import DataSource
from datamodules.sources.archives import Archive
from datamodules.sources.benchmarks import BENCHMARKS
from datamodules.sources.folders import pooled
from datamodules.sources.standard import Standard
from datamodules.store import Store
from datamodules.system.errors import UserError

MINI = Standard.named("mini_imagenet").classes
SEED = {name: seed for seed, name in enumerate(name for names in MINI.values() for name in names)}
SIZES = {
    ("mini_imagenet", None): [64, 16, 20],
    ("tiered_imagenet", None): [351, 97, 160],
    ("cifar_fs", None): [64, 16, 20],
    ("fc100", None): [60, 20, 20],
    ("cub", "chen"): [100, 50, 50],
    ("cub", "frn"): [100, 50, 50],
    ("aircraft", None): [50, 25, 25],
    ("meta_inat", None): [908, 227],
    ("tiered_meta_inat", None): [781, 354],
    ("places365", None): [183, 91, 91],
    ("stanford_cars", None): [98, 49, 49],
    ("crop_disease", None): [38],
    ("eurosat", None): [10],
}


def dump(path, content, protocol=4):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pickle.dumps(content, protocol))


def images_of(names, size=12):
    return np.stack([noise(SEED[name], size) for name in names])


def pngs(images):
    encoded = [Image.fromarray(each).save(file := io.BytesIO(), "PNG") or file.getvalue() for each in images]
    return [np.frombuffer(each, np.uint8)[:, None] for each in encoded]


def flat_tree(root, split, names):
    for name in names:
        save_noise(root / "data" / name / "1.png", SEED[name], 12)


def split_tree(root, split, names):
    for name in names:
        save_noise(root / "mini-ImageNet" / split / name / "1.png", SEED[name], 12)


def csv_of(row, header, encoding="utf-8", newline="\n"):
    def write(root, split, names):
        for name in names:
            save_noise(root / "images" / f"{name}01.png", SEED[name], 12)
        lines = [header, *(row.format(file=f"{name}01.png", name=name) for name in names), ""]
        (root / f"{split}.csv").write_bytes(newline.join(lines).encode(encoding))

    return write


def maml(root, split, names):
    csv_of("{file},{name}", "filename,label")(root, split, names)
    for name in names:
        os.renames(root / "images" / f"{name}01.png", root / split / name / f"{name}01.png")


def maml_with_empty_images(root, split, names):
    maml(root, split, names)
    (root / "images").mkdir()


def deep_emd(root, split, names):
    root = root / "a/b/miniimagenet"
    csv_of("{file},{name}", "filename,label")(root, split, names)
    os.renames(root / f"{split}.csv", root / "split" / f"{split}.csv")


def stray_lists(root, split, names):
    split_tree(root, split, names)
    (root / f"{split}.csv").write_text("".join(f"other{name}.jpg,{name}\n" for name in names))


def ren(root, split, names):
    content = {"image_data": images_of(names), "class_dict": {name: [at] for at, name in enumerate(names)}}
    dump(root / f"mini-imagenet-cache-{split.replace('val', 'validation')}.pkl", content, 2)


def array_a_class(root, split, names):
    dump(root / f"mini_imagenet_{split}.pickle", {name: images_of([name]) for name in names}, 5)


def named_labels(root, split, names):
    content = {"data": images_of(names), "labels": list(range(len(names)))}
    dump(root / f"mini_{split}.pickle", content | {"catname2label": {name: at for at, name in enumerate(names)}})


LAYOUTS = {
    "classes": flat_tree,
    "splits of classes": split_tree,
    "csv": csv_of("{file},{name}", "filename,label"),
    "csv from a spreadsheet": csv_of('"{file}";"{name}"', "filename;label", "utf-8-sig", "\r\n"),
    "csv swapped, with no header": csv_of("{name}, {file}", "", "utf-8-sig"),
    "MAML": maml,
    "MAML, with images/ left empty": maml_with_empty_images,
    "DeepEMD": deep_emd,
    "splits of classes, beside lists of other files": stray_lists,
    "ren": ren,
    "an array a class": array_a_class,
    "data and labels": named_labels,
}


def build(root, layout):
    for split, names in MINI.items():
        layout(root, split, names)
    return root


def test_all_twelve_have_their_standard_sizes_and_share_no_class():
    assert {name for name, _ in SIZES} == set(BENCHMARKS)
    for key, sizes in SIZES.items():
        standard = Standard.named(*key)
        assert list(standard.sizes.values()) == sizes
        assert not standard.classes or len({name for names in standard.classes.values() for name in names}) == sum(
            sizes
        )
    assert {*Standard.named("cub", "frn").classes["test"]} <= {*Standard.named("cub", "chen").classes["train"]}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_images(tmp_path, layout):
    splits = Standard.named("mini_imagenet").read(build(tmp_path, LAYOUTS[layout]))
    assert {split: list(classes) for split, classes in splits.items()} == MINI
    for name, (picture,) in splits["test"].items():
        np.testing.assert_array_equal(decode(picture, 12), noise(SEED[name], 12))


@pytest.mark.parametrize("kind", ["pickle", "npz", "png"])
def test_archives_that_only_number_their_classes(tmp_path, kind):
    def write(root, split, names):
        images, labels = images_of(names), np.arange(len(names))
        if kind == "pickle":
            dump(root / f"a_{split}.pickle", {"data": images, "labels": labels})
        elif kind == "npz":
            np.savez_compressed(root / f"few-shot-{split}.npz", features=images, targets=labels)
        else:
            dump(root / f"{split}_images_png.pkl", pngs(images))
            dump(root / f"{split}_labels.pkl", {"label_specific": labels})

    dataset = DataSource("mini_imagenet", str(build(tmp_path, write)))
    splits = dataset.read()
    assert dataset.names(splits) == MINI
    np.testing.assert_array_equal(decode(splits["test"]["unnamed test/0"][0], 12), images_of(MINI["test"])[0])
    with pytest.raises(UserError, match="only numbers its classes"):
        dataset.unseen(splits["test"], "test", Seen({"val": MINI["test"][:1]}))


TIERED = Standard.named("tiered_imagenet").classes


def tiered(root, kind, describe):
    """As its authors' script writes it: classes in no order, and arrays as OpenCV reads them."""
    for split, names in TIERED.items():
        names = names[::-1]
        images = np.stack([noise(int(name[1:]), 12) for name in names])
        if kind == "npz":
            np.savez(root / f"{split}_images.npz", images=images[..., ::-1])
        else:
            dump(root / f"{split}_images_png.pkl", pngs(images))
        labels = {b"label_specific": np.arange(len(names), dtype=np.int32)}
        dump(root / f"{split}_labels.pkl", labels | {b"label_specific_str": [describe(n).encode() for n in names]})
    return Standard.named("tiered_imagenet").read(root)


@pytest.mark.parametrize(("kind", "with_table"), [("npz", True), ("png", False)])
def test_tiered_imagenet_is_rgb_and_named_by_its_label_files(tmp_path, kind, with_table):
    imagenet = ImageNetInfo()
    if with_table:
        (tmp_path / "synsets.txt").write_text("\n".join(imagenet.label_names()))
        (tmp_path / "class_names.txt").write_text("\n".join(imagenet.label_descriptions()))
    splits = tiered(tmp_path, kind, imagenet.label_name_to_description)
    assert {split: list(classes) for split, classes in splits.items()} == TIERED
    for name, (picture,) in pooled(splits).items():
        np.testing.assert_array_equal(decode(picture, 12), noise(int(name[1:]), 12))


def test_tiered_imagenet_under_other_descriptions_needs_its_own_table_for_names(tmp_path):
    assert "unnamed test/0" in tiered(tmp_path, "npz", "kind {}".format)["test"]
    names = [name for each in TIERED.values() for name in each]
    (tmp_path / "synsets.txt").write_text("\n".join(names))
    (tmp_path / "class_names.txt").write_text("\n".join(f"kind {name}" for name in names))
    assert list(Standard.named("tiered_imagenet").read(tmp_path)["test"]) == TIERED["test"]


def test_a_store_of_bgr_arrays_read_as_rgb_is_not_used_again(tmp_path):
    picture = tiered(tmp_path, "npz", str)["test"]["unnamed test/0"][0]
    file, right = tmp_path / "test_images.npz", noise(int(TIERED["test"][-1][1:]), 12)
    Store({"a": [Member(Archive(file, lambda: np.load(file)["images"]), 0)]}, 12)
    np.testing.assert_array_equal(Store({"a": [picture]}, 12)[np.arange(1)][0].permute(1, 2, 0), right)


def test_cifar_100_serves_both_its_benchmarks_and_trained_classes_are_left_out(tmp_path):
    names = Standard.named("cifar_fs").numbered
    images = np.stack([noise(seed, 32) for seed in range(100)])
    for part in ("train", "test"):
        dump(
            tmp_path / "cifar-100-python" / part,
            {b"data": images.transpose(0, 3, 1, 2).reshape(100, -1), b"fine_labels": list(range(100))},
        )
    dump(tmp_path / "cifar-100-python/meta", {b"fine_label_names": [name.encode() for name in names]})
    trained, fc100 = list(DataSource("cifar_fs", str(tmp_path)).read()["train"]), DataSource("fc100", str(tmp_path))
    test = fc100.read()["test"]
    np.testing.assert_array_equal(decode(test["woman"][1], 32), images[names.index("woman")])
    kept = fc100.unseen(test, "test", Seen({"train": trained}))
    assert set(kept) == set(test) - set(trained) != set(test)


def boxed(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.new("RGB", (40, 40), "black")
    image.paste("white", (8, 16, 24, 32))
    image.save(path, "PNG")


def test_cub_is_cropped_to_its_boxes(tmp_path):
    folder = tmp_path / "CUB_200_2011"
    names = sorted(name for each in Standard.named("cub", "chen").classes.values() for name in each)
    for name in names:
        boxed(folder / "images" / name / "1.jpg")
    (folder / "images.txt").write_text("".join(f"{at} {name}/1.jpg\n" for at, name in enumerate(names)))
    (folder / "bounding_boxes.txt").write_text("".join(f"{at} 8.0 16.0 16.0 16.0\n" for at in range(200)))
    for boxes, darkest in ((True, 255), (False, 0)):
        test = DataSource("cub", str(tmp_path), split="frn", boxes=boxes).read()["test"]
        assert decode(next(iter(test.values()))[0], 8).min() == darkest


def test_aircraft_is_cropped_to_its_boxes(tmp_path):
    folder, standard = tmp_path / "fgvc-aircraft-2013b/data", Standard.named("aircraft")
    for at in range(100):
        boxed(folder / f"images/{at:07d}.jpg")
    (folder / "variants.txt").write_text("".join(f"F/A {at}\n" for at in range(100)))
    (folder / "images_box.txt").write_text("".join(f"{at:07d} 9 17 24 32\n" for at in range(100)))
    for part, numbers in (("trainval", range(60)), ("test", range(60, 100))):
        (folder / f"images_variant_{part}.txt").write_text("".join(f"{at:07d} F/A {at}\n" for at in numbers))
    test = standard.read(tmp_path)["test"]
    assert len(test) == 25
    assert all(decode(photos[0], 8).min() == 255 for photos in test.values())


def test_results_say_whether_cub_was_cropped(tmp_path):
    root, names = tmp_path / "CUB_200_2011", Standard.named("cub", "chen").classes
    files = [f"{name}/{number}.png" for each in names.values() for name in each for number in range(2)]
    for seed, file in enumerate(files):
        save_noise(root / "images" / file, seed, 20)
    (root / "images.txt").write_text("".join(f"{at} {file}\n" for at, file in enumerate(files)))
    settings = ["data=cub", f"data.root={root}", "data.image_size=16", "episode.query=1"]
    output = run("train", *TINY, *settings, "episodic.varied=false", f"output_dir={tmp_path / 'run'}")
    assert "has no bounding boxes" in output
    assert results(tmp_path / "run")["boxes"] is False

    (root / "bounding_boxes.txt").write_text("".join(f"{at} 2 2 16 16\n" for at in range(len(files))))
    for boxes in (True, False):
        settings = [f"checkpoint={tmp_path / 'run'}", "data=cub", f"data.boxes={boxes}", "episodes=5"]
        output = run("evaluate", *settings, f"output_dir={tmp_path}", "overwrite=true")
        assert results(tmp_path)["boxes"] is boxes
        assert ("not cropped" in output) is not boxes


def runway(seed, width, height, banner):
    """A JPEG with no red in its scenery, whose horizon lies anywhere, above a black banner with white writing."""
    pixels = np.full((height + banner, width, 3), (0, 170, 250), np.uint8)
    pixels[height - 1 - seed % 40 :] = (0, 90, 60)
    pixels[height:] = 0
    pixels[height + banner // 4 : height + banner - 1, : width // 3 : 2] = 255
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=95, subsampling=0)
    return file.getvalue()


@pytest.mark.parametrize("layout", ["original", "original, with its boxes turned off", "folders"])
@pytest.mark.parametrize(("width", "banner", "cut"), [(640, 20, 20), (640, 12, 20), (160, 5, 5), (640, 0, 0)])
def test_aircraft_without_boxes_loses_its_banner_where_it_has_one(tmp_path, layout, width, banner, cut):
    for at in range(100):
        file = tmp_path / (f"{at}/{at:07d}.jpg" if layout == "folders" else f"images/{at:07d}.jpg")
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(runway(at, width, 101, banner))
    if layout != "folders":
        (tmp_path / "variants.txt").write_text("".join(f"F/A {at}\n" for at in range(100)))
        (tmp_path / "images_variant_trainval.txt").write_text("".join(f"{at:07d} F/A {at}\n" for at in range(100)))
        (tmp_path / "images_variant_test.txt").touch()
    if turned_off := layout.endswith("off"):
        (tmp_path / "images_box.txt").write_text("".join(f"{at:07d} 9 17 24 32\n" for at in range(100)))
    test = DataSource("aircraft", str(tmp_path), boxes=not turned_off).read()["test"]
    assert {photo.banner for (photo,) in test.values()} == {cut}
    for (photo,) in test.values():
        pixels = decode(photo, 24, "stretch")
        assert pixels[..., 0].max() < 20  # no writing
        assert pixels[..., 1].min() > 70  # no black
    assert (digests([photo]) == digests([Photo(photo.path)])) is (cut == 0)


@pytest.mark.parametrize("layout", ["devkit", "folders"])
def test_cars_are_split_in_devkit_order(tmp_path, layout):
    standard = Standard.named("stanford_cars")
    for at, name in enumerate(standard.numbered):
        save_noise(
            tmp_path / ("cars_train" if layout == "devkit" else f"train/{name.replace('/', '-')}") / f"{at}.png", at
        )
    if layout == "devkit":
        (tmp_path / "devkit").mkdir()
        annotations = np.array([(at + 1, f"{at}.png") for at in range(196)], [("class", object), ("fname", object)])
        savemat(tmp_path / "devkit/cars_train_annos.mat", {"annotations": annotations})
    test = standard.read(tmp_path)["test"]
    assert sorted(int(os.path.basename(photos[0].path)[:-4]) for photos in test.values()) == list(range(3, 196, 4))


def test_crop_disease_under_its_other_spelling_is_for_evaluation_only(tmp_path):
    dataset = DataSource("crop_disease", str(tmp_path))
    for name in [*dataset.standard.classes["test"], "Background_without_leaves"]:
        save_noise(tmp_path / "leaves" / name.replace("_(including_sour)", "").replace("_(maize)", "") / "1.png", 0)
    assert list(dataset.for_scoring("test", Shape(), 0)[1]) == dataset.standard.classes["test"]
    with pytest.raises(UserError, match="test classes only"):
        dataset.for_training(Shape(), 0)


def test_places_by_letter_keeps_the_first_200(tmp_path):
    standard = Standard.named("places365")
    for name in (name for names in standard.classes.values() for name in names):
        (folder := tmp_path / "data_256" / name[0] / name.replace("-", "/")).mkdir(parents=True)
        for number in range(203 if name == standard.classes["test"][0] else 1):
            (folder / f"{number:03d}.jpg").touch()
    assert [len(each) for each in standard.read(tmp_path)["test"].values()] == [200] + [1] * 90


def test_meta_inat_takes_its_validation_classes_from_training(tmp_path):
    classes = Standard.named("meta_inat").classes
    species = [int(name) for names in classes.values() for name in names for _ in range(50)] + [99999]
    content = {
        "images": [{"id": at, "file_name": f"{at}.jpg"} for at in range(len(species))],
        "annotations": [{"image_id": at, "category_id": each} for at, each in enumerate(species)],
        "categories": [],
    }
    (tmp_path / "train_2017_bboxes.json").write_text(json.dumps(content))
    splits = DataSource("meta_inat", str(tmp_path)).for_training(Shape(), 0)
    assert list(splits["test"]) == classes["test"]
    assert sorted([*splits["train"], *splits["val"]]) == sorted(classes["train"])
    assert len(splits["val"]) == 182


def test_a_wrong_root_says_what_was_found_and_expected_and_where_to_get_it(tmp_path):
    (build(tmp_path, flat_tree) / "data" / MINI["val"][0]).rename(tmp_path / "data/stranger")
    with pytest.raises(UserError, match=rf"(?s)missing or empty: {MINI['val'][0]}.*stranger.*100 classes.*zenodo"):
        Standard.named("mini_imagenet").read(tmp_path)


def test_a_csv_that_cannot_be_read_names_the_cause(tmp_path):
    with pytest.raises(UserError, match="not UTF-8"):
        Standard.named("mini_imagenet").read(build(tmp_path, csv_of("{file},{name}", "filename,label", "utf-16")))
