"""Finds the terms of the contract that the code keeps: optional arguments, setters and gradients."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations, product

from harness.calling.binding import LayerBackward, Step
from harness.fuzzing.drafting.guess import Guess
from harness.fuzzing.drafting.names import likeness
from harness.fuzzing.drafting.parameter_maps import bias_for
from harness.fuzzing.drafting.roles import DEFAULT, is_mask
from harness.fuzzing.drafting.slots import SETTER
from harness.fuzzing.drafting.trials import Trials
from harness.properties.families import load_family
from harness.spec import QUERIES, SOURCE, WEIGHTS, Gradient

_BACKWARD = "backward"
_RESET = re.compile(r"(reset|clear)(_\w*cache)?")
_LONGEST_BY_HAND = 24


def with_terms(trials: Trials, guess: Guess) -> Guess:
    guess = _with_optional(trials, _with_layer_setters(trials, _with_state_method(trials, guess)))
    if guess.form.family in ("cache", "decode"):
        resets = [Step(name) for name in guess.interface.definition.methods if _RESET.fullmatch(name)]
        guess = guess.having(before=resets[:1])
    if (trial := trials.parsed(guess)) and trial.has_padded_queries:
        guess = _if_parsed(trials, guess, padded_queries="unjudged")
    return _with_autograd(trials, guess) if trials.framework.autograd else _with_backward(trials, guess)


def _if_parsed(trials: Trials, guess: Guess, **keys: object) -> Guess:
    return guess.having(**keys) if trials.parsed(guess.having(**keys)) else guess


def _with_optional(trials: Trials, guess: Guess) -> Guess:
    """A default of None is a promise, whether or not this code keeps it."""
    passed = [
        (s, e) for s, e in guess.entries.items() if is_mask(e) or e.startswith(("positions:", "b_", "b:"))
    ]
    needed = {entry.partition(":")[0] for slot, entry in passed if slot.default != "None"}
    names = [name for _, entry in passed if (name := entry.partition(":")[0]) not in needed]
    for slot, entry in guess.entries.items():
        if slot.default == "None" and entry.startswith(("keys:", "values:")):
            is_the_familys_default = trials.matched(guess.given([slot], [DEFAULT]), masked=False)[1]
            names += [entry.partition(":")[0]] * bool(is_the_familys_default)
    return _if_parsed(trials, guess, optional=list(dict.fromkeys(names))) if names else guess


def _with_state_method(trials: Trials, guess: Guess) -> Guess:
    """Luong's attentional state may come from a second method, which takes the context and the query."""
    states = [
        entry for entry in guess.form.results if entry.startswith("state:") and entry not in guess.returns
    ]
    for state, method, call in product(
        states, guess.interface.definition.methods, permutations(["context", "query"])
    ):
        after = Step(method, [guess.form.arrays[0] if name == "query" else name for name in call], [state])
        candidate, agreeing = trials.matched(guess.having(after=[after]), masked=True)
        if "state" in agreeing:
            return candidate
    return guess


def _with_layer_setters(trials: Trials, guess: Guess) -> Guess:
    """Where each layer has a setter, others may keep its weights under any names."""
    signature = load_family(guess.form.family).formula.signature
    for method in re.findall(rf"def ({SETTER.pattern})\(", guess.interface.text)[:1]:
        setters = {}
        for name in guess.form.layers:
            path = guess.parameters.get(name, "")
            axes = f":{','.join(reversed(signature.axes(name)))}" * path.endswith(".T")
            biases = [bias for bias in [bias_for(signature, name)] if bias in guess.parameters]
            setters[f"{path.removesuffix('.T').rpartition('.')[0]}.{method}"] = [name + axes, *biases]
        candidate = replace(guess, parameters={}, places=guess.parameters).having(setters=setters)
        if (
            setters
            and trials.matched(candidate, masked=True)[1] >= trials.matched(guess, masked=True)[1] > set()
        ):
            return candidate
    return guess


