"""Every timm family and many transformers architectures, each against its own output."""

import re

import pytest
import timm
import torch
import transformers as hf

from dcorlab.features.extraction import extract_features
from dcorlab.features.reader import Reader
from dcorlab.models.backbones import as_backbone
from dcorlab.models.batches import Batch

pytestmark = pytest.mark.slow

SMALL_FIRST = (
    "test_",
    "atto",
    "femto",
    "pico",
    "nano",
    "xxs",
    "xxt",
    "tiny",
    "_t_",
    "_xs",
    "_b0",
    "_s0",
    "small",
)
THIN = {"depth": 2, "embed_dim": 64, "num_heads": 2}
# Families whose smallest name is large, or that take only some sizes: the name, its side and its arguments.
CHOSEN = {
    "beit": ("beit_base_patch16_224", 64, THIN),
    "byoanet": ("lambda_resnet26t", 128, {}),
    "deepseek_vit": ("deepseek_vit_412m", 84, THIN),
    "gemma4_vit": ("gemma4_vit_167m", 96, {"depth": 2}),
    "inception_resnet_v2": ("inception_resnet_v2", 96, {}),
    "inception_v3": ("inception_v3", 96, {}),
    "inception_v4": ("inception_v4", 96, {}),
    "levit": ("levit_128s", 224, {}),
    "mambaout": ("test_mambaout", 160, {}),
    "mlp_mixer": ("mixer_s32_224", 64, {}),
    "naflexvit": ("naflexvit_base_patch16_gap", 64, THIN),
    "qwen3_vit": ("qwen3_vit_88m", 64, {"depth": 2}),
    "senet": ("legacy_seresnet18", 64, {}),
    "vision_transformer_sam": ("samvit_base_patch16_224", 64, THIN),
}
TIMM_FAMILIES = [family for family in timm.list_modules() if timm.list_models(module=family)]


def close(found, expected, within=1e-4):
    scale = expected.abs().max().item()
    torch.testing.assert_close(found, expected.flatten(1), rtol=0, atol=within * scale)


def smallest(family):
    def rank(name):
        return next((at for at, part in enumerate(SMALL_FIRST) if part in name), 99), len(name), name

    name, side, arguments = CHOSEN.get(family) or (min(timm.list_models(module=family), key=rank), None, {})
    config = timm.models.get_pretrained_cfg(name)
    if side is None:
        side = config.input_size[-1] if config.fixed_input_size else 64
    if config.fixed_input_size and side != config.input_size[-1]:
        arguments = {**arguments, "img_size": side}
    return timm.create_model(name, num_classes=0 if family == "vgg" else 5, **arguments).eval(), side


def outputs_of(model, layers, inputs):
    """What each layer returns, by plain hooks, and the model's embedding."""
    seen, modules = {}, dict(model.named_modules())
    for layer in layers:
        modules[layer].register_forward_hook(
            lambda _, __, output, layer=layer: seen.update({layer: copied(output)})
        )
    return seen, model.forward_head(model.forward_features(inputs), pre_logits=True)


def copied(output):
    if isinstance(output, list | tuple):
        return [copied(part) for part in output]
    return output.clone() if isinstance(output, torch.Tensor) else output


def mean_over_positions(block, output, prefix):
    """By the shape alone, which is plain here since no map is as wide as it is deep."""
    if isinstance(output, list):
        streams = {"CrossVit": output, "ParallelBlock": output[1:], "TNT": output[1:]}.get(block, output[:1])
        return torch.cat([mean_over_positions(block, each, prefix) for each in streams], dim=1)
    if output.ndim == 3:
        has_prefix = output.shape[1] > prefix and ((output.shape[1] - prefix) ** 0.5).is_integer()
        return output[:, prefix * has_prefix :].mean(dim=1)
    is_first = output.shape[2] == output.shape[3] and block != "Nest"
    return output.mean(dim=(2, 3) if is_first else (1, 2))


