"""What a disentangler makes of held-out images, and whether a separate judge sees its edits."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from dcorlab.nn.disentangler import AttributeClassifier, Disentangler


@dataclass(frozen=True)
class Readings:
    """One row per image, on the CPU. Tensors of [n, attributes] follow the model's order of attributes."""

    residual: Tensor
    codes: Tensor  # [n, attributes, code_dim], from the model's own classifier
    predicted: Tensor  # by the model's own classifier
    error: Tensor  # [n] mean absolute error of the redrawn pixels
    judged_real: Tensor
    judged_redrawn: Tensor
    edit_worked: Tensor  # the judge saw the value that was asked for
    others_kept: Tensor  # it read every other attribute as it does on the unedited redrawing


@torch.no_grad()
def read_edits(
    model: Disentangler, judge: AttributeClassifier, batches: Iterable[tuple[Tensor, Tensor]], seed: int = 0
) -> Readings:
    """Set each attribute in turn to a random value other than its label; labels pick only that target.

    The rest is held at what the model's classifier sees, as it would be for a new image.
    """
    random, rows = torch.Generator().manual_seed(seed), []
    for images, labels in batches:
        logits, codes, residual, drawn = model(images)
        predicted = torch.stack([scores.argmax(dim=1) for scores in logits], dim=1)
        redrawn, real = judge.predict(drawn.clamp(0, 1)), judge.predict(images)
        present = torch.where(labels >= 0, labels, real)
        worked, kept = [], []
        for attribute, book in enumerate(model.code_books):
            shift = torch.randint(1, len(book), (len(images),), generator=random).to(labels.device)
            target = (present[:, attribute] + shift) % len(book)
            style = torch.cat([*codes[:attribute], book[target], *codes[attribute + 1 :]], dim=1)
            seen = judge.predict(model.generator(style, residual).clamp(0, 1))
            worked.append(seen[:, attribute] == target)
            seen[:, attribute] = redrawn[:, attribute]
            kept.append((seen == redrawn).all(dim=1))
        error = (drawn.clamp(0, 1) - images).abs().mean(dim=(1, 2, 3))
        row = residual, torch.stack(codes, 1), predicted, error, real, redrawn
        rows.append([part.cpu() for part in (*row, torch.stack(worked, 1), torch.stack(kept, 1))])
    return Readings(*(torch.cat(parts) for parts in zip(*rows, strict=True)))
