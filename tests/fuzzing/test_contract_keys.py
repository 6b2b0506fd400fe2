"""A binding can say a course's contract. Right code passes under it, and each breach is found."""

import re
import shutil
import tomllib

import pytest
from support import FIXTURES, edited, fuzzed, harness, own_causes, reported, write

from harness.base.errors import UsageError
from harness.calling.call_spec import capabilities_of
from harness.calling.messages import Load
from harness.engine.findings import findings_of
from harness.engine.runner import run_checks
from harness.fuzzing.session import open_session
from harness.fuzzing.target import read_target
from harness.grading.assignment import load_assignment
from harness.grading.grader import Grader
from harness.grading.settings import GradingSettings
from harness.properties.checks.values import shapes

COURSES = FIXTURES / "courses"
MAIN = ("formula", "gradients", "optional", "methods", "refuses")


@pytest.fixture
def course(tmp_path):
    """Copies a binding and its code, with edits in either and further lines at the top of the binding."""

    def copy(name, *in_code, binding=(), lines="", file=None):
        shutil.copytree(COURSES, tmp_path, dirs_exist_ok=True)
        text = (COURSES / f"{name}.toml").read_text()
        file = file or tomllib.loads(text)["target"].partition(":")[0]
        write(tmp_path / file, edited((COURSES / file).read_text(), *in_code))
        return write(tmp_path / f"{name}.toml", f"{lines}\n{edited(text, *binding)}")

    return copy


@pytest.fixture
def faults(warm):
    """The checks that go wrong for a reason of their own, on a few cases and with no diagnosis."""

    def run(binding, ids=MAIN, cases=4):
        target = read_target(str(binding))
        with open_session(target, warm=warm) as session:
            runner = session.runner(target.spec)
            checks = [each for each in target.family.checks_for(target.spec, False) if each.id in ids]

            def search(check, attempt):
                return list(map(attempt, target.family.sample(check, runner.capabilities, cases)))

            findings = findings_of(runner, None, list(run_checks(runner, checks, search)), session.locate)
        assert any(check.status != "skipped" for check in findings.checks)
        return {
            c.id: c for c in findings.checks if c.status not in ("passed", "skipped") and not c.blocked_by
        }

    return run


@pytest.fixture
def error_of(warm):
    """What a plain call gives as a grade sees it, where a binding that does not fit ends nothing."""

    def run(binding):
        target = read_target(str(binding))
        with open_session(target, warm=warm) as session:
            worker, family, spec = session.worker, target.family, target.spec
            framework = "torch" if "torch" in binding.name else "numpy"
            subject = worker.subject(Load(target.location, framework, spec, family.subject_class))
            check = shapes.drawing(gradients="yes")
            (case,) = family.sample(check, capabilities_of(spec, family.references["numpy"].framework), 1)
            return subject.run(case).error

    return run


@pytest.mark.parametrize("binding", sorted(COURSES.glob("*.toml")), ids=lambda path: path.stem)
def test_right_code_of_each_shape_passes(faults, binding):
    assert len(binding.read_text().splitlines()) <= 22
    assert faults(binding, (*MAIN, "schedule", "no-stale-state"), cases=3) == {}


@pytest.mark.parametrize(
    ("name", "edit", "check", "says"),
    [
        (
            "torch_class",
            ("if attn_mask is not None:", "if attn_mask.ndim:"),
            "optional",
            "with attn_mask (set to None|left out), the code raised AttributeError",
        ),
        (
            "torch_class",
            ("attn_mask=None", "attn_mask=torch.zeros(1)"),
            "optional",
            "with attn_mask left out",
        ),
        (
            "layer_mha",
            ("padding if attn_mask is None", "None if attn_mask is None"),
            "optional",
            r"with pad_mask\[T, S\] set to None, output",
        ),
        (
            "layer_mha",
            ("raise ValueError", "raise TypeError"),
            "refuses",
            "raises TypeError, and should raise",
        ),
        ("torch_class", ("assert embed_dim % num_heads == 0", ""), "refuses", r"with \(10, 3\) is accepted"),
        ("layer_sdpa", ("@ self.Q, d_V", "@ self.Q, 2 * d_V"), "gradients", "the gradient of values"),
        ("layer_sdpa", ("@ self.Q, d_V", "@ self.Q"), "gradients", r"gradients of \(query, keys, values\)"),
        (
            "adapter_mha",
            ("module(in_features)", "module(in_features.detach())"),
            "gradients",
            "reaches query",
        ),
        ("tinyllm_sdpa", ("weights @ v", "weights.detach() @ v"), "gradients", "no gradient reaches query"),
        ("tinyllm_luong", ("[context, query]", "[query, context]"), "formula", "state"),
        ("tinyllm_decode", ("seen + np.arange", "np.arange"), "formula", "output"),
    ],
)
def test_a_breach_fails_its_own_check(course, faults, name, edit, check, says):
    found = faults(course(name, edit))
    assert list(found) == [check]
    assert found[check].status != "hazard"
    assert re.search(says, found[check].message)


