"""What a subject can be asked: the arrays it takes, the outputs it gives, the sizes and options it allows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from harness.base.expressions import evaluate, names_in
from harness.calling.call_entries import MASK_FORMS
from harness.calling.call_spec import CallSpec
from harness.spec.case import Scalar
from harness.spec.precision import HALF_DTYPES
from harness.spec.signature import BATCH, BIAS, MASK, PAIR_MASK, Signature

# Why a check is skipped when the subject lacks one of the features that it needs.
LACKING = {
    "mapped": "the binding has no [parameters] map, so the oracle cannot be run",
    "mask": "the code takes no padding mask",
    "weights": "the code does not return its weights",
    "gradients": "the binding gives the code no backward pass: see its key `backward`",
    "autograd": "this needs an autograd engine",
    "float64": "the code is not run in float64",
    "half": "the code is not run in half precision",
    "course": "the code does not follow the course's contract",
}


@dataclass(frozen=True)
class Capabilities:
    features: frozenset[str]  # array names, and the words of LACKING
    outputs: tuple[str, ...]
    differentiable: tuple[str, ...]
    fixed: Mapping[str, int | str]
    options: Mapping[str, tuple[Scalar, ...]]
    dtypes: tuple[str, ...]  # most checks run in the first
    pair_axes: frozenset[str]  # along which the pair mask and the bias may vary
    labels: Mapping[str, str]  # the code's own names for the parameters

    def __contains__(self, feature: str) -> bool:
        return feature in self.features

    def resolve(self, signature: Signature, sizes: Mapping[str, int]) -> dict[str, int]:
        """`sizes` with the fixed and tied ones put right."""
        resolved = signature.with_products(sizes)
        for _ in self.fixed:
            for axis, value in self.fixed.items():
                resolved = signature.with_products(resolved | {axis: max(1, int(evaluate(value, resolved)))})
        return resolved

    def is_free(self, axis: str) -> bool:
        """Whether a size is drawn, though perhaps within a limit such as `S = "min(S, 16)"`."""
        return axis not in self.fixed or axis in (names_in(str(self.fixed[axis])) or ())

    def in_dtypes(self, dtypes: Sequence[str]) -> "Capabilities":
        wide = {"float64"} & set(dtypes)
        half = {"half"} if set(HALF_DTYPES) & set(dtypes) else set()
        return replace(self, dtypes=tuple(dtypes), features=self.features - {"float64", "half"} | wide | half)

    def tied_to(self, axis: str) -> list[str]:
        """The axes that must have the same size as `axis`, itself included."""
        group = [axis]
        for member in group:
            pairs = [(name, str(value)) for name, value in self.fixed.items() if str(value).isidentifier()]
            linked = [name for pair in pairs if member in pair for name in pair]
            group += [name for name in dict.fromkeys(linked) if name not in group]
        return group


def capabilities_of(plan: CallSpec, framework: str) -> Capabilities:
    signature, binding = plan.signature, plan.binding
    every = ("float32", "float64", *HALF_DTYPES) if framework == "torch" else ("float32", "float64")
    dtypes = tuple(binding.dtypes) or every
    masks = [(slot, plan.masks_in(slot)) for slot in plan.arrays if slot.name in MASK_FORMS]
    pairs = [slot for slot, held in masks if PAIR_MASK in held]
    varying = [slot.factors for slot in plan.arrays if slot in pairs or slot.name == BIAS]
    autograd = framework != "numpy" and binding.backward is not False
    facts = {
        framework: True,
        "mapped": plan.mapped,
        MASK: any(MASK in held for _, held in masks),
        PAIR_MASK: bool(pairs),
        "holes": all(slot.name != "lengths" for slot, _ in masks),
        BIAS: any(slot.name in ("additive_mask", "torch_mask") for slot in pairs),
        "gradients": autograd or bool(binding.backward),
        "autograd": autograd,
        "constants by row": all(BATCH in s.factors for s in plan.arrays if s.name in signature.constants),
    }
    return Capabilities(
        features=frozenset({*plan.given, *plan.outputs, *(name for name, holds in facts.items() if holds)}),
        outputs=tuple(name for name in signature.outputs if name in plan.outputs),
        differentiable=tuple(n for n in (*signature.inputs, *signature.parameters) if n in plan.given),
        fixed=plan.fixed,
        options=plan.options,
        dtypes=dtypes,
        pair_axes=frozenset(set.intersection(*varying) if varying else ()),
        labels=binding.parameters,
    ).in_dtypes(dtypes)
