import pytest
import torch
import torch.nn.functional as F

from datamodules.episodes import Episodes
from datamodules.system.errors import UserError
from metalab.models.interacter import Interacter
from metalab.models.losses import equation_losses
from metalab.models.metalab import MetaLab
from metalab.models.paper import PaperMetaLab
from metalab.models.paper_gnn import Pairs


def episodes():
    torch.manual_seed(0)
    support, query = (F.normalize(torch.randn(2, count, 2, 2, 8), dim=-1) for count in (3, 6))
    return Episodes(support, torch.arange(3).repeat(2, 1), query, torch.randint(3, (2, 6)))


def one_hot_episodes():
    batch = episodes()
    return batch._replace(support_labels=F.one_hot(batch.support_labels).float())


def ours(generations=3):
    return MetaLab(8, 8, generations, node_hidden=4)


def rolled(module, inputs, output):
    if isinstance(output, tuple):
        return output[0]._replace(to_classes=output[0].to_classes.roll(1, dims=-1)), output[1]
    return output.roll(1, dims=-1)


def published(generations=3, loss="edges"):
    return PaperMetaLab(3, 1, 2, 24, 8, 8, generations, loss)


@pytest.mark.parametrize("make", [ours, published])
@pytest.mark.parametrize(
    ("edges", "nodes"), [("light_similarity", "color_layering"), ("color_similarity", "light_gradient")]
)
def test_each_graphs_edges_move_the_others_nodes(make, edges, nodes):
    network, seen = make().eval(), []
    first = network.graph.generations[0]
    getattr(first, nodes).register_forward_hook(
        lambda _, __, out: seen.append(out[0].classes if isinstance(out, tuple) else out)
    )
    network.classify(*episodes()[:3])
    getattr(first, edges).register_forward_hook(rolled)
    network.classify(*episodes()[:3])
    assert (seen[0] - seen[1]).abs().max() > 1e-3


@pytest.mark.parametrize("make", [ours, published, lambda: published(loss="equations"), lambda: ours(6)])
def test_every_interacter_gets_a_gradient(make):
    network = make()
    sum(network.compute_loss(*one_hot_episodes())[0].values()).backward()
    interacters = {name: each for name, each in network.graph.named_modules() if isinstance(each, Interacter)}
    assert len(interacters) >= 12
    assert [name for name, each in interacters.items() if not any(p.grad.any() for p in each.parameters())] == []


def test_equation_13_counts_the_first_three_generations_and_the_last():
    batch = one_hot_episodes()
    generations = list(ours(6).generations(*batch[:3]))
    terms = equation_losses(generations, batch.query_labels)
    for name, field, weight in (("light_edges", "light_scores", 1), ("colour_edges", "colour_scores", 0.1)):
        each = [F.cross_entropy(getattr(generations[at], field).mT, batch.query_labels) for at in (0, 1, 2, 5)]
        torch.testing.assert_close(terms[name], weight * sum(each))


@pytest.mark.parametrize(("training", "count"), [(False, 10), (True, 10), (False, 7)])
def test_half_the_pairs_give_what_all_pairs_give(training, count):
    torch.manual_seed(0)
    function, nodes = (
        Interacter(8, 16, 8, output=1, norm=True, dropout=(0.3, 0.3)).train(training),
        torch.randn(2, count, 8),
    )
    torch.manual_seed(1)
    plain = function((nodes[:, :, None] - nodes[:, None]).abs()).squeeze(-1)
    torch.manual_seed(1)
    torch.testing.assert_close(Pairs(count)(function, nodes), plain, atol=1e-4, rtol=1e-4)


def test_the_published_model_refuses_other_episodes_by_name():
    support, labels, query, _ = episodes()
    with pytest.raises(UserError, match=r"metalab_paper takes only.*episode.query=2"):
        published().classify(support, labels, query[:, :5])
