"""What a binding leaves out of any run, for a report to say so."""

from collections.abc import Collection, Iterator, Mapping
from itertools import combinations, product

from harness.calling.backends import FRAMEWORKS
from harness.engine.runner import Settings
from harness.spec import BIAS, JUDGED_AS, PAIR_MASK, Capabilities, Feature, Scalar
from harness.spec.blocks.log_sum_exp import LSE
from harness.spec.case import hashable

MOST_COMBINED = 4  # options. The combinations of more are too many to draw, or to read
MOST_LISTED = 6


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
        is_given_by_sides = name == "window" and "window_left" in capabilities.passed_options
        if len(values) == 1 < len(signature.options[name]) and name not in signature.mods:
            is_passed = name in capabilities.passed_options
            why = f"{source} fixes it" if is_passed else "the code is not passed that option"
            yield from [f"{name} other than {values[0]} ({why})"] * (not is_given_by_sides)
    optional = [*(name for name in signature.inputs if name in signature.optional), PAIR_MASK, BIAS]
    known = {*signature.inputs, *signature.constants} - capabilities.arrays
    if (absent := [name for name in optional if name in known]) and not by_contract:
        yield f"{', '.join(absent)} (the code takes no such argument)"
    if Feature.MASK_OR_CAUSAL in capabilities and True in capabilities.options.get("causal", ()):
        yield "a mask together with causality (a `torch_mask` never comes with it)"
    if Feature.MASK in capabilities and Feature.HOLES not in capabilities:
        yield "masks with holes or left padding (the code takes lengths)"
    if (uncounted := capabilities.demands.uncounted) and Feature.GRADIENTS in capabilities:
        yield f"the gradients of {', '.join(sorted(uncounted))} ({source} does not count them)"
    if (
        constant := capabilities.demands.constant & {*capabilities.outputs}
    ) and Feature.GRADIENTS in capabilities:
        why = f"{source} makes that a constant" + ", or the code gives it none" * (LSE in constant)
        yield f"gradients through {', '.join(sorted(constant))} ({why})"
    if not capabilities.demands.padded_queries:
        yield f"results at padded queries ({source} leaves them unjudged)"
    if capabilities.fixed:
        sizes = capabilities.fixed.items()
        fixed = ", ".join(f"{axis} = {list(capabilities.choices(axis)) or value}" for axis, value in sizes)
        yield f"sizes other than {fixed} ({source} fixes them)"


def never_drawn(options: Mapping[str, tuple[Scalar, ...]], drawn: Collection[Settings]) -> Iterator[str]:
    """The smallest combinations of options that no case had.

    Each counts as at its first value or at another one, and each value is also looked for by itself.
    """
    varied = {name: tuple(map(hashable, values)) for name, values in options.items() if len(values) > 1}
    cases = [dict(settings) for settings in drawn]
    missing: list[dict[str, tuple[Scalar, ...]]] = []
    for name, values in varied.items():
        if unseen := tuple(value for value in values if all(case.get(name) != value for case in cases)):
            missing.append({name: unseen})
    for names in (names for count in range(2, MOST_COMBINED + 1) for names in combinations(varied, count)):
        if len(missing) > MOST_LISTED:
            break
        seen = {tuple(case.get(name) != varied[name][0] for name in names) for case in cases}
        for others in sorted(set(product((False, True), repeat=len(names))) - seen):
            wanted = {n: varied[n][1:] if o else varied[n][:1] for n, o in zip(names, others, strict=True)}
            if not any(all(n in wanted and {*wanted[n]} <= {*m[n]} for n in m) for m in missing):
                missing.append(wanted)
    if missing:
        spelt = (
            " with ".join(f"{name}={' or '.join(map(str, values))}" for name, values in each.items())
            for each in missing[:MOST_LISTED]
        )
        more = "; and further combinations" * (len(missing) > MOST_LISTED)
        yield f"{'; '.join(spelt)}{more} (never drawn)"
