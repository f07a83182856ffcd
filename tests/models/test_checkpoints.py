"""Models as their authors publish them: at a revision, as an adapter, in shards, large, or in part."""

import peft
import pytest
import timm
import torch
import transformers as hf
from PIL import Image
from safetensors.torch import save_file
from torch.testing import assert_close

from dcorlab.base.errors import InputError
from dcorlab.features.extraction import extract_features
from dcorlab.models.backbones import layer_names, load_backbone
from dcorlab.models.names import ModelName, model_folder
from tests.models.saving import SIZES, TEXTS, network, read, save_bert, save_llama, token_means, tokenizer


def lora(**settings):
    return peft.LoraConfig(**{"target_modules": "all-linear", "init_lora_weights": False, **settings})


def test_the_parts_of_a_name(tmp_path):
    assert ModelName.parse("a/b@refs/pr/1?prompt=query") == ModelName("a/b", "refs/pr/1", "query")
    assert ModelName.parse("gpt2@v1:random") == ModelName("openai-community/gpt2", "v1", "", True)
    for name in "a/b@", "a/b@../c", "a/b?promt=query", "a/b?prompt=":
        with pytest.raises(InputError, match=r"follow the '@'|one option"):
            ModelName.parse(name)
    (tmp_path / "adapter_config.json").touch()
    assert model_folder(f"{tmp_path}?prompt=query") == (tmp_path, "?prompt=query")
    assert model_folder(str(tmp_path / "other")) is None


def test_each_revision_is_read_and_its_commit_recorded(hub, tmp_path):
    old, new = save_bert(tmp_path / "old"), save_bert(tmp_path / "new", seed=1)
    first = hub.publish("owner/model", tmp_path / "old")
    assert_close(read("owner/model", tmp_path / "store")[0], token_means(old))
    second = hub.publish("owner/model", tmp_path / "new", "refs/pr/1")
    for revision, model, commit in ("refs/pr/1", new, second), (first, old, first), ("main", old, first):
        for _ in "computed", "stored":
            found, facts = read(f"owner/model@{revision}", tmp_path / "store")
            assert_close(found, token_means(model))
            assert facts["commit"].startswith(commit)
    with pytest.raises(InputError, match=r"owner/model@v9.*404"):
        read("owner/model@v9", tmp_path / "store")

    third = hub.publish("owner/model", tmp_path / "new")
    load_backbone("owner/model", modalities=("text",))  # any program may fetch the new one
    assert_close(read("owner/model", tmp_path / "store")[0], token_means(new))
    assert network("owner/model", tmp_path / "store").commits == {"owner/model": third}


def test_a_timm_model_at_a_revision(hub, tmp_path):
    model = timm.create_model("test_resnet").eval()
    (tmp_path / "model").mkdir()
    save_file(model.state_dict(), tmp_path / "model/model.safetensors")
    commit = hub.publish("timm/test_resnet.r160_in1k", tmp_path / "model", "v1")
    backbone = load_backbone("test_resnet@v1")
    assert_close(backbone.module.state_dict(), model.state_dict())
    assert backbone.commits == {"timm/test_resnet.r160_in1k@v1": commit}


def test_pickled_weights_are_neither_fetched_nor_sent_for_conversion(hub, tmp_path, monkeypatch):
    torch.save(save_bert(tmp_path / "model").state_dict(), tmp_path / "model/pytorch_model.bin")
    (tmp_path / "model/model.safetensors").unlink()
    hub.publish("owner/model", tmp_path / "model")
    conversions = []
    monkeypatch.setattr(
        "transformers.modeling_utils.auto_conversion", lambda *name, **_: conversions.append(name)
    )
    with pytest.raises(InputError, match="safetensors"):
        read("owner/model", tmp_path / "store")
    assert not conversions
    assert not [path for path in hub.requests if path.endswith((".bin", "discussions"))]


