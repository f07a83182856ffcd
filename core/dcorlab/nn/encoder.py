"""A backbone with its heads: the network that every training kind trains."""

from typing import NamedTuple, Self

from torch import Tensor, nn

from dcorlab.models.modules import Backbone


class Encoded(NamedTuple):
    features: Tensor  # the backbone's, which kNN and probes read
    embeddings: Tensor  # after the projection head, if any: what the adversarial and two-view losses see
    logits: Tensor | None


class Encoder(nn.Module):
    """`head` maps the features to logits in place of the backbone's own classifier.

    With `frozen`, only the classifier and the projection head learn.
    """

    def __init__(
        self,
        backbone: Backbone,
        projection: nn.Module | None = None,
        frozen: bool = False,
        head: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.network = backbone.module.requires_grad_(not frozen)
        self.projection = projection or nn.Identity()
        self.head = head
        self.frozen = frozen
        if frozen:
            heads = backbone.module.get_classifier()  # type: ignore[operator]
            nn.ModuleList(heads if isinstance(heads, tuple) else [heads]).requires_grad_(True)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.network.train(mode and not self.frozen)
        return self

    def prepare(self, images: Tensor) -> Tensor:
        return images

    def forward(self, images: Tensor) -> Encoded:
        features, logits = self.backbone.classify(self.prepare(images))
        embeddings = self.projection(features)
        logits = logits if self.head is None else self.head(features)
        full = images.dtype  # autocast may have lowered the precision
        return Encoded(features.to(full), embeddings.to(full), None if logits is None else logits.to(full))
