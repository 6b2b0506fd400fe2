"""The binding file, as the user wrote it: how to call code that was written with no thought of us."""

from typing import Annotated, Any, Literal

import msgspec

from harness.spec.case import Scalar

FORMAT = 1
Dtype = Literal["float32", "float64", "float16", "bfloat16"]
Framework = Literal["torch", "numpy", "tinyllm"]


class Step(msgspec.Struct, forbid_unknown_fields=True):
    method: str
    call: list[Any] = []
    returns: list[str] = []


class Binding(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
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
    framework: Framework | None = None
    backward: str | bool = ""  # for numpy, what returns the gradients; false for forward-only code
    confirm: list[str] = []  # a draft's guesses; nothing runs until the user has deleted them


class BindingError(Exception):
    """The binding does not describe the code. `key` is the binding's key that is at fault."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(f"`{key}`: {message}")


class WrongReturn(Exception):
    """The code ran, and gave back something other than the arrays that were asked for."""


class WrongShape(WrongReturn):
    """It gave back an array, but not of the right shape."""
