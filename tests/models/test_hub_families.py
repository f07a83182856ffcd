"""Families of Hugging Face encoders, built small and untrained in place of a download."""

import pytest
import torch
import transformers

from dcorlab.analysis.gradcam import Trace
from dcorlab.features.extraction import extract_features
from dcorlab.models.backbones import load_backbone
from tests.models.saving import save_backbone

VIT = {
    "image_size": 32,
    "patch_size": 8,
    "hidden_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 24,
}
TEXT = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
FAMILIES = {
    "vit": (VIT, "layernorm_before", 4),
    "deit": (VIT, "layernorm_before", 4),
    "dinov2_with_registers": (VIT, "norm1", 4),
    "clip": ({"vision_config": VIT, "text_config": TEXT}, "layer_norm1", 4),
    "swin": (
        {"image_size": 32, "embed_dim": 12, "depths": [1, 1], "num_heads": [1, 1], "window_size": 4},
        "layernorm",
        4,
    ),
    "convnext": ({"num_stages": 2, "hidden_sizes": [12, 24], "depths": [1, 1]}, "encoder", 4),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_blocks_maps_and_saved_weights(family, monkeypatch, tmp_path):
    settings, layer, side = FAMILIES[family]
    config = transformers.AutoConfig.for_model(family, **settings)
    processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    monkeypatch.setattr(transformers.AutoConfig, "from_pretrained", lambda *_, **__: config)
    monkeypatch.setattr(transformers.AutoImageProcessor, "from_pretrained", lambda *_, **__: processor)

    backbone, images = (
        load_backbone(f"owner/{family}:random", num_classes=3, seed=1),
        torch.rand(2, 3, 32, 32),
    )
    assert len(backbone.blocks) == 2
    features = extract_features(backbone, [images], [backbone.blocks[-1], "embedding"], "mean")
    assert [values.shape for values in features.values()] == [(2, 24)] * 2

    trace = Trace(backbone, images)
    signed, reached = trace.signed_maps(trace.logits, torch.ones(2, 3), "gradcam")
    assert (trace.layer.rpartition(".")[2], signed.shape) == (layer, (2, side, side))
    assert reached.all()

    save_backbone(backbone, tmp_path / "w.safetensors")
    saved = load_backbone("", weights=tmp_path / "w.safetensors")
    torch.testing.assert_close(saved.classify(images)[1], trace.logits)
