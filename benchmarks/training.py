"""The cost of the dependence game, beside the paper's layout and plain training.

python -m benchmarks.training networks
python -m benchmarks.training step
python -m benchmarks.training loader FOLDER_OF_JPEG_CLASSES
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, repeat
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from benchmarks.timing import hardware, seconds
from dcorlab import DependenceGame, DependenceNetworks
from dcorlab.data.catalogue import open_dataset
from dcorlab.data.images.augment import LIGHT
from dcorlab.data.images.pixels import default_workers
from dcorlab.models.backbones import load_backbone
from dcorlab.training.batches import Batch, Batches, View
from dcorlab.training.encoder import Encoder
from dcorlab.training.objective import Clock
from dcorlab.training.optimizers import Optimization
from dcorlab.training.recipes.embedding import Adversary, EmbeddingObjective, classification

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
ON_GPU = DEVICE.type == "cuda"
CLOCK = Clock(step=0, steps_per_epoch=100, epochs=1)


class GroupedConvolution(nn.Module):
    """The paper's layout: a copy of the other d − 1 dimensions for each predictor, in d groups."""

    def __init__(self, dim: int, hidden: int = 32) -> None:
        super().__init__()
        self.register_buffer("others", (~torch.eye(dim, dtype=torch.bool)).nonzero()[:, 1])
        self.layers = nn.Sequential(
            nn.Conv1d(dim * (dim - 1), dim * hidden, 1, groups=dim),
            nn.GELU(),
            nn.Conv1d(dim * hidden, dim, 1, groups=dim),
        )

    def forward(self, embeddings: Tensor) -> Tensor:
        return self.layers(embeddings.index_select(1, self.get_buffer("others"))[..., None])[..., 0]


def compare(works: dict[str, Callable[[], object]], rounds: int) -> None:
    """Median times over rounds that take the works in turn, so that a busy moment hits them alike."""
    times = [[seconds(work, 1, warm_up=turn == 0) for work in works.values()] for turn in range(rounds)]
    medians = [median(column) for column in zip(*times, strict=True)]
    for name, time in zip(works, medians, strict=True):
        print(f"{name:<42}{time * 1000:>10.1f} ms{time / medians[0]:>8.2f}×")


def networks(options: argparse.Namespace) -> None:
    embeddings = torch.randn(options.batch_size, options.dim, device=DEVICE, requires_grad=True)

    def forward_and_backward(module: nn.Module) -> None:
        module.zero_grad()
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=ON_GPU):
            loss = (module(embeddings) - embeddings).square().mean()
        loss.backward()

    modules = {"one matmul": DependenceNetworks, "grouped convolution": GroupedConvolution}
    works = {
        name: partial(forward_and_backward, make(options.dim).to(DEVICE)) for name, make in modules.items()
    }
    compare(works, options.rounds)


def classifier(model: str, classes: int, game: DependenceGame | None = None) -> EmbeddingObjective:
    encoder = Encoder(load_backbone(f"{model}:random", num_classes=classes))
    encoder.to(DEVICE, memory_format=torch.channels_last)
    sgd = Optimization("sgd", 0.01, weight_decay=2e-5)
    adversary = Adversary(game.to(DEVICE), sgd) if game else None
    return EmbeddingObjective(encoder, sgd, task=classification("class"), adversary=adversary).train()


def step(options: argparse.Namespace) -> None:
    images = torch.randn(options.batch_size, 3, options.size, options.size, device=DEVICE)
    indices = torch.arange(options.batch_size, device=DEVICE)
    batch = Batch([images.contiguous(memory_format=torch.channels_last)], {"class": indices % 10}, indices)
    games = {"cross-entropy": None, "with the game": DependenceGame(512, "margin")}
    if not options.skip_paper:
        games["with the game, paper's layout"] = papers = DependenceGame(512, "margin")
        papers.values = GroupedConvolution(512)
    works = {
        name: partial(classifier("resnet18", 10, game).step, batch, CLOCK) for name, game in games.items()
    }
    compare(works, options.rounds)


def loader(options: argparse.Namespace) -> None:
    with TemporaryDirectory() as cache:
        images = open_dataset("images", options.folder, options.cache or Path(cache))
        view = View(options.size, augmentation=LIGHT)
        batches = Batches(images, [view], options.batch_size, DEVICE, workers=options.workers)
    objective = classifier(options.model, len(images.column("class").classes))
    stream = batches.from_step(0)

    def epoch(source: Iterator[Batch]) -> None:
        for batch in islice(source, len(batches)):
            objective.step(batch, CLOCK)

    transform = v2.Compose(
        [
            v2.RandomResizedCrop(options.size, (0.6, 1)),
            v2.RandomHorizontalFlip(),
            v2.PILToTensor(),
            v2.ToDtype(torch.float32, scale=True),
        ]
    )
    folder = ImageFolder(options.folder, transform)
    workers = default_workers(DEVICE) if options.workers is None else options.workers
    peer = DataLoader(
        folder,
        options.batch_size,
        shuffle=True,
        drop_last=True,
        num_workers=workers,
        pin_memory=ON_GPU,
        persistent_workers=workers > 0,
    )

    def torchvision_batches() -> Iterator[Batch]:
        for pixels, labels in peer:
            pixels = pixels.to(DEVICE, non_blocking=True, memory_format=torch.channels_last)
            yield Batch([pixels], {"class": labels.to(DEVICE, non_blocking=True)}, labels)

    print(f"{len(batches)} steps of {options.model} an epoch, {workers} loader processes")
    works = {
        "epoch on one resident batch": partial(epoch, repeat(next(stream))),
        "epoch from the folder": partial(epoch, stream),
        "epoch from torchvision's ImageFolder": lambda: epoch(torchvision_batches()),
        "loading alone": lambda: sum(1 for _ in islice(stream, len(batches))),
    }
    compare(works, options.rounds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    works = {"networks": networks, "step": step, "loader": loader}
    parser.add_argument("work", choices=works)
    parser.add_argument("folder", type=Path, nargs="?", help="loader: class folders of JPEG files")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--size", type=int, default=224, help="the images' side")
    parser.add_argument("--dim", type=int, default=512, help="networks: the embedding's width")
    parser.add_argument("--skip-paper", action="store_true", help="step: leave out the paper's layout")
    parser.add_argument("--model", default="resnet18", help="loader: the encoder")
    parser.add_argument("--workers", type=int, help="loader: decoding processes")
    parser.add_argument("--cache", type=Path, help="loader: where to keep the folder's index")
    parser.add_argument("--rounds", type=int, default=21 if ON_GPU else 3)
    arguments = parser.parse_args()
    if arguments.work == "loader" and not arguments.folder:
        parser.error("loader needs a folder")
    torch.backends.cudnn.benchmark = True
    print(hardware())
    works[arguments.work](arguments)
