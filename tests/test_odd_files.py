"""Files that viewers show, though a strict reader would not; and what else lies in a folder of photos."""

import io
import json
import os
import struct
import subprocess
import sys

import numpy as np
import pytest
import pyvips
import tifffile
import torch
from making import METALAB, make_specimens, rows, run, save, save_noise, specimen
from PIL import Image, PngImagePlugin

from datamodules import image_files
from datamodules.decode import UnreadableImages, decode_all
from datamodules.pictures import Photo
from datamodules.sources.own import read_folder
from fsl_baselines.backbones.pretrained import pretrained, restore_pretrained

PICTURE = specimen(0, 0, 48)
COLOUR, GREY = np.asarray(PICTURE), np.asarray(PICTURE.convert("L"))


def shows(path, expected):
    save(Image.fromarray(expected), clean := path.with_name("clean.png"))
    found, wanted = (each.astype(int) for each in decode_all([Photo(str(path)), Photo(str(clean))], 64, "stretch"))
    return np.abs(found - wanted).mean() < 2


def exif(*fields):
    packed = b"".join(struct.pack("<HHII", tag, kind, 1, value) for tag, kind, value in fields)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(fields)) + packed + bytes(4)


@pytest.mark.parametrize("odd", [(0x0131, 4, 7), (0x011A, 2, 0), (0x8825, 4, 99999), (0x010F, 99, 1)])
def test_an_odd_exif_field_does_not_matter(tmp_path, odd):
    PICTURE.rotate(90, expand=True).save(tmp_path / "a.jpg", exif=exif((0x0112, 3, 6), odd), quality=95)
    assert shows(tmp_path / "a.jpg", COLOUR)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_blank_exif(tmp_path, suffix):
    PICTURE.save(tmp_path / f"a.{suffix}", exif=b"Exif\0\0" + bytes(40), quality=95)
    assert shows(tmp_path / f"a.{suffix}", COLOUR)


