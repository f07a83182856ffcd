"""`python -m benchmarks.compare rows`: one pair with its interval, by the number of rows.

`python -m benchmarks.compare pruning`: whether a block's change of its input predicts the loss without it.
"""

import resource
import time
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil
import torch
from scipy.stats import spearmanr

import dcorlab
from benchmarks.timing import hardware
from dcorlab.results import Measurement

SENTENCES = """The ferry left the harbour an hour late because of the fog.
She planted tomatoes along the south wall of the garden.
Interest rates rose for the third time this year.
A small crack in the pipe flooded the whole basement.
The committee will publish its report next spring.
He forgot his umbrella on the train again.
Most of the island is covered by dense forest.
The children built a castle out of wet sand.
Water boils at a lower temperature high in the mountains.
Please send the signed contract back by Friday.
The orchestra played the last movement much too fast.
Nobody in the village remembered who had built the bridge.
The new battery lasts almost twice as long as the old one.
After the storm, the streets were full of broken branches.
Her first novel was rejected by eleven publishers.
The patient was allowed to go home after two days.
You can reach the museum by bus or on foot.
The goalkeeper saved two penalties in the final.
Bees find their way home by the position of the sun.
We ran out of flour halfway through the recipe.
The program crashed because the file was empty.
Why did the price of coffee go up so quickly?
The old king had three daughters and no sons.
If it rains tomorrow, the market will move indoors.
The judge asked the witness to speak more slowly.
Light from the nearest star takes four years to reach us.
I have never seen so many people at the station.
The teacher wrote the answer on the board.
They sold the farm and moved to the city.
A cup of hot tea helps with a sore throat.
The factory employs more than two thousand workers.
His grandmother taught him how to play chess.""".splitlines()


def related(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    random = torch.Generator().manual_seed(0)
    x, y = (torch.randn(rows, columns, generator=random) for _ in "xy")
    return x.numpy(), y.add_(x).numpy()


def timed(x: np.ndarray, y: np.ndarray, resident: int) -> float:
    marks, start = [], time.perf_counter()

    def note(done: float) -> None:
        marks.append((time.perf_counter() - start, done))

    summary = dcorlab.compare_features(x, y, progress=note).summary
    seconds = time.perf_counter() - start
    # The process's peak: a thread that sampled its memory would slow the many small products.
    memory = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - resident) / 2**20
    # The time left that a bar would show, over the true one, from the first tenth to the last.
    left = [at * (1 - done) / done / (seconds - at) for at, done in marks if 0.1 <= done <= 0.9]
    value = Measurement(summary["max_similarity"], *summary["interval"])
    print(
        f"{len(x):>9,} rows: {seconds:5.1f} s, {memory:4.0f} MiB at most beyond the inputs; dCor² {value}, "
        f"{'exact' if summary['exact'] else 'in blocks'}; time left {min(left):.2f} to {max(left):.2f} "
        "times the truth",
        flush=True,
    )
    return seconds


def by_rows(counts: list[int], columns: int) -> None:
    x, y = related(max(counts), columns)
    dcorlab.compare_features(x[:100], y[:100])
    resident = psutil.Process().memory_info().rss
    seconds = {count: timed(x[:count], y[:count], resident) for count in sorted(counts)}
    print(", ".join(f"{count:,}: {taken / seconds[min(counts)]:.2f}×" for count, taken in seconds.items()))


@torch.no_grad()
def pruning(name: str) -> None:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    with TemporaryDirectory() as folder:
        pd.DataFrame({"text": SENTENCES}).to_csv(file := Path(folder) / "sentences.csv", index=False)
        spec = {"kind": "compare", "dataset": str(file), "models": [name], "pooling": "tokens"}
        report = dcorlab.run({**spec, "permutations": 0}, Path(folder) / "out", cache=folder)
    changes = report.results["changes"].to_frame().set_index("layer")[["dCor²", "cosine"]]

    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="right")
    tokenizer.pad_token = tokenizer.eos_token
    texts = [tokenizer.bos_token + text for text in SENTENCES]
    batch = tokenizer(texts, padding=True, add_special_tokens=False, return_tensors="pt")
    labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)

    def loss_without(layer: str) -> float:
        def skip(_module: object, inputs: tuple, output: object) -> object:
            return (inputs[0], *output[1:]) if isinstance(output, tuple) else inputs[0]

        with model.base_model.get_submodule(layer).register_forward_hook(skip):
            return model(**batch, labels=labels, use_cache=False).loss.item()

    whole = model(**batch, labels=labels, use_cache=False).loss.item()
    changes["added loss"] = added = pd.Series({layer: loss_without(layer) - whole for layer in changes.index})
    print(changes.round(3).to_string())
    print(f"{name}: {report.summary['n']} tokens of {len(texts)} sentences; loss {whole:.2f} nats a token")
    count = max(1, len(changes) // 6)
    print(f"Median added loss {added.median():.2f}; the best {count} add {added.nsmallest(count).mean():.2f}")
    for measure in ("dCor²", "cosine"):
        rank, chosen = spearmanr(1 - changes[measure], added), changes[measure].nlargest(count).index
        print(
            f"1 − {measure}: Spearman {rank.statistic:.2f} (p = {rank.pvalue:.2g}) over {len(changes)} "
            f"blocks; the {count} that it picks add {added[chosen].mean():.2f} each"
        )


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["rows", "pruning"])
    parser.add_argument("--rows", type=int, nargs="+", default=[20_000, 100_000, 1_000_000])
    parser.add_argument("--columns", type=int, default=512)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    options = parser.parse_args()
    print(hardware())
    if options.part == "rows":
        by_rows(options.rows, options.columns)
    else:
        pruning(options.model)
