"""Finds the parts in a solution: the classes and functions that give some family's numbers."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from harness.authoring.drafting.sources import SolutionFiles
from harness.base.errors import UsageError
from harness.base.saving import save
from harness.calling.describing import Definition
from harness.calling.loading import CodeLocation
from harness.calling.messages import Describe
from harness.calling.subject import CodeError
from harness.engine.causes import cause_of
from harness.engine.remote_subject import SubjectWorker
from harness.fuzzing.drafting.fitting import Draft, fitted
from harness.fuzzing.drafting.forms import FORMS
from harness.fuzzing.drafting.names import TITLES, words_of
from harness.fuzzing.drafting.search import Progress, is_titled, likely_forms
from harness.fuzzing.drafting.slots import Interface
from harness.fuzzing.drafting.trials import Trials
from harness.fuzzing.session import LIMITS
from harness.grading.solution import Solution
from harness.sandbox.ending import WorkerEnded
from harness.sandbox.server import Server

_HELPERS = re.compile(r"\b(utils?|utilities|helpers?|common|config|base|support|provided|given|tools)\b")
_ADAPTERS = re.compile(r"\badapters?\b")
_CONFIG_CLASS = re.compile(r"(?m)^class \w*(Config|Args)\b")
_SIGNS = re.compile("|".join({form.evidence for form in FORMS}), re.IGNORECASE)
_TITLES = re.compile(rf"\b(?:attention|{'|'.join(TITLES.values())})\b")


@dataclass(frozen=True, eq=False)
class FoundPart:
    """A class or a function of the solution, with the draft of its binding."""

    file: PurePosixPath
    draft: Draft
    uses: frozenset[tuple[PurePosixPath, str]]  # the definitions that it refers to, by file and name
    config_files: list[PurePosixPath]  # that define its config's class, which it need not import

    @property
    def files(self) -> list[PurePosixPath]:
        return [self.file, *self.config_files]

    @property
    def target(self) -> str:
        return self.draft.guess.interface.definition.name

    @property
    def is_class(self) -> bool:
        return self.draft.guess.interface.definition.is_class

    @property
    def is_adapter(self) -> bool:
        """A function that only hands on to code of the student's own design."""
        return self.target.startswith("run_") or (
            not self.is_class and bool(_ADAPTERS.search(words_of(self.file.stem)))
        )

    @property
    def family(self) -> str:
        return self.draft.guess.form.family


@dataclass
class Survey:
    """What a solution holds."""

    parts: list[FoundPart] = field(default_factory=list)  # each after those that it uses
    left_out: dict[str, str] = field(default_factory=dict)  # why, by name
    supplied: list[PurePosixPath] = field(default_factory=list)  # imported files that students do not write


def survey(sources: SolutionFiles, server: Server) -> Survey:
    """The code runs on a copy, so that whatever it writes goes there."""
    with tempfile.TemporaryDirectory(prefix="harness-draft-") as temporary:
        root = Path(temporary).resolve()
        for name, text in sources.texts.items():
            save(root / name, text)
        with SubjectWorker(server, LIMITS, confined=False, budgeted=False) as worker:
            return _Surveyor(sources, root, worker).survey()


