"""The stages of an implementation in which a fault can lie, and the checks that look at each."""

from typing import NamedTuple


class FaultStage(NamedTuple):
    """A part of the code's work. Faults of one stage that have no name count as one cause."""

    name: str  # also that of the diagnosis stage, if there is one
    fault: str  # the title of a cause that has no name
    checks: tuple[str, ...] = ()
    reads: tuple[str, ...] = ()  # an unnamed fault in one of these makes this stage's results wrong too
    disturbed_by: tuple[str, ...] = ()  # and any fault in one of these does, in ways that depend on style
    minor: bool = False  # the results on valid input are right


_FORWARD = ("scores", "masking", "outputs", "state")
OUTPUTS = FaultStage("outputs", "the outputs are wrong", reads=_FORWARD)
MASKING = FaultStage(
    "masking",
    "the mask or the softmax is wrong",
    (
        *("masked-weights", "padding-content", "huge-padding", "non-finite-padding", "single-position"),
        *("permutation", "row-independence", "wider-padding", "minus-infinity"),
    ),
    reads=_FORWARD,
    disturbed_by=("empty row",),
)
VALIDATION = FaultStage(
    "validation",
    "unusual or invalid input is not handled as the contract says",
    ("validation", "unusual-input", "refuses", "capacity"),
    reads=_FORWARD,
    disturbed_by=("masking", "outputs", "length_mask"),
    minor=True,
)
_STAGES = (
    FaultStage("length_mask", "length_mask is wrong", ("length-mask",)),
    FaultStage("reset", "a reset does not empty the cache", ("reset",), reads=_FORWARD),
    FaultStage("mask dtype", "the mask is not boolean", ("boolean",)),
    FaultStage("parameters", "the parameters are not those of the contract", ("parameters",)),
    FaultStage("seeding", "the first weights are not drawn as they should be", ("seeded-start",), minor=True),
    FaultStage("scores", "the scores are wrong", ("scores",), reads=_FORWARD),
    MASKING,
    FaultStage(
        "empty row",
        "a row with nothing to read is handled wrongly",
        ("empty-row",),
        reads=("state",),
        disturbed_by=("masking", "outputs"),
    ),
    FaultStage(
        "gradients",
        "the gradients are wrong",
        ("gradients", "finite-differences", "gumbel-gradients"),
        reads=_FORWARD,
    ),
    FaultStage(
        "precision",
        "large scores or another dtype give wrong results",
        ("large-scores", "float64", "half-precision", "half-overflow"),
        reads=(*_FORWARD, "gradients"),
        disturbed_by=("masking", "outputs", "empty row"),
    ),
    FaultStage(
        "state",
        "a call changes its arguments, or depends on more than them",
        (
            *("deterministic", "inputs-unmodified", "no-stale-state", "overlapping-calls", "grad-mode"),
            *("separate-objects", "own-copy"),
        ),
        reads=_FORWARD,
    ),
    FaultStage(
        "proj",
        "a passed proj is handled wrongly",
        ("proj-equality", "proj-used", "proj-gradients"),
        reads=(*_FORWARD, "gradients"),
        disturbed_by=("state",),
    ),
    FaultStage(
        "optional",
        "a call without an optional argument goes wrong",
        ("optional",),
        reads=(*_FORWARD, "gradients"),
        disturbed_by=(*_FORWARD, "gradients"),
    ),
    FaultStage(
        "methods",
        "a method does not work when it is called by itself",
        ("methods",),
        reads=_FORWARD,
        disturbed_by=_FORWARD,
    ),
    FaultStage(
        "dropout",
        "training mode or its dropout is wrong",
        ("dropout", "dropout-rate", "dropout-random", "training-mode", "dropout-gradients"),
        reads=(*_FORWARD, "gradients"),
    ),
    FaultStage("stale slots", "unused slots of the cache are read", ("stale-slots",), reads=_FORWARD),
    FaultStage("cache update", "the cache is not updated as it should be", ("cache-update",)),
    VALIDATION,
)
_BY_CHECK = {check_id: stage for stage in _STAGES for check_id in stage.checks}


def stage_of(check_id: str) -> FaultStage:
    return _BY_CHECK.get(check_id, OUTPUTS)
