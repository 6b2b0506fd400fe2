"""`harness bind`. The code may be wrong, so whatever a guess could turn into a pass is left to confirm."""

import re
from collections.abc import Iterator

import msgspec

from harness.base.errors import UsageError
from harness.calling.binding import Binding
from harness.calling.describing import Definition
from harness.calling.messages import Describe
from harness.fuzzing.drafting.fitting import Draft, fitted
from harness.fuzzing.drafting.guess import Guess
from harness.fuzzing.drafting.roles import UNKNOWN, is_mask, mask_by_name
from harness.fuzzing.drafting.search import Progress, is_titled, likely_forms
from harness.fuzzing.drafting.slots import Interface
from harness.fuzzing.drafting.trials import Trials
from harness.fuzzing.drafting.writing import binding_text
from harness.fuzzing.session import Session
from harness.properties.families import family_names, load_family

_POLARITIES = {"keep_mask", "pad_mask"}


def draft_binding(session: Session, target: str, any_family: bool = False) -> str:
    """`target` is how the binding names the code. Without `any_family`, it is of the session's family."""
    interface = Interface(_described(session))
    titled = [name for name in family_names() if is_titled(interface, name)]
    known = None if any_family else _by_convention(session, session.target.family.name)
    draft = None if known else _best(session, interface, titled if any_family else None)
    family = draft.guess.form.family if draft else session.target.family.name
    if draft and draft.progress < Progress.SHAPES and any_family and titled:
        family = titled[0]
    if known := known or _by_convention(session, family if draft or not titled else titled[0]):
        doubts = [
            f"convention: the code is guessed to follow that of `{known.family}` in full, masks included"
        ]
        binding = known
    else:
        draft = draft or _placeholder(interface, titled[0] if any_family and titled else family)
        # These spare other people's code, and would only hide faults in this.
        guess = _as_named(draft.guess).having(gradients="all", padded_queries="judged")
        binding, doubts = guess.binding(), list(_doubts(draft))
    if any_family and not (draft and draft.fits):
        doubts.insert(0, f"family: `{binding.family}` is a guess. Name another with --family")
    return binding_text(
        msgspec.structs.replace(binding, target=f"{target}:{session.code.name}", confirm=doubts)
    )


def _described(session: Session) -> Definition:
    reply, _ = session.worker.ask(Describe(session.target.location, [session.code.name]))
    if reply.error:
        raise UsageError(f"Cannot load {session.target.shown}: {session.explained(reply.error)}")
    return reply.definitions[0]


def _by_convention(session: Session, family: str) -> Binding | None:
    return session.by_convention(load_family(family))


def _best(session: Session, interface: Interface, titled: list[str] | None) -> Draft | None:
    """`titled` are the families that the code's name suggests; None if the family was given."""
    trials = Trials(session.worker, session.target.location, interface.definition.framework)
    if titled is None:
        return fitted(trials, interface, likely_forms(interface, session.target.family.name))
    forms = likely_forms(interface) + [form for name in titled for form in likely_forms(interface, name)]
    draft = fitted(trials, interface, list(dict.fromkeys(forms)))
    if titled and draft and not draft.fits and draft.guess.form.family not in titled:
        named = fitted(trials, interface, likely_forms(interface, titled[0]))
        draft = named if named and named.progress >= draft.progress else draft
    return draft


def _placeholder(interface: Interface, family: str) -> Draft:
    if not (forms := likely_forms(interface, family)):
        raise UsageError(f"No draft is made for `{family}`. Start from the binding on that family's page.")
    required = [slot for slot in interface.slots if slot.required]
    guess = Guess(interface, forms[0], dict.fromkeys(required, UNKNOWN))
    return Draft(guess, Progress.FORM)


def _as_named(guess: Guess) -> Guess:
    """An inverted mask behaves just as one of the other polarity does, so behaviour alone cannot decide."""
    for slot, entry in guess.entries.items():
        name, _, axes = entry.partition(":")
        is_documented = re.search(
            r"\b(True|False|zeros?|ones)\b|[^\w,] ?[01] (for|where|means|at)", slot.notes
        )
        if {name, mask_by_name(slot)} == _POLARITIES and not is_documented:
            guess = guess.given([slot], [f"{mask_by_name(slot)}:{axes}"]).having(optional=[])
    return guess


def _doubts(draft: Draft) -> Iterator[str]:
    guess, written = draft.guess, _as_named(draft.guess).entries
    for slot, entry in ((slot, entry) for slot, entry in guess.entries.items() if is_mask(entry)):
        seen, said = entry.partition(":")[0], written[slot].partition(":")[0]
        conflict = f", by its name, and the code uses it as a {seen}: correct one of them" * (seen != said)
        yield (
            f"mask polarity: `{slot.name}` is guessed to be a {said}{conflict}. keep_mask is True where a "
            "position may be read, pad_mask is True on padding, and additive_mask is added to the scores"
        )
    how = {
        Progress.NUMBERS: "give the formula's numbers, as a wrong guess may for wrong code",
        Progress.SHAPES: "fit the shapes of a trial call, whose numbers are not the formula's",
    }.get(draft.progress, "are placeholders, since no trial call ran")
    yield f"layout: the arguments and axes in `call` and `returns` {how}"
    if UNKNOWN in guess.entries.values():
        yield "init, call: replace each ? with a size, a value or an array"
    elif guess.binding().init:
        yield "init: which argument is which size is guessed from names and shapes"
    if options := load_family(guess.form.family).formula.signature.options:
        fixed = f"{', '.join(guess.options)} is as the code behaves; " * bool(guess.options)
        rest = ", ".join(name for name in options if name not in guess.options)
        yield f"options: {fixed}the defaults are assumed of {rest}; set any other under [options]"
    if guess.parameters and not draft.fits:
        yield "parameters: they are matched by shape and name, which cannot tell apart two of one shape"
    yield from draft.oddities()
    if unpassed := ", ".join(f"`{name}`" for name in draft.unpassed):
        yield f"call: nothing is passed for {unpassed}; add a cache or an offset yourself"
