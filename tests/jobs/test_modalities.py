"""Text and sound through jobs, against transformers run on one sample at a time."""

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
import transformers as hf
from PIL import Image
from scipy.signal import resample_poly
from scipy.spatial.distance import cdist
from torch.testing import assert_close

from dcorlab.base.errors import InputError

SUBJECTS = [
    "The film",
    "This long and winding story",
    "Her performance",
    "It",
    "The second half of the sequel",
]
VERDICTS = [
    "was wonderful.",
    "drags on for well over two hours and says nothing at all.",
    "is dull.",
    "made me laugh, and then it made me cry.",
]
SENTENCES = [f"{subject} {verdict}" for subject in SUBJECTS for verdict in VERDICTS]
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def reviews(tmp_path):
    pd.DataFrame({"text": SENTENCES, "label": ["good", "bad", "bad", "good"] * 5}).to_csv(
        tmp_path / "reviews.csv", index=False
    )
    return str(tmp_path / "reviews.csv")


def saved(job, layer):
    """Of each model that has the layer."""
    files = sorted(job.folder.glob(f"features/*/{layer}.npz"))
    return [torch.from_numpy(np.load(file)["embeddings"]) for file in files]


def facts(job):
    return {(name, fact): value for name, fact, value in job.results["inputs"].rows}


def one_at_a_time(name, texts, length=None):
    """[layers + 1, n, d] means over tokens. GPT-2 reads its start token first, and that is left out."""
    model, tokenizer = hf.AutoModel.from_pretrained(name), hf.AutoTokenizer.from_pretrained(name)
    encoder = model.get_encoder() if model.config.is_encoder_decoder else model
    start = tokenizer.bos_token if "gpt2" in name else ""
    inputs = [
        tokenizer(start + text, truncation=True, max_length=length, return_tensors="pt") for text in texts
    ]
    states = [torch.stack(encoder(**each, output_hidden_states=True).hidden_states) for each in inputs]
    return torch.cat([each[:, :, bool(start) :].mean(2) for each in states], dim=1)


def r_squared(x, y):
    """Székely and Rizzo's unbiased estimator, from U-centred distances."""

    def centred(points):
        n, distances = len(points), cdist(points, points)
        sums = distances.sum(1) / (n - 2)
        return (distances - sums - sums[:, None] + sums.sum() / (n - 1)) * (1 - np.eye(n))

    a, b = centred(x), centred(y)
    return (a * b).sum() / np.sqrt((a * a).sum() * (b * b).sum())


@pytest.mark.slow
def test_distilbert_against_its_fine_tune(run_job, reviews):
    names = [
        "distilbert/distilbert-base-uncased",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    ]
    job = run_job(
        {"kind": "compare", "dataset": reviews, "models": names, "batch_size": 8, "permutations": 0}
    )
    first, second = (one_at_a_time(name, SENTENCES)[1:].double().numpy() for name in names)
    expected = [[r_squared(x, y) for y in second] for x in first]
    np.testing.assert_allclose(job.results["similarity"].values, expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["FacebookAI/roberta-base", "distilbert/distilgpt2", "google-t5/t5-small"])
def test_a_text_model(run_job, reviews, name):
    job = run_job({"kind": "compare", "dataset": reviews, "models": [name], "layers": [["embedding"]]})
    assert_close(saved(job, "embedding")[0], one_at_a_time(name, SENTENCES)[-1], rtol=1e-4, atol=1e-4)


def test_a_vision_model_against_a_text_model_on_captions(run_job, tmp_path):
    captions = [*SENTENCES[:5], "word " * 600]
    (folder := tmp_path / "pictures").mkdir()
    for index in range(6):
        Image.new("RGB", (32, 32), (40 * index, 90, 0)).save(folder / f"{index}.png")
    pd.DataFrame({"file": [f"{index}.png" for index in range(6)], "text": captions}).to_csv(
        folder / "labels.csv", index=False
    )
    layers = [["layer2"], ["encoder.layer.1", "embedding"]]
    job = run_job(
        {
            "kind": "compare",
            "dataset": str(folder),
            "models": ["convnet4:random", "minilm"],
            "layers": layers,
            "batch_size": 2,
        }
    )

    expected = one_at_a_time(MINILM, captions, length=256)
    assert_close(saved(job, "encoder.layer.1")[0], expected[2], rtol=1e-4, atol=1e-4)
    assert_close(saved(job, "embedding")[0], torch.nn.functional.normalize(expected[-1]))
    assert facts(job)["convnet4:random", "input size"] == "3 × 32 × 32"
    assert facts(job)["minilm", "truncation"] == "1 of 6 samples cut to 256 tokens"
    assert MINILM in facts(job)["minilm", "commit"]


def test_a_model_of_another_modality_is_refused(run_job, reviews):
    with pytest.raises(InputError, match="no model of text"):
        run_job({"kind": "compare", "dataset": reviews, "models": ["convnet4:random"]})


@pytest.mark.parametrize("family", ["wav2vec2", "whisper"])
def test_a_speech_encoder(run_job, tmp_path, family):
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    if family == "wav2vec2":
        extractor = hf.Wav2Vec2FeatureExtractor()
        model = hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(**sizes, intermediate_size=8, conv_dim=[8] * 7))
    else:
        extractor = hf.WhisperFeatureExtractor(chunk_length=1)
        sizes |= {
            "decoder_attention_heads": 2,
            "decoder_layers": 1,
            "encoder_ffn_dim": 8,
            "decoder_ffn_dim": 8,
        }
        model = hf.WhisperModel(hf.WhisperConfig(**sizes, max_source_positions=50))
    model.eval().save_pretrained(tmp_path / family)
    extractor.save_pretrained(tmp_path / family)

    (folder := tmp_path / "sounds").mkdir()
    encoder, expected = model.wav2vec2 if family == "wav2vec2" else model.encoder, []
    for index, (seconds, rate) in enumerate(
        [(0.2, 16000), (0.5, 8000), (1.5, 16000), (0.3, 16000), (0.8, 16000)]
    ):
        sound = np.random.default_rng(index).uniform(-0.5, 0.5, int(seconds * rate)).astype(np.float32)
        soundfile.write(folder / f"{index}.wav", sound, rate, subtype="FLOAT")
        frames = encoder(
            **extractor(resample_poly(sound, 16000, rate), sampling_rate=16000, return_tensors="pt")
        )[0]
        expected.append(frames[0, : round(seconds * 50) if family == "whisper" else None].mean(0))
    job = run_job(
        {
            "kind": "compare",
            "dataset": str(folder),
            "models": [str(tmp_path / family)] * 2,
            "layers": [["embedding"], []],
        }
    )

    assert_close(saved(job, "embedding")[0], torch.stack(expected), rtol=1e-4, atol=1e-4)
    assert len(job.results["similarity"].columns) == 2
    assert facts(job)[family, "resampling"] == "1 of 5 samples resampled from 8,000 to 16,000 Hz"
    assert facts(job).get((family, "truncation")) == {"whisper": "1 of 5 samples cut to 1 s"}.get(family)