def _right_gradients(trials: Trials, guess: Guess) -> set[str] | None:
    """None if the backward pass does not run."""
    if not (trial := trials.parsed(guess)):
        return None
    case = trial.case(gradients=True)
    if (seen := trials.run(trial, case)).error:
        return None
    return {key.of for key in trial.agreeing(case, seen) if isinstance(key, Gradient)}


def _with_autograd(trials: Trials, guess: Guess) -> Guess:
    parameters = load_family(guess.form.family).formula.signature.parameters
    if any(entry.partition(":")[0] in parameters for entry in guess.entries.values()):
        guess = guess.having(gradients="inputs")  # right code may copy the weights that it is given
    if len(guess.returns) > 1 and any(entry.startswith(f"{WEIGHTS}:") for entry in guess.returns):
        detached = guess.having(constant=[WEIGHTS])
        if (_right_gradients(trials, detached) or set()) > (_right_gradients(trials, guess) or set()):
            return detached
    return guess


def _with_backward(trials: Trials, guess: Guess) -> Guess:
    """A backward pass that runs is bound even if its numbers are wrong, for the checks to report."""
    if _BACKWARD not in guess.interface.definition.methods or not (trial := trials.parsed(guess)):
        return guess
    if _right_gradients(trials, by_name := guess.having(backward=_BACKWARD)):
        return by_name
    if sum(each.required for each in guess.interface.definition.methods[_BACKWARD]) < len(trial.spec.outputs):
        guess = guess.having(constant=[WEIGHTS])
    inputs = [e.name for e in trial.spec.arrays if e.name in trial.spec.signature.inputs]
    orders = [LayerBackward(returns=list(order)) for order in permutations(inputs)]
    right = [len(_right_gradients(trials, guess.having(backward=each)) or ()) for each in orders]
    backward = orders[right.index(max(right))]
    for name in (name for name in trial.spec.signature.parameters if name in trial.spec.given):
        running = []
        for place in _gradient_places(guess, name):
            tried = LayerBackward(returns=backward.returns, attributes={name: place})
            if (found := _right_gradients(trials, guess.having(backward=tried))) is not None:
                running.append(place)
                if name in found:
                    backward.attributes[name] = place
                    break
        else:
            if running and re.search(r"\bd|grad", running[0]):
                backward.attributes[name] = running[0]
    # Students often write the softmax's backward pass as loops over a Jacobian.
    free = [
        axis
        for axis in (SOURCE, QUERIES)
        if axis in trial.spec.signature.roles and axis not in trial.spec.fixed
    ]
    limits = {
        axis: f"min({axis}, {_LONGEST_BY_HAND})" for axis in free if WEIGHTS in trial.spec.signature.outputs
    }
    return replace(guess, ties={**guess.ties, **limits}).having(backward=backward)


def _gradient_places(guess: Guess, name: str) -> Iterator[str]:
    """The attributes that some backward method sets, on the parameter's layer or else on any."""
    text = guess.interface.text
    bodies = re.findall(rf"(?s)def {_BACKWARD}\(.*?(?=\n\s*def |\nclass |\Z)", text)
    assigned = [n for body in bodies for line in re.findall(r"(?m)^([^=\n]*)=", body) for n in _own(line)]
    if path := {**guess.places, **guess.parameters}.get(name):
        layers = [re.sub(r"\[.*|\.T$", "", path).rpartition(".")[0]]
    else:
        weight = name.replace("b_", "W")
        layers = sorted(
            ["", *_own(guess.interface.definition.sources[0].text)], key=lambda n: -likeness(weight, n)
        )
    for layer in dict.fromkeys(layers):
        for attribute in dict.fromkeys(assigned):
            yield f"{layer}.{attribute}".removeprefix(".")


def _own(line: str) -> list[str]:
    return re.findall(r"self\.(\w+)", line)
