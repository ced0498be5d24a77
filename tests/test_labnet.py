import numpy as np
import pytest
import torch
from skimage.color import rgb2lab

from datamodules.hardware import Hardware
from metalab.colour import to_llab
from metalab.labnet import COLOUR, LIGHT, LabNet
from metalab.models import MetaLab


def images(count=4, size=24):
    return torch.randint(256, (count, 3, size, size), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("as_float", [False, True])
def test_lab_agrees_with_scikit_image(autocast, as_float):
    rgb = images()
    with torch.autocast("cpu", enabled=autocast):
        light, again, a, b = to_llab(rgb / 255 if as_float else rgb).unbind(1)
    ours = torch.stack([(light + 1) * 50, 100 * a, 100 * b], dim=-1)
    np.testing.assert_allclose(ours, rgb2lab(rgb.permute(0, 2, 3, 1).numpy()), atol=0.02)
    assert torch.equal(light, again)


@pytest.mark.parametrize("make", [lambda: LabNet.pooled(8, 8), lambda: LabNet.published(8, 8, 24)])
@pytest.mark.parametrize(("half", "own", "other"), [(LIGHT, [0, 1], [2, 3]), (COLOUR, [2, 3], [0, 1])])
def test_light_and_colour_never_mix(make, half, own, other):
    network, llab = make(), to_llab(images()).requires_grad_()
    network.transform = lambda _: llab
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
