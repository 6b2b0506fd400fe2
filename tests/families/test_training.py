from math import comb

import pytest
from families.diagnosing import diagnosing, statuses
from support import FIXTURES, edited, harness, reported, write

from harness.properties.chance import FALSE_ALARM, too_few, too_many
from harness.properties.checks.training import TRAINING

CODE = FIXTURES / "families"
CHECKS = ("deterministic", *(check.id for check in TRAINING))
BLOCK = """
target = "dropping.py:Block"
train = true
init = { width = "E", heads = "H", p = "dropout" }
sizes = { E = "H * D" }
call = ["query:B,T,E", "keys:B,S,E", "keep_mask:T,S"]
returns = ["output:B,T,E"]
parameters = { Wq = "q.weight", Wk = "k.weight", Wv = "v.weight", Wo = "out.weight", b_o = "out.bias" }
"""
ARRAYS = '"query:B,H,T,D", "keys:B,H,S,D", "values:B,H,S,Dv"'
HEADS = 'family = "sdpa"\ntrain = true\nreturns = ["context:B,H,T,Dv"]\n'
LAYER = f"""{HEADS}target = "dropping_by_hand.py:Layer"
init = {{ p = "dropout" }}
call = [{ARRAYS}]
backward = "backward"
"""
TILED = f"""{HEADS}target = "dropping_by_hand.py:tiled"
call = [{ARRAYS}, "dropout", "seed"]
backward = "tiled_backward"
"""
WEIGHTS = ('["output:B,T,E"]', '["output:B,T,E", "weights:B,H,T,S"]')
ON_OUTPUT = ('p = "dropout"', 'p = "dropout", last_p = "dropout"')
DROP = "used = self.drop(weights)"
NO_DROP = (DROP, "used = weights")


def option(text):
    return "train = true", f"train = true\noptions = {{ {text} }}"


def by_hand(keep, scale="/ (1 - p)"):
    return DROP, f"p = self.drop.p; used = weights * ({keep}) {scale} if self.training and p else weights"


def diagnoser(family, file, binding):
    with diagnosing(family, CODE / file, CHECKS, count=3) as diagnosed:

        def run(folder, *edits, bound=(), binding=binding, dtypes=()):
            return diagnosed(
                folder, write(folder / "bound.toml", edited(binding, *bound)), *edits, dtypes=dtypes
            )

        yield run


@pytest.fixture(scope="module")
def block():
    yield from diagnoser("mha", "dropping.py", BLOCK)


@pytest.fixture(scope="module")
def layer():
    yield from diagnoser("sdpa", "dropping_by_hand.py", LAYER)


RIGHT = {
    "weights before dropout": ([], [WEIGHTS]),
    "weights after dropout": ([(", weights\n", ", used\n")], [WEIGHTS]),
    "on the output too": ([], [ON_OUTPUT]),
    "and declared": ([], [ON_OUTPUT, option("output_dropout = true")]),
    "at a rate of its own": ([], [('p = "dropout"', 'p = "dropout", last_p = 0.1')]),
    "a fixed rate": ([], [('p = "dropout"', "p = 0.1"), option("dropout = 0.1")]),
    "narrow heads": ([], [ON_OUTPUT, ('E = "H * D"', "E = 8, H = 4, D = 2")]),
    "heads of one channel": ([], [ON_OUTPUT, ('E = "H * D"', "E = 2, H = 2, D = 1")]),
    "no parameter map": ([], [ON_OUTPUT, ("parameters =", "# ")]),
}


@pytest.mark.parametrize("form", RIGHT)
def test_a_right_module_passes(block, tmp_path, form):
    edits, bound = RIGHT[form]
    assert block(tmp_path, *edits, bound=bound) == ([], [])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_function_is_given_a_rate_only_in_training(block, tmp_path, dtype):
    binding = (
        f'{HEADS}target = "dropping.py:fused"\ncall = [{ARRAYS}, "dropout"]\noptions = {{ causal = true }}'
    )
    with diagnosing("sdpa", CODE / "dropping.py", CHECKS, count=3) as diagnosed:
        assert diagnosed(tmp_path, write(tmp_path / "bound.toml", binding), dtypes=(dtype,)) == ([], [])


MODULE_FAULTS = {
    "dropout-missing": [("read = used @", "read = weights @")],
    "dropout-before-softmax": [NO_DROP, ("scores.softmax(3)", "self.drop(scores).softmax(3)")],
    "dropout-before-softmax, and the mask": [
        NO_DROP,
        ("scores.masked_fill", "self.drop(scores).masked_fill"),
    ],
    "dropout-on-output": [NO_DROP, ("return self.last_drop(", "return self.drop(")],
    "dropout-not-on-weights": [NO_DROP, ("used @ v", "self.drop(used @ v)")],
    "dropout-twice": [("used @ v", "self.drop(used) @ v")],
    "dropout-rate-fixed": [("nn.Dropout(p)", "nn.Dropout(0.1)")],
    "dropout-keep-inverted": [by_hand("torch.rand_like(weights) < p")],
    "dropout-not-scaled": [by_hand("torch.rand_like(weights) > p", "")],
    "dropout-mask-shared": [by_hand("torch.rand_like(weights[:, :1]) > p")],
    "dropout-same-each-call": [(DROP, f"torch.manual_seed(231); {DROP}")],
}


@pytest.mark.parametrize("fault", MODULE_FAULTS)
def test_a_fault_of_a_module_is_named(block, tmp_path, fault):
    assert block(tmp_path, *MODULE_FAULTS[fault])[1] == [fault.partition(",")[0]]


