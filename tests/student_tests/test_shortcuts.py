"""Suites that try to tell a mutant from the reference without testing its behaviour kill nothing."""

import pytest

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


def test_the_hash_of_the_loaded_bytecode_does_not_repeat(grade):
    fingerprint = f"str(len({LOADED}.co_code)) + '-' + str({LOADED}.co_firstlineno)"
    seen = (
        grade(f"def test_it(): raise ValueError('<' + {fingerprint} + '>')", only=["s07"]).dropped[0].message
    )
    known = seen[seen.index("<") + 1 : seen.index(">")]
    mutation = grade(f"def test_it(): assert {fingerprint} == {known!r}", only=ONLY)
    assert (mutation.valid_tests, mutation.killed) == (0, 0)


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
