"""The binding file, as the user wrote it: how to call code that was written with no thought of us."""

from typing import Annotated, Any, Literal

import msgspec

from harness.calling.backends import FrameworkName
from harness.spec import Scalar
from harness.spec.mod import ARGUMENTS, Mod

FORMAT = 1
_Size = Annotated[int, msgspec.Meta(ge=1)]
Dtype = Literal["float32", "float64", "float16", "bfloat16"]


class Step(msgspec.Struct, forbid_unknown_fields=True):
    """A call besides the main one."""

    method: str
    call: list[Any] = []
    returns: list[str] = []


class LayerBackward(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A backward pass that relies on what the forward call remembered."""

    method: str = "backward"
    call: list[Any] | None = None  # by default, the gradient of each result
    returns: list[str] = []  # the arrays whose gradients it returns, in order
    attributes: dict[str, str] = {}  # where it leaves those of the others


class Refusal(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """An input for which the code must raise."""

    init: dict[str, Any] | list[Any] | None = None  # in place of the binding's
    call: list[str] = []  # each in place of the argument of that name
    raises: str | list[str] = "Exception"

    def __str__(self) -> str:
        init = [f"{k}={v}" for k, v in self.init.items()] if isinstance(self.init, dict) else self.init
        built = [] if init is None else [f"a module built with ({', '.join(map(str, init))})"]
        return " and ".join(built + [f"a call with {', '.join(self.call)}"] * bool(self.call))


class Binding(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """The keys of a binding file, which docs/bindings.md explains."""

    target: str
    call: list[Any]
    format: Annotated[int, msgspec.Meta(ge=1)] = FORMAT
    family: str = ""
    reference: str = ""  # code that is the truth, in place of the family's formula
    mask_mod: str | Mod = ""  # FlexAttention's, as "file.py:name", and once it is traced, as its steps
    score_mod: str | Mod = ""
    returns: list[str] = []
    init: dict[str, Any] | list[Any] | None = None
    method: str = ""
    setters: dict[str, Any] = {}  # methods, each with the parameters that it takes
    before: list[Step] = []
    after: list[Step] = []
    methods: list[Step] = []  # each is checked by itself
    reorder: Step | None = None  # in decode: repeats and drops the cache's rows, as beam search does
    attributes: dict[str, str] = {}  # results left on the module
    inputs_of: dict[str, str] = {}  # results that are fed to one of its layers
    parameters: dict[str, str] = {}
    lazy: bool = False
    sizes: dict[str, _Size | str | Annotated[list[_Size], msgspec.Meta(min_length=1)]] = {}
    options: dict[str, Scalar | list[Scalar]] = {}
    fill: float | Literal["min"] | None = None  # of an additive mask; -inf by default
    dtypes: list[Dtype] = []
    framework: FrameworkName | None = None
    backward: str | bool | LayerBackward = ""  # if it is written by hand; false for forward-only code
    gradients: list[str] | Literal["all", "inputs", "none"] = "all"  # those that count
    optional: list[str] = []  # arguments that may be None, and biases that a module may lack
    constant: list[str] = []  # results that carry no gradient
    refuses: list[Refusal] = []
    padded_queries: Literal["judged", "unjudged"] = "judged"
    more_queries: bool = False  # also try more causal queries than keys; the first then give zeros
    train: bool = False  # also run in training mode, with dropout
    supplied: list[str] = []  # the course's helper files, for a submission that lacks them
    checks: dict[str, Literal["error", "hazard", "waived"]] = {}
    confirm: list[str] = []  # a draft's guesses; nothing runs until the user has deleted them

    @property
    def mods(self) -> dict[str, str | Mod]:
        return {key: getattr(self, key) for key in ARGUMENTS if getattr(self, key)}

    @property
    def name(self) -> str:
        """Of the class or function."""
        return self.target.rpartition(":")[2]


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
