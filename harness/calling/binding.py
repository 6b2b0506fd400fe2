"""The binding file, as the user wrote it: how to call code that was written with no thought of us."""

from typing import Annotated, Any, Literal

import msgspec

from harness.calling.backends import FrameworkName
from harness.spec import Scalar

FORMAT = 1
Dtype = Literal["float32", "float64", "float16", "bfloat16"]


class Step(msgspec.Struct, forbid_unknown_fields=True):
    """A call besides the main one."""

    method: str
    call: list[Any] = []
    returns: list[str] = []


class Binding(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """The keys of a binding file, which docs/bindings.md explains."""

    target: str
    call: list[Any]
    format: Annotated[int, msgspec.Meta(ge=1)] = FORMAT
    family: str = ""
    returns: list[str] = []
    init: dict[str, Any] | None = None
    method: str = ""
    before: list[Step] = []
    attributes: dict[str, str] = {}  # results left on the module
    inputs_of: dict[str, str] = {}  # results that are fed to one of its layers
    parameters: dict[str, str] = {}
    lazy: bool = False
    sizes: dict[str, Annotated[int, msgspec.Meta(ge=1)] | str] = {}
    options: dict[str, Scalar | list[Scalar]] = {}
    fill: float | Literal["min"] | None = None  # of an additive mask; -inf by default
    dtypes: list[Dtype] = []
    framework: FrameworkName | None = None
    backward: str | bool = ""  # for numpy, what returns the gradients; false for forward-only code
    supplied: list[str] = []  # the course's helper files, for a submission that lacks them
    checks: dict[str, Literal["error", "hazard", "waived"]] = {}
    confirm: list[str] = []  # a draft's guesses; nothing runs until the user has deleted them


class Contract(msgspec.Struct, forbid_unknown_fields=True):
    """What an assignment demands of code, besides the call that its binding describes."""

    init: list[str]  # the constructor's arguments, by position, since students name them freely
    signature: str  # says how the main call should look, to code that it does not fit
    optional: list[str] = []  # inputs that only the checks about them pass
    attributes: list[str] = []  # of a new module, to be checked
    recognised_by: list[str] = []  # `fuzz` takes a class with these methods to follow the contract
    methods: list[Step] = []
    functions: list[Step] = []  # beside the class. They take arrays as they are, and have no gradient
    dtypes: dict[FrameworkName, list[Dtype]] = {}
    list_masks: list[FrameworkName] = []  # in these, masks and lengths may be Python lists
    ignores_rng: list[FrameworkName] = []  # in these, a module may seed itself