@torch.no_grad()
@pytest.mark.parametrize("family", TIMM_FAMILIES)
def test_a_timm_family(family):
    torch.manual_seed(0)
    model, side = smallest(family)
    images, blocks = torch.randn(1 if side > 128 else 3, 3, side, side), as_backbone(model).blocks
    readings = [(layer, "mean") for layer in [*blocks, "embedding"]]
    with Reader(as_backbone(model), [*readings, ("embedding", "auto")]) as reader:
        found = reader.read(Batch((images,)))
    own, found = found["embedding", "auto"], {layer: found[layer, mean] for layer, mean in readings}
    outputs, embedding = outputs_of(model, blocks, images)
    close(own, embedding)
    assert len(blocks) > 1
    prefix = getattr(model, "num_prefix_tokens", None)
    prefix = int(family in ("coat", "crossvit", "pit", "volo")) if prefix is None else prefix
    for block in blocks:
        kind = "ParallelBlock" if block.startswith("parallel") else type(model).__name__
        close(found[block], mean_over_positions(kind, outputs[block], prefix))
    if family in ("coat", "crossvit", "efficientvim"):
        last = model.forward_features(images)
        means = [each.mean(dim=2) if family == "efficientvim" else each[:, 1:].mean(dim=1) for each in last]
        close(found["embedding"], torch.cat(means, dim=1))


