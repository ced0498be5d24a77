"""Muon, the schedules and the losses, against values worked out another way."""

import math

import pytest
import torch
import torch.nn.functional as F

import metalab
from datamodules.episodes import STRANGER
from metalab.models.caution import cautious_losses
from metalab.models.generation import Generation, Verdict
from metalab.models.losses import edge_losses, node_loss
from metalab.training.muon import Muon
from metalab.training.pretrain import _cutmixed
from metalab.training.schedules import halving, rise_and_fall


def stepped(weight, gradients, **group):
    weight = weight.clone().requires_grad_()
    optimizer = Muon([{"params": [weight], **group}], torch.float32)
    for gradient in gradients:
        weight.grad = gradient
        optimizer.step()
    return weight.detach()


def test_muon_without_banks_is_nesterov_sgd_with_decoupled_decay():
    first = 1 * (1 - 0.1 * 0.5) - 0.1 * (2 + 0.9 * 2)
    second = first * (1 - 0.1 * 0.5) - 0.1 * (-1 + 0.9 * (0.9 * 2 - 1))
    gradients = torch.tensor([[2.0], [-1.0]])
    assert stepped(torch.ones(1), gradients, lr=0.1, weight_decay=0.5).item() == pytest.approx(second)


def test_muon_pushes_the_singular_values_of_each_bank_towards_one():
    gradient = torch.randn(8, 3, 3, 3, generator=torch.Generator().manual_seed(0))
    gradient[4:] *= 100  # a bank's scale must not reach the other
    update = -stepped(torch.zeros_like(gradient), [gradient], lr=1.0, banks=2)
    for found, bank in zip(update.view(2, 4, 27), gradient.view(2, 4, 27), strict=True):
        left, values, right = torch.linalg.svd(bank / bank.norm(), full_matrices=False)
        for _ in range(3):
            values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
        torch.testing.assert_close(found, left * values @ right, atol=1e-4, rtol=0)
        assert 0.6 < values.min() < values.max() < 1.25


def test_the_schedules():
    steps = (0, 4, 5, 43, 100, 150)
    assert [rise_and_fall(step, 100) for step in steps] == pytest.approx([0.2, 1, 1, 0.6, 0, 0])
    assert rise_and_fall(10**6, math.inf) == rise_and_fall(5, -1) == 1
    assert [halving(step, 10) for step in (0, 9, 10, 25)] == [1, 1, 0.5, 0.25]


def test_the_pretraining_loss():
    torch.manual_seed(0)
    module = metalab.PretrainModule(
        metalab.MetaLab(8, 4, image_size=16), classes=3, label_smoothing=0.2, cutmix=0
    ).eval()
    images, labels = torch.rand(6, 3, 16, 16), torch.tensor([0, 1, 2, 2, 1, 0])
    embeddings, targets = module.network.encoder(images), 0.8 * F.one_hot(labels) + 0.2 / 3

    def loss(scale, *halves):
        tiers = (sum(embeddings[:, tier, half] @ module.classifier[tier, half] for half in halves) for tier in (0, 1))
        return sum(-(targets * (scale * logits).log_softmax(dim=1)).sum() for logits in tiers) / 12

    expected = {"both": 2 * loss(1, 0, 1), "light": loss(1.5, 0), "colour": loss(1.5, 1)}
    torch.testing.assert_close(module.compute_loss(images, labels)[0], expected)


def generation(logits=None, edges=None, verdict=None):
    """Two supports, at 0 and 3 on a line, and queries at 1."""
    logits = torch.zeros(1, 1, 2) if logits is None else logits
    nodes = torch.tensor([0.0, 3, *[1] * logits.shape[1]]).view(1, -1, 1)
    return Generation(logits, logits, logits, edges, edges, nodes, torch.eye(2)[None], verdict)


def test_the_published_losses():
    labels, edges = torch.tensor([[0]]), torch.tensor([[[0.5, 0.5, 0.9], [0.5, 0.5, 0.2], [0.8, 0.4, 0.7]]])
    nodes = math.log(1 + math.exp(-1))  # the distances are 1 and 2
    assert node_loss(generation(), labels).item() == pytest.approx(nodes)
    binary = -math.log(0.9 * 0.8 * 0.7) / 3 - math.log(0.8 * 0.6) / 2  # edges among the supports do not count
    terms = edge_losses([generation(edges=edges)] * 4, labels)
    weight = 0.5 + 0.5 + 1
    expected = {"light_edges": binary, "colour_edges": 0.1 * binary, "light_nodes": 0.1 * nodes}
    assert {name: term.item() / weight for name, term in terms.items()} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("labels", "kinship", "cautious"), [([0, 1], 0.0, False), ([0, 1], 0.5, True), ([0, STRANGER], 0.0, True)]
)
def test_labgnn_is_charged_for_losing_away_from_home_and_among_strangers(labels, kinship, cautious):
    right = torch.tensor([[[2.0, 0], [0, 2]]])
    verdict = Verdict(right, -right, torch.full((1, 1, 1), 0.5), torch.tensor([kinship]))
    terms = cautious_losses([generation(-right, verdict=verdict)], torch.tensor([labels]))
    scale = math.sqrt(math.log(5) / math.log(2))
    assert terms["prediction"].item() == pytest.approx(scale * math.log(1 + math.exp(2)))
    assert terms["direct"].item() == pytest.approx(0.3 * scale * math.log(1 + math.exp(-2)))
    assert terms["regret"].item() == pytest.approx(cautious * 5 * math.tanh(4 / 2.05))
    assert terms["toll"].item() == pytest.approx(1.2 * 0.5 * (1 if kinship else 0.003))


@pytest.mark.parametrize("name", ["pretrain", "metalab", "metalab_paper", "maml"])
def test_a_step_traces_as_one_graph(name):
    torch._dynamo.reset()
    images, labels = torch.rand(2, 4, 3, 24, 24), torch.tensor([[0, 1, 1, 0]] * 2)
    sizes = {"hidden": 4, "embedding": 4, "generations": 1, "image_size": 24}
    if name == "pretrain":
        module, batch = metalab.PretrainModule(metalab.MetaLab(**sizes), classes=2), (images[0], labels[0])
    else:
        options = {"metalab_paper": sizes | {"way": 2, "shot": 1, "query": 2}, "maml": {"hidden": 4, "inner_steps": 2}}
        module = metalab.EpisodicModule(metalab.create_model(name, **options.get(name, sizes)))
        batch = images[:, :2], torch.eye(2).expand(2, -1, -1), images, labels
    found = []
    for compute_loss in (module.compute_loss, torch.compile(module.compute_loss, fullgraph=True, backend="eager")):
        torch.manual_seed(0)
        terms, _ = compute_loss(*batch)
        found.append([terms, torch.autograd.grad(sum(terms.values()), list(module.parameters()), allow_unused=True)])
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-3)


def test_cutmix_gives_each_label_its_share_of_the_pixels():
    torch.manual_seed(0)
    shades = (torch.arange(200) % 2).float()
    images, targets = _cutmixed(
        shades.view(-1, 1, 1, 1).expand(-1, 3, 64, 64), torch.stack([1 - shades, shades], 1), 0.5
    )
    torch.testing.assert_close(images.mean(dim=(1, 2, 3)), targets[:, 1], atol=0.04, rtol=0)
    assert 70 < (targets[:, 1] != shades).sum() < 130
