"""Builds the model in a Hugging Face folder: from its weights, or from its config alone, shrunk."""

import copy
import json
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import nn

from harness.base.errors import UsageError
from harness.base.text import read_text
from harness.scanning.errors import described
from harness.scanning.hugging_face.models import example_inputs, generates, quiet
from harness.scanning.hugging_face.shrinking import changes, cuts_for, shrunk
from harness.scanning.recording.tape import leaves
from harness.scanning.state import seeded

MOST_NUMBERS = 80_000_000  # in a shrunk model
MOST_ACTIVATIONS = 15_000_000  # numbers that its modules return for one row
MOST_WEIGHTS = 2**30  # bytes that are loaded unasked
_KINDS = ("AutoModelForSeq2SeqLM", "AutoModelForMaskedLM", "AutoModelForCausalLM", "AutoModel")


def load_folder(path: Path, weights: bool | None, trust_code: bool) -> tuple[nn.Module, list[str], bool]:
    """The model, notes on how it was made, and whether it has the weights. `path` may be the config."""
    file = path / "config.json" if path.is_dir() else path
    if not file.is_file():
        raise UsageError(f"{path} has no config.json. {_what_to_name(path)}")
    try:
        table = json.loads(read_text(file, 20_000_000))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file} is not JSON: {error}. Mend it, or save the config again.") from None
    if not isinstance(table, dict) or not isinstance(table.get("model_type"), str):
        raise UsageError(f"{file} has no `model_type`. Name the config.json of a Hugging Face model.")
    if not find_spec("transformers"):
        raise UsageError("Scanning a Hugging Face folder needs transformers. Run `pip install transformers`.")
    stored = [*file.parent.glob("*.safetensors")] or [*file.parent.glob("pytorch_model*.bin")]
    size = sum(each.stat().st_size for each in stored if each.exists()) if path.is_dir() else 0
    if weights and not size:
        raise UsageError(f"{path} holds no weights. Leave out --weights to scan its config.")
    with _offline(), seeded(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        config = _config(file, table, trust_code)
        with quiet():
            if weights or (weights is None and 0 < size <= MOST_WEIGHTS):
                return _pretrained(path, config, trust_code), [], True
            model, notes = _tiny(file, config, trust_code)
    if size and weights is None:
        notes.append(f"the weights ({size / 2**30:.1f} GB) were not loaded. Pass --weights to scan them")
    return model, notes, False


def _what_to_name(folder: Path) -> str:
    if (folder / "adapter_config.json").is_file():
        return (
            "It holds an adapter. Name its base model's folder, or a function that loads both: file.py:make."
        )
    inside = sorted({*folder.glob("*/config.json"), *folder.glob("snapshots/*/config.json")})
    if inside:
        return f"Name one of the folders in it: {', '.join(str(each.parent) for each in inside[:5])}."
    return "Name a Hugging Face model's folder, its config, or file.py:make."


@contextmanager
def _offline() -> Iterator[None]:
    """Building some models looks up kernels on the hub."""
    from huggingface_hub import constants

    with patch.dict(os.environ, HF_HUB_OFFLINE="1"), patch.object(constants, "HF_HUB_OFFLINE", True):
        yield


def _config(file: Path, table: dict[str, Any], trust_code: bool) -> Any:
    import transformers

    kind, has_code = table["model_type"], "AutoConfig" in (table.get("auto_map") or {})
    if kind not in transformers.CONFIG_MAPPING and not (has_code and trust_code):
        fix = "Upgrade it, or check `model_type`."
        if has_code:
            fix = "The folder has code of its own: pass --trust-remote-code to run that."
        raise UsageError(f"transformers {transformers.__version__} has no model type `{kind}`. {fix}")
    try:
        with quiet():
            if has_code and trust_code:
                return transformers.AutoConfig.from_pretrained(file.parent, trust_remote_code=True)
            known = transformers.CONFIG_MAPPING[kind]
            table = known._decode_special_floats(table)
            return known.from_dict({k: v for k, v in table.items() if "attn_implementation" not in k})
    except Exception as error:
        raise UsageError(f"transformers refuses {file}: {described(error)}. Mend the config.") from None


def _class_for(config: Any, trust_code: bool, names: list[str] | None) -> Any:
    import transformers

    own = getattr(config, "auto_map", None) or {}
    if trust_code and (kinds := [kind for kind in _KINDS if kind in own]):
        return getattr(transformers, kinds[0])
    for name in names or ():
        named = getattr(transformers, str(name), None)
        if getattr(named, "config_class", None) is type(config):
            return named
    unfit = {_KINDS[0]: not config.is_encoder_decoder, _KINDS[1]: getattr(config, "is_decoder", False)}
    for auto in (getattr(transformers, kind) for kind in _KINDS if not unfit.get(kind)):
        if type(config) in auto._model_mapping:
            return auto
    raise UsageError(
        f"transformers has no model for `{config.model_type}`. Name its class in `architectures`."
    )


def _pretrained(folder: Path, config: Any, trust_code: bool) -> nn.Module:
    kind = _class_for(config, trust_code, config.architectures)
    options = {"config": config, "local_files_only": True, "trust_remote_code": trust_code}
    try:
        model: nn.Module = kind.from_pretrained(folder, attn_implementation="eager", **options)
    except Exception as error:
        raise UsageError(
            f"Cannot load the weights in {folder}: {described(error)}. Pass --no-weights to scan its config."
        ) from None
    return model


def _tiny(file: Path, config: Any, trust_code: bool) -> tuple[nn.Module, list[str]]:
    """Shrinking may be what breaks a cache, so a model whose cache runs is preferred."""
    stated = vars(config.get_text_config(decoder=True))
    heads, shared = stated.get("num_attention_heads"), stated.get("num_key_value_heads")
    if type(heads) is int and type(shared) is int and shared and heads % shared:  # shrinking would hide it
        raise UsageError(
            f"In {file}, {heads} heads cannot share {shared} heads of keys evenly. "
            "Make `num_key_value_heads` divide `num_attention_heads`."
        )
    problems: list[str] = []
    first = None
    for model, notes in _candidates(file, config, trust_code, problems):
        if _fills_a_cache(model):
            return model, notes
        first = first or (model, notes)
    if first:
        return first
    raise UsageError(
        f"No small model that runs can be built from {file}: {problems[0]}. "
        "Check the config's values, or build the model in a function and scan that: file.py:make."
    )


def _candidates(
    file: Path, config: Any, trust_code: bool, problems: list[str]
) -> Iterator[tuple[nn.Module, list[str]]]:
    """Where no small model of the whole can be built, one of its language model will do."""
    text, tried = config.get_text_config(decoder=True), []
    for part in [config, text] if type(text) is not type(config) else [config]:
        for cut in cuts_for(part):
            try:
                if (table := shrunk(part, cut)) in tried:
                    continue
                tried.append(table)
                small = type(part).from_dict(copy.deepcopy(table))
                small.name_or_path = str(file.parent)
                model = _built(small, _class_for(part, trust_code, config.architectures), trust_code)
            except Exception as error:
                problems.append(described(error))
                continue
            changed = ", ".join(changes(part.to_dict(), table))
            made = f"{type(model).__name__} was built with random weights"
            notes = [f"{made}, and shrunk: {changed}" if changed else made]
            if part is not config:
                notes.append(
                    f"only the language model was scanned. The whole raises {(*problems, 'an error')[0]}"
                )
            yield model, notes


def _fills_a_cache(model: nn.Module) -> bool:
    try:
        with torch.no_grad():
            if generates(model):
                model(**example_inputs(model)[-1] | {"use_cache": True})
    except Exception:
        return False
    return True


def _built(config: Any, kind: Any, trust_code: bool) -> nn.Module:
    def build() -> Any:
        options = {"attn_implementation": "eager", "dtype": torch.float32}
        if hasattr(kind, "from_config"):
            return kind.from_config(copy.deepcopy(config), trust_remote_code=trust_code, **options)
        return kind._from_config(copy.deepcopy(config), **options)

    with torch.device("meta"):
        empty = build()
    if (count := sum(each.numel() for each in (*empty.parameters(), *empty.buffers()))) > MOST_NUMBERS:
        raise MemoryError(f"it still has {count:,} parameters")
    model: nn.Module = build().eval()
    *fuller, least = example_inputs(model)
    with torch.no_grad():
        for inputs in fuller:
            with suppress(Exception), _bounded(model):
                model(**inputs)
                return model
        with _bounded(model):
            model(**least)
    return model


@contextmanager
def _bounded(model: nn.Module) -> Iterator[None]:
    """A scan holds every activation of a call, several times over."""
    count = 0

    def add(_: nn.Module, __: Any, result: Any) -> None:
        nonlocal count
        if (count := count + sum(each.numel() for each in leaves(result, torch.Tensor))) > MOST_ACTIVATIONS:
            raise MemoryError("its activations are still too large")

    with ExitStack() as hooks:
        for module in model.modules():
            hooks.enter_context(module.register_forward_hook(add))
        yield
