"""A causal model's start token, and tokens as rows, against transformers run on one text at a time."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from dcorlab.base.errors import InputError
from dcorlab.features.extraction import extract_features, extract_together
from dcorlab.features.tokens import by_token
from tests.models.saving import TEXTS, WORDS, network, read, save_bert, save_llama, texts, tokenizer


@torch.no_grad()
def states(model, template):
    """Each text's [tokens, d]."""
    return [model(torch.tensor([ids]))[0][0] for ids in tokenizer(template)(TEXTS)["input_ids"]]


def padded(template, side="right"):
    return tokenizer(template)(TEXTS, padding=True, padding_side=side, return_tensors="pt")


@pytest.mark.parametrize("template", ["$A", "<s> $A"])
def test_one_start_token_is_read_and_never_pooled(template, tmp_path):
    each = states(save_llama(tmp_path / "model", template).model, "<s> $A")
    oracles = {"auto": lambda h: h[1:].mean(0), "max": lambda h: h[1:].amax(0), "last": lambda h: h[-1]}
    for pooling, oracle in oracles.items():
        found, facts = read(tmp_path / "model", tmp_path / "store", pooling=pooling)
        assert_close(found, torch.stack([oracle(one) for one in each]))
    assert ("start token" in facts) == (template == "$A")


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_causal_module_leaves_out_its_first_position_even_inside_another(side, tmp_path):
    model = save_llama(tmp_path).model
    expected = torch.stack([one[1:].mean(0) for one in states(model, "<s> $A")])
    batches = [padded("<s> $A", side)]
    assert_close(extract_features(model, batches, ["embedding"])["embedding"], expected)
    outer = nn.ModuleDict({"inner": model})
    found = extract_features(outer, batches, ["inner.norm"], forward=lambda net, batch: net.inner(**batch))
    assert_close(found["inner.norm"], expected)
    for pooling in "mean", "max", "tokens":
        with pytest.raises(InputError, match="start token"):
            extract_features(model, [padded("$A", side)], pooling=pooling)


@pytest.mark.parametrize("side", ["left", "right"])
def test_every_real_token_of_a_loader_is_a_row(side, tmp_path):
    causal, encoder = save_llama(tmp_path / "llama").model, save_bert(tmp_path / "bert")
    for model, first in (causal, 1), (encoder, 0):
        found = extract_features(model, [padded("<s> $A", side)] * 2, ["embedding"], "tokens")
        each = [one[first:] for one in states(model, "<s> $A")] * 2
        assert_close(found["embedding"], torch.cat(each), rtol=1e-4, atol=1e-4)
        assert found.groups.tolist() == [text for text, one in enumerate(each) for _ in one]
    with pytest.raises(InputError, match="same tokens"):
        extract_together([causal, encoder], [[padded("<s> $A")]], pooling="tokens")
    with pytest.raises(InputError, match="no vector for each token"):
        extract_features(encoder, [padded("<s> $A")], ["pooler"], "tokens")


@pytest.mark.parametrize("count", [4, 12, None])
def test_models_of_one_tokenizer_give_the_same_drawn_tokens(count, tmp_path, monkeypatch):
    expected = [
        states(save_llama(tmp_path / "llama").model, "<s> $A"),
        states(save_bert(tmp_path / "bert"), "<s> $A </s>"),
    ]

    def draw(seed):
        return by_token(
            [network(tmp_path / name, tmp_path / "store") for name in ("llama", "bert")], texts(), count, seed
        )

    tokens, models = draw(0)
    places = list(zip(tokens.rows, tokens.positions, strict=True))
    assert len(set(places)) == (count or sum(len(text.split()) for text in TEXTS))
    for model, each in zip(models, expected, strict=True):
        found = model.read(None, [("embedding", "tokens")])["embedding", "tokens"]
        assert_close(found, torch.stack([each[text][1 + at] for text, at in places]), rtol=1e-4, atol=1e-4)
    other, _ = draw(1)
    assert (list(zip(other.rows, other.positions, strict=True)) == places) == (count is None)

    monkeypatch.delattr("dcorlab.features.representers.load_backbone")  # the store has it all
    some = draw(0)[1][1].select(np.array([3, 1])).read(None, [("embedding", "tokens")])
    assert torch.equal(some["embedding", "tokens"], found[[3, 1]])


def test_models_of_two_tokenizers_are_refused(tmp_path):
    save_bert(tmp_path / "a")
    save_bert(tmp_path / "b", words=WORDS[::-1])
    with pytest.raises(InputError, match="share a tokenizer"):
        by_token([network(tmp_path / name, tmp_path / "store") for name in "ab"], texts(), None, 0)
