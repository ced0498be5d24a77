"""What training, checkpoints and evaluation need of a model."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn

from datamodules.episodes import Episodes, Shape
from datamodules.errors import UserError
from metalab.losses import Terms


class Network(nn.Module):
    """An encoder, which sees each image alone, and a classifier of its embeddings under the contract."""

    encoder: nn.Module
    shape: Shape | None = None  # the only episodes that it takes, if it is tied to some

    def embed(self, images: Tensor) -> Tensor:
        """RGB [N, 3, H, W], uint8 or from 0 to 1, to [N, ...]."""
        return self.encoder(images)

    def classify(self, support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
        raise NotImplementedError

    def learn(self, episodes: Episodes[Tensor]) -> tuple[Terms, list[Tensor]]:
        """For episodes of embeddings: the loss terms, and the logits after each of the classifier's steps."""
        raise NotImplementedError

    def features(self, embeddings: Tensor) -> Tensor:
        """[..., D]: the embeddings as plain vectors, for other classifiers."""
        raise NotImplementedError

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        training = self.training
        self.eval()
        yield
        self.train(training)

    def check(self, way: int, supports: int, queries: int) -> None:
        own = self.shape
        if own and (way, supports, queries) != (own.way, own.way * own.shot, own.way * own.query):
            raise UserError(
                f"model=metalab_paper takes only the episodes it was trained for (episode.way={own.way} "
                f"episode.shot={own.shot} "
                f"episode.query={own.query}), not {way} ways with {supports} supports and {queries} queries. "
                "Train it for those, or use model=metalab, which takes any."
            )
