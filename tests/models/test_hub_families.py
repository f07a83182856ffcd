"""Families of Hugging Face encoders, saved small and untrained in place of a download."""

import numpy as np
import pytest
import timm
import torch
import transformers as hf
from PIL import Image
from torch.testing import assert_close

from dcorlab.analysis.gradcam import LayerTrace
from dcorlab.data.samples import Samples
from dcorlab.features.datasets import dataset_features
from dcorlab.features.extraction import extract_features
from dcorlab.models.backbones import as_backbone, load_backbone
from dcorlab.models.class_names import distinct_words
from dcorlab.models.timm_models import _with_native_activation
from tests.models.saving import save_backbone

TEXT = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
VIT = {**TEXT, "image_size": 32, "patch_size": 8}
CLIP = {"vision_config": VIT, "text_config": TEXT, "projection_dim": 10}
FAMILIES = {
    "vit": (VIT, "layernorm_before", 4),
    "deit": (VIT, "layernorm_before", 4),
    "dinov2_with_registers": (VIT, "norm1", 4),
    "dinov3_vit": (VIT, "norm1", 4),
    "clip": (CLIP, "layer_norm1", 4),
    "swin": (
        {"image_size": 32, "embed_dim": 12, "depths": [1, 1], "num_heads": [1, 1], "window_size": 4},
        "layernorm",
        4,
    ),
    "convnext": ({"num_stages": 2, "hidden_sizes": [12, 24], "depths": [1, 1]}, "encoder", 4),
}


def square(side):
    return hf.ViTImageProcessor(size={"height": side, "width": side})


@pytest.mark.parametrize("family", FAMILIES)
def test_blocks_maps_and_saved_weights(family, hub, tmp_path):
    settings, layer, side = FAMILIES[family]
    hf.AutoConfig.for_model(family, **settings).save_pretrained(tmp_path / "model")
    square(32).save_pretrained(tmp_path / "model")
    hub.publish(f"owner/{family}", tmp_path / "model")

    backbone, images = (
        load_backbone(f"owner/{family}:random", num_classes=3, seed=1),
        torch.rand(2, 3, 32, 32),
    )
    assert len(backbone.blocks) == 2
    features = extract_features(backbone, [images], [backbone.blocks[-1], "embedding"], "mean")
    assert [values.shape for values in features.values()] == [(2, 24)] * 2

    trace = LayerTrace(backbone, images)
    signed, reached = trace.signed_maps(trace.logits, torch.ones(2, 3), "gradcam")
    assert (trace.layer.rpartition(".")[2], signed.shape) == (layer, (2, side, side))
    assert reached.all()

    saved = load_backbone("", weights=save_backbone(backbone, tmp_path / "w.safetensors"))
    assert_close(saved.classify(images)[1], trace.logits)


class Pictures:
    def read(self, position):
        shape = (40 + 30 * position, 90, 3)
        return Image.fromarray(np.random.default_rng(position).integers(256, size=shape, dtype=np.uint8))


