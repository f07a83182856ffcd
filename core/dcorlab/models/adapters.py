"""Adapters such as LoRA, through peft."""

import re
from pathlib import Path
from typing import Any

import peft
import transformers

from dcorlab.base.errors import InputError
from dcorlab.models.checkpoints import ADAPTER_WEIGHTS, Checkpoint, changes_input, tensor_shapes
from dcorlab.models.downloads import downloading
from dcorlab.models.pretrained import encoder_class, load_pretrained

_PREFIX = "base_model.model."
_CLASSIFIER = re.compile(r"base_model\.model\.(classifier|score)(\.out_proj)?\.weight")
_AFTER_THE_LAYERS = re.compile(r"\.(lm_head|pooler\.dense)\.")  # the base model may lack these
_TASKS = {
    "CAUSAL_LM": "AutoModelForCausalLM",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
}


def load_adapted(checkpoint: Checkpoint, folder: Path, config: Any, placed: dict[str, Any]) -> Any:
    """The base model in `folder`, under the head that the adapter was trained with, and the adapter in it."""
    settings, shapes = checkpoint.read("adapter_config.json"), _shapes(checkpoint)
    loader = encoder_class(config)
    bare = transformers.MODEL_MAPPING.get(type(config), None)
    if any(key.startswith(f"{_PREFIX}{getattr(bare, 'base_model_prefix', '')}.") for key in shapes):
        saved_from = (settings.get("auto_mapping") or {}).get("base_model_class")
        for kind in [_TASKS.get(settings.get("task_type")), saved_from, *(config.architectures or ())]:
            if kind and re.search("For[A-Z]|LMHead", kind) and hasattr(transformers, kind):
                loader = getattr(transformers, kind)
                break
    if classes := next((shape[0] for key, shape in shapes.items() if _CLASSIFIER.fullmatch(key)), None):
        config.id2label = {number: str(number) for number in range(classes)}
    model = load_pretrained(checkpoint.name, folder, loader, config, ignore_mismatched_sizes=True, **placed)
    return apply_adapter(checkpoint, model, merge="device_map" not in placed)


def apply_adapter(checkpoint: Checkpoint, model: Any, merge: bool) -> Any:
    """`model` itself, changed. Merging would round the changes away in a model of a narrow type."""
    shapes = _shapes(checkpoint)
    with downloading(f"the adapter {checkpoint.name}"):
        config = peft.PeftConfig.from_pretrained(str(checkpoint.folder))
        if changes_input(config):
            raise InputError(
                f"{checkpoint.name} changes the model's input, not its weights. "
                "Load it with peft, and give extract_features a 'forward'."
            )
        if model.main_input_name == "input_ids":
            _fit_vocabulary(model, shapes)
        config.inference_mode = True
        adapted = peft.PeftModel(model, config)
        report = adapted.load_adapter(str(checkpoint.folder), "default", torch_device="cpu")
        unfit = [
            key
            for key in [*report.missing_keys, *report.unexpected_keys]
            if not _AFTER_THE_LAYERS.search(key)
        ]
        if unfit:
            raise InputError(f"The adapter {checkpoint.name} does not fit its base model at {unfit[0]!r}.")
        return (adapted.merge_and_unload() if merge else adapted.get_base_model()).eval()


def _shapes(checkpoint: Checkpoint) -> dict[str, list[int]]:
    if not (checkpoint.folder / ADAPTER_WEIGHTS).is_file():
        raise InputError(f"{checkpoint.name} has no {ADAPTER_WEIGHTS}, and pickled weights are never read.")
    with downloading(f"the adapter {checkpoint.name}"):
        return tensor_shapes([checkpoint.folder / ADAPTER_WEIGHTS])


def _fit_vocabulary(model: Any, shapes: dict[str, list[int]]) -> None:
    """An adapter that was trained with added tokens holds the whole of the larger table."""
    table = model.get_input_embeddings()
    name = next(name for name, part in model.named_modules() if part is table)
    saved = shapes.get(f"{_PREFIX}{name}.weight") or shapes.get(f"{_PREFIX}{name}.base_layer.weight")
    if saved and saved[0] != len(table.weight):
        model.resize_token_embeddings(saved[0], mean_resizing=False)