def test_shards_are_fetched_only_for_features(hub, tmp_path):
    model = save_bert(tmp_path / "whole")
    model.save_pretrained(tmp_path / "model", max_shard_size="20KB")
    tokenizer().save_pretrained(tmp_path / "model")
    hub.publish("owner/model", tmp_path / "model", "v1")
    assert layer_names("owner/model@v1") == ["encoder.layer.0", "encoder.layer.1", "embedding"]
    assert not [path for path in hub.requests if path.endswith(".safetensors")]
    assert_close(read("owner/model@v1", tmp_path / "store")[0], token_means(model))
    assert len({path for path in hub.requests if path.endswith(".safetensors")}) > 1


ADAPTED = {
    "bare": (hf.AutoModel, {}, {}),
    "a classifier": (hf.AutoModelForSequenceClassification, {"num_labels": 5}, {"task_type": "SEQ_CLS"}),
    "a head without a task": (hf.AutoModelForMaskedLM, {}, {}),
    "DoRA": (hf.AutoModel, {}, {"use_dora": True}),
}


@pytest.mark.parametrize("case", ADAPTED)
def test_an_adapter_gives_what_peft_gives(case, tmp_path):
    loader, head, settings = ADAPTED[case]
    base = save_bert(tmp_path / "base", kind=hf.BertForMaskedLM).bert  # it has no pooler
    tuned = peft.get_peft_model(loader.from_pretrained(tmp_path / "base", **head), lora(**settings)).eval()
    tuned.save_pretrained(tmp_path / "adapter")
    found, facts = read(tmp_path / "adapter", tmp_path / "store")
    assert_close(found, token_means(tuned.get_base_model().base_model), rtol=1e-4, atol=1e-4)
    assert not torch.allclose(found, token_means(base), atol=1e-2)
    assert "LORA" in facts["adapter"]
    in_hand = extract_features(tuned, [tokenizer()(TEXTS, padding=True, return_tensors="pt")])
    assert_close(list(in_hand.values())[-1], found, rtol=1e-4, atol=1e-4)


def test_an_adapter_and_its_base_on_the_hub(hub, tmp_path):
    tuned = peft.get_peft_model(save_llama(tmp_path / "base"), lora(task_type="CAUSAL_LM"), revision="v1")
    tuned.resize_token_embeddings(30, mean_resizing=False)
    tuned.peft_config["default"].base_model_name_or_path = "owner/base"
    tuned.save_pretrained(tmp_path / "adapter", save_embedding_layers=True)
    commits = {
        "owner/adapter": hub.publish("owner/adapter", tmp_path / "adapter"),
        "owner/base@v1": hub.publish("owner/base", tmp_path / "base", "v1"),
    }
    expected = token_means(tuned.get_base_model().model, "<s> $A", first=1)
    assert_close(read("owner/adapter", tmp_path / "store")[0], expected, rtol=1e-4, atol=1e-4)
    assert network("owner/adapter", tmp_path / "store").commits == commits

    tuned.peft_config["default"].base_model_name_or_path = str(tmp_path / "base")
    tuned.save_pretrained(tmp_path / "adapter", save_embedding_layers=True)
    hub.publish("owner/local", tmp_path / "adapter")
    with pytest.raises(InputError, match="base_model_name_or_path"):  # the hub may not name a folder here
        read("owner/local", tmp_path / "store")


def test_an_adapter_beside_its_base_and_a_base_that_changes(tmp_path):
    save_llama(tmp_path / "base")
    tuned = peft.get_peft_model(hf.AutoModelForCausalLM.from_pretrained(tmp_path / "base"), lora())
    expected = token_means(tuned.get_base_model().model, "<s> $A", first=1)
    tuned.save_pretrained(tmp_path / "adapter")
    save_llama(tmp_path / "both")
    tuned.save_pretrained(tmp_path / "both")
    for folder in "adapter", "both":
        assert_close(read(tmp_path / folder, tmp_path / "store")[0], expected, rtol=1e-4, atol=1e-4)
    hf.LlamaForCausalLM(tuned.config).save_pretrained(tmp_path / "base")
    assert not torch.allclose(read(tmp_path / "adapter", tmp_path / "store")[0], expected, atol=1e-2)