@pytest.mark.parametrize("fault", ["dropout-not-scaled", "dropout-keep-inverted"])
def test_dropout_on_the_output_hides_no_fault(block, tmp_path, fault):
    assert block(tmp_path, *MODULE_FAULTS[fault], bound=[ON_OUTPUT])[1] == [fault]


@pytest.mark.parametrize(
    "bound", [[option("output_dropout = true")], [ON_OUTPUT, option("output_dropout = 0")]]
)
def test_what_is_declared_of_the_output_is_demanded(block, tmp_path, bound):
    assert block(tmp_path, bound=bound)[0][0] == "dropout"


def test_missing_dropout_is_a_further_cause_beside_a_fault_of_eval_mode(tmp_path):
    edits = NO_DROP, ("math.sqrt(q.size(3))", "q.size(3)")
    with diagnosing("mha", CODE / "dropping.py", ("formula", *CHECKS), count=3, graded=True) as diagnosed:
        found = diagnosed(tmp_path, write(tmp_path / "bound.toml", BLOCK), *edits)
    assert found == (["formula", "dropout"], ["scale-by-width", "dropout-missing"])


def test_returned_weights_with_a_mask_of_their_own_fail(block, tmp_path):
    assert block(tmp_path, (", weights\n", ", self.drop(weights)\n"), bound=[WEIGHTS])[0] == ["dropout"]


def test_without_a_parameter_map_missing_dropout_still_fails(block, tmp_path):
    assert block(tmp_path, NO_DROP, bound=[("parameters =", "# ")])[0] == ["dropout-random"]


@pytest.mark.parametrize("name", ["Layer", "WithoutModes"])
def test_a_right_numpy_layer_passes(layer, tmp_path, name):
    assert layer(tmp_path, bound=[("Layer", name)]) == ([], [])


BACKWARD_FAULTS = {
    "dv-without-dropout": ("(weights * mask).mT", "weights.mT"),
    "dweights-without-dropout": ("v.mT * mask", "v.mT"),
    "backward-dropout-not-scaled": ("v, self.mask,", "v, self.mask > 0,"),
    "backward-mask-differs-in-later-tiles": (
        "        return gradients(",
        "        self.mask[..., 64:] = self.mask[..., :63:-1]\n        return gradients(",
    ),
    "backward-draws-another-mask": (
        "        return gradients(",
        "        self.forward(q, k, v)\n        return gradients(",
    ),
}


@pytest.mark.parametrize("fault", BACKWARD_FAULTS)
def test_a_fault_of_the_backward_pass_is_named(layer, tmp_path, fault):
    assert layer(tmp_path, BACKWARD_FAULTS[fault]) == (["dropout-gradients"], [fault])


def test_masks_that_go_wrong_only_past_the_first_tile_fail(layer, tmp_path):
    assert layer(tmp_path, binding=TILED) == ([], [])
    assert layer(tmp_path / "backward", ("seed, 0)", "seed, 1)"), binding=TILED)[0] == ["dropout-gradients"]
    assert layer(tmp_path / "repeated", ("at and at + first_tile", "0"), binding=TILED)[0] == ["dropout-rate"]


def fuzzed(folder, binding, file="dropping_by_hand.py"):
    write(folder / file, (CODE / file).read_text())
    return reported("fuzz", write(folder / "bound.toml", binding), "--seed", 1, "--examples", 6, cwd=folder)


def test_tinyllm_code_is_given_its_mode_and_a_generator(tmp_path):
    binding = f'{HEADS}target = "dropping_tinyllm.py:attend"\ncall = [{ARRAYS}, "dropout", "training", "rng"]'
    done, report = fuzzed(tmp_path, binding, "dropping_tinyllm.py")
    assert done.returncode == 0, done.stdout
    assert {statuses(report)[check.id] for check in TRAINING} == {"passed"}


def test_a_seed_that_the_binding_fixes_is_only_a_hazard(tmp_path):
    done, report = fuzzed(tmp_path, edited(TILED, ('"seed"', '"seed=3"')))
    assert (done.returncode, statuses(report)["dropout-random"]) == (0, "hazard")


def test_without_the_key_the_report_says_that_training_mode_was_not_run(tmp_path):
    done, report = fuzzed(tmp_path, edited(TILED, ("train = true\n", "")))
    assert done.returncode == 0, done.stdout
    assert any(line.startswith("training mode") for line in report["not_tested"])


@pytest.mark.parametrize(
    ("edit", "advice"),
    [
        (('"dropout"', "0.1"), "options = { dropout = 0.1 }"),
        (option("dropout = [0.1, 1.0]"), "1.0 is no rate"),
        (option("dropout = 0.0"), "above 0"),
    ],
)
def test_training_without_a_usable_rate_is_refused(tmp_path, edit, advice):
    write(tmp_path / "dropping_by_hand.py", "")
    done = harness("fuzz", write(tmp_path / "bound.toml", edited(LAYER, edit)))
    assert done.returncode == 2
    assert advice in " ".join(done.stderr.split())


@pytest.mark.parametrize("probability", [0.01, 0.25, 0.7])
@pytest.mark.parametrize("tries", [5, 130, 900])
def test_the_exact_chance_of_a_false_alarm_is_within_the_bound(tries, probability):
    chances = [comb(tries, n) * probability**n * (1 - probability) ** (tries - n) for n in range(tries + 1)]
    for alarm in (too_few, too_many):
        assert sum(p for n, p in enumerate(chances) if alarm(n, tries, probability)) <= FALSE_ALARM
    assert too_few(0, tries, probability) == (chances[0] < FALSE_ALARM)
