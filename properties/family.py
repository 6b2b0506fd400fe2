"""Everything about one kind of attention, gathered for the engine."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property

from harness.calling.binding import Binding
from harness.calling.call_spec import CallSpec
from harness.calling.further_names import with_further_names
from harness.calling.inspection import CodeSummary
from harness.calling.subject import Subject
from harness.properties.check import Check
from harness.properties.checks.declared import DECLARED
from harness.properties.inputs.cases import CaseBuilder
from harness.properties.inputs.drawing import draw_recipes
from harness.properties.reference import Reference
from harness.properties.severity import with_severities
from harness.properties.stage import Stage, stages_of
from harness.properties.user_reference.checks import against_reference
from harness.spec import Capabilities, Case, Feature, Signature
from harness.spec.formula import Formula
from harness.spec.mod import Mod

Convention = Callable[[str, Mapping[str, bool]], Binding | None]


@dataclass(frozen=True)
class Family:
    """A kind of attention: its formula and inputs, its checks, and the references that its mutants edit."""

    name: str
    summary: str
    builder: CaseBuilder
    listed_checks: tuple[Check, ...]  # in the order in which they run
    references: Mapping[str, Reference]  # by flavour
    mutated: tuple[str, ...] = ("numpy",)  # the flavours that mutants edit
    released: Mapping[str, Reference] = field(default_factory=dict)  # frozen copies, for format 1
    shares_mutants: bool = False  # whether those filed under its blocks edit its references too
    stages: tuple[Stage, ...] = ()
    subject_class: str = "harness.calling.local_subject:LocalSubject"
    # Binds a function with well-known argument names. It gets the name, and which arguments are required.
    conventions: tuple[Convention, ...] = ()  # the likeliest first
    own_conventions: Mapping[str, Convention] = field(default_factory=dict)  # by framework; tried first
    for_any_case: Callable[[Subject], Subject] | None = None  # wraps a reference that takes only some
    large_checks: tuple[Check, ...] = ()  # at real sizes. Only `fuzz` runs them, after all the others

    @property
    def formula(self) -> Formula:
        return self.builder.formula

    @property
    def reference_spec(self) -> CallSpec:
        return self.references[self.mutated[0]].spec

    def for_binding(self, binding: Binding) -> "Family":
        """With the binding's own mods, and the options and arrays that only its reference knows."""
        family, signature = self, self.formula.signature
        if mods := {
            key: m for key, m in binding.mods.items() if key in signature.mods and isinstance(m, Mod)
        }:
            signature = replace(signature, mods=signature.mods | mods)
            family = self._with(signature)
            references = {
                flavour: replace(each, spec=replace(each.spec, signature=signature))
                for flavour, each in self.references.items()
            }
            family = replace(family, references=references, stages=stages_of(family.builder))
        return family._with(with_further_names(signature, binding)) if binding.reference else family

    def _with(self, signature: Signature) -> "Family":
        formula = copy(self.formula)
        formula.signature = signature
        return replace(self, builder=replace(self.builder, formula=formula))

    def by_convention(self, code: CodeSummary) -> list[Binding]:
        """Each binding that a function's argument names may stand for."""
        required = {each.name: each.required for each in code.call}
        known = () if code.is_class else (self.own_conventions.get(code.framework), *self.conventions)
        return [found for convention in known if convention and (found := convention(code.name, required))]

    def subject_class_for(self, spec: CallSpec) -> str:
        return "harness.calling.contract_subject:ContractSubject" if spec.contract else self.subject_class

    @cached_property
    def checks(self) -> tuple[Check, ...]:
        """Each is tried only while the blocks that break it are off."""
        checks = []
        for check in self.listed_checks:
            switches = [block.switches() for block in self.formula.blocks if check.id in block.breaks]
            if all(switches):
                joined = {name: is_on for each in switches for name, is_on in each.items()}
                checks.append(check.unless(joined, joined.keys() - self.formula.signature.options.keys()))
        return tuple(checks)

    @property
    def graded(self) -> list[Check]:
        return [check for check in self.checks if check.grading != "off"]

    @property
    def fuzzed(self) -> list[Check]:
        return [check for check in self.checks if check.fuzzing != "off"]

    def checks_for(self, spec: CallSpec, graded: bool, large: bool = False) -> list[Check]:
        """With the severities that the binding sets. Only a contract is graded by a standard of its own."""
        if spec.contract:
            return self.graded if graded else self.fuzzed
        checks = [check for check in self._set_by(spec.binding) if check.fuzzing != "off"]
        return [
            check
            for check in checks
            if (large or not check.inputs.large) and (check.in_assignments or not graded)
        ]

    def waived_by(self, spec: CallSpec) -> list[str]:
        """The ids of the checks that the binding leaves out."""
        return sorted(check.id for check in self._set_by(spec.binding) if check.fuzzing == "off")

    def _set_by(self, binding: Binding) -> list[Check]:
        """Raises BindingError if it names a check that it does not have."""
        listed = (*self.fuzzed, *DECLARED, *self.large_checks)
        possible = (check for check in listed if Feature.CONTRACT not in check.needs)
        asked = [
            check
            for check in possible
            if not check.asked_by
            or check.asked_by in binding.options
            or getattr(binding, check.asked_by, None)
        ]
        if binding.reference:
            is_known = not self.formula.signature.layers or bool(binding.parameters)
            asked = [against_reference(check, self.builder.ordinary, is_known) for check in asked]
        return with_severities(asked, binding.checks)

    def sample(self, check: Check, capabilities: Capabilities, count: int, seed: int = 0) -> list[Case]:
        """Cases for a check, of each kind in turn."""
        recipes = draw_recipes(self.builder, capabilities, check.inputs, count, f"{seed} {check.id}")
        return [self.builder.build(capabilities, check.inputs, recipe) for recipe in recipes]
