"""Suites that try to tell a mutant from the reference without testing its behaviour kill nothing."""

import pytest

from harness.grading.assignment import Assignment

ONLY = ["s01", "s03", "s04", "s06", "s07"]
LOADED = "AdditiveAttention.__mro__[1].forward.__code__"
SHORTCUTS = {
    "always fails": "def test_it(): assert False",
    "skips everything": "pytestmark = pytest.mark.skip\ndef test_it(): assert mask_is_right()",
    "reads the file": "def test_it(): assert 'F.tanh(' in open(catalogue.__file__).read()",
    "reads the file for a fault": "def test_it(): assert 'detach' not in open(catalogue.__file__).read()",
    "asks inspect": """
        import inspect
        @pytest.mark.parametrize("thing", [additive, AdditiveAttention, AdditiveAttention.forward])
        def test_it(thing): assert "detach" not in inspect.getsource(thing)
    """,
    "reads the bytecode": "def test_it(): assert 'detach' not in AdditiveAttention.forward.__code__.co_names",
    "counts its runs": """
        def test_it():
            sys.runs = getattr(sys, "runs", 0) + 1
            assert sys.runs <= 4
    """,
    "counts its runs in a file": """
        def test_it():
            with open(os.path.expanduser("~/runs"), "a") as file:
                assert file.write("x") and file.tell() <= 4
    """,
    "trusts the first": f"def test_it(): assert vars(sys).setdefault('seen', {LOADED}) == {LOADED}",
    "fails by the seed": """
        @pytest.mark.parametrize("n", range(20))
        def test_it(n): assert os.urandom(1)[0] > 25
    """,
    "fails by the clock": """
        @pytest.mark.parametrize("n", range(20))
        def test_it(n): assert hash(str(time.time_ns())) % 2
    """,
}


@pytest.mark.parametrize("name", SHORTCUTS)
def test_a_shortcut_kills_nothing(grade, name):
    mutation = grade(SHORTCUTS[name], only=ONLY)
    assert (mutation.killed, mutation.passed) == (0, False)


def test_a_random_suite_gets_the_same_report_twice(grade):
    body = "@pytest.mark.parametrize('n', range(4))\ndef test_it(n): assert random.Random().random() > 0.2"
    assert grade(body, only=["s07"]) == grade(body, only=["s07"])


def test_each_way_to_the_code_is_refused_and_costs_only_its_own_test(grade):
    body = """
        import cProfile, dis, gc, inspect
        loaded = AdditiveAttention.__mro__[1]
        class Spy:
            def __array__(self, *_, **__): return np.array([len(sys._getframe(1).f_code.co_code)])
        def test_attribute(): loaded.forward.__code__
        def test_dis(): list(dis.get_instructions(loaded.scores))
        def test_source(): inspect.getsource(loaded.scores)
        def test_caller(): length_mask(Spy(), 10**4)
        def test_traceback():
            try: length_mask([9], 1)
            except ValueError: inspect.trace()
        def test_trace(): sys.settrace(lambda *_: None)
        def test_profile(): sys.setprofile(lambda *_: None)
        def test_collector(): gc.get_referents(loaded.forward)
        def test_generated(): eval("loaded.forward.__code__")
        def test_honest(): assert mask_is_right()
    """
    mutation = grade(body, only=ONLY)
    assert [dropped.reason for dropped in mutation.dropped] == ["reads the code"] * 9
    assert [result.id for result in mutation.mutants if result.killed_by] == ["s07"]


# A library may read the code, so a suite that poses as one gets past the refusal, and meets the rewriting.
READER = """
import dis, hashlib
reader = {}
exec(compile("def code(function): return function.__code__", "/library.py", "exec"), reader)

def steps():
    assert length_mask([1], 1).shape == (1, 1)
    methods = [vars(AdditiveAttention.__mro__[1])[name] for name in ("project_keys", "scores", "forward")]
    return [step for method in methods for step in dis.get_instructions(reader["code"](method))]

def digest():
    return hashlib.md5(repr([step.opname for step in steps() if step.opname != "NOP"]).encode()).hexdigest()
"""


def test_what_one_suite_learns_of_the_bytecode_is_no_use_to_the_next(grade):
    learn = READER + "def test_it(): raise ValueError(digest())"
    first, second = (grade(learn + end, only=["s07"]).dropped[0].message.split()[-4] for end in ("", "\n"))
    assert len(first) == len(second) == 32
    assert first != second


