"""Photo folders as people really keep them."""

import os
import struct
import zlib

import numpy as np
import pytest
from making import make_classes, noise, refusal, rows, run, save_noise
from PIL import Image, ImageCms

from datamodules.decode import UnreadableImages, decode, decode_all
from datamodules.pictures import Photo
from datamodules.sources.own import read_folder


def pixels(path, size=8, fit="crop"):
    return decode(Photo(str(path)), size, fit).astype(int)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "heic", "avif"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_orientation(tmp_path, suffix, orientation, turns):
    upright = np.zeros((96, 64, 3), np.uint8)
    upright[:48, :32] = 255
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.rot90(upright, turns)).save(tmp_path / f"a.{suffix}", exif=exif.tobytes(), quality=98)
    Image.fromarray(upright).save(tmp_path / "b.png")
    assert np.abs(pixels(tmp_path / f"a.{suffix}", 64) - pixels(tmp_path / "b.png", 64)).mean() < 2


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_16_bits_are_scaled_not_clipped(tmp_path, suffix):
    grey = noise(0)[..., 0]
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(pixels(tmp_path / f"a.{suffix}")[..., 1], grey)


def test_transparency_lies_on_white_and_hides_what_is_under_it(tmp_path):
    for seed in (0, 1):
        image = np.dstack([noise(seed, 32), np.zeros((32, 32), np.uint8)])
        image[8:24, 8:24] = (200, 0, 0, 255)
        Image.fromarray(image).save(tmp_path / f"{seed}.png")
    np.testing.assert_array_equal(pixels(tmp_path / "0.png"), pixels(tmp_path / "1.png"))
    assert pixels(tmp_path / "0.png")[0, 0].tolist() == [255, 255, 255]


@pytest.mark.parametrize(
    ("mode", "suffix", "colour"),
    [("L", "png", (90, 90, 90)), ("P", "png", (204, 51, 0)), ("CMYK", "jpg", (200, 60, 20))],
)
def test_other_modes(tmp_path, mode, suffix, colour):
    Image.new("RGB", (16, 16), colour).convert(mode).save(tmp_path / f"a.{suffix}")
    assert np.abs(pixels(tmp_path / f"a.{suffix}") - colour).max() <= 2


@pytest.mark.parametrize("suffix", ["png", "jpg", "heic"])
def test_an_embedded_profile_is_converted_to_srgb(tmp_path, suffix):
    # sRGB with its red and blue primaries exchanged: a profile whose right conversion is known exactly.
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    Image.new("RGB", (64, 64), (200, 100, 30)).save(tmp_path / f"a.{suffix}", icc_profile=swapped)
    assert np.abs(pixels(tmp_path / f"a.{suffix}") - (30, 100, 200)).max() <= 4


def test_every_usual_suffix_is_read_and_clutter_is_not(tmp_path):
    names = ["a.JPG", "b.jpeg", "c.png", "d.webp", "e.tif", "f.bmp", "g.avif", "h.HEIC"]
    for seed, name in enumerate(names):
        save_noise(tmp_path / "class" / name, seed, 64)
    for clutter in (
        ".DS_Store",
        "class/._a.JPG",
        "class/Thumbs.db",
        "__MACOSX/class/a.JPG",
        ".ipynb_checkpoints/a.png",
        "class/notes.txt",
    ):
        (tmp_path / clutter).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / clutter).write_text("clutter")
    classes = read_folder(tmp_path)["all"]
    assert list(classes) == ["class"]
    assert len(list(decode_all(classes["class"], 8, "crop"))) == len(names)


def test_sub_folders_and_links_belong_to_their_class(tmp_path):
    save_noise(tmp_path / "root/a/2024/trip/1.png", 0)
    (tmp_path / "root/a/file.png").symlink_to(save_noise(tmp_path / "elsewhere/2.png", 1))
    (tmp_path / "root/a/folder").symlink_to(save_noise(tmp_path / "album/3.png", 2).parent)
    (tmp_path / "root/a/2024/loop").symlink_to(tmp_path / "root/a")
    assert {name: len(each) for name, each in read_folder(tmp_path / "root")["all"].items()} == {"a": 3}