def test_long_metadata(tmp_path):
    (info := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", "x" * 3_000_000, zip=True)
    assert shows(save(PICTURE, tmp_path / "a.png", pnginfo=info), COLOUR)


@pytest.mark.parametrize("missing", [2, 20])
def test_a_jpeg_without_its_last_bytes(tmp_path, missing):
    (picture := specimen(0, 0)).save(whole := io.BytesIO(), "JPEG", quality=95)
    (tmp_path / "a.jpg").write_bytes(whole.getvalue()[:-missing])
    assert shows(tmp_path / "a.jpg", np.asarray(picture))


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_a_file_without_a_third_is_refused(tmp_path, suffix):
    file = save_noise(tmp_path / f"a.{suffix}", 0, 200)
    os.truncate(file, file.stat().st_size * 2 // 3)
    with pytest.raises(UnreadableImages, match=f"a.{suffix}"):
        list(decode_all([Photo(str(file))], 8, "crop"))


@pytest.mark.parametrize("expected", [GREY, COLOUR])
@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_a_sensors_values_in_16_bits(tmp_path, expected, bits, suffix):
    deep = pyvips.Image.new_from_array(expected.astype(np.uint16) << bits - 8)
    deep.copy(interpretation="rgb16" if expected.ndim == 3 else "grey16").write_to_file(tmp_path / f"a.{suffix}")
    assert shows(tmp_path / f"a.{suffix}", expected)


@pytest.mark.parametrize("expected", [GREY, COLOUR])
def test_floats_with_a_hole(tmp_path, expected):
    values = (expected / 255).astype(np.float32)
    values[0, :2] = np.nan
    values[1, 0] = np.inf
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="rgb" if expected.ndim == 3 else "minisblack")
    assert shows(tmp_path / "a.tif", expected)


def test_a_deep_negative(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", 65535 - 257 * GREY.astype(np.uint16), photometric="miniswhite")
    assert shows(tmp_path / "a.tif", GREY)


def test_12_packed_bits(tmp_path):
    packed = np.packbits(np.pad(np.unpackbits(GREY[..., None], axis=2), ((0, 0), (0, 0), (0, 4)))).tobytes()
    height, width = GREY.shape
    fields = {256: width, 257: height, 258: 12, 259: 1, 262: 1, 273: 122, 277: 1, 278: height, 279: len(packed)}
    (tmp_path / "a.tif").write_bytes(exif(*((tag, 4, value) for tag, value in fields.items()))[6:] + packed)
    assert shows(tmp_path / "a.tif", GREY)


def test_five_bands_are_refused_as_such(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.ones((8, 8, 5), np.uint16), photometric="minisblack", planarconfig="contig")
    with pytest.raises(UnreadableImages, match="has 5 bands"):
        list(decode_all([Photo(str(tmp_path / "a.tif"))], 8, "crop"))


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_a_large_scan_is_shrunk_as_it_is_read(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(image_files, "_STREAMED_FROM", 100_000)
    monkeypatch.setattr(image_files, "_STREAMED_TO", 40_000)
    cut_out = specimen(0, 0, 144).rotate(90, expand=True).convert("RGBA")
    cut_out.paste((9, 9, 9, 0), (0, 0, 432, 72))
    file = save(cut_out, tmp_path / f"a.{suffix}", exif=exif((0x0112, 3, 6)))
    assert max(image_files.read_image(str(file), lambda _: 1)[0].size) == 288
    assert shows(file, np.where(np.arange(192)[:, None] >= 168, 255, COLOUR).astype(np.uint8))


def test_every_file_is_read_or_named(tmp_path):
    root = tmp_path / "photos"
    for seed, (name, kind) in enumerate(
        {"a.HIF": "HEIF", "b.mpo": "MPO", "c.jp2": "JPEG2000", "d": "JPEG", "sp. 1": "PNG"}.items()
    ):
        save(specimen(0, seed), root / "class" / name, format=kind)
    save(PICTURE, root / "class/raw.NEF", format="TIFF")
    (root / "class/e.jxl").write_bytes(b"\xff\x0a")
    for folder in ("#recycle", "@Recycle", "$Recycle.Bin", "class/@eaDir"):
        save_noise(root / folder / "deleted.png", 0)
    output = run("inspect", f"data.root={root}", f"output_dir={tmp_path / 'out'}")
    assert all(name in output for name in ("e.jxl", "raw.NEF"))
    assert [(row["class"], row["photos"]) for row in rows(tmp_path / "out/classes.csv")] == [("class", "5")]


@pytest.mark.parametrize("inside", ["photos", "photos/class", "elsewhere"])
def test_folders_that_link_to_one_another_are_read_once(tmp_path, inside):
    folders = [save_noise(tmp_path / inside / f"{seed}/1.png", seed).parent for seed in range(8)]
    for folder in folders:
        for other in folders:
            (folder / f"to {other.name}").symlink_to(other)
    if inside == "elsewhere":
        (tmp_path / "photos").mkdir()
        (tmp_path / "photos/class").symlink_to(folders[0])
    output = run("inspect", f"data.root={tmp_path / 'photos'}", f"output_dir={tmp_path / 'out'}")
    assert "All 8 photos" in output
    assert "copies" not in output


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such name")
def test_names_that_are_not_utf_8_or_that_the_console_lacks(tmp_path, backbone):
    root = make_specimens(tmp_path / "photos", {os.fsdecode(b"caf\xe9"): 6, "芋螺": 6})
    assert list(read_folder(root)["all"]) == ["caf\\xe9", "芋螺"]
    run("study", f"data.root={root}", *backbone, "splits=1", f"output_dir={tmp_path / 'study'}")
    run("fit", f"data.root={root}", *backbone, f"output_dir={tmp_path / 'model'}")
    command = [
        *METALAB,
        "predict",
        f"checkpoint={tmp_path / 'model'}",
        f"images={root}",
        f"output_dir={tmp_path / 'out'}",
    ]
    shown = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True, check=True)
    assert b"\\u828b" in shown.stdout
    assert rows(tmp_path / "out/predictions.csv")[0]["label"] == "caf\\xe9"


@pytest.mark.parametrize("with_run", [False, True])
def test_an_unreadable_photo_costs_only_its_own_answer(tmp_path, backbone, trained, with_run):
    root = make_specimens(tmp_path / "photos", {"a": 2, "b": 2})
    run("fit", f"data.root={root}", *backbone, f"output_dir={tmp_path / 'model'}")
    model = [f"checkpoint={trained}", f"support={root}"] if with_run else [f"checkpoint={tmp_path / 'model'}"]
    new = make_specimens(tmp_path / "new", {"a": 3}, skip=5)
    (new / "a/6.jpg").write_text("<html>")
    assert "6.jpg: not an image" in run("predict", *model, f"images={new}", f"output_dir={tmp_path / 'out'}", code=1)
    found = rows(tmp_path / "out/predictions.csv")
    assert [(bool(row["label"]), row["problem"][:12]) for row in found] == [
        (True, ""),
        (False, "not an image"),
        (True, ""),
    ]


def test_a_backbone_from_the_hub_is_rebuilt_without_it(tmp_path, monkeypatch):
    import timm

    original = timm.create_model("test_vit", depth=2, num_classes=3).eval()
    timm.models._hub.save_for_hf(original, tmp_path, model_args={"depth": 2}, safe_serialization=True)
    mean = json.loads((tmp_path / "config.json").read_text())["pretrained_cfg"]["mean"]
    monkeypatch.setattr(
        timm.models._hub, "hf_hub_download", lambda *_, filename=None, **__: tmp_path / (filename or _[1])
    )
    backbone = pretrained("hf-hub:owner/model")
    monkeypatch.undo()
    images = torch.rand(2, 3, backbone.image_size, backbone.image_size)
    original.reset_classifier(0)
    features = restore_pretrained(backbone.stored()).module(images)[:, : backbone.width]
    torch.testing.assert_close(features, original((images - mean[0]) / original.pretrained_cfg["std"][0]))
