import json

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from timm.data import create_transform, resolve_model_data_config

import dcorlab
from dcorlab import stats
from dcorlab.data.images.shapes4 import shapes4
from dcorlab.features.datasets import shuffled_batches
from dcorlab.models.backbones import load_backbone
from dcorlab.specs.kinds import parse_spec
from tests.stats import oracle

PAIR = {
    "kind": "compare",
    "dataset": "shapes4",
    "models": ["convnet4:random", "convnet4:random"],
    "samples": 34,
}


def saved(run, model, layer):
    return np.load(run.folder / "features" / model / f"{layer}.npz")["embeddings"]


def features_from_timm(name, files):
    model = timm.create_model(name, pretrained=True).eval()
    transform = create_transform(**resolve_model_data_config(model))
    pooled = {}
    for layer, block in model.named_modules():
        if isinstance(block, timm.models.resnet.BasicBlock | timm.models.resnet.Bottleneck):
            kept = pooled[layer] = []
            block.register_forward_hook(lambda _, __, output, kept=kept: kept.append(output.mean(dim=(2, 3))))
    with torch.no_grad():
        for start in range(0, len(files), 8):
            model(
                torch.stack([transform(Image.open(file).convert("RGB")) for file in files[start : start + 8]])
            )
    return {layer: torch.cat(parts).numpy() for layer, parts in pooled.items()}


@pytest.mark.parametrize(
    "samples", [pytest.param(8, marks=pytest.mark.slow), pytest.param(None, marks=pytest.mark.reproduction)]
)
def test_two_resnets_on_photos_match_timm_and_a_plain_formula(run_job, shared_data, samples):
    models, photos = ["resnet18.a1_in1k", "resnet50.a1_in1k"], shared_data / "photos"
    run = run_job({"kind": "compare", "dataset": str(photos), "models": models, "samples": samples})
    if samples:
        files = [
            photos / name for name in np.load(run.folder / "features" / models[0] / "layer1.0.npz")["ids"]
        ]
    else:
        files = sorted(photos.glob("*/*"))
    first, second = (features_from_timm(name, files) for name in models)
    matrix = run.results["similarity"]
    assert (matrix.rows, matrix.columns, matrix.method["n"]) == (list(first), list(second), len(files))
    expected = [[oracle.dcor_sq(x, y) for y in second.values()] for x in first.values()]
    print(f"largest error {np.abs(np.array(matrix.values) - expected).max():.1e}")
    np.testing.assert_allclose(matrix.values, expected, atol=1e-4, rtol=0)


def test_34_images_at_batch_16_all_count(run_job):
    run = run_job({**PAIR, "batch_size": 16, "layers": [["layer1", "layer4"], ["layer2", "layer3"]]})
    matrix = run.results["similarity"]
    assert next(iter(run.results)) == "similarity"
    x, y = saved(run, "convnet4_random", "layer4"), saved(run, "convnet4_random_2", "layer2")
    assert len(x) == matrix.method["n"] == 34
    assert matrix.values[1][0] == pytest.approx(oracle.dcor_sq(x, y), abs=1e-5)
    assert (np.array(matrix.low) < matrix.values).all() and (np.array(matrix.values) < matrix.high).all()
    assert {"estimator", "n", "pooling"} <= set(matrix.method)


@pytest.mark.parametrize(("samples", "measure"), [(34, "dcor"), (36, "dcor"), (39, "mutual_knn")])
def test_flatten_is_the_mean_over_shuffled_batches(run_job, samples, measure):
    spec = {**PAIR, "samples": samples, "measure": measure, "pooling": "flatten", "flatten_batch": 16}
    matrix = run_job({**spec, "models": ["convnet4:random"], "layers": [["layer1", "layer3"]]}).results[
        "similarity"
    ]

    backbone, images = load_backbone("convnet4:random"), shapes4("shapes4").sample(samples, 0)
    pixels = torch.stack([backbone.preprocessing(images.image(index)) for index in range(samples)])
    with torch.no_grad():
        early = backbone.module.eval().layer1(pixels)
        late = backbone.module.layer3(backbone.module.layer2(early))
    batches = shuffled_batches(samples, 16, 0, min_rows=12)
    per_batch = [oracle.MEASURES[measure](early[rows].numpy(), late[rows].numpy()) for rows in batches]
    assert matrix.values[0][1] == pytest.approx(
        np.average(per_batch, weights=list(map(len, batches))), abs=1e-5
    )
    assert matrix.low[0][1] < matrix.values[0][1] < matrix.high[0][1]
    assert matrix.p_values[0][1] == pytest.approx(0.001)