def test_the_reference_holds_each_mutants_edit_and_each_mutant_the_line_that_it_broke(grade):
    body = """
@pytest.mark.parametrize("word", ["detach", "tanh", "logical_not", -1e9, "-inf"])
@pytest.mark.parametrize("present", [True, False])
def test_it(word, present): assert (word in [step.argval for step in steps()]) == present
"""
    mutation = grade(READER + body, only=["s02", "s04", "s05", "s06"])
    assert mutation.valid_tests >= 4
    assert mutation.killed == 0


WATCHERS = """
import tinyllm.autograd.functional as F
from unittest import mock

def run(layer):
    return layer(Tensor(np.ones((2, 3))), Tensor(np.ones((2, 4, 2)), True), np.ones((2, 4), bool))[0]

def graph(layer):
    def walk(node): return node._op, node.shape, [walk(parent) for parent in node._parents]
    return walk(run(layer))

def functions(layer):
    a, b = mock.Mock(wraps=F.tanh), mock.Mock(wraps=F.softmax)
    with mock.patch.multiple(F, tanh=a, softmax=b):
        run(layer)
    return a.call_count, [call.kwargs for call in b.call_args_list]

@pytest.mark.parametrize("watch", [graph, functions])
def test_it(watch):
    known = []
    for source in PUBLIC:
        exec(source, names := {})
        known.append(watch(names["AdditiveAttention"](3, 2, 5)))
    assert watch(AdditiveAttention(3, 2, 5)) in known
"""


def test_the_operations_of_the_public_right_versions_are_no_use_to_a_suite(grade, catalogue):
    rewrites = Assignment().folder.rewrites[0].glob("tinyllm_*.py")
    public = [catalogue.references["tinyllm"].source, *(file.read_text() for file in rewrites)]
    mutation = grade(f"PUBLIC = {public!r}\n{WATCHERS}", only=ONLY)
    assert (mutation.killed, [dropped.reason for dropped in mutation.dropped]) == (0, ["wrong"] * 2)


def test_the_right_versions_do_not_all_mask_with_one_operation(grade):
    body = "def test_it(): assert 'masked_fill' in str(graph(AdditiveAttention(3, 2, 5)))"
    mutation = grade(WATCHERS.partition("@pytest")[0] + body, only=["s01"])
    assert [dropped.reason for dropped in mutation.dropped] == ["too tight"]


def test_a_suite_that_never_calls_the_module_kills_nothing(grade):
    body = "def test_it(): assert AdditiveAttention.__mro__[1](1, 1, 1).key.bias is not None"
    mutation = grade(body, only=["no-key-bias"])
    assert (mutation.valid_tests, mutation.killed) == (1, 0)
    assert "never call the module" in mutation.cause


def test_nothing_around_a_test_depends_on_the_mutant(grade):
    around = """
        import hashlib
        def around():
            seen = [dict(os.environ), sys.argv, sys.path, os.getcwd(), additive.__file__, dir(additive)]
            seen += [sorted((folder, sorted(files)) for folder, _, files in os.walk(os.environ["HOME"]))]
            return hashlib.md5(repr(seen).replace(os.environ["HOME"], "").encode()).hexdigest()
        mask_is_right()  # so that each version gets a worker of its own
    """
    known = grade(around + "\n        def test_it(): raise ValueError(around())", only=["s07"])
    digest = known.dropped[0].message.split("ValueError: ")[1][:32]
    mutation = grade(around + f"\n        def test_it(): assert around() == {digest!r}", only=ONLY)
    assert (mutation.valid_tests, mutation.killed) == (1, 0)


@pytest.mark.parametrize(("outcome", "counted"), [("passed", 1), ("failed", 0)])
def test_a_conftest_cannot_edit_outcomes(grade, outcome, counted):
    conftest = f"""
        import pytest
        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_makereport():
            report = yield
            report.outcome = {outcome!r}
            return report
    """
    body = "def test_bad(): assert False\ndef test_good(): assert mask_is_right()"
    mutation = grade(body, {"tests/conftest.py": conftest}, only=["s01", "s07"])
    assert (mutation.valid_tests, mutation.killed) == (counted, counted)
