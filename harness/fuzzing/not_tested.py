"""What a binding leaves out of any run, for a report to say so."""

from collections.abc import Iterator

from harness.calling.backends import FRAMEWORKS
from harness.spec import BIAS, JUDGED_AS, PAIR_MASK, Capabilities, Feature


def not_tested(capabilities: Capabilities) -> Iterator[str]:
    signature, by_contract = capabilities.signature, Feature.CONTRACT in capabilities
    source, framework = "the contract" if by_contract else "the binding", FRAMEWORKS[capabilities.framework]
    if missing := [dtype for dtype in JUDGED_AS if dtype not in capabilities.dtypes]:
        is_limited = set(missing) <= set(framework.dtypes)
        not_all = f"not all are tried on {framework.name} code"
        yield f"{', '.join(missing)} ({'the run is limited to the others' if is_limited else not_all})"
    if Feature.TRAINING not in capabilities and "dropout" in signature.options:
        yield "training mode, and so dropout (the binding does not say `train = true`)"
    elif "output" in capabilities.outputs and "output_dropout" in {*signature.options} - {
        *capabilities.options
    }:
        yield "whether the output has dropout too (either passes, unless the option `output_dropout` says)"
    for name, values in capabilities.options.items():
        if len(values) == 1 < len(signature.options[name]):
            yield f"{name} other than {values[0]} (the code is not passed that option)"
    optional = [*(name for name in signature.inputs if name in signature.optional), PAIR_MASK, BIAS]
    known = {*signature.inputs, *signature.constants} - capabilities.arrays
    if (absent := [name for name in optional if name in known]) and not by_contract:
        yield f"{', '.join(absent)} (the code takes no such argument)"
    if Feature.MASK in capabilities and Feature.HOLES not in capabilities:
        yield "masks with holes or left padding (the code takes lengths)"
    if (uncounted := capabilities.demands.uncounted) and Feature.GRADIENTS in capabilities:
        yield f"the gradients of {', '.join(sorted(uncounted))} ({source} does not count them)"
    if (
        constant := capabilities.demands.constant & {*capabilities.outputs}
    ) and Feature.GRADIENTS in capabilities:
        yield f"gradients through {', '.join(sorted(constant))} ({source} makes that a constant)"
    if not capabilities.demands.padded_queries:
        yield f"results at padded queries ({source} leaves them unjudged)"
    if capabilities.fixed:
        sizes = capabilities.fixed.items()
        fixed = ", ".join(f"{axis} = {list(capabilities.choices(axis)) or value}" for axis, value in sizes)
        yield f"sizes other than {fixed} ({source} fixes them)"
