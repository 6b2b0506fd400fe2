"""Reads TARGET, which is `file.py`, `file.py:Name`, `module:Name` or a binding file. It runs no target."""

import re
from dataclasses import dataclass
from pathlib import Path

from msgspec import structs

from harness.base.errors import UsageError
from harness.base.text import read_text
from harness.base.toml_file import read_toml
from harness.calling.binding import FORMAT, Binding
from harness.calling.call_spec import CallSpec
from harness.calling.errors import BindingError
from harness.calling.loading import CodeLocation
from harness.calling.mod_tracing import with_traced_mods
from harness.calling.parsing import parse_binding
from harness.grading.assignment_folder import reference_part
from harness.properties.families import load_family
from harness.properties.family import Family

WITH_A_REFERENCE = "sdpa"  # the family of code that has a reference and no binding
_DOTTED = re.compile(r"[^\W\d]\w*(\.\w+)*")


@dataclass(frozen=True)
class Target:
    """The code to fuzz, with its family, and its binding if it has one."""

    shown: str
    family: Family
    location: CodeLocation
    name: str  # of the class or function; may be empty
    spec: CallSpec | None
    absolute: str  # the same target, from any folder
    reference: "Target | None" = None  # the user's own, which is called by the same binding


def read_target(text: str, family_name: str | None = None, reference: str | None = None) -> Target:
    """`reference` takes the place of the binding's."""
    path = Path(text)
    if not _is_binding(path):
        family = load_family(family_name or (WITH_A_REFERENCE if reference else None))
        where, name, absolute = _code_at(text, Path.cwd(), family, "")
        return Target(text, family, where, name, None, absolute, _reference(reference, Path.cwd(), family))
    binding = read_toml(path, Binding, FORMAT)
    if binding.confirm:
        guesses = "".join(f"\n  - {guess}" for guess in binding.confirm)
        raise UsageError(
            f"{path} is still a draft. A wrong guess here can make wrong code pass, so check each "
            f"against the code's documentation, then delete `confirm`:{guesses}"
        )
    if family_name and binding.family not in ("", family_name):
        raise UsageError(
            f"{path} is a binding for `{binding.family}`, not `{family_name}`. Leave out --family."
        )
    home = Path.cwd() if reference else path.resolve().parent
    binding = structs.replace(binding, reference=reference or binding.reference)
    try:
        binding = with_traced_mods(binding, path.resolve().parent)
        family = load_family(binding.family or family_name).for_binding(binding)
        spec = parse_binding(binding, family.formula.signature)
        family.checks_for(spec, graded=False)
    except (BindingError, UsageError) as error:
        raise UsageError(f"The binding {path} is wrong: {error}") from None
    where, name, _ = _code_at(binding.target, path.resolve().parent, family, f"{path}: `target`: ")
    if not name:
        raise UsageError(
            f'{path}: `target` must name a class or function, as in "{binding.target}:Attention".'
        )
    truth = _reference(binding.reference, home, family, spec)
    return Target(text, family, where, name, spec, str(path.resolve()), truth)


def _reference(text: str | None, base: Path, family: Family, spec: CallSpec | None = None) -> Target | None:
    if not text:
        return None
    if _is_binding(base / text):
        raise UsageError(
            f"The reference is called like the target, so name its code, not the binding {text}."
        )
    where, name, absolute = _code_at(text, base, family, "The reference ")
    return Target(text, family, where, name, spec, absolute)


def _is_binding(path: Path) -> bool:
    if path.suffix.lower() == ".toml":
        return True
    renamed = path.suffix.lower() != ".py" and path.is_file()
    return renamed and re.search(r"^\s*target\s*=", read_text(path), re.MULTILINE) is not None


def _code_at(text: str, base: Path, family: Family, context: str) -> tuple[CodeLocation, str, str]:
    home, _, name = text.strip().rpartition(":")
    if not home or not _DOTTED.fullmatch(name):
        home, name = text.strip(), ""
    file = base / Path(home.replace("\\", "/")).expanduser()
    suffix = f":{name}" if name else ""
    if file.is_file():
        return _where_is(file.resolve(), family), name, f"{file.resolve()}{suffix}"
    if _DOTTED.fullmatch(home) and name and not home.endswith(".py"):
        return CodeLocation(home, path=_with_cwd(base)), name, text
    state = "is a folder" if file.is_dir() else "does not exist"
    raise UsageError(
        f"{context}{file} {state}. A target is file.py, file.py:Name, module:Name or a binding file."
    )


def _where_is(file: Path, family: Family) -> CodeLocation:
    """A file inside a package is imported as part of it, so that its relative imports work."""
    root = file.parent
    while (root / "__init__.py").is_file():
        root = root.parent
    assigned = reference_part(family.name)
    if assigned and (parts := assigned.layout.course_folder.parts) == file.parent.parts[-len(parts) :]:
        root = file.parents[len(parts)]
    module = ".".join(file.relative_to(root).with_suffix("").parts)
    if root == file.parent or not _DOTTED.fullmatch(module) or module.startswith("harness."):
        return CodeLocation(file=str(file), path=_with_cwd(file.parent))
    return CodeLocation(module.removesuffix(".__init__"), path=_with_cwd(root))


def _with_cwd(folder: Path) -> tuple[str, ...]:
    return tuple(dict.fromkeys([str(folder), str(Path.cwd())]))