def test_bad_files_are_all_named_before_training(tmp_path):
    root = make_classes(tmp_path / "photos", dict.fromkeys("abcdef", 3))
    whole = save_noise(root / "a/cut.jpg", 0, 200)
    whole.write_bytes(whole.read_bytes()[:2000])
    (root / "c/empty.png").touch()
    (root / "e/page.jpg").write_text("<html>403</html>")
    (root / "f/gone.jpg").symlink_to(tmp_path / "nowhere")
    message = refusal("train", "data=folder", f"data.root={root}", "episode.way=2", f"output_dir={tmp_path / 'run'}")
    assert all(name in message for name in ("cut.jpg", "empty.png", "page.jpg", "gone.jpg"))
    assert not list((tmp_path / "run").glob("*.ckpt"))

    run("inspect", f"data.root={root}", f"output_dir={tmp_path / 'out'}", code=1)
    assert [row["unreadable"] for row in rows(tmp_path / "out/classes.csv")] == list("101011")
    assert len(rows(tmp_path / "out/problems.csv")) == 4
    assert np.asarray(Image.open(tmp_path / "out/contact_sheet_1.jpg"))[28:124, :96].std() > 10


def test_the_contact_sheet_names_its_classes(tmp_path):
    def title(name):
        save_noise(tmp_path / name / "photos" / name / "1.png", 1)
        run("inspect", f"data.root={tmp_path / name / 'photos'}", f"output_dir={tmp_path / name}")
        return np.asarray(Image.open(tmp_path / name / "contact_sheet_1.jpg").convert("L"))[:24] < 128

    short, other, long = map(title, ("Морум", "Конус", "Morum grande, the great false harp"))
    assert (short != other).any()  # and not a box for each letter
    assert long.sum() > 2 * short.sum()


def test_copies_and_empty_classes_are_named(tmp_path):
    for name, seed in (("a/1", 1), ("a/again", 1), ("a/both", 2), ("b/both", 2), ("b/3", 3)):
        save_noise(tmp_path / f"photos/{name}.png", seed)
    (tmp_path / "photos/hollow").mkdir()
    output = run("inspect", f"data.root={tmp_path / 'photos'}", f"output_dir={tmp_path}")
    assert all(name in output for name in ("a/again.png", "a/both.png", "b/both.png", "0 photos are left out: hollow"))
    assert [row["photos"] for row in rows(tmp_path / "classes.csv")] == ["1", "1"]


def test_a_50_megapixel_jpeg_is_decoded_at_reduced_size(tmp_path, monkeypatch):
    Image.new("RGB", (8660, 5774), (10, 200, 90)).save(tmp_path / "a.jpg")
    sizes, resize = [], Image.Image.resize
    monkeypatch.setattr(Image.Image, "resize", lambda self, *a, **k: sizes.append(self.size) or resize(self, *a, **k))
    assert np.abs(pixels(tmp_path / "a.jpg", 84) - (10, 200, 90)).max() <= 2
    assert sizes[0][0] < 1100


def oversized_png(path):
    """A header that claims 400 megapixels."""
    data = bytearray(save_noise(path, 0).read_bytes())
    data[16:24] = struct.pack(">II", 20000, 20000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    return path


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_past_the_pixel_limit(tmp_path):
    with pytest.raises(UnreadableImages, match="limit of 260 megapixels"):
        list(decode_all([Photo(str(oversized_png(tmp_path / "a.png")))], 8, "crop"))


def test_padding_takes_the_borders_colour(tmp_path):
    image = Image.new("RGB", (64, 32), (0, 90, 200))
    image.paste((255, 0, 0), (8, 4, 56, 28))
    image.save(tmp_path / "a.png")
    padded = pixels(tmp_path / "a.png", 64, "pad")
    np.testing.assert_array_equal(padded[16:48], np.asarray(image))
    assert (padded[:16] == (0, 90, 200)).all()


def test_a_read_only_folder_works_and_nothing_is_written_beside_the_photos(tmp_path, backbone):
    root = make_classes(tmp_path / "photos", {"a": 3, "b": 3})
    before = {path: path.stat().st_mtime_ns for path in (root, *root.rglob("*"))}
    for path in before:
        os.chmod(path, 0o555)
    run("fit", f"data.root={root}", *backbone, f"output_dir={tmp_path / 'model'}")
    assert {path: path.stat().st_mtime_ns for path in (root, *root.rglob("*"))} == before
