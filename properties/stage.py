"""One step of a diagnosis: a look at one part of the computation, on inputs chosen to show it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from harness.properties.capabilities import Capabilities
from harness.spec.case import CallStyle, Case
from harness.spec.precision import Array


@dataclass(frozen=True)
class Stage:
    name: str
    probes: Callable[[Capabilities], list[Case]]
    view: Callable[[Case, Mapping[str, Array]], Mapping[str, Array]]  # the results that it compares
    mode: CallStyle = field(default_factory=CallStyle)
    needs: tuple[str, ...] = ()  # features of the subject
    # An action whose result on the subject is fed to the reference, to hide faults before this stage.
    given: str = ""
    once: tuple[str, ...] = ()  # looked at only once one of these stages is explained
    unless: str = ""  # and only if this one was looked at and is not
    bypassable: bool = False  # the code's forward pass need not go through what this stage calls
