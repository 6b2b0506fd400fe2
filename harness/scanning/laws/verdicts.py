"""What every law does with its contrasts: runs them, and words what broke."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from harness.scanning.contrasts import padding_changed
from harness.scanning.errors import described, raised_in
from harness.scanning.inputs.batch import Batch, Side
from harness.scanning.inputs.interface import NoCacheError
from harness.scanning.law import Breach, Contrast, NotApplicableError, ScanFinding, Severity
from harness.scanning.scanned import ScannedModel

Verdict = tuple[Severity, str] | None  # with a sentence that says why. None for a convention
Broken = Mapping[str, Breach]
_MOST_NAMED = 3


def broken_by(model: ScannedModel, contrasts: Iterable[Contrast]) -> dict[str, Breach]:
    """The first breach of each module."""
    found: dict[str, Breach] = {}
    for contrast in contrasts:
        try:
            breaches = model.tracer.breaches(contrast)
        except NoCacheError:
            raise NotApplicableError("the model gives no cache. Pass an empty one in the example") from None
        except Exception as error:
            if (module := crashed_module(model, error)) is None:
                raise
            if contrast.optional and not _comes_after_a_sibling(model, module):
                model.not_tested.append(f"what happens {contrast.what}, which raises {described(error)}")
                continue
            breaches = [Breach(module, contrast, error=error)]
        for each in breaches:
            if each.error or each.module not in model.random:
                found.setdefault(each.module, each)
        if any(each.error for each in breaches):  # the others would only raise it again
            break
    return found


def crashed_module(model: ScannedModel, error: Exception) -> str | None:
    """None if the error is the harness's own."""
    running = raised_in(model.model, error)
    layers = (each for each in running if each and each in model.tracer.layers)
    return next(layers, running[-1] if running else None)


def _comes_after_a_sibling(model: ScannedModel, path: str) -> bool:
    layers = list(model.tracer.layers)
    return path in layers and any(layers.index(each) < layers.index(path) for each in model.siblings(path))


def findings(model: ScannedModel, broken: Broken, judge: Callable[[str], Verdict]) -> Iterator[ScanFinding]:
    """Modules with the same verdict share a finding, whose evidence is the first one's."""
    groups: dict[tuple[Severity, str], list[Breach]] = defaultdict(list)
    for path, breach in broken.items():
        if breach.error:
            message = (
                f"The call fails in {named(model, [path])} {breach.contrast.what}: {described(breach.error)}."
            )
            yield ScanFinding("crashed", (path,), message, breach=breach, error=breach.error)
        elif verdict := judge(path):
            groups[verdict[0], f"{_not_attention(model, path)} {verdict[1]}".strip()].append(breach)
    for (status, reason), (first, *others) in groups.items():
        paths = [each.module for each in (first, *others)]
        place = f"row {first.row}" if first.token is None else f"token {first.token} of row {first.row}"
        amount = f"moves by {first.gap:.2g} of its size" if first.gap < 1e30 else "is not finite"
        sentences = [f"The output of {named(model, paths[:1])} at {place} {amount} {first.contrast.what}."]
        if others:
            sentences.append(
                f"So do{'es that' if len(others) == 1 else ' those'} of {named(model, paths[1:])}."
            )
        yield ScanFinding(status, tuple(paths), " ".join([*sentences, reason]).strip(), breach=first)


def against_siblings(model: ScannedModel, path: str, broken: Broken) -> Verdict:
    """A failure, if other layers show that the model is meant to keep the law."""
    keepers = model.keepers(path, broken)
    if not keepers or not model.is_odd(path, broken):
        return None
    return "failed", f"The law holds in {named(model, keepers)}."


def named(model: ScannedModel, paths: Iterable[str]) -> str:
    names = [each or f"the model's own code ({type(model.model).__name__})" for each in paths]
    if len(names) > _MOST_NAMED + 1:
        names[_MOST_NAMED:] = [f"{len(names) - _MOST_NAMED} more"]
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def _not_attention(model: ScannedModel, path: str) -> str:
    if path in model.layers:
        return ""
    inside = [each for each in model.tracer.layers if each.startswith(f"{path}." if path else "")]
    if any(model.tracer.stream_of(each) is None for each in inside) and model.interface.sequences:
        return "The attention layers inside it could not be watched token by token, so it may start there."
    kind = f", but of the class {type(model.model.get_submodule(path)).__name__}" if path else ""
    return f"That is no attention layer{kind}."


def hides_padding(model: ScannedModel, batch: Batch, stream: int, side: Side) -> bool:
    """Results at padding may be anything, so where they are read, no other law can be judged with padding."""
    if stream not in model.interface.padded_streams or side not in model.sides(stream):
        return False
    try:
        return not model.tracer.differs(padding_changed(model.interface, batch, stream, side))
    except Exception:  # the laws of padding report it
        return False


def optional(contrast: Contrast) -> Contrast:
    return replace(contrast, optional=True)
