"""Drafts a binding. Whatever a wrong guess could turn into a pass is left for the user to confirm."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import permutations, product
from typing import Any

import tomlkit
from msgspec.structs import replace

from harness.base.errors import UsageError
from harness.calling.binding import Binding
from harness.calling.errors import BindingError
from harness.calling.inspection import CodeSummary, DeclaredArgument
from harness.calling.parsing import parse_binding
from harness.fuzzing.drafting.names import likeness, words_of
from harness.fuzzing.drafting.sizing import Sizing, guess_sizing
from harness.fuzzing.session import Session
from harness.sandbox.ending import WorkerEnded
from harness.spec import BATCH, MASK, QUERIES, SOURCE, WEIGHTS, Axes, Signature

# All different, no one the sum of two others, and each a multiple of the head counts.
_WIDTHS = (12, 20, 28, 44, 52, 76)
_HEADS = (2, 1)
_HEAD_WIDTH = _WIDTHS[0] // _HEADS[0]
_LONGEST = 1024  # for a limit on the length, beyond any that is drawn
_Style = tuple[bool, str, bool]
_DROPOUT = 0.1  # so that dropout left on in eval shows


def draft_binding(session: Session, target: str) -> str:
    """`target` is how the binding names the code."""
    family, found = session.target.family, session.code
    signature = family.formula.signature
    required = {each.name: each.required for each in found.call}
    if family.convention and (known := family.convention(found.name, required)) and not found.is_class:
        doubt = f"convention: the code is guessed to follow that of `{family.name}` in full, masks included"
        return _text(replace(known, target=f"{target}:{found.name}"), [doubt])
    init, sizes, parameters = _constructor(session, found) if found.is_class else (None, {}, {})
    draft = Binding(f"{target}:{found.name}", [], family=family.name, init=init, sizes=sizes)
    draft.parameters = parameters
    draft.method = "" if found.method in ("", "forward", "__call__") else found.method
    roles = _roles(signature, found.call)
    calls = [_call(signature, found.call, roles, style) for style in _styles(signature)]
    fitted = next(filter(None, (_fit(session, replace(draft, call=call)) for call in calls)), None)
    if not fitted:
        returns = [f"{name}:{','.join(axes)}" for name, axes in signature.outputs.items()][-1:]
        draft = replace(draft, call=calls[0], returns=returns)
    doubts = list(_doubts(fitted or draft, roles, signature.options, ran=bool(fitted)))
    if unpassed := [f"`{each.name}`" for each in found.call if each.name not in roles]:
        doubts.append(f"call: nothing is passed for {', '.join(unpassed)}; add a cache or an offset yourself")
    return _text(fitted or draft, doubts)


def _constructor(
    session: Session, found: CodeSummary
) -> tuple[dict[str, Any], dict[str, Any], dict[str, str]]:
    signature = session.target.family.formula.signature
    init: dict[str, Any] = {}
    trial: dict[str, Any] = {}
    widths, heads = iter(_WIDTHS), iter(_HEADS)
    has_heads = "E" in signature.roles and "H" in (*signature.roles, *signature.products)
    for argument in found.init:
        words = words_of(argument.name)
        if words & {"dropout", "drop", "pdrop"}:
            init[argument.name] = trial[argument.name] = _DROPOUT
        elif has_heads and words & {"head", "heads"} and words & {"dim", "size", "d"}:
            init[argument.name], trial[argument.name] = "D", _HEAD_WIDTH
        elif has_heads and (words & {"head", "heads", "nhead"} or words == {"h"}):
            init[argument.name], trial[argument.name] = "Hkv" if "kv" in words else "H", next(heads, 1)
        elif words & {"max", "block", "len", "length", "seq", "context", "ctx"} and "dim" not in words:
            if argument.required:
                init[argument.name] = trial[argument.name] = _LONGEST
        elif argument.required and words & {"config", "cfg", "args"}:
            init[argument.name] = "?"
        elif argument.kind == "int" or (argument.required and argument.kind == "_empty"):
            trial[argument.name] = next(widths, 1)
        elif argument.required:
            init[argument.name] = "?"
    values = {name: value for name, value in trial.items() if name not in init}
    try:
        shapes = session.inspect(trial).parameters
    except UsageError:
        shapes = {}  # it cannot be built from sizes alone, so only the names are left to go by
    sizing = guess_sizing(signature, values, shapes) if values else Sizing({}, {})
    sizes: dict[str, Any] = {}
    if has_heads and len(values) == 1:  # one model width, split among the heads
        grouped = "G" in signature.roles and "Hkv" not in init.values()
        sizes = {"E": "H * D", **{axis: "E" for axis in ("Dk", "Dv") if axis in signature.roles}}
        sizes |= {"G": 1} if grouped else {}
        if "Hkv" in init.values():  # the trial's one key head is narrower than the model
            sizing = guess_sizing(signature, values | {"kv": _HEAD_WIDTH}, shapes)
        sizing = Sizing({"E": next(iter(values))}, sizing.parameters)
    for axis, name in sorted(sizing.argument_of.items(), key=lambda pair: -likeness(*pair)):
        if init.setdefault(name, axis) != axis and axis in signature.roles:
            sizes[axis] = init[name]
    init |= {a.name: trial[a.name] for a in found.init if a.required and a.name not in init}
    return {a.name: init[a.name] for a in found.init if a.name in init}, sizes, sizing.parameters


def _roles(signature: Signature, arguments: Sequence[DeclaredArgument]) -> dict[str, str]:
    """Our name for each argument that we can supply."""
    roles: dict[str, str] = {}
    for argument in arguments if MASK in signature.constants else ():
        if likeness("lengths", argument.name) and not roles:
            roles[argument.name] = "lengths"
        elif likeness("mask", argument.name) and not roles:
            padding = words_of(argument.name) & {"pad", "padding", "ignore"}
            roles[argument.name] = "pad_mask" if padding else "keep_mask"
    rest = [argument for argument in arguments if argument.name not in roles and argument.required]
    required = [name for name in signature.inputs if name not in signature.optional]
    ours = [*signature.inputs, *signature.parameters, *(n for n in signature.constants if "mask" not in n)]

    def score(names: tuple[str, ...]) -> float:
        fit = sum(likeness(name, a.name) + (name == a.name) for name, a in zip(names, rest, strict=False))
        return fit + 3 * sum(name in required for name in names)

    best = max(permutations(ours, min(len(rest), len(ours), 6)), key=score)
    return roles | {argument.name: name for argument, name in zip(rest, best, strict=False)}


def _styles(signature: Signature) -> Iterator[_Style]:
    """Time-major or not; the query axis, a unit axis or none; and a mask with a unit axis or without."""
    queries = (QUERIES, "", "1") if QUERIES in signature.roles else (QUERIES,)
    return product((False, True), queries, (False, True))


def _layout(axes: Axes, time_major: bool, query_axis: str) -> str:
    laid = list(axes)
    if time_major and laid[:1] == [BATCH] and laid[1:2] in ([QUERIES], [SOURCE]):
        laid[:2] = laid[1::-1]
    return ",".join(filter(None, (query_axis if axis == QUERIES else axis for axis in laid)))


def _call(
    signature: Signature, arguments: Sequence[DeclaredArgument], roles: Mapping[str, str], style: _Style
) -> list[str]:
    (time_major, query_axis, unit), call, skipped = style, [], False
    for argument in arguments:
        if (name := roles.get(argument.name)) is None:
            skipped = True
            continue
        if name.endswith("_mask"):
            broadcast = f"B,{'1,' * (len(signature.axes(WEIGHTS)) - 2)}S"
            layout = broadcast if unit and not time_major else "S,B" if unit else "B,S"
        else:
            layout = "B" if name == "lengths" else _layout(signature.axes(name), time_major, query_axis)
        call.append(f"{argument.name + '=' if skipped or argument.keyword_only else ''}{name}:{layout}")
    return call


def _returns(signature: Signature) -> Iterator[list[str]]:
    """Every order and layout of the outputs, the fullest first."""
    layouts = {}
    for name, axes in signature.outputs.items():
        written = [_layout(axes, time_major, query_axis) for time_major, query_axis, _ in _styles(signature)]
        written += ["B,S,1", "S,B", "S,B,1"] if axes == (BATCH, QUERIES, SOURCE) else []
        layouts[name] = [f"{name}:{layout}" for layout in dict.fromkeys(written)]
    for count in (2, 1):
        for names in permutations(layouts, count):
            yield from map(list, product(*(layouts[name] for name in names)))


def _fit(session: Session, draft: Binding) -> Binding | None:
    """The draft with the first `returns` under which a call on all-different sizes has the right shapes."""
    family = session.target.family
    formula = family.formula
    sizes = dict(zip(formula.signature.roles, (2, 3, 5, 4, 6, 8, 10, 12, 14, 16), strict=False))
    for returns in _returns(formula.signature):
        binding = replace(draft, returns=returns)
        try:
            runner = session.runner(parse_binding(binding, formula.signature))
            capabilities = runner.capabilities
            # A `returns` that fixes T would fit code that the `call` gives several queries.
            passes_queries = QUERIES in "".join(entry.partition(":")[2] for entry in draft.call)
            if QUERIES in sizes and (QUERIES in capabilities.fixed) == passes_queries:
                continue
            error = runner.subject.run(family.builder.plain(capabilities, sizes, seed=0)).error
        except BindingError:
            continue
        except (UsageError, WorkerEnded):
            return None
        if not error:
            return replace(binding, returns=[_renamed(entry, capabilities.fixed) for entry in returns])
        if error.kind == "raised":
            return None
    return None


def _renamed(entry: str, fixed: Mapping[str, int | str]) -> str:
    """`context:B,Dk` reads better than a `Dv` that is only ever Dk."""
    name, _, layout = entry.partition(":")
    axes = [str(fixed[a]) if a.startswith("D") and a in fixed else a for a in layout.split(",")]
    return f"{name}:{','.join(axes)}"


def _doubts(draft: Binding, roles: Mapping[str, str], options: Iterable[str], ran: bool) -> Iterator[str]:
    for theirs, ours in roles.items():
        if ours.endswith("_mask"):
            yield (
                f"mask polarity: `{theirs}` is guessed to be a {ours}. keep_mask is True where a position "
                "may be read, pad_mask is True on padding, and additive_mask is added to the scores"
            )
    how = "fit the shapes of one trial call" if ran else "are placeholders, since no trial call ran"
    yield f"layout: the arguments and axes in `call` and `returns` {how}"
    if isinstance(draft.init, dict) and "?" in draft.init.values():
        yield 'init: replace each ? with a value, or with a config such as { new = "Config", width = "E" }'
    elif draft.init:
        yield "init: which argument is which size is guessed from names and shapes"
    if options:
        yield f"options: the defaults are assumed of {', '.join(options)}; set any other under [options]"
    if draft.parameters:
        yield "parameters: they are matched by shape and name, which cannot tell apart two of one shape"


def _text(draft: Binding, doubts: list[str]) -> str:
    document = tomlkit.document()
    for key in ("format", "family", "target", "init", "sizes", "method", "call", "returns"):
        if isinstance(value := getattr(draft, key), dict) and value:
            document[key] = tomlkit.inline_table()
            document[key].update(value)
        elif value or key == "call":
            document[key] = value
    document.add(tomlkit.nl())
    document.add(tomlkit.comment("Check each guess against the code's documentation, then delete this list."))
    document["confirm"] = tomlkit.item(doubts).multiline(True)
    if draft.parameters:
        document["parameters"] = draft.parameters
    return tomlkit.dumps(document)
