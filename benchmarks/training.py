"""The cost of the dependence game, beside the paper's layout and plain training.

python -m benchmarks.training networks [--device cuda]
python -m benchmarks.training step [--device cuda] [--compile]
python -m benchmarks.training preset shapes4-large-adversarial [--device cuda] [--compile] [--data PATH]
python -m benchmarks.training loader --data FOLDER_OF_JPEG_CLASSES
"""

import argparse
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from itertools import islice, repeat
from pathlib import Path
from statistics import median

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from benchmarks.timing import hardware, seconds
from dcorlab import DependenceGame, DependenceNetworks
from dcorlab.base.home import default_home
from dcorlab.data.catalogue import open_dataset
from dcorlab.data.images.augment import AUGMENTATIONS, LIGHT
from dcorlab.data.images.pixels import View, default_workers
from dcorlab.models.backbones import load_backbone
from dcorlab.nn.encoder import Encoder
from dcorlab.nn.pixel_classifier import PixelClassifier
from dcorlab.specs.kinds import parse_spec
from dcorlab.training.batches import Batches, ImageBatch
from dcorlab.training.encoder import feature_width, projection_head, set_input_size
from dcorlab.training.objective import Clock
from dcorlab.training.optimizers import Optimization
from dcorlab.training.recipes.embedding import (
    Adversary,
    EmbeddingObjective,
    adversary_of,
    classification,
    task_of,
)
from dcorlab.training.recipes.ensemble import AlternatingEnsemble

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
    embeddings = torch.randn(options.batch_size, options.dim, device=options.device, requires_grad=True)

    def forward_and_backward(module: nn.Module) -> None:
        module.zero_grad()
        with torch.autocast(options.device.type, torch.bfloat16, enabled=options.device.type == "cuda"):
            loss = (module(embeddings) - embeddings).square().mean()
        loss.backward()

    modules = {"one matmul": DependenceNetworks, "grouped convolution": GroupedConvolution}
    works = {
        name: partial(forward_and_backward, make(options.dim).to(options.device))
        for name, make in modules.items()
    }
    compare(works, options.rounds)


def classifier(
    options: argparse.Namespace, classes: int, game: DependenceGame | None = None
) -> EmbeddingObjective:
    encoder = Encoder(load_backbone(f"{options.model}:random", num_classes=classes))
    encoder.to(options.device, memory_format=torch.channels_last)
    sgd = Optimization("sgd", 0.01, weight_decay=2e-5, compile=options.compile)
    adversary = Adversary(game.to(options.device), sgd) if game else None
    return EmbeddingObjective(encoder, sgd, task=classification("class"), adversary=adversary).train()


def step(options: argparse.Namespace) -> None:
    images = torch.randn(options.batch_size, 3, options.size, options.size, device=options.device)
    indices = torch.arange(options.batch_size, device=options.device)
    batch = ImageBatch(
        [images.contiguous(memory_format=torch.channels_last)], {"class": indices % 10}, indices
    )
    games = {"cross-entropy": None, "with the game": DependenceGame(512, "margin")}
    if not options.skip_paper:
        games["with the game, paper's layout"] = papers = DependenceGame(512, "margin")
        papers.values = GroupedConvolution(512)
    works = {name: partial(classifier(options, 10, game).step, batch, CLOCK) for name, game in games.items()}
    compare(works, options.rounds)


