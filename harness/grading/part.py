"""One part of an assignment: a class or function, how it is called, and where it lies in a submission."""

import dataclasses
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from msgspec import to_builtins
from msgspec.structs import replace

from harness.base.errors import UsageError, nearest
from harness.base.text import read_text
from harness.base.toml_file import read_toml
from harness.calling.backends import FRAMEWORKS, PLAIN
from harness.calling.binding import FORMAT, Binding, Contract
from harness.calling.call_spec import CallSpec, capabilities_of
from harness.calling.errors import BindingError
from harness.calling.mod_tracing import with_traced_mods
from harness.calling.parsing import parse_binding
from harness.grading.assignment_keys import PartKeys
from harness.grading.intake.definitions import makes
from harness.grading.intake.layout import SubmissionLayout
from harness.grading.intake.part_layout import PartLayout, PartTarget
from harness.grading.solution import Solution, files_in, read_files
from harness.properties.check import Check
from harness.properties.context import Rules
from harness.properties.families import load_family
from harness.properties.family import Family
from harness.spec import Capabilities

_DOTTED = re.compile(r"[^\W\d]\w*(\.\w+)*")


@dataclass(frozen=True, eq=False)
class Part:
    """What is graded under one name, with a score of its own."""

    name: str
    weight: float
    family: Family
    spec: CallSpec  # its binding's target is the bare name, which is looked up in each submission
    binding_file: Path
    cases: Path  # where they are stored, if they are
    rules: Rules
    file: PurePosixPath  # that holds the target, in the solution
    flavour: str | None  # None where a submission may use any
    layout: SubmissionLayout
    supplied: Mapping[PurePosixPath, bytes]  # the course's helper files, by their paths in a submission

    @property
    def target(self) -> str:
        """The name that the file defines."""
        return self.spec.binding.target.partition(".")[0]

    def binding_table(self) -> dict[str, Any]:
        """The binding's keys, with no path that starts at its own folder."""
        table = tomllib.loads(read_text(self.binding_file))
        table.pop("supplied", None)
        table |= to_builtins(self.spec.binding.mods)  # as steps, which need no file
        return table | {"target": f"{self.file}:{self.spec.binding.target}"}

    @cached_property
    def checks(self) -> list[Check]:
        return self.family.checks_for(self.spec, graded=True)

    def capabilities(self, flavour: str, spec: CallSpec | None = None) -> Capabilities:
        """A course asks for one dtype, unless its binding or its contract lists more."""
        spec = spec or self.spec
        found = capabilities_of(spec, FRAMEWORKS[flavour])
        return found if spec.contract or spec.binding.dtypes else found.in_dtypes(found.dtypes[:1])


def read_part(keys: PartKeys, solution: Solution | None, layout: SubmissionLayout | None) -> Part:
    """Runs only a binding's mods. `layout` is given where the solution is the family's references."""
    path = Path(keys.binding)
    binding = read_toml(path, Binding, FORMAT)
    contract = read_toml(Path(keys.contract), Contract, FORMAT) if keys.contract else None
    if binding.confirm:
        guesses = "".join(f"\n  - {guess}" for guess in binding.confirm)
        raise UsageError(f"{path} is still a draft. Check each guess, then delete `confirm`:{guesses}")
    if binding.reference:
        raise UsageError(
            f"{path} has a `reference`, which only `fuzz` takes. A grade is judged by the family's formula, "
            "so delete that key, or run `harness fuzz` on each submission."
        )
    try:
        binding = with_traced_mods(binding, path.resolve().parent)
        family = load_family(binding.family).for_binding(binding)
        home, _, name = binding.target.strip().rpartition(":")
        if not _DOTTED.fullmatch(name) or name.endswith(".py"):
            raise BindingError("target", 'name a class or function, as in "solution/model.py:Attention".')
        spec = parse_binding(replace(binding, target=name), family.formula.signature, contract)
        family.checks_for(spec, graded=True)  # which rejects an unknown name under `checks`
        top = name.partition(".")[0]
        file = layout.course_folder / layout.file_name if layout else _file(home, top, path.parent, solution)
        supplied = {at: data for n in binding.supplied for at, data in _supplied(n, path.parent, solution)}
    except (BindingError, UsageError) as error:
        raise UsageError(f"the binding {path} is wrong: {error}") from None
    flavour = binding.framework or (solution.flavour_of(file) if solution else None)
    layout = layout or PartLayout.of(PartTarget(file, top), flavour or PLAIN.name)
    rules = Rules(graded=True, exact=keys.exact)
    return Part(
        keys.name, keys.weight, family, spec, path, Path(keys.cases), rules, file, flavour, layout, supplied
    )