def test_a_method_is_wrong_though_the_whole_is_right(course, faults):
    swaps = ("attention(self, key, query,", "attention(self, query, key,"), ("n(key, query,", "n(query, key,")
    (found,) = faults(course("in_a_model", *swaps)).values()
    assert found.message.startswith("when `attention` is called by itself")


def test_a_gradient_that_is_left_on_an_attribute_is_judged(course, faults):
    binding = course("layer_mha", ("rows.sum(0)", "rows.mean(0)"), file="minigrad/basic.py")
    assert "the gradient of b_o" in faults(binding, ["gradients"])["gradients"].message


def test_a_layer_may_add_to_its_gradients_and_take_its_weights_one_by_one(course, faults):
    adding = ("self.dLdb = rows.sum(0)", 'self.dLdb = getattr(self, "dLdb", 0) + rows.sum(0)')
    nested = ", ".join(f'{n}_proj.init_weights = ["W{n[0]}", "b_{n[0]}"]' for n in ("q", "k", "v", "out"))
    joined = 'init_weights = ["Wq", "b_q", "Wk", "b_k", "Wv", "b_v", "Wo", "b_o"]'
    binding = course("layer_mha", adding, file="minigrad/basic.py", binding=[(joined, nested)])
    assert faults(binding, ["gradients", "no-stale-state"], cases=2) == {}


def test_without_its_keys_the_contract_accuses_right_code(course, warm):
    report = fuzzed(course("adapter_mha", binding=[('gradients = "inputs"', "")]), warm, MAIN, examples=2)
    assert 'should say `gradients = "inputs"`' in own_causes(report)[0].message


def test_results_at_padded_queries_are_judged_unless_the_binding_says_not(course, faults):
    zeroed = (".flatten(2)", ".flatten(2) * (attention_mask[:, 0, 0, :, None] == 0)")
    checks = (*MAIN, "finite-differences", "permutation", "wider-padding", "padding-content")
    assert faults(course("in_a_model", zeroed), checks) == {}
    assert "formula" in faults(course("in_a_model", zeroed, binding=[("unjudged", "judged")]), ["formula"])
    unmasked = (" + attention_mask", "")
    assert "formula" in faults(course("in_a_model", zeroed, unmasked), ["formula"])


def test_what_a_right_module_has_besides_does_not_accuse_it(course, faults):
    extras = """
        self.norm = nn.LayerNorm(embed_dim)
        self.register_buffer("unused", torch.ones(4, 4).tril())
        self.bias = nn.Parameter(torch.ones(4, 4).tril(), requires_grad=False)
        self.key = nn.Linear(embed_dim, embed_dim, bias=False)
        self.drop ="""
    edits = ("\n        self.drop =", extras), ("@ v", "@ v * self.bias[1, 0]")
    either = [('["keep_mask"]', '["keep_mask", "b_q", "b_k"]')]
    assert faults(course("torch_class", *edits, binding=either)) == {}
    with pytest.raises(UsageError, match=r"there is no `key\.bias`"):
        faults(course("torch_class", *edits))


def test_absent_keys_are_the_query(course, faults):
    falls_back = (
        "key = query if key is None else key\n        value = key if value is None else value\n        "
    )
    optional = [('["keep_mask"]', '["keep_mask", "keys", "values"]')]
    right = course("torch_class", ("N, S, E =", f"{falls_back}N, S, E ="), binding=optional)
    assert faults(right, ["optional"]) == {}
    assert faults(course("torch_class", binding=optional))["optional"].message.startswith("with keys ")


@pytest.mark.parametrize(
    ("refusal", "says"),
    [
        ('call = ["keys:B,H,S,D+1"]', None),
        ('call = ["keys=None"], raises = ["TypeError", "AttributeError"]', None),
        ('call = ["pad_mask:B,H,T,S as float"]', "as float is accepted"),
        ('call = ["pad_mask:1,S"], raises = "ValueError"', "is accepted, and should raise ValueError"),
    ],
)
def test_an_argument_to_refuse(course, faults, refusal, says):
    found = faults(course("layer_sdpa", lines=f"refuses = [{{ {refusal} }}]"), ["refuses"], cases=2)
    assert says in found["refuses"].message if says else found == {}


def test_a_refused_stride_is_a_hazard_unless_the_binding_makes_it_an_error(course, faults):
    viewed = ("self.query(query)", "self.query(query.view(N * S, E))")
    for setting, status in (("hazard", "hazard"), ("error", "crashed")):
        binding = course("torch_class", viewed, lines=f'checks = {{ non-contiguous = "{setting}" }}')
        assert faults(binding, ["non-contiguous"])["non-contiguous"].status == status


def test_severities_hold_in_fuzz_and_in_replay(course, tmp_path):
    lines = 'checks = { hazards = "waived", empty-row = "error" }'
    binding = course("layer_sdpa", lines=lines)
    done, report = reported("fuzz", binding, "--examples", 1, "--seed", 0, "--save", tmp_path / "saved")
    (failed,) = (check for check in report["checks"] if check["status"] not in ("passed", "skipped"))
    assert (done.returncode, failed["id"], failed["status"]) == (1, "empty-row", "failed")
    assert {"non-finite-padding", "large-scores"} <= {*report["waived"]} - {c["id"] for c in report["checks"]}
    course("layer_sdpa", lines=lines.replace("error", "waived"))
    replayed = harness("replay", failed["saved"])
    assert (replayed.returncode, "waives `empty-row`" in replayed.stderr) == (2, True)