@pytest.mark.filterwarnings("ignore:.*adapter keys")
def test_adapters_that_cannot_be_applied_are_refused(tmp_path):
    save_llama(tmp_path / "base")
    tuning = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    for name, config in {"prompt": tuning, "lora": lora()}.items():
        base = hf.AutoModelForCausalLM.from_pretrained(tmp_path / "base")
        peft.get_peft_model(base, config).save_pretrained(tmp_path / name)
    with pytest.raises(InputError, match="input, not its weights"):
        read(tmp_path / "prompt", tmp_path / "store")
    hf.LlamaForCausalLM(hf.LlamaConfig(**SIZES | {"num_hidden_layers": 1})).save_pretrained(tmp_path / "base")
    with pytest.raises(InputError, match=r"does not fit.*layers\.1"):
        read(tmp_path / "lora", tmp_path / "store")


@pytest.mark.parametrize("free", [2**30, 9000])
def test_a_large_model_keeps_its_type_and_spills_from_memory(free, tmp_path, monkeypatch):
    save_llama(tmp_path / "model", dtype=torch.bfloat16)
    exact, facts = read(tmp_path / "model", tmp_path / "store")
    assert (facts["precision"], "weights" in facts) == ("float32", False)

    monkeypatch.setattr("dcorlab.models.pretrained.MAX_FLOAT32_BYTES", 1000)
    monkeypatch.setattr("dcorlab.models.pretrained._free_memory", lambda: free)
    found, facts = read(tmp_path / "model", tmp_path / "other store")
    assert facts["precision"] == "bfloat16"
    assert "own type" in facts["weights"]
    assert ("disk" in facts["weights"]) == (free == 9000)
    assert 0 < (found - exact).norm() < 0.05 * exact.norm()


def test_a_text_encoder_saved_without_its_decoder(tmp_path):
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 2, "num_heads": 2, "vocab_size": 20}
    (model := hf.T5EncoderModel(hf.T5Config(**sizes)).eval()).save_pretrained(tmp_path)
    tokenizer().save_pretrained(tmp_path)
    assert_close(read(tmp_path, tmp_path / ".store")[0], token_means(model))
    assert network(tmp_path, tmp_path / ".store").blocks == ["block.0", "block.1"]


@torch.no_grad()
def test_a_speech_encoder_saved_without_its_decoder(tmp_path):
    sizes = {"d_model": 12, "encoder_layers": 2, "decoder_layers": 1, "max_source_positions": 5}
    config = hf.WhisperConfig(**sizes, encoder_ffn_dim=8, decoder_ffn_dim=8)
    (encoder := hf.WhisperModel(config).encoder.eval()).save_pretrained(tmp_path)
    hf.WhisperFeatureExtractor().save_pretrained(tmp_path)
    backbone, sounds = load_backbone("", weights=tmp_path, modalities=("sound",)), torch.randn(3, 80, 10)
    assert_close(extract_features(backbone, [sounds], ["embedding"])["embedding"], encoder(sounds)[0].mean(1))


def test_a_folder_whose_weights_lie_under_a_wrappers_prefix(tmp_path):
    model = save_bert(tmp_path)
    tensors = {f"net.tower.{key}": values for key, values in model.state_dict().items()}
    save_file(tensors | {"head.weight": torch.ones(2, 16)}, tmp_path / "model.safetensors")
    assert_close(read(tmp_path, tmp_path / ".store")[0], token_means(model))


@torch.no_grad()
def test_a_hugging_face_model_of_grey_pictures(tmp_path):
    config = hf.ViTConfig(**SIZES, image_size=16, patch_size=8, num_channels=1)
    (model := hf.ViTModel(config).eval()).save_pretrained(tmp_path)
    hf.ViTImageProcessor(size=16, image_mean=[0.2], image_std=[0.4]).save_pretrained(tmp_path)
    backbone = load_backbone("", weights=tmp_path)
    inputs = backbone.preprocessing(Image.new("RGB", (16, 16), (102, 102, 102)))[None]
    assert_close(inputs, torch.full((1, 1, 16, 16), 0.5))
    assert_close(backbone.embed(inputs), model(inputs).last_hidden_state[:, 0])