BERT = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
TEXT = {**BERT, "vocab_size": 60, "pad_token_id": 1}
LLAMA = {**TEXT, "num_key_value_heads": 2, "head_dim": 8}
BART = {"d_model": 16, "encoder_layers": 2, "decoder_layers": 1, "encoder_attention_heads": 2}
BART |= {"decoder_attention_heads": 2, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
VIT = {**BERT, "image_size": 32, "patch_size": 8}
SPEECH = {**BERT, "conv_dim": (12, 12), "conv_stride": (5, 2), "conv_kernel": (10, 3)}
SPEECH |= {"num_conv_pos_embedding_groups": 2, "num_conv_pos_embeddings": 4}

TEXT_MODELS = {
    **dict.fromkeys(("bert", "roberta", "xlm-roberta", "electra", "mpnet", "deberta-v2", "convbert"), TEXT),
    **dict.fromkeys(("llama", "qwen2", "mistral", "gemma2"), LLAMA),
    "modernbert": TEXT,
    "clip_text_model": TEXT,
    "distilbert": {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 24, "vocab_size": 60},
    "gpt2": {"n_embd": 16, "n_layer": 2, "n_head": 2, "vocab_size": 60},
    "gpt_neox": TEXT,
    "opt": {**TEXT, "ffn_dim": 24, "word_embed_proj_dim": 16},
    "bloom": {"hidden_size": 16, "n_layer": 2, "n_head": 2, "vocab_size": 60},
    "mamba": {"hidden_size": 16, "num_hidden_layers": 2, "vocab_size": 60},
    "xlnet": {"d_model": 16, "n_layer": 2, "n_head": 2, "d_inner": 24, "vocab_size": 60},
    "t5": {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 2, "num_heads": 2, "vocab_size": 60},
    "bart": {**BART, "vocab_size": 60},
}
SPEECH_MODELS = dict.fromkeys(("wav2vec2", "hubert", "wavlm"), SPEECH)
VISION_MODELS = {
    **dict.fromkeys(("vit", "deit", "beit", "dinov2", "dinov2_with_registers", "ijepa"), VIT),
    **dict.fromkeys(("clip_vision_model", "siglip_vision_model"), VIT),
    "dinov3_vit": {**VIT, "num_register_tokens": 4},
    "dinov3_convnext": {"hidden_sizes": [6, 10, 12, 14], "depths": [1, 1, 1, 1]},
    "convnext": {"num_stages": 2, "hidden_sizes": [12, 24], "depths": [1, 1]},
    "resnet": {"embedding_size": 8, "hidden_sizes": [12, 24], "depths": [1, 1]},
    "swin": {"image_size": 32, "embed_dim": 12, "depths": [1, 1], "num_heads": [1, 1], "window_size": 4},
    "hiera": {"image_size": [64, 64], "embed_dim": 8, "depths": [1, 1, 1, 1], "num_heads": [1, 1, 1, 1]},
    "mobilevit": {
        "hidden_sizes": [8, 8, 8],
        "neck_hidden_sizes": [8, 8, 8, 8, 8, 8, 24],
        "initializer_range": 0.3,
    },
}


def tiny(kind, settings):
    torch.manual_seed(0)
    return hf.AutoModel.from_config(hf.AutoConfig.for_model(kind, **settings)).eval()


def alone(model, sequences):
    """Each sequence's hidden states, from a pass of its own."""
    encoder = model.get_encoder() if model.config.is_encoder_decoder else model
    return [encoder(each[None], output_hidden_states=True) for each in sequences]


@torch.no_grad()
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("kind", [*TEXT_MODELS, *SPEECH_MODELS])
def test_a_padded_sequence_reads_as_it_does_alone(kind, side):
    model = tiny(kind, {**TEXT_MODELS, **SPEECH_MODELS}[kind])
    if kind in TEXT_MODELS:
        sequences = [torch.randint(3, 60, (length,)) for length in (3, 11, 6, 6, 16)]
    else:
        sequences = [torch.randn(length) for length in (400, 900, 650, 650, 1000)]

    def pad(parts):
        return torch.nn.utils.rnn.pad_sequence(parts, batch_first=True, padding_side=side)

    batch = {
        model.main_input_name: pad(sequences),
        "attention_mask": pad([torch.ones(len(s)).long() for s in sequences]),
    }
    expected = alone(model, sequences)
    blocks = extract_features(model, [batch], pooling="mean")
    assert len(blocks) == 2
    first_block = 0 if kind == "mamba" else 1  # the others begin with their embeddings
    # A model is causal if its first position cannot see the last.
    whole, begun = alone(model, [sequences[-1], sequences[-1][: len(sequences[-1]) // 2]])
    skipped = int(torch.allclose(whole.last_hidden_state[:, 0], begun.last_hidden_state[:, 0], atol=1e-6))
    means = [each.hidden_states[first_block][:, skipped:].mean(1) for each in expected]
    close(next(iter(blocks.values())), torch.cat(means))
    last = extract_features(model, [batch], ["embedding"], "last")["embedding"]
    close(last, torch.cat([each.last_hidden_state[:, -1] for each in expected]))


@torch.no_grad()
@pytest.mark.parametrize("kind", VISION_MODELS)
def test_a_vision_encoder(kind):
    model = tiny(kind, VISION_MODELS[kind])
    side = 32 if VISION_MODELS[kind].get("image_size") == 32 else 64
    batch = {"pixel_values": torch.randn(5, 3, side, side), "labels": torch.arange(5)}
    output = model(batch["pixel_values"], output_hidden_states=True)
    last = output.last_hidden_state
    own = {"vit": last[:, 0], "deit": last[:, 0], "ijepa": last.mean(dim=1)}.get(
        kind, output.get("pooler_output")
    )
    close(extract_features(model, [batch], ["embedding"])["embedding"], own)

    found = extract_features(model, [batch], [*as_backbone(model).blocks, "embedding"], "mean")
    patches = {"swin": 16, "hiera": 4, "dinov3_convnext": 4}.get(kind, 16)
    close(found.pop("embedding"), last.mean(dim=(2, 3)) if last.ndim == 4 else last[:, -patches:].mean(dim=1))
    if VISION_MODELS[kind].get("patch_size"):
        close(next(iter(found.values())), output.hidden_states[1][:, -patches:].mean(dim=1))
    assert len(found) > 1
    assert not any(re.search("head|pooler", block) for block in found)


@torch.no_grad()
def test_a_video_is_pooled_over_time_and_space():
    model = tiny("videomae", {**VIT, "num_frames": 4})
    clips = torch.randn(3, 4, 3, 32, 32)
    close(
        extract_features(model, [clips], ["embedding"])["embedding"],
        model(clips).last_hidden_state.mean(dim=1),
    )
