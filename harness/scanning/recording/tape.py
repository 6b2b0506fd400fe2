"""A trace of the torch operations of one call: what each read, what it made, and in which module."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

PRODUCTS = frozenset({"matmul", "bmm", "mm", "mv", "einsum", "tensordot"})
LAYERS = frozenset({"linear", "addmm", "conv1d", "conv2d", "conv3d"})
_TABLES = frozenset({"sin", "cos", "polar"})
_SHAPED_LIKE = frozenset({"to", "type_as", "expand_as", "view_as", "reshape_as"})  # read only the first
_IN_PLACE = {f"__i{name}__": name for name in ("add", "sub", "mul", "truediv")} | {"__setitem__": "setitem"}
_ALIASES = {"radd": "add", "rmul": "mul", "multiply": "mul", "truediv": "div", "true_divide": "div"}
_ALIASES |= {"divide": "div", "subtract": "sub", "concat": "cat", "concatenate": "cat"}
_LARGEST_KEPT = 2**20  # of what is computed from parameters alone, such as dequantised weights
Place = tuple[torch.Size, tuple[int, ...], int]  # shape, strides and offset in a tensor's memory


class Provenance(IntEnum):
    """What a tensor was computed from. A result has the highest of its operands'."""

    FIXED = 0  # masks, positions, tables of sines
    LEARNED = 1
    GIVEN = 2  # the model's inputs, and embeddings
    PROJECTED = 3  # has been through a learned matrix


@dataclass(frozen=True, eq=False)
class ModuleCall:
    """One call of a module. A module that is shared has several."""

    name: str
    module: torch.nn.Module
    number: int  # of its earlier calls


@dataclass(eq=False, repr=False)
class Traced:
    """A tensor as it was at one moment. Writing into a tensor makes another of these."""

    data: Tensor
    provenance: Provenance
    op: "TracedOp | None" = None
    parameter: str = ""  # the name of the parameter that it is, or is a view of
    overwritten_by: "Traced | None" = None
    place: Place | None = None  # where it lay, if it has been overwritten

    @property
    def time(self) -> int:
        return self.op.time if self.op else -1


@dataclass(eq=False, repr=False)
class TracedOp:
    """One call of a torch function, with a Traced in place of each tensor."""

    name: str
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    inputs: list[Traced]  # those whose values it reads
    stack: tuple[ModuleCall, ...]
    time: int
    in_place: bool = False
    outputs: list[Traced] = field(default_factory=list)

    @property
    def activation(self) -> Traced:
        """The operand that is furthest from being a constant."""
        return max(self.inputs, key=lambda each: each.provenance)

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(name, default)