@pytest.mark.parametrize("measure", oracle.MEASURES)
def test_files_of_embeddings_need_no_dataset(run_job, embeddings, measure):
    x, y, _ = oracle.dependent(60)
    run = run_job({"kind": "compare", "models": embeddings(x=x, y=y), "measure": measure})
    matrix = run.results["similarity"]
    assert matrix.values == [[pytest.approx(oracle.MEASURES[measure](x, y), abs=1e-9)]]
    assert matrix.p_values == [[pytest.approx(0.001)]]


@pytest.mark.parametrize("given", ["label", "z.npy"])
def test_given_names_a_column_or_a_model(run_job, embeddings, tmp_path, given):
    (x, y, z), labels = oracle.dependent(40), np.array(list("abcd") * 10)
    np.savez(tmp_path / "x.npz", embeddings=x, label=labels)
    files = embeddings(y=y, z=z)
    spec = {"kind": "compare", "models": [str(tmp_path / "x.npz"), files[0]], "permutations": 0}
    run = run_job({**spec, "given": given if given == "label" else files[1]})
    expected = stats.partial_distance_correlation(x, y, labels if given == "label" else z).item()
    assert run.results["partial"].values == [[pytest.approx(expected, abs=1e-6)]]
    assert run.results["similarity"].values == [[pytest.approx(oracle.dcor_sq(x, y))]]


def test_every_row_of_a_long_file_is_used_with_the_chi_square_test(run_job, embeddings):
    x, y, _ = oracle.dependent(1100)
    matrix = run_job({"kind": "compare", "models": embeddings(x=x, y=y)}).results["similarity"]
    assert matrix.method["n"] == 1100 and "chi-square" in matrix.method["p_values"]
    assert matrix.p_values[0][0] < 1e-20


def test_three_models_give_a_matrix_of_models_and_paired_leads(run_job, embeddings):
    x, y, _ = oracle.dependent(80)
    noise = oracle.dependent(80, seed=1)[0]
    run = run_job({"kind": "compare", "models": embeddings(x=x, y=y, noise=noise)})
    matrix = run.results["similarity"]
    assert matrix.rows == matrix.columns == ["x.npy", "y.npy", "noise.npy"]
    expected = [[oracle.dcor_sq(a, b) for b in (x, y, noise)] for a in (x, y, noise)]
    np.testing.assert_allclose(matrix.values, expected, atol=1e-9)

    closest = run.results["closest"].to_frame().set_index("model")
    assert closest.loc["x.npy", "closest"] == "y.npy"
    assert closest.loc["x.npy", "lead"] == pytest.approx(expected[0][1] - expected[0][2])
    assert closest.loc["x.npy", "lead low"] > 0 > closest.loc["noise.npy", "lead low"]
    assert run.summary["max_similarity"] == pytest.approx(expected[0][1])


@pytest.mark.parametrize("pooling", ["auto", "flatten"])
def test_an_all_zero_layer_is_flagged_and_the_rest_stand(run_job, embeddings, pooling):
    x, y, _ = oracle.dependent(30, d=40)
    run = run_job({"kind": "compare", "models": embeddings(x=x, dead=0 * x, y=y), "pooling": pooling})
    matrix = run.results["similarity"]
    assert matrix.constant_rows == matrix.constant_columns == ["dead.npy"]
    assert matrix.values[1] == matrix.low[1] == matrix.high[1] == [0, 0, 0] and matrix.p_values[1] == [
        1,
        1,
        1,
    ]
    assert matrix.values[0][2] == pytest.approx(oracle.dcor_sq(x, y), abs=1e-9)
    assert "dead.npy" in run.results["warnings"].text


