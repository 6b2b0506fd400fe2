"""Works out from an example which argument holds tokens, which is a mask, and which a cache."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from harness.base.errors import UsageError
from harness.scanning.hugging_face.models import config_of, special_tokens
from harness.scanning.inputs.batch import Place
from harness.scanning.inputs.example import ExampleCall, main_tensor
from harness.scanning.inputs.interface import Column, ModelInterface, token_tables
from harness.scanning.inputs.masks import (
    LENGTHS_NAME,
    MASK_NAME,
    OF_ANOTHER_SEQUENCE,
    MaskArgument,
    looks_like_mask,
    optional_masks,
    read_mask,
    stream_named,
)

_FOLLOWS = re.compile(
    r"label|type|segment|doc(ument)?_?(ids?|idx)|seq_?(ids?|idx)|pos|cos|sin$|freq|rope|rot|bias|mask|weight",
    re.I,
)
_POSITIONS = re.compile(r"(input_|token_)?pos(ition)?(s|_ids?)?")
_OFFSET = re.compile(
    r"(start|cache|input)_(pos|index|idx)|(pos(ition)?_|cache_)?offset|past_len(gth)?|start|pos"
)
_CACHE = re.compile(r"(\w+_)?(caches?|past|kvs?)(_(kvs?|key_values?|params|states?))?")
_USE_CACHE = re.compile(r"(use|return)_(kv_)?(cache|past|kv)")
_TARGET_FIRST = re.compile(r"tgt|trg|target|dec|query|^q$", re.I)
_SOURCE_SECOND = re.compile(r"mem|enc|context|src|source|key|^k$", re.I)
_SPECIAL = 5  # the first ids of a vocabulary often have a meaning of their own
_LARGEST_ID = 1000


def read_interfaces(example: ExampleCall) -> Iterator[ModelInterface]:
    """The readings of the example, the likeliest first. Two sequences may have to be equally long."""
    settings = _settings(example)
    tensors = {p: t for p, t in example.tensors.items() if t.ndim and p[:1] != settings["cache"]}
    main = next((p for p in tensors if not MASK_NAME.search(example.name(p))), None)
    if main is None:
        raise UsageError("The example inputs hold no tensor. Give the tensors that the model is called with.")
    time_major = _has_tokens(tensors[main]) and _is_time_major(example, main)
    tensors = {main: tensors[main]} | {p: t for p, t in tensors.items() if p != settings["positions"]}
    for tied in (False, True):
        yield replace(_read(example, tensors, time_major, tied), **settings)


def _settings(example: ExampleCall) -> dict[str, Any]:
    def named(pattern: re.Pattern[str], *kinds: type) -> Place | None:
        for name, parameter in example.parameters.items():
            value = example.given.get(example.place(name)[0], parameter.default)
            if pattern.fullmatch(name) and (
                type(value) in kinds if kinds else type(value) not in (bool, int)
            ):
                return example.place(name)
        return None

    has_config = config_of(example.model) is not None
    positions = named(_POSITIONS, type(None), Tensor)
    given = example.tensors.get(positions or ())
    if given is not None and (given.is_floating_point() or given.ndim > 2):
        positions = None
    cache = named(_CACHE)
    quiet = {"return_dict": True} if has_config and "return_dict" in example.kwargs else {}
    return {
        "positions": positions,
        "flat_positions": given is not None and given.ndim == 1,
        "offset": named(_OFFSET, int),
        "cache": cache,
        "use_cache": named(_USE_CACHE, bool, type(None))
        or (("use_cache",) if has_config and cache else None),
        "has_config": has_config,
        "fixed": {(name,): value for name, value in quiet.items()},
    }


def _read(example: ExampleCall, tensors: dict[Place, Tensor], time_major: bool, tied: bool) -> ModelInterface:
    first = next(iter(tensors.values()))
    rows = first.shape[time_major]
    columns: list[Column] = []
    lengths: list[int] = []
    masks, counts = {}, {}
    for place, tensor in tensors.items():
        name = example.name(place)
        if twin := next((c for c in columns if tensors[c.places[0]] is tensor), None):
            columns = [replace(c, places=(*c.places, place)) if c is twin else c for c in columns]
        elif columns and looks_like_mask(name, tensor) and not re.search("type|segment|label|ids|idx", name):
            masks[place] = tensor
        elif columns and tensor.shape == (rows,) and LENGTHS_NAME.search(name):
            counts[place] = tensor
        elif _has_tokens(tensor) and tensor.shape[time_major] == rows:
            values = tensor.transpose(0, 1) if time_major else tensor
            alike = [n for n, length in enumerate(lengths) if length == values.shape[1]]
            follows = bool(alike and (_FOLLOWS.search(name) or _is_for_a_loss(example, name)))
            if not alike or not (follows or tied or len(lengths) > 1):
                alike = [len(lengths)]
                lengths.append(values.shape[1])
            stream = stream_named(name, alike) if follows else alike[-1]
            words = _vocabulary(example, tensor) if not follows else ()
            columns.append(Column((place,), stream, values, time_major, drawn=not follows, vocabulary=words))
        elif len(tensor) == rows:
            drawn = not columns or (tensor.ndim > 1 and not _FOLLOWS.search(name))
            columns.append(Column((place,), -1, tensor[:, None], tokenless=True, drawn=drawn))
    columns = [replace(each, stream=len(lengths)) if each.tokenless else each for each in columns]
    interface = ModelInterface(example, tuple(columns), len(lengths))
    if not lengths:
        return interface
    backwards = _first_is_target(interface)
    found = [read_mask(p, example.name(p), t, rows, lengths, backwards) for p, t in masks.items()]
    for place, tensor in counts.items():
        stream = stream_named(example.name(place), list(range(len(lengths))), backwards)
        found.append(MaskArgument(place, stream, ("B",), tensor.dtype))
    return interface.with_masks(*filter(None, found))


def _is_for_a_loss(example: ExampleCall, name: str) -> bool:
    return name in ("targets", "target", "y") and getattr(example.parameters.get(name), "default", 0) is None


def _first_is_target(interface: ModelInterface) -> bool:
    names = {each.stream: interface.example.name(each.places[0]) for each in reversed(interface.columns)}
    return interface.sequences > 1 and bool(_TARGET_FIRST.search(names[0]) or _SOURCE_SECOND.search(names[1]))


def unset_masks(interface: ModelInterface) -> list[list[MaskArgument]]:
    """For each mask that the example leaves out, the forms that it may take."""
    example, streams = interface.example, list(range(interface.sequences))
    names = [name for name in example.unset() if streams]
    if any("pad" in name or name == "attention_mask" for name in example.parameters):
        names = [name for name in names if "pad" in name or name.endswith("attention_mask")]
    elif interface.padded_streams:
        return []
    if len(streams) == 1:  # the other sequence is not passed, or has no tokens
        [first, *_] = (example.name(each.places[0]) for each in interface.columns if not each.tokenless)
        names = [name for name in names if name.startswith("decoder") == first.startswith("decoder")]
        names = [name for name in names if not OF_ANOTHER_SEQUENCE.search(name)]
    backwards = _first_is_target(interface)
    forms = [optional_masks(example.place(n), n, stream_named(n, streams, backwards)) for n in names]
    if interface.has_config:  # a spectrogram's mask is not one of tokens
        of_tokens = {
            each.stream for each in interface.columns if each.vocabulary or "embeds" in str(each.places)
        }
        forms = [each for each in forms if each and each[0].stream in of_tokens]
    return [each for each in forms if each]


def _has_tokens(tensor: Tensor) -> bool:
    return tensor.ndim == (3 if tensor.is_floating_point() else 2)


def _is_time_major(example: ExampleCall, place: Place) -> bool:
    tensor = example.tensors[place]
    first, second = tensor.shape[:2]
    # So few tokens in so many rows are likelier a batch that reaches a layer without `batch_first`.
    if config_of(example.model) is not None or first == 1 or (first <= 4 and second > 2 * first):
        return False
    if second == 1:
        return True
    if stays_apart(example, place, 0):
        return False
    said = [bool(each.batch_first) for each in example.model.modules() if hasattr(each, "batch_first")]
    return stays_apart(example, place, 1) or (first > 4 and said.count(False) > said.count(True))


def stays_apart(example: ExampleCall, place: Place, axis: int) -> bool:
    """Whether a change to the first slice along this axis changes only the first slice of the output."""
    tensor = example.tensors[place]
    changed = tensor.clone()
    first = changed.select(axis, 0)
    if tensor.is_floating_point():
        first.add_(torch.randn_like(first))
    elif len(words := _vocabulary(example, tensor)) > 1:
        first.copy_(torch.where(first == words[0], words[1], words[0]))
    twins = {each: changed for each, value in example.tensors.items() if value is tensor}
    with suppress(Exception):
        before, after = (main_tensor(_repeatably(call)) for call in (example, example.having(twins)))
        assert before is not None and after is not None
        moved = (before - after).abs().nan_to_num() > 1e-4 * before.nan_to_num(0, 0, 0).abs().max()
        axes = [n for n, size in enumerate(moved.shape[:2]) if size == tensor.shape[axis]]
        return bool(moved.any()) and any(not moved.movedim(n, 0)[1:].any() for n in axes)
    return False


def _repeatably(call: ExampleCall) -> Any:
    torch.default_generator.manual_seed(0)
    return call.run()


def _vocabulary(example: ExampleCall, ids: Tensor) -> list[int]:
    """Ids that every table which may get them can look up, and that mean nothing special."""
    if ids.is_floating_point():
        return []
    largest = int(ids.max())
    sizes = [each.num_embeddings for each in token_tables(example.model) if each.num_embeddings > largest]
    size = min(min(sizes, default=largest + 1), _LARGEST_ID)
    special = {*special_tokens(example.model), pad_token(example)}
    return [n for n in range(min(_SPECIAL, size // 4), size) if n not in special] or [largest]


def pad_token(example: ExampleCall) -> int:
    """The id that the model would take for padding, if it takes any."""
    for module in example.model.modules():
        for name, value in (
            *vars(module).items(),
            *getattr(vars(module).get("config"), "__dict__", {}).items(),
        ):
            if (
                type(value) is int
                and value >= 0
                and re.fullmatch(r"(\w+_)?pad(ding)?(_token)?(_id|_idx|_index)", name)
            ):
                return value
    return 0