def test_a_crash_on_unequal_lengths_is_not_for_the_binding_to_hide(course, warm):
    binding = course("torch_class", ("T = value.shape[1]", "T = S"))
    crash = own_causes(fuzzed(binding, warm, ["shapes"], examples=3))[0]
    assert (crash.status, "as many queries as keys" in crash.hint) == ("crashed", True)
    assert "binding" not in crash.message + crash.hint


@pytest.mark.parametrize(
    ("name", "edit", "expected"),
    [
        (
            "torch_class",
            ("class MultiHeadAttention", "class MHA"),
            "MultiHeadAttention(E, H, dropout).forward(",
        ),
        ("torch_class", (", dropout=0.1):", "):"), "MultiHeadAttention(E, H, dropout)"),
        ("torch_class", ("def forward", "def attend"), "forward(query[B, T, E], keys[B, S, E], "),
        ("torch_class", (", attn_mask=None", ", mask=None"), "attn_mask=keep_mask[T, S])"),
        ("torch_class", ("self.proj =", "self.out ="), "a module with query.weight, key.weight"),
        ("layer_mha", ("def init_weights", "def set_weights"), "init_weights(Wq[HD, E], b_q[HD], "),
        (
            "layer_mha",
            ("def backward(self, d_output):\n        d_h", "def backward(self):\n        d_h"),
            "(d_output)",
        ),
    ],
)
def test_code_that_the_binding_does_not_fit_is_told_what_was_expected(course, error_of, name, edit, expected):
    error = error_of(course(name, edit))
    assert error.kind == "binding"
    assert expected in error.message.partition("Expected: ")[2]


def test_an_exception_in_the_constructor_is_the_codes_own(course, error_of):
    error = error_of(
        course("torch_class", ("assert embed_dim % num_heads == 0", "raise NotImplementedError"))
    )
    assert (error.kind, error.types[0], error.stack[-1][2]) == ("raised", "NotImplementedError", "__init__")


def test_a_layers_backward_that_is_not_declared_is_the_bindings_mistake(course, faults):
    binding = course("layer_sdpa", binding=[('{ returns = ["query", "keys", "values"] }', '"backward"')])
    with pytest.raises(UsageError, match=r"does not fit the code: `backward`.*backward = \{ returns"):
        faults(binding)


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ('optional = ["pad_msk"]', "Did you mean `pad_mask`"),
        ('optional = ["query"]', "`query` cannot be left out: the formula needs it"),
        ('constant = ["weights"]', "there is no result `weights`"),
        ('constant = ["query"]', "under `gradients`"),
        ('gradients = ["querry"]', "Did you mean `query`"),
        ('gradients = "nothing"', "`gradients`"),
        ('checks = { empty_row = "waived" }', "Did you mean `empty-row`"),
        ('checks = { empty-row = "off" }', "checks"),
        ('init = ["heads=H", "D"]', "positional arguments before"),
        ('setters = { load = "Wq" }', "a list of arguments"),
        ("refuses = [{ raises = 'ValueError' }]", "needs `init` or `call`"),
        ("refuses = [{ call = ['mask:B,S'] }]", "no argument `mask`"),
        ("refuses = [{ call = ['keys:B,Q'] }]", "`Q` in"),
        ("methods = [{ method = 'scores' }]", "has no result to check"),
        ("backward = { returns = ['key'] }", "Did you mean `keys`"),
        ("backward = { call = ['query'], returns = ['query'] }", "not given `d_context`"),
    ],
)
def test_a_mistake_in_these_keys_is_named(tmp_path, line, says):
    kept = (COURSES / "layer_sdpa.toml").read_text().splitlines()[:4]
    with pytest.raises(UsageError, match=says):
        read_target(str(write(tmp_path / "binding.toml", "\n".join([*kept, line]))))


def test_the_contract_holds_in_a_grade(course, tmp_path, warm):
    binding = course("layer_sdpa", lines='checks = { hazards = "waived" }')
    parts = f'solution = "solution"\n[[parts]]\nname = "sdpa"\nbinding = "{binding.name}"\n'
    assignment = write(tmp_path / "assignment.toml", parts)
    for folder in ("solution", "student"):
        shutil.copytree(COURSES / "minigrad", tmp_path / folder / "minigrad")
    file = tmp_path / "student" / "minigrad" / "attention.py"
    write(file, edited(file.read_text(), ("if mask is not None:", "if mask.any():")))
    with Grader(GradingSettings(load_assignment(assignment), "code"), warm) as grader:
        report = grader.grade(tmp_path / "student")
    assert (report.score, [cause.id for cause in report.code.causes]) == (0.75, ["optional"])
    assert "empty-row" in report.waived
