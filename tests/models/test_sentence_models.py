"""A sentence model's `embedding` is what `SentenceTransformer.encode` gives."""

import json

import peft
import pytest
import torch
import transformers as hf
from huggingface_hub import constants, hf_hub_download
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from torch.testing import assert_close

from dcorlab.base.errors import InputError
from dcorlab.data.images.shapes4 import shapes4
from dcorlab.features.datasets import dataset_features
from dcorlab.features.extraction import extract_features
from dcorlab.models.backbones import load_backbone
from dcorlab.models.class_names import encode_text
from tests.models.saving import SIZES, TEXTS, read, save_bert, save_llama, token_means, tokenizer

PROMPTS = {"prompts": {"query": "query : ", "far": "far away : "}}
RECIPES = {
    **{mode: {"pooling": {"pooling_mode": mode}} for mode in modules.Pooling.POOLING_MODES},
    "two modes": {"pooling": {"pooling_mode": ("mean", "max")}},
    "dense and normalized": {"steps": lambda: [modules.Dense(16, 5), modules.Normalize()]},
    "a default prompt": {**PROMPTS, "default_prompt_name": "query"},
    "a prompt left unpooled": {**PROMPTS, "default_prompt_name": "far", "pooling": {"include_prompt": False}},
    "fewer dimensions": {"truncate_dim": 7},
    "fewer tokens": {"length": 6},
    "causal": {"save": save_llama, "pooling": {"pooling_mode": "lasttoken"}},
}


def save(folder, save=save_bert, pooling=None, steps=list, length=64, **settings):
    save(folder.with_name("base"))
    encoder = modules.Transformer(str(folder.with_name("base")), max_seq_length=length)
    model = SentenceTransformer(modules=[encoder, modules.Pooling(16, **pooling or {}), *steps()], **settings)
    model.save(str(folder), create_model_card=False)
    return SentenceTransformer(str(folder))


def encoded(model, **options):
    return torch.from_numpy(model.encode(TEXTS, **options))


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_folder_and_a_module_give_the_librarys_embedding(recipe, tmp_path):
    model = save(tmp_path / "model", **RECIPES[recipe])
    found, facts = read(tmp_path / "model", tmp_path / "store")
    assert_close(found, encoded(model))
    assert_close(extract_features(model, [TEXTS[:4], TEXTS[4:]], ["embedding"])["embedding"], found)
    assert facts.get("truncation") == ("3 of 6 samples cut to 6 tokens" if recipe == "fewer tokens" else None)


def test_its_blocks_are_those_of_its_bare_encoder(tmp_path):
    model = save(tmp_path / "model")
    expected = token_means(model.transformers_model)
    assert_close(read(tmp_path / "model", tmp_path / "store", "encoder.layer.1")[0], expected)
    found = extract_features(model, [model.preprocess(TEXTS)], ["encoder.layer.1", "0", "1"])
    assert_close(list(found.values()), [expected] * 3)


def test_other_weights_keep_the_recipe(hub, tmp_path):
    model = save(tmp_path / "model", pooling={"pooling_mode": "cls"}, steps=lambda: [modules.Normalize()])
    hub.publish("owner/model", tmp_path / "model")
    untrained, _ = read("owner/model:random", tmp_path / "store")
    assert_close(untrained.norm(dim=1), torch.ones(6))
    assert not torch.allclose(untrained, encoded(model), atol=0.1)
    model.transformers_model.load_state_dict(save_bert(tmp_path / "other", seed=1).state_dict())
    for part in model, model.transformers_model:
        save_file(part.state_dict(), tmp_path / "mine.safetensors")
        assert_close(
            read(tmp_path / "mine.safetensors", tmp_path / "store", option="owner/model")[0], encoded(model)
        )


def test_a_model_of_pictures(tmp_path):
    hf.ViTModel(hf.ViTConfig(**SIZES, image_size=16, patch_size=8)).save_pretrained(tmp_path / "base")
    hf.ViTImageProcessor(size=16).save_pretrained(tmp_path / "base")
    model = SentenceTransformer(
        modules=[modules.Transformer(str(tmp_path / "base")), modules.Pooling(16, "max")]
    )
    model.save(str(tmp_path / "model"), create_model_card=False)
    backbone, pictures = load_backbone("", weights=tmp_path / "model"), shapes4().select(range(4))
    found = dataset_features(
        backbone, pictures, [(layer, "auto") for layer in [*backbone.blocks, "embedding"]]
    )
    expected = model.encode([pictures.image(row) for row in range(4)], convert_to_tensor=True)
    assert_close(found["embedding", "auto"], expected)
    assert len(found) == 3


