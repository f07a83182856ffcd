"""transformers' own loading, of a folder: safetensors only, no remote code, and no tensor left random."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from inspect import getmodule
from math import prod
from pathlib import Path
from typing import Any

import psutil
import torch
import transformers

from dcorlab.base.errors import InputError
from dcorlab.models.checkpoints import Checkpoint, tensor_shapes, weight_files
from dcorlab.models.downloads import downloading
from dcorlab.models.weights import wrapper_prefix

# A model that would be larger in float32, or fill half of its device, keeps the type that it was saved in.
MAX_FLOAT32_BYTES = 8 * 2**30
_UNUSED = re.compile(r"pooler\.|masked_spec_embed|mask_token")


@contextmanager
def quietly() -> Iterator[None]:
    """transformers reports every unused head at length, and the hub's client every file that it has."""
    logging = transformers.logging
    verbosity, shows_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if shows_bars:
        logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if shows_bars:
            logging.enable_progress_bar()


def load_config(checkpoint: Checkpoint, subfolder: str = "") -> Any:
    folder = checkpoint.holding("config.json") / subfolder
    if not (folder / "config.json").is_file():
        raise InputError(f"{checkpoint.name} has no config.json, so it is no model of transformers.")
    with downloading(f"the configuration of {checkpoint.name}"):
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if config.model_type.startswith("timm"):
        raise InputError(f"{checkpoint.name} is a timm model. Use its timm name, or upload its weights.")
    return config


def encoder_class(config: Any) -> Any:
    """The class that a model was saved from, if `AutoModel` would add or leave out a part of it."""
    for kind in config.architectures or ():
        if re.search(r"WithProjection$|EncoderModel$", kind) and hasattr(transformers, kind):
            return getattr(transformers, kind)
        if kind.endswith("Encoder") and type(config) in transformers.MODEL_MAPPING:
            return getattr(getmodule(transformers.MODEL_MAPPING[type(config)]), kind, transformers.AutoModel)
    return transformers.AutoModel


def placement(folder: Path, config: Any, device: torch.device | None) -> dict[str, Any]:
    """The keywords that give a model its type and its devices. With no `device` it is float32, on the CPU."""
    with downloading(f"the weights in {folder}"):
        size = 4 * sum(map(prod, tensor_shapes(weight_files(folder)).values()))
    is_quantized = bool(getattr(config, "quantization_config", None))
    if device is None:
        return {"dtype": "auto" if is_quantized else torch.float32}
    if device.type == "cuda":
        room = torch.cuda.get_device_properties(device).total_memory
    else:
        room = psutil.virtual_memory().total
    if size <= min(MAX_FLOAT32_BYTES, room / 2) and not is_quantized:
        return {"dtype": torch.float32}
    cpu_alone = None if device.type == "cuda" else {"cpu": _free_memory()}
    return {"dtype": "auto", "device_map": "auto", "max_memory": cpu_alone}


def _free_memory() -> int:
    return psutil.virtual_memory().available


def describe_placement(model: Any, placed: dict[str, Any]) -> dict[str, str]:
    if placed.get("dtype") != "auto":
        return {}
    devices = getattr(model, "hf_device_map", None) or {"": model.device}
    names = sorted({f"GPU {each}" if isinstance(each, int) else str(each) for each in devices.values()})
    is_quantized = getattr(model.config, "quantization_config", None)
    why = "they are quantized" if is_quantized else "float32 would take too much memory"
    own_type = str(model.dtype).removeprefix("torch.")
    return {"weights": f"in their own type ({own_type}), since {why}; on {', '.join(names)}"}


def load_pretrained(name: str, folder: Path, loader: Any, config: Any, **keywords: Any) -> Any:
    """The `keywords` are transformers' own. With `ignore_mismatched_sizes`, an adapter brings the head."""
    if not weight_files(folder):
        raise InputError(
            f"{name} has no weights in a model.safetensors, and pickled ones are never read. Save it again "
            "with save_pretrained or, if the hub holds a converted copy, name that: NAME@refs/pr/NUMBER."
        )
    has_new_head = keywords.get("ignore_mismatched_sizes", False)

    def load(**more: Any) -> tuple[Any, list[str], list[str]]:
        with downloading(f"the weights of {name}"):
            model, report = loader.from_pretrained(
                folder,
                config=config,
                use_safetensors=True,
                trust_remote_code=False,
                output_loading_info=True,
                **{"dtype": torch.float32, **keywords, **more},
            )
        missing = [*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])]
        if has_new_head and model.base_model is not model:
            missing = [key for key in missing if key.startswith(f"{model.base_model_prefix}.")]
        if config.is_encoder_decoder:
            missing = [key for key in missing if "decoder." not in key]
        return model, missing, list(report["unexpected_keys"])

    model, missing, unexpected = load()
    if missing and (prefix := wrapper_prefix(unexpected, missing, name)):
        del model
        model, missing, _ = load(key_mapping={f"^{re.escape(prefix)}": ""})
    # transformers fills missing weights with noise.
    if needed := sorted(key for key in missing if not _UNUSED.search(key)):
        raise InputError(f"The weights of {name} lack {len(needed)} of its tensors, such as {needed[0]!r}.")
    for owner in {key.partition("pooler.")[0] for key in missing if "pooler." in key}:
        model.get_submodule(owner.removesuffix(".")).pooler = None
    return model.eval()