class Tape(TorchFunctionMode):
    """While it is entered, torch's operations are appended to `ops`."""

    def __init__(self, model: torch.nn.Module, inputs: Any) -> None:
        super().__init__()
        self.ops: list[TracedOp] = []
        self.stack: tuple[ModuleCall, ...] = ()
        self.results: dict[ModuleCall, list[Traced]] = {}
        self._names = {id(parameter): name for name, parameter in model.named_parameters()}
        self._latest = WeakIdKeyDictionary()
        self._sharing: dict[int, list[Traced]] = defaultdict(list)
        for tensor in leaves(inputs, Tensor):
            self._note(tensor, Provenance.GIVEN if is_real(tensor) else Provenance.FIXED)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        spelled = getattr(func, "__name__", "")
        if spelled == "multi_head_attention_forward":
            with self:
                return _undispatched(func)(*args, **kwargs)
        if spelled == "__get__":
            spelled = getattr(func.__self__, "__name__", "")
        name = _IN_PLACE.get(spelled) or spelled.strip("_")
        name = _ALIASES.get(name, name)
        in_place = spelled in _IN_PLACE or (spelled.endswith("_") and not spelled.endswith("__"))
        written = args[0] if args and (in_place or kwargs.get("inplace")) else kwargs.get("out")
        if not isinstance(written, Tensor):
            result = func(*args, **kwargs)
            if made := [each for each in leaves(result, Tensor) if not (args and each is args[0])]:
                self._append(name, func, self._traced(args), self._traced(kwargs), made)
            return result
        read, named = self._traced((args, {key: value for key, value in kwargs.items() if key != "out"}))
        outdated = self._sharing.pop(_storage(written), [])
        for each in outdated:
            each.place, each.data = _place(each.data), each.data.clone()
        result = func(*args, **kwargs)
        op = self._append(name, func, read, named, [written])
        op.in_place = "out" not in kwargs
        for each in outdated:
            each.overwritten_by = op.outputs[0]
        return result

    def note_result(self, result: Any) -> None:
        """Of the innermost module, as it returns."""
        if self.stack:
            known = (self._latest.get(each) for each in leaves(result, Tensor))  # type: ignore[no-untyped-call]
            self.results[self.stack[-1]] = [each for each in known if each]

    def _append(self, name: str, function: Any, args: Any, kwargs: Any, made: list[Tensor]) -> TracedOp:
        if name == "baddbmm":  # as two operations, so that the bare product can be replaced
            named = dict(zip(("input", "batch1", "batch2"), args, strict=False)) | kwargs
            pair = named.pop("batch1"), named.pop("batch2")
            product = self._append("bmm", torch.bmm, pair, {}, [torch.bmm(pair[0].data, pair[1].data)])
            name, function, args, kwargs = "scaled_sum", _scaled_sum, product.outputs, named
        inputs = list(leaves((args, kwargs), Traced))
        if name in _SHAPED_LIKE or name.endswith("_like") or name.startswith("new_"):
            inputs = inputs[: name in _SHAPED_LIKE]
        op = TracedOp(name, function, args, kwargs, inputs, self.stack, len(self.ops))
        self.ops.append(op)
        provenance = _provenance(name, inputs)
        op.outputs = [
            self._note(each, provenance if is_real(each) else Provenance.FIXED, op) for each in made
        ]
        if provenance == Provenance.LEARNED and len(inputs) == 1:
            for each in op.outputs:
                each.parameter = inputs[0].parameter
        return op

    def _note(self, tensor: Tensor, provenance: Provenance, op: TracedOp | None = None) -> Traced:
        if op and provenance == Provenance.LEARNED and tensor.numel() > _LARGEST_KEPT:
            traced = Traced(torch.empty(tensor.shape, dtype=tensor.dtype, device="meta"), provenance, op)
        else:
            traced = Traced(tensor.detach(), provenance, op)
            self._sharing[_storage(tensor)].append(traced)
        self._latest[tensor] = traced
        return traced

    def _traced(self, tree: Any) -> Any:
        return mapped(tree, Tensor, self._current)

    def _current(self, tensor: Tensor) -> Traced:
        traced: Traced | None = self._latest.get(tensor)  # type: ignore[no-untyped-call]
        if traced is None:
            learned = isinstance(tensor, torch.nn.Parameter)
            traced = self._note(tensor, Provenance.LEARNED if learned else Provenance.FIXED)
            traced.parameter = self._names.get(id(tensor), "")
        elif traced.overwritten_by:  # through another view of the same memory
            sources = [traced]
            while later := sources[-1].overwritten_by:
                sources.append(later)
            places = [each.place or _place(each.data) for each in sources]
            traced = self._append(
                "overwritten", partial(_overwritten, places), sources, {}, [tensor]
            ).outputs[0]
        return traced


def leaves(tree: Any, kind: type) -> Iterator[Any]:
    """The objects of one kind in nested tuples, lists and dicts."""
    if isinstance(tree, kind):
        yield tree
    elif isinstance(tree, tuple | list | dict):
        for each in tree.values() if isinstance(tree, dict) else tree:
            yield from leaves(each, kind)


def mapped(tree: Any, kind: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(tree, kind):
        return change(tree)
    if isinstance(tree, dict):
        return {key: mapped(each, kind, change) for key, each in tree.items()}
    if isinstance(tree, tuple | list) and not isinstance(tree, torch.Size):
        items = [mapped(each, kind, change) for each in tree]
        return items if isinstance(tree, list) else tuple(items)
    return tree


def is_real(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _provenance(name: str, inputs: list[Traced]) -> Provenance:
    sources = {each.provenance for each in inputs}
    highest = max(sources, default=Provenance.FIXED)
    if name in LAYERS or (name in PRODUCTS and Provenance.LEARNED in sources and len(inputs) > 1):
        # Positions times frequencies that are kept as a parameter are no projection.
        return (
            Provenance.LEARNED if name in PRODUCTS and Provenance.FIXED in sources else Provenance.PROJECTED
        )
    if name == "embedding":
        return Provenance.GIVEN
    return Provenance.FIXED if name in _TABLES and highest < Provenance.PROJECTED else highest


def _storage(tensor: Tensor) -> int:
    try:
        return tensor.untyped_storage().data_ptr() or id(tensor)
    except (RuntimeError, NotImplementedError):  # sparse, nested or under vmap
        return id(tensor)


def _place(tensor: Tensor) -> Place:
    return tensor.shape, tensor.stride(), int(tensor.storage_offset())


def _overwritten(places: list[Place], *tensors: Tensor) -> Tensor:
    """The first tensor, once the others have been written into the memory that they share with it."""
    ends = (start + sum((n - 1) * step for n, step in zip(*sizes, strict=True)) for *sizes, start in places)
    memory = tensors[0].new_zeros(max(ends) + 1)
    for place, tensor in zip(places, tensors, strict=True):
        memory.as_strided(*place).copy_(tensor)
    return memory.as_strided(*places[0])


def _scaled_sum(product: Tensor, input: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    return alpha * product + beta * input if beta else alpha * product


def _undispatched(function: Any) -> Any:
    """A copy of a Python function of torch that runs its body, where the original would call the tape."""
    scope = function.__globals__ | {"has_torch_function": lambda _: False}
    return FunctionType(function.__code__, scope, function.__name__, function.__defaults__)
