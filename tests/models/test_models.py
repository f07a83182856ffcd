import json
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from huggingface_hub.errors import LocalEntryNotFoundError
from PIL import Image
from safetensors.torch import save_file
from timm.data import create_transform, resolve_model_data_config

from dcorlab.base.errors import InputError
from dcorlab.features.extraction import extract_features
from dcorlab.models.backbones import load_backbone
from dcorlab.models.names import catalogue
from dcorlab.models.preprocessing import to_pixels
from tests.models.saving import save_backbone

PICTURE = Image.fromarray(np.random.default_rng(0).integers(256, size=(90, 130, 3), dtype=np.uint8))


@torch.no_grad()
def test_a_pretrained_model_equals_timms_with_its_own_preprocessing():
    backbone = load_backbone("resnet18.a1_in1k")
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    inputs = create_transform(**resolve_model_data_config(model))(PICTURE)[None]
    assert torch.equal(backbone.preprocessing(PICTURE)[None], inputs)
    embedding, logits = backbone.classify(inputs)
    torch.testing.assert_close(logits, model(inputs))
    torch.testing.assert_close(embedding, model.forward_features(inputs).mean(dim=(2, 3)))
    assert backbone.class_names[0] == "n01440764"


@torch.no_grad()
def test_a_hugging_face_encoder_equals_transformers():
    from transformers import AutoImageProcessor, AutoModel

    name = "facebook/dinov2-small"
    backbone = load_backbone(name)
    inputs = AutoImageProcessor.from_pretrained(name)(PICTURE, return_tensors="pt")["pixel_values"]
    assert torch.equal(backbone.preprocessing(PICTURE)[None], inputs)
    inputs = inputs[..., :56, :56]
    expected = AutoModel.from_pretrained(name)(inputs, output_hidden_states=True)
    assert len(backbone.blocks) == 12
    (first,) = extract_features(backbone, [inputs], backbone.blocks[:1], "mean").values()
    (last,) = extract_features(backbone, [inputs], ["embedding"]).values()
    torch.testing.assert_close(first, expected.hidden_states[1][:, 1:].mean(dim=1))
    torch.testing.assert_close(last, expected.pooler_output)


@torch.no_grad()
def test_a_hugging_face_classifier_keeps_its_logits_and_can_be_saved(tmp_path):
    from transformers import AutoModelForImageClassification

    name, inputs = "microsoft/resnet-50", torch.rand(1, 3, 64, 64)
    backbone = load_backbone(name)
    embedding, logits = backbone.classify(inputs)
    torch.testing.assert_close(logits, AutoModelForImageClassification.from_pretrained(name)(inputs).logits)
    assert (embedding.shape, len(backbone.blocks)) == ((1, 2048), 16)
    save_backbone(backbone, tmp_path / "saved.safetensors")
    saved = load_backbone("", weights=tmp_path / "saved.safetensors")
    torch.testing.assert_close(saved.classify(inputs)[1], logits)


def test_a_text_model_is_not_a_vision_encoder():
    with pytest.raises(InputError, match="not a vision encoder"):
        load_backbone("sentence-transformers/all-MiniLM-L6-v2")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("resnet18.a1_in1", "Did you mean 'resnet18.a1_in1k'"),
        ("convnet4", "no pretrained weights.*'convnet4:random'"),
        ("resnett18:random", "Did you mean 'resnet18'"),
        ("local-dir:some/folder", "Unknown model"),
        ("hf-hub:timm/resnet18.a1_in1k", "Unknown model"),
        ("../resnet18", "Unknown model"),
    ],
)
def test_bad_names(name, message):
    with pytest.raises(InputError, match=message):
        load_backbone(name)


def test_a_hub_id_never_reads_a_local_folder(tmp_path, monkeypatch):
    (tmp_path / "some" / "folder").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="is a path"):
        load_backbone("some/folder")


def test_a_failed_download_names_the_weights_and_the_true_cause(monkeypatch):
    def not_found(*_, **__):
        cause = OSError("404 Client Error")
        cause.response = type("Response", (), {"status_code": 404})
        raise LocalEntryNotFoundError("Please check your connection") from cause

    monkeypatch.setattr("timm.models._hub.hf_hub_download", not_found)
    with pytest.raises(
        InputError, match=r"weights of resnet10t\.c3_in1k: the hub does not have it \(HTTP 404"
    ):
        load_backbone("resnet10t.c3_in1k")


