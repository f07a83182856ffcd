"""Log `embedding_health` from a Lightning callback, which stops a run that is collapsing.

Run it as `python -m examples.health_in_lightning`. The encoder and its loss are those of `health_in_a_loop`.
"""

from typing import Any

import lightning
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from dcorlab import embedding_health
from examples.health_in_a_loop import WATCHED, disagreement, is_collapsing, new_encoder


class EmbeddingHealth(lightning.Callback):
    def __init__(self, inputs: Tensor, every: int = 10) -> None:
        self.inputs, self.every = inputs, every

    @torch.no_grad()
    def on_train_batch_end(
        self, trainer: lightning.Trainer, module: lightning.LightningModule, *_: Any
    ) -> None:
        if trainer.global_step % self.every == 0:
            health = embedding_health(module.eval()(self.inputs.to(module.device)))
            module.train()
            module.log_dict({f"health/{name}": float(value) for name, value in health.items()})
            trainer.should_stop |= is_collapsing(health)


class TwoViews(lightning.LightningModule):
    def __init__(self, healthy: bool) -> None:
        super().__init__()
        self.encoder = new_encoder(healthy)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.encoder(inputs)

    def training_step(self, inputs: Tensor) -> Tensor:
        return disagreement(self.encoder, inputs)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=1e-3)


def train(healthy: bool) -> lightning.Trainer:
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(max_epochs=1, devices=1, callbacks=[EmbeddingHealth(WATCHED)], **quiet)
    trainer.fit(TwoViews(healthy), DataLoader(torch.randn(60 * 128, 20), batch_size=128))
    return trainer


if __name__ == "__main__":
    for name, healthy in ("With a batch norm", True), ("Without", False):
        trainer = train(healthy)
        print(f"{name}: ended at step {trainer.global_step} of 60, with {trainer.callback_metrics}")