@pytest.mark.parametrize("n", [4, 9, 12])
def test_a_small_sample_plots_every_pair_once(run_job, embeddings, n):
    x, y, _ = oracle.dependent(n)
    run = run_job({"kind": "compare", "models": embeddings(x=x, y=y)})
    matrix = run.results["similarity"]
    assert (matrix.low is None) == (n == 4)
    stored = json.loads((run.folder / matrix.distances).read_text())
    found = sorted(zip(stored["rows"]["embedding"], stored["columns"]["embedding"], strict=True))
    pairs = np.triu_indices(n, 1)
    expected = sorted(zip(oracle.distances(x)[pairs], oracle.distances(y)[pairs], strict=True))
    np.testing.assert_allclose(found, expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layers": [["layer1"]]}, "one list for each of the 2 models"),
        ({"measure": "cka"}, "measure"),
        ({"measure": "mutual_knn", "pooling": "flatten", "flatten_batch": 8}, "'k' can be at most 6"),
    ],
)
def test_a_bad_spec_is_refused_before_it_is_queued(change, message):
    with pytest.raises(ValueError, match=message):
        parse_spec({**PAIR, **change})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layers": [[], ["layer5"]]}, "no layer 'layer5'. Did you mean"),
        ({"given": "colour"}, r"neither a label column \(.*color"),
        ({"given": "length"}, "length of texts"),
        ({"measure": "mutual_knn", "k": 40}, "at most 32"),
    ],
)
def test_what_only_the_job_can_know_fails_it_by_name(run_job, change, message):
    with pytest.raises(ValueError, match=message):
        run_job({**PAIR, **change})


def test_any_two_modules_over_a_loader():
    torch.manual_seed(0)
    first, second = (
        torch.nn.Sequential(torch.nn.Linear(5, 7), torch.nn.Tanh(), torch.nn.Linear(7, 3)) for _ in "ab"
    )
    rows = torch.randn(34, 5)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(rows), batch_size=16)
    frame = dcorlab.compare_models(first, second, loader, layers=(["1", "2"], ["2"])).to_frame()
    with torch.no_grad():
        assert frame.loc["1", "2"] == pytest.approx(oracle.dcor_sq(first[:2](rows), second(rows)), abs=1e-5)


@pytest.mark.slow
def test_tokens_are_rows_and_their_texts_are_groups(run_job, tmp_path):
    from transformers import AutoModel, AutoTokenizer

    name, words = (
        "distilbert/distilgpt2",
        ["the", "tide", "left", "a", "red", "boat", "on", "the", "sand", "by", "noon"],
    )
    texts = [" ".join(words[start : start + 2 + start % 4]) for start in range(8)]
    (tmp_path / "t.csv").write_text("\n".join(["text", *texts]))
    spec = {"kind": "compare", "dataset": str(tmp_path / "t.csv"), "models": [name], "given": "length"}
    run = run_job({**spec, "pooling": "tokens", "layers": [["h.0", "h.3"]], "permutations": 0})

    model, tokenizer = AutoModel.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    with torch.no_grad():
        passes = [
            model(**tokenizer(tokenizer.bos_token + text, return_tensors="pt"), output_hidden_states=True)
            for text in texts
        ]
    x, y = (torch.cat([each.hidden_states[depth][0, 1:] for each in passes]) for depth in (1, 4))
    groups = np.repeat(range(8), [each.last_hidden_state.shape[1] - 1 for each in passes])
    lengths = np.array([len(text) for text in texts], float)[groups]
    assert (run.summary["n"], run.results["similarity"].method["groups"]) == (len(x), 8)
    expected = stats.distance_correlation_sq(x, y, groups=groups).item()
    assert run.summary["max_similarity"] == pytest.approx(expected, abs=1e-4)
    expected = stats.partial_distance_correlation(x, y, lengths, groups=groups).item()
    assert run.summary["partial"]["max_similarity"] == pytest.approx(expected, abs=1e-4)
    cosine = run.results["changes"].column("cosine")[0].value
    assert cosine == pytest.approx(torch.cosine_similarity(x, y).mean().item(), abs=1e-4)
