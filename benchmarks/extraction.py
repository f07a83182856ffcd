"""Feature extraction beside its peers. Run `python -m benchmarks.extraction loop|jpeg|example --help`."""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import timm
import torch

from benchmarks.timing import hardware, seconds
from dcorlab import extract_features
from dcorlab.data.catalogue import open_dataset
from dcorlab.features.datasets import dataset_features, prepared
from dcorlab.features.reader import in_order
from dcorlab.models.backbones import load_backbone
from dcorlab.specs.kinds import KINDS


def against_a_plain_loop(options: argparse.Namespace) -> None:
    """Every block of ResNet-50 and its embedding, against timm's embedding alone, at batch 32."""
    model = timm.create_model("resnet50.a1_in1k", pretrained=True).eval().to(options.device)
    batches = torch.randn(options.images or 96, 3, 224, 224).split(32)
    layers, found = [*extract_features(model, [batches[0][:2]]), "embedding"], {}

    @torch.no_grad()
    def plain() -> None:
        maps = (model.forward_features(batch.to(options.device)) for batch in batches)
        found["timm"] = torch.cat([model.forward_head(each, pre_logits=True).cpu() for each in maps])

    def ours() -> None:
        found["ours"] = extract_features(model, batches, layers, precision=options.precision)

    runs = []
    for _ in range(options.repeats):  # in turns, so that both meet the same machine
        runs.append([seconds(work, 1, warm_up=False) for work in (plain, ours)])
        print("plain {:.1f} s, ours {:.1f} s".format(*runs[-1]), flush=True)
    peer, own = torch.tensor(runs).amin(dim=0).tolist()
    errors = [(found["ours"]["embedding"] - found["timm"]).abs().max()]
    for layer in layers[:-1]:
        model.get_submodule(layer).register_forward_hook(
            lambda _, __, maps, layer=layer: errors.append(
                (found["ours"][layer][:4] - maps.mean(dim=(2, 3)).cpu()).abs().max()
            )
        )
    with torch.no_grad():
        model(batches[0][:4].to(options.device))
    count = sum(map(len, batches))
    print(f"plain timm loop, float32: {count / peer:.1f} images/s")
    print(
        f"ours, {options.precision}: {count / own:.1f} images/s, {peer / own:.2f}×, within {max(errors):.0e}"
    )


def from_jpeg_files(options: argparse.Namespace) -> None:
    """Against the same model on a batch that is already on the device, and against decoding alone."""
    with TemporaryDirectory() as cache:
        files = open_dataset("images", options.folder, Path(cache))
    is_gpu = options.device != "cpu"
    count = options.images or (32_768 if is_gpu else 16)
    size = min(count, 256 if is_gpu else 8)
    count -= count % size
    samples = files.select(torch.arange(count).remainder(len(files)).tolist())
    for name in ("resnet50:random", "vit_base_patch16_224:random"):
        backbone = load_backbone(name)
        backbone.module.to(options.device)
        resident = [backbone.preparer.prepare(samples, range(size)).args[0].to(options.device)] * (
            count // size
        )
        works = {
            "resident": lambda backbone=backbone, resident=resident: extract_features(
                backbone, resident, ["embedding"], precision=options.precision
            ),
            "decoding": lambda backbone=backbone: sum(
                1 for _ in prepared(backbone, samples, in_order(count, size))
            ),
            "from files": lambda backbone=backbone: dataset_features(
                backbone, samples, [("embedding", "auto")], batch_size=size, precision=options.precision
            ),
        }
        rates = {row: count / seconds(work, options.repeats, warm_up=is_gpu) for row, work in works.items()}
        share = rates["from files"] / min(rates["resident"], rates["decoding"])
        print(
            f"{name}:", *(f"{row} {rate:.1f}/s," for row, rate in rates.items()), f"{share:.0%} of the lesser"
        )


def the_first_example(options: argparse.Namespace) -> None:
    """The first screen's `compare`, in a new process with an empty store and downloaded weights."""
    sources = {"this version": Path(__file__).parents[1]} | (
        {"the other": options.other} if options.other else {}
    )
    for title, source in sources.items():
        with TemporaryDirectory() as home:
            spec = Path(home, "spec.json")
            spec.write_text(json.dumps({"kind": "compare", **KINDS["compare"].example}))
            command = [sys.executable, "-m", "dcorlab.cli", "run", str(spec), "--out", f"{home}/out"]
            environment = {**os.environ, "DCORLAB_HOME": home, "PYTHONPATH": str(source / "core")}
            start, used = time.perf_counter(), sum(os.times()[2:4])
            subprocess.run(command, env=environment, check=True, capture_output=True)
            print(f"{title}: {time.perf_counter() - start:.1f} s, {sum(os.times()[2:4]) - used:.1f} s of CPU")


if __name__ == "__main__":
    rows = {"loop": against_a_plain_loop, "jpeg": from_jpeg_files, "example": the_first_example}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row", choices=rows)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--images", type=int)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--folder", type=Path, help="JPEG files, for `jpeg`")
    parser.add_argument("--other", type=Path, help="a checkout of another version, for `example`")
    arguments = parser.parse_args()
    if arguments.row == "jpeg" and not arguments.folder:
        parser.error("jpeg needs --folder")
    print(hardware())
    rows[arguments.row](arguments)