def test_names_can_be_checked_without_torch():
    script = (
        "import json, sys; from dcorlab.models.names import check_model_name;"
        "check_model_name('resnet18', json.load(sys.stdin)); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], input=json.dumps(catalogue()), text=True, check=True)


def test_untrained_models_follow_their_seed_and_leave_the_global_one_alone():
    state = torch.get_rng_state()
    first, again, other = (load_backbone("convnet4:random", seed=seed).fingerprint() for seed in (1, 1, 2))
    assert first == again != other
    assert torch.equal(state, torch.get_rng_state())


@torch.no_grad()
@pytest.mark.parametrize(("prefix", "classes"), [("", 1000), ("module.", 7), ("_orig_mod.module.", 0)])
def test_uploaded_weights_load_whatever_their_prefix_and_classes(tmp_path, prefix, classes):
    model, inputs = timm.create_model("test_resnet", num_classes=classes).eval(), torch.rand(2, 3, 32, 32)
    save_file({prefix + key: value for key, value in model.state_dict().items()}, tmp_path / "w.safetensors")
    backbone = load_backbone("test_resnet", weights=tmp_path / "w.safetensors")
    assert torch.equal(backbone.module(inputs), model(inputs))
    assert backbone.class_names == []


@torch.no_grad()
@pytest.mark.parametrize("prefix", ["backbone.", "model.net._orig_mod.", ""])
def test_weights_beside_a_head_load_without_it(tmp_path, prefix):
    model, inputs = timm.create_model("test_resnet", num_classes=0).eval(), torch.rand(2, 3, 32, 32)
    tensors = {prefix + key: value for key, value in model.state_dict().items()}
    save_file(tensors | {"projection_head.0.weight": torch.ones(4, 96)}, tmp_path / "w.safetensors")
    backbone = load_backbone("test_resnet", weights=tmp_path / "w.safetensors")
    assert torch.equal(backbone.embed(inputs), model(inputs))
    assert "projection_head.0.weight" in backbone.facts["left out"]

    twin = {f"teacher.{key}": value.clone() for key, value in tensors.items()}
    save_file(tensors | twin, tmp_path / "w.safetensors")
    with pytest.raises(InputError, match=r"twice.*teacher"):
        load_backbone("test_resnet", weights=tmp_path / "w.safetensors")


@torch.no_grad()
def test_weights_for_one_channel_read_grey_pictures(tmp_path):
    model = timm.create_model("test_resnet", in_chans=1, num_classes=4).eval()
    save_file(model.state_dict(), tmp_path / "w.safetensors")
    backbone = load_backbone("test_resnet", weights=tmp_path / "w.safetensors")
    config = resolve_model_data_config(model) | {"mean": (0.5,), "std": (0.5,)}
    inputs = create_transform(**config)(PICTURE.convert("L"))[None]
    assert torch.equal(backbone.preprocessing(PICTURE)[None], inputs)
    assert torch.equal(backbone.classify(inputs)[1], model(inputs))
    assert to_pixels(inputs, backbone.preprocessing).shape == (1, 3, 160, 160)


def test_keys_that_do_not_fit_are_listed(tmp_path):
    tensors = load_backbone("convnet4:random").module.state_dict()
    tensors["stem.weight"] = tensors.pop("layer1.0.weight")
    tensors["layer2.1.bias"] = torch.zeros(3)
    save_file(tensors, tmp_path / "w.safetensors")
    with pytest.raises(InputError) as error:
        load_backbone("convnet4", weights=tmp_path / "w.safetensors")
    for part in ("1 missing: layer1.0.weight", "1 unexpected: stem.weight", "layer2.1.bias is [3], not [32]"):
        assert part in str(error.value)


def test_a_pickled_checkpoint_is_refused(tmp_path):
    torch.save({"weight": torch.zeros(1)}, tmp_path / "w.safetensors")
    with pytest.raises(InputError, match="not a safetensors file"):
        load_backbone("convnet4", weights=tmp_path / "w.safetensors")