PICTURES = Samples(
    "pictures", ids=tuple("abcd"), held_out=np.zeros(4, bool), source=Pictures(), positions=np.arange(4)
)
HIERA = {"image_size": [64, 64], "embed_dim": 8, "depths": [1] * 4, "num_heads": [1] * 4}
MOBILE = {"hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7, "initializer_range": 0.3}
SAVED = {
    "clip": (lambda: hf.CLIPModel(hf.CLIPConfig(**CLIP)), lambda: square(32)),
    "clip's tower": (
        lambda: hf.CLIPVisionModelWithProjection(hf.CLIPVisionConfig(**VIT)),
        lambda: square(32),
    ),
    "dinov3": (lambda: hf.DINOv3ViTModel(hf.DINOv3ViTConfig(**VIT)), lambda: square(32)),
    "hiera": (lambda: hf.HieraModel(hf.HieraConfig(**HIERA, mask_ratio=0.6)), lambda: square(64)),
    "mobilevit": (
        lambda: hf.MobileViTModel(hf.MobileViTConfig(**MOBILE)),
        lambda: hf.MobileViTImageProcessor(size={"shortest_edge": 64}, crop_size={"height": 64, "width": 64}),
    ),
    "naflex": (
        lambda: hf.Siglip2Model(hf.Siglip2Config(vision_config=TEXT, text_config={**TEXT, "vocab_size": 9})),
        lambda: hf.Siglip2ImageProcessor(max_num_patches=16),
    ),
}


@torch.no_grad()
@pytest.mark.parametrize("family", SAVED)
def test_a_saved_model_gives_its_own_embedding(family, tmp_path):
    model, processor = SAVED[family][0]().eval(), SAVED[family][1]()
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    inputs = processor(images=[PICTURES.image(row) for row in range(4)], return_tensors="pt")
    output = getattr(model, "get_image_features", model)(**inputs)
    expected = output.get("image_embeds", output.get("pooler_output"))

    backbone = load_backbone("", weights=tmp_path)
    found = dataset_features(
        backbone, PICTURES, [(layer, "auto") for layer in [*backbone.blocks, "embedding"]]
    )
    assert_close(found["embedding", "auto"], expected, rtol=1e-4, atol=1e-5)
    assert_close(
        extract_features(model, [inputs], ["embedding"])["embedding"], expected, rtol=1e-4, atol=1e-5
    )
    assert ("projection" in found.facts["embedding"]) == family.startswith("clip")
    if family == "naflex":
        real = inputs["pixel_attention_mask"].bool()
        assert not real.all()
        means = [tokens[kept].mean(0) for tokens, kept in zip(output.last_hidden_state, real, strict=True)]
        found = dataset_features(backbone, PICTURES, [("embedding", "mean")])
        assert_close(found["embedding", "mean"], torch.stack(means))


def test_class_names_past_ten_keep_their_order_and_logging_is_left_alone(tmp_path):
    names = [f"class {number}" for number in range(12)]
    hf.ViTForImageClassification(hf.ViTConfig(**VIT, id2label=dict(enumerate(names)))).save_pretrained(
        tmp_path
    )
    square(32).save_pretrained(tmp_path)
    before = hf.logging.get_verbosity(), hf.logging.is_progress_bar_enabled()
    assert load_backbone("", weights=tmp_path).class_names == names
    assert (hf.logging.get_verbosity(), hf.logging.is_progress_bar_enabled()) == before


@torch.no_grad()
def test_a_classifier_in_hand_gives_its_logits_beside_its_encoders_embedding():
    config = hf.ViTConfig(**VIT, id2label={0: "cat", 1: "dog"})
    model, images = hf.ViTForImageClassification(config).eval(), torch.rand(2, 3, 32, 32)
    assert_close(as_backbone(model).classify(images), (model.vit(images)[0][:, 0], model(images).logits))
    assert as_backbone(model).class_names == ["cat", "dog"]
    found = extract_features(as_backbone(model).headless, [images], ["embedding"])
    assert_close(found["embedding"], model.vit(images)[0][:, 0])


def test_classes_that_share_a_word_stay_apart():
    assert distinct_words(["n02012849", "n03126707", "n01440764"]) == [
        "crane (n02012849)",
        "crane (n03126707)",
        "tench",
    ]


@torch.no_grad()
@pytest.mark.parametrize(("tag", "classes"), [("openai", None), ("laion2b_ft_in1k", None), ("openai", 7)])
def test_timms_clip_head_is_a_projection_unless_it_was_fine_tuned(tag, classes):
    sizes = {"img_size": 32, "depth": 1, "embed_dim": 24, "num_heads": 2, "num_classes": classes}
    model, images = (
        timm.create_model(f"vit_base_patch32_clip_224.{tag}", **sizes).eval(),
        torch.randn(2, 3, 32, 32),
    )
    embedding, logits = as_backbone(model).classify(images)
    if (tag, classes) == ("openai", None):
        assert logits is None
        assert_close(embedding, model(images))
    else:
        assert_close(logits, model(images))
        assert embedding.shape == (2, 24)


def test_weights_trained_with_quick_gelu_are_built_with_it():
    configs = {name: timm.models.get_pretrained_cfg(name) for name in timm.list_pretrained("*clip*")}
    changed = {name: new for name in configs if (new := _with_native_activation(name, configs[name])) != name}
    assert len(changed) >= 17
    assert changed["vit_base_patch16_clip_224.openai"] == "vit_base_patch16_clip_quickgelu_224.openai"
    assert all(configs[new].hf_hub_id == configs[name].hf_hub_id for name, new in changed.items())


def test_crossvits_map_is_its_grid_of_patches():
    model = timm.models.crossvit.CrossVit(
        48, embed_dim=(8, 16), patch_size=(8, 16), depth=[[1, 1, 0]], num_heads=(1, 1)
    )
    trace = LayerTrace(as_backbone(model), torch.randn(2, 3, 48, 48))
    signed, reached = trace.signed_maps(trace.logits, torch.ones(2, 1000), "gradcam")
    assert signed.shape == (2, 6, 6)
    assert reached.all()
