"""The one interface to code under test, wherever it runs: what it can be asked, and what it answers."""

import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol

import msgspec

from harness.calling.errors import BindingError, ConstructorRaised, WrongReturn, WrongShape
from harness.spec import Array, Case, Gradient, Results
from harness.spec.large_case import Strides

MAX_MESSAGE = 600
MAX_FRAMES = 60


class _Request(msgspec.Struct, frozen=True, tag=True, omit_defaults=True):
    """Says what kind it is when it is sent to a worker."""


class Forward(_Request, frozen=True):
    """The main call, and a backward pass if the case has upstream gradients. By default, on a new module."""

    reuse: bool = False  # keep the last run's module and tensors, and write the new values into them
    interrupted: bool = False  # call the module on other inputs before the results are read
    inference: bool = False  # eval mode, no gradient recording
    strided: Strides = ""  # not contiguous; all but "all" keep the last axis dense
    watch: bool = False  # also say which arguments the call changed
    lists: bool = False  # pass masks and lengths as Python lists
    parameter_scale: float = 1.0  # for parameters that have no map
    absent: tuple[str, ...] = ()  # optional arguments to pass as None
    leave_out: bool = False  # or not to pass at all, where the code has a default for them
    training: bool = False
    draw: int = 0  # with the case's seed, it seeds the code's random numbers


class ForwardAfter(Forward, frozen=True):
    """The main call, given what a method of the contract returns."""

    method: str = ""


class ForwardBypassing(Forward, frozen=True):
    """The main call, with a method of the contract made to return what the case holds."""

    method: str = ""


class ForwardOverwriting(Forward, frozen=True):
    """For code that takes a sequence in chunks: each is overwritten as soon as its call has returned."""


class Verbatim(_Request, frozen=True):
    """The main call of a contract, with the case's arrays passed as they are, whatever their shapes."""


class Method(_Request, frozen=True):
    """A call of one of the further methods, by itself."""

    name: str


class Refused(_Request, frozen=True):
    """A call with one of the inputs that the binding says must be refused."""

    index: int


class Function(_Request, frozen=True):
    """A call of one of the contract's functions."""

    name: str
    lists: bool = False


class Construct(_Request, frozen=True):
    """A new module of a contract. The results are its parameters."""

    seeded: bool = True


class Look(_Request, frozen=True):
    """For a draft: the shapes of a new module's parameters, and whatever the main call returns."""

    called: bool = True


Request = (
    Look
    | Forward
    | ForwardAfter
    | ForwardBypassing
    | ForwardOverwriting
    | Verbatim
    | Method
    | Refused
    | Function
    | Construct
)
ONE_CALL = Forward()


@dataclass(frozen=True)
class CodeError:
    """Why a run gave no usable result."""

    # It raised; it returned the wrong kind of thing, or the wrong shape; or the binding does not fit it.
    kind: Literal["raised", "returned", "misshapen", "binding"]
    message: str
    types: tuple[str, ...] = ()  # the exception's class, then its bases
    stack: tuple[tuple[str, int, str], ...] = ()  # file, line, function; outermost first
    constructing: str = ""  # the call of the constructor, if it was that which raised
    advice: str = ""  # for the author of the binding

    @classmethod
    def of(cls, error: BaseException) -> "CodeError":
        if isinstance(error, BindingError):
            return cls("binding", str(error)[:2000], advice=error.advice)
        if isinstance(error, ConstructorRaised) and error.__cause__:
            return replace(
                cls.of(error.__cause__), constructing=error.call[:MAX_MESSAGE], advice=error.advice
            )
        if isinstance(error, WrongReturn):
            return cls("misshapen" if isinstance(error, WrongShape) else "returned", str(error)[:2000])
        walked = traceback.walk_tb(error.__traceback__)
        frames = [(frame.f_code.co_filename, line or 0, frame.f_code.co_name) for frame, line in walked]
        message = _text(error)
        if isinstance(error, SyntaxError):
            line = error.lineno if type(error.lineno) is int else 0
            frames.append((_text(error.filename or ""), line, "<module>"))
            message = _text(error.msg)
        types = tuple(_text(kind.__name__) for kind in type(error).__mro__[:-1])
        kept = frames[:MAX_FRAMES] if "RecursionError" in types else frames[-MAX_FRAMES:]
        return cls("raised", message, types, tuple(kept))


def _text(value: object) -> str:
    """A short, plain `str`, whatever the code's own `__str__` does."""
    try:
        return str.__str__(str(value))[:MAX_MESSAGE]
    except BaseException:
        return ""


@dataclass(frozen=True)
class CallCost:
    """What a large case took."""

    seconds: float
    memory_before: int  # the process's peak so far, in bytes; 0 if it is not known
    memory_after: int


@dataclass(frozen=True)
class Observation:
    """What one request showed."""

    results: Results = field(default_factory=dict)
    changed: Mapping[str, tuple[Array, Array]] = field(default_factory=dict)  # arguments, before and after
    attributes: Mapping[str, str] = field(default_factory=dict)  # of a new module, described
    error: CodeError | None = None
    # Of a large case, whose results hold only the sampled rows: the largest magnitude in every row.
    peaks: Results = field(default_factory=dict)
    cost: CallCost | None = None


def results_of(outputs: Mapping[str, Array], gradients: Mapping[str, Array]) -> Results:
    return dict([*outputs.items(), *((Gradient(name), array) for name, array in gradients.items())])


class Subject(Protocol):
    """Code under test. An exception in it comes back as data."""

    def run(self, case: Case, request: Request = ONE_CALL) -> Observation: ...
