import numpy as np
import pytest
import torch
from kornia.color import rgb_to_lab
from skimage.color import rgb2lab

from datamodules.system.hardware import Hardware
from metalab.models.colour import LabChannels
from metalab.models.labnet import COLOUR, LIGHT, LabNet
from metalab.models.metalab import MetaLab
from metalab.models.views import View


def images(count=4, size=24):
    return torch.randint(256, (count, 3, size, size), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("as_float", [False, True])
def test_lab_agrees_with_scikit_image(autocast, as_float):
    rgb = images()
    with torch.autocast("cpu", enabled=autocast):
        light, again, a, b = LabChannels()(rgb / 255 if as_float else rgb).unbind(1)
    ours = torch.stack([(light + 1) * 50, 100 * a, 100 * b], dim=-1)
    np.testing.assert_allclose(ours, rgb2lab(rgb.permute(0, 2, 3, 1).numpy()), atol=0.02)
    torch.testing.assert_close(ours, rgb_to_lab(rgb / 255).permute(0, 2, 3, 1), atol=1e-3, rtol=0)
    assert torch.equal(light, again)


@pytest.mark.parametrize("make", [lambda: LabNet.pooled(8, 8, stride=2), lambda: LabNet.published(8, 8, 24)])
@pytest.mark.parametrize(("half", "own", "other"), [(LIGHT, [0, 1], [2, 3]), (COLOUR, [2, 3], [0, 1])])
def test_light_and_colour_never_mix(make, half, own, other):
    network, llab = make(), LabChannels()(images()).requires_grad_()
    network.transform = torch.nn.Identity()
    network(llab)[:, :, half].pow(3).sum().backward()
    assert llab.grad[:, own].any()
    assert not llab.grad[:, other].any()


def test_one_network_takes_any_image_size():
    network = LabNet.pooled(8, 6).eval()
    assert {network(images(size=size)).shape for size in (8, 33, 84)} == {(4, 2, 2, 6)}


def test_mixed_precision_embeds_as_full_precision_does():
    network = MetaLab(16, 16).eval()
    with Hardware.choose("cpu", "bf16").autocast():
        fast = network.embed(images())
    assert (fast * network.embed(images())).sum(dim=-1).min() > 0.999


@pytest.mark.parametrize(("image_size", "resolution", "stride"), [(32, 32, 1), (84, 64, 2), (224, 168, 5)])
def test_large_images_are_strided_down_to_about_the_same_first_map(image_size, resolution, stride):
    network = MetaLab(8, 8, image_size=image_size)
    assert (network.resolution, network.encoder.trunk[0][0].stride) == (resolution, (stride, stride))


def test_a_view_is_the_centre_resized_and_mirrored():
    rgb = images(size=20)
    torch.testing.assert_close(View(0.5, mirrored=True).of(rgb, 10), rgb[..., 5:15, 5:15].flip(-1) / 255)
    assert View(scale=1.25).of(rgb, 8).shape == (4, 3, 10, 10)


@pytest.mark.parametrize("mirror", [False, True])
def test_only_mirrored_views_hide_handedness(mirror):
    network = MetaLab(8, 8, image_size=24, views=6, mirror=mirror).eval()
    assert torch.allclose(network.embed(images()), network.embed(images().flip(-1)), atol=1e-5) == mirror
