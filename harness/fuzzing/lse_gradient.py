"""Most kernels return their log-sum-exp for merging alone, and drop any gradient that is sent into it."""

from contextlib import suppress
from dataclasses import replace

from harness.calling.subject import Subject
from harness.properties.inputs.cases import CaseBuilder
from harness.sandbox.ending import WorkerEnded
from harness.spec import Capabilities, Feature, Gradient
from harness.spec.blocks.log_sum_exp import LSE

_SIZES = {"width": 16, "queries": 4, "source": 4}


def with_constant_lse(subject: Subject, builder: CaseBuilder, capabilities: Capabilities) -> Capabilities:
    """As if the binding listed `lse` under `constant`, if nothing that is fed into it reaches any input."""
    if LSE not in capabilities.fed or len(capabilities.fed) < 2 or Feature.GRADIENTS not in capabilities:
        return capabilities
    sizes = {axis: _SIZES.get(role, 1) for axis, role in capabilities.signature.roles.items()}
    case = builder.plain(capabilities, sizes, 0, gradients=True)
    with suppress(WorkerEnded):  # which the checks will report
        seen = subject.run(replace(case, upstream={n: fed * (n == LSE) for n, fed in case.upstream.items()}))
        # A backward pass may also refuse it.
        if not any(array.any() for key, array in seen.results.items() if isinstance(key, Gradient)):
            constant = capabilities.demands.constant | {LSE}
            return replace(capabilities, demands=replace(capabilities.demands, constant=constant))
    return capabilities