def test_a_static_model(tmp_path):
    steps = [modules.StaticEmbedding(tokenizer().backend_tokenizer, embedding_dim=4)]
    (model := SentenceTransformer(modules=steps)).save(str(tmp_path / "model"), create_model_card=False)
    assert_close(read(tmp_path / "model", tmp_path / "store")[0], encoded(model))


def test_a_named_prompt_by_hub_id_and_in_a_folder(hub, tmp_path):
    model = save(tmp_path / "model", steps=lambda: [modules.Dense(16, 5)], **PROMPTS)
    hub.publish("owner/model", tmp_path / "model", "v1")
    assert_close(read("owner/model@v1", tmp_path / "store")[0], encoded(model))
    assert_close(encode_text(TEXTS, "owner/model@v1"), encoded(model))
    for source, option in ("owner/model@v1?prompt=query", ""), (tmp_path / "model", "?prompt=query"):
        found, facts = read(source, tmp_path / "store", option=option)
        assert_close(found, encoded(model, prompt_name="query"))
        assert "query :" in facts["prompt"]
    with pytest.raises(InputError, match="Did you mean 'query'"):
        read("owner/model@v1?prompt=queri", tmp_path / "store")
    with pytest.raises(InputError, match="no named prompts"):
        read(tmp_path / "base", tmp_path / "store", option="?prompt=query")


def test_a_change_in_a_subfolder_is_not_served_from_the_store(tmp_path):
    save(tmp_path / "model")
    before, _ = read(tmp_path / "model", tmp_path / "store")
    settings = tmp_path / "model/1_Pooling/config.json"
    settings.write_text(settings.read_text().replace('"mean"', '"max"'))
    after, _ = read(tmp_path / "model", tmp_path / "store")
    assert_close(after, encoded(SentenceTransformer(str(tmp_path / "model"))))
    assert not torch.allclose(before, after)


def test_an_adapter_under_a_recipe(tmp_path):
    model = save(tmp_path / "model", pooling={"pooling_mode": "max"})
    before = encoded(model)
    model.add_adapter(peft.LoraConfig(target_modules=["value"], init_lora_weights=False))
    model.save(str(tmp_path / "tuned"), create_model_card=False)
    assert_close(read(tmp_path / "tuned", tmp_path / "store")[0], encoded(model), rtol=1e-4, atol=1e-4)
    assert not torch.allclose(before, encoded(model), atol=1e-2)


def test_a_step_of_another_package_never_runs(tmp_path):
    save(folder := tmp_path / "model")
    (folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    steps = json.loads((folder / "modules.json").read_text())
    (folder / "modules.json").write_text(json.dumps([steps[0], steps[1] | {"type": "custom.Pooling"}]))
    with pytest.raises(InputError, match=r"custom\.Pooling.*remote code"):
        read(folder, tmp_path / "store")
    assert not (tmp_path / "ran").exists()


def test_missing_tensors_are_not_filled_with_noise(tmp_path):
    save(tmp_path / "model")
    tensors = load_file(file := tmp_path / "model/model.safetensors")
    save_file({key: each.clone() for key, each in tensors.items() if "1.output.dense" not in key}, file)
    with pytest.raises(InputError, match="lack 2 of its tensors"):
        read(tmp_path / "model", tmp_path / "store")


@pytest.mark.parametrize("fetched", [["config.json"], ["config.json", "modules.json"]])
def test_offline_a_part_of_its_recipe_is_not_taken_for_the_whole(hub, fetched, tmp_path, monkeypatch):
    save(tmp_path / "model")
    hub.publish("sentence-transformers/model", tmp_path / "model")
    for file in fetched:
        hf_hub_download("sentence-transformers/model", file)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="recipe of"):
        read("sentence-transformers/model", tmp_path / "store")