def preset(options: argparse.Namespace) -> None:
    """A preset's steps on its own batches, beside the same steps on one batch that stays on the device."""
    kind = "robustness" if "robustness" in options.preset else "train"
    spec, device = parse_spec({"kind": kind, "preset": options.preset}), options.device
    images = open_dataset(spec.dataset, options.data, options.cache).split()[0].sample(options.samples, 0)
    label = images.column_name(spec.label) if kind == "robustness" or spec.task == "classification" else None
    backbone = load_backbone(spec.model, num_classes=len(images.column(label).classes) if label else 0)
    size = set_input_size(backbone, spec.image_size)
    views = [
        View(size, augmentation=each)
        for each in AUGMENTATIONS[spec.augmentation][: getattr(spec, "views", 1)]
    ]
    batches = Batches(
        images, views, spec.batch_size, device, workers=options.workers, cache_dir=options.cache
    )
    optimization = Optimization(spec.optimizer, 1e-3, compile=options.compile)
    place = {"device": device, "memory_format": torch.channels_last}
    if kind == "robustness":
        members = [PixelClassifier(deepcopy(backbone)).to(**place) for _ in range(2)]
        responses = spec.dcor_on == "responses"
        objective = AlternatingEnsemble(members, label, 1.0, optimization, radius=0.01, responses=responses)
    else:
        width, head = feature_width(backbone, size), None
        if spec.projection_dim:
            head = projection_head(width, spec.projection_hidden, spec.projection_dim, spec.projection_layers)
        adversary = adversary_of(spec, spec.projection_dim or width, optimization, batches)
        encoder = Encoder(backbone, head).to(**place)
        objective = EmbeddingObjective(encoder, optimization, task=task_of(spec, label), adversary=adversary)
    objective.train().begin_epoch(1)
    stream = batches.from_step(0)

    def steps(source: Iterator[ImageBatch]) -> None:
        for batch in islice(source, options.steps):
            objective.step(batch, Clock(step=100, steps_per_epoch=100, epochs=2))

    print(f"{options.steps} steps of {spec.batch_size} images")
    works = {
        "on one resident batch": partial(steps, repeat(next(stream))),
        "on its own batches": partial(steps, stream),
    }
    compare(works, options.rounds)


def loader(options: argparse.Namespace) -> None:
    images, view = open_dataset("images", options.data, options.cache), View(options.size, augmentation=LIGHT)
    batches = Batches(images, [view], options.batch_size, options.device, workers=options.workers)
    objective = classifier(options, len(images.column("class").classes))
    stream = batches.from_step(0)

    def epoch(source: Iterator[ImageBatch]) -> None:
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
    folder = ImageFolder(options.data, transform)
    workers = default_workers(options.device) if options.workers is None else options.workers
    peer = DataLoader(
        folder,
        options.batch_size,
        shuffle=True,
        drop_last=True,
        num_workers=workers,
        pin_memory=options.device.type == "cuda",
        persistent_workers=workers > 0,
    )

    def torchvision_batches() -> Iterator[ImageBatch]:
        for pixels, labels in peer:
            pixels = pixels.to(options.device, non_blocking=True, memory_format=torch.channels_last)
            yield ImageBatch([pixels], {"class": labels.to(options.device, non_blocking=True)}, labels)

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
    works = {"networks": networks, "step": step, "preset": preset, "loader": loader}
    parser.add_argument("work", choices=works)
    parser.add_argument(
        "preset", nargs="?", default="shapes4-large-adversarial", help="of train or robustness"
    )
    parser.add_argument("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--compile", action="store_true", help="run the networks through torch.compile")
    parser.add_argument("--data", type=Path, help="class folders of JPEG files, or the preset's dataset")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--size", type=int, default=224, help="the images' side")
    parser.add_argument("--dim", type=int, default=512, help="networks: the embedding's width")
    parser.add_argument("--skip-paper", action="store_true", help="step: leave out the paper's layout")
    parser.add_argument("--steps", type=int, default=20, help="preset: steps in a round")
    parser.add_argument("--samples", type=int, help="preset: use only this many images")
    parser.add_argument("--model", default="resnet18", help="step, loader: the encoder")
    parser.add_argument("--workers", type=int, help="decoding processes")
    parser.add_argument("--cache", type=Path, default=default_home() / "cache")
    parser.add_argument("--rounds", type=int, help="by default 21 on a GPU, and else 3")
    arguments = parser.parse_args()
    if arguments.work == "loader" and not arguments.data:
        parser.error("loader needs --data")
    if arguments.device.type == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no GPU here")
    arguments.rounds = arguments.rounds or (21 if arguments.device.type == "cuda" else 3)
    torch.backends.cudnn.benchmark = True
    print(hardware())
    works[arguments.work](arguments)