class _Surveyor:
    def __init__(self, sources: SolutionFiles, root: Path, worker: SubjectWorker) -> None:
        self._sources, self._root, self._worker = sources, root, worker
        self._solution = Solution(root, {name: text.encode() for name, text in sources.texts.items()})
        self._found = Survey()

    def survey(self) -> Survey:
        files = self._files_with_parts()
        for file in self._sources.asked:  # so that a config's class is found, even if no part imports it
            if file not in files and _CONFIG_CLASS.search(self._sources.texts[file]):
                with suppress(UsageError):
                    self._definitions(file)
        parts = [part for file in files for part in self._parts_in(file, is_only=len(files) == 1)]
        parts = self._assigned(parts)
        named = {(part.file, part.target) for part in parts}
        self._found.parts = sorted(parts, key=lambda part: len(part.uses & named))
        self._found.supplied = self._supplied(parts)
        return self._found

    def _assigned(self, parts: list[FoundPart]) -> list[FoundPart]:
        """Less those that students are not asked for."""
        modules = {(part.file, part.target) for part in parts if part.draft.guess.form.layers[2:]}
        for wrapper in [
            part for part in parts if part.is_class and not part.draft.fits and part.uses & modules
        ]:
            parts.remove(wrapper)  # it has attention's weights, but only because it holds that part
            self._found.left_out[wrapper.target] = ""
        if adapters := [part for part in parts if part.is_adapter]:
            self._found.left_out |= {
                p.target: "The adapters are the contract." for p in parts if p not in adapters
            }
            parts = adapters
        for helper in [part for part in parts if self._is_helper(part.file, parts)]:
            parts.remove(helper)
        return parts

    def _files_with_parts(self) -> list[PurePosixPath]:
        """A file of adapters is the whole contract. A file that is named as a helper is the course's."""
        sources, asked = self._sources, self._sources.asked
        if adapters := [file for file in asked if _ADAPTERS.search(words_of(file.stem))]:
            return adapters
        likely = [f for f in asked if _SIGNS.search(sources.texts[f]) or _has_titles(sources.texts[f])]
        return [file for file in likely if not _HELPERS.search(words_of(file.stem))] or likely or asked[:1]

    def _is_helper(self, file: PurePosixPath, parts: list[FoundPart]) -> bool:
        """A loose file of small functions, which attention imports, is more often given than assigned."""
        held = [part for part in parts if part.file == file]
        users = [part.file for part in parts if part.draft.guess.form.is_attention]
        is_small = file not in users and not any(part.is_class or part.family in file.stem for part in held)
        return is_small and not file.parts[1:] and file in self._sources.imported_by(users).files

    def _parts_in(self, file: PurePosixPath, is_only: bool) -> Iterator[FoundPart]:
        try:
            definitions = self._definitions(file)
        except UsageError as error:
            if is_only or _has_titles(self._sources.texts[file]):
                raise
            self._found.left_out[str(file)] = str(error)
            return
        for definition in definitions:
            if part := self._part(file, definition):
                yield part
            else:
                self._found.left_out[definition.name] = ""

    def _location(self, file: PurePosixPath) -> CodeLocation:
        roots = [self._root, *(self._root / each for each in self._sources.imported_by([file]).roots)]
        path, module = tuple(dict.fromkeys(map(str, roots))), file.with_suffix("").parts
        if module[1:] and all(part.isidentifier() for part in module):
            return CodeLocation(".".join(module).removesuffix(".__init__"), path=path, start_in=path[0])
        return CodeLocation(file=str(self._root / file), path=path, start_in=path[0])

    def _definitions(self, file: PurePosixPath) -> list[Definition]:
        failure: CodeError | WorkerEnded | None
        try:
            reply, _ = self._worker.ask(
                Describe(self._location(file), framework=self._solution.flavour_of(file))
            )
            failure = reply.error
        except WorkerEnded as ended:
            failure = ended
        if failure:
            own = [
                (Path(name), line) for name, line, _ in failure.stack if Path(name).is_relative_to(self._root)
            ]
            where = "".join(f", at {name.relative_to(self._root)}, line {line}" for name, line in own[-1:])
            raise UsageError(f"Cannot import {file}: {cause_of(failure)[0]}{where}.")
        return reply.definitions

    def _part(self, file: PurePosixPath, definition: Definition) -> FoundPart | None:
        if definition.is_class and not definition.method:
            return None
        interface = Interface(definition, "\n".join(self._sources.texts.values()))
        trials = Trials(self._worker, self._location(file), definition.framework)
        draft = fitted(trials, interface, likely_forms(interface))
        if not draft or not (draft.fits or _is_meant_as_one(draft)):
            return None
        own = [(Path(each.file), each.name) for each in definition.sources[1:]]
        uses = frozenset((PurePosixPath(at.relative_to(self._root).as_posix()), name) for at, name in own)
        homes = (new.rpartition(":")[0].replace(".", "/") for new in interface.configs.values())
        configs = [at for home in homes if (at := PurePosixPath(f"{home}.py")) in self._sources.texts]
        return FoundPart(file, draft, uses, configs)

    def _supplied(self, parts: list[FoundPart]) -> list[PurePosixPath]:
        """Students get these, so none may hold the work that a part hands on to it."""
        own = {part.file for part in parts}
        private = own | {file for part in parts for file in self._doing_the_work_of(part, own)}
        if private != own:  # a package that students write has helpers of their own
            packages = {file.parts[0] for file in private - own if file.parts[1:]}
            private |= {file for file in self._sources.texts if file.parts[0] in packages}
        imported = self._sources.imported_by([file for part in parts for file in part.files]).files
        return [file for file in imported if file not in private and file.name != "__init__.py"]

    def _doing_the_work_of(self, part: FoundPart, own: set[PurePosixPath]) -> Iterator[PurePosixPath]:
        for file in {file for file, _ in part.uses} - own:
            used = [each for each in self._definitions(file) if (file, each.name) in part.uses]
            others = filter(None, (self._part(file, definition) for definition in used))
            if part.is_adapter or any(
                other.family == part.family or other.draft.guess.form.is_attention for other in others
            ):
                yield file


def _has_titles(text: str) -> bool:
    return any(_TITLES.search(words_of(name)) for name in re.findall(r"(?m)^(?:class|def)\s+(\w+)", text))


def _is_meant_as_one(draft: Draft) -> bool:
    """Of code that gives no family's numbers: whether it is a part with a bug, and not something else."""
    guess, form = draft.guess, draft.guess.form
    if not draft.was_built:
        return form.is_attention and is_titled(guess.interface, form.family)
    if draft.progress < (Progress.CALL if form.is_attention else Progress.SHAPES):
        return False
    has_its_weights = len(form.layers) >= 3  # nothing else has just these
    return has_its_weights or (is_titled(guess.interface, form.family) and guess.is_as_named)