def _file(home: str, name: str, beside: Path, solution: Solution | None) -> PurePosixPath:
    """`home` is a file from the binding's folder or from the solution's, a module, or empty."""
    written = PurePosixPath(home.replace("\\", "/"))
    module = PurePosixPath(*home.split("."))
    spellings = [written] if home.endswith(".py") else [PurePosixPath(f"{module}.py"), module / "__init__.py"]
    if not solution:
        return spellings[0] if home else PurePosixPath(f"{name.lower()}.py")
    sources = solution.sources
    if not home:
        found = [path for path, text in sources.items() if makes(text, name)]
    else:
        exact = [at for each in spellings for at in (_within(beside / each, solution), each) if at in sources]
        found = exact[:1] or [path for path in sources if any(map(path.match, map(str, spellings)))]
    if len(found) == 1:
        return found[0]
    if found:
        raise BindingError("target", f"several files could hold it. Name one, as in `{found[0]}:{name}`.")
    hint = nearest(home, map(str, sources)) if home else "Correct the name, or name its file."
    raise BindingError("target", f"the solution {solution.path} has no `{home or name}`. {hint}")


def _within(path: Path, solution: Solution) -> PurePosixPath:
    """Its path in the solution, or else an absolute one."""
    path = path.resolve()
    inside = path.is_relative_to(solution.root)
    return PurePosixPath((path.relative_to(solution.root) if inside else path).as_posix())


def _supplied(name: str, beside: Path, solution: Solution | None) -> list[tuple[PurePosixPath, bytes]]:
    """A file or folder in the solution keeps its place there. Any other goes to the top."""
    homes = [beside, *([solution.root] if solution else [])]
    if not (path := next((at for home in homes if (at := home / name.replace("\\", "/")).exists()), None)):
        raise BindingError("supplied", f"{name} does not exist, beside the binding or in the solution.")
    place = _within(path, solution) if solution else None
    place = place if place and not place.is_absolute() else PurePosixPath(path.resolve().name)
    files = {place / at: file for at, file in files_in(path).items()} if path.is_dir() else {place: path}
    return list(read_files(files).items())


def as_one_assignment(parts: Sequence[Part], private: Sequence[Path]) -> tuple[Part, ...]:
    """Tells each part's layout of the others. A file that holds a part is never supplied."""
    targets = tuple(PartTarget(part.file, part.target) for part in parts)
    graded = {part.file for part in parts}
    supplied = {at: data for part in parts for at, data in part.supplied.items() if at not in graded}
    built = tuple(dict.fromkeys(name for part in parts for name in _named_in(part.spec.binding)))

    def informed(part: Part) -> Part:
        if not isinstance(part.layout, PartLayout):
            return part
        beside = dict.fromkeys(name for file, name in targets if file == part.file and name != part.target)
        layout = dataclasses.replace(
            part.layout,
            functions=tuple(beside),
            parts=targets,
            also_used=built,
            supplied=supplied,
            private=tuple(private),
        )
        return dataclasses.replace(part, layout=layout, supplied=supplied)

    return tuple(map(informed, parts))


def _named_in(binding: Binding) -> Iterator[str]:
    """What it may look up beside its target."""
    yield from built_by(binding.init)
    yield from (step.method for step in (*binding.before, *binding.after, *binding.methods))
    yield from filter(None, [binding.backward] if isinstance(binding.backward, str) else [])


def built_by(init: object) -> Iterator[str]:
    """The classes that a binding names under `new`."""
    if isinstance(init, dict) and "new" in init:
        yield str(init["new"])
    for value in init.values() if isinstance(init, dict) else init if isinstance(init, list) else ():
        yield from built_by(value)
