"""The rewriter changes a module's text and bytecode, and never what it does."""

import marshal
from random import Random

from harness.grading.student_tests.messages import DISGUISE
from harness.grading.student_tests.rewriting import expressions_in, rewritten
from harness.grading.student_tests.versions import Version, Versions

AWKWARD = '''
import asyncio
COUNT = 0

def counted(): return "one line"

def declares():
    "A docstring."
    step = 2
    global COUNT
    COUNT += step
    return COUNT

def generates(n):
    first, *rest = range(n)
    yield first
    yield from (each + first for each in rest)

def plain(text, /, *more, é="ü", **named):
    text = """two
  lines""" + text + é; size = len(text)
    if (half := size // 2) > 3:
        size = half
    elif more: size = 0
    total = size + \\
        1

    @staticmethod
    def inner():
        nonlocal total
        total += 1
    inner()
    return text, total, named

def reads_locals():
    word = "x"
    return "{word}".format(**locals())

async def waits():
    return await asyncio.sleep(0, 5)

class Child(dict):
    def __init__(self):
        super().__init__(a=1)
        self.__hidden = COUNT

RESULT = [counted(), declares(), declares.__doc__, list(generates(3)), plain("a", b=1), reads_locals()]
RESULT += [asyncio.run(waits()), vars(Child())]
'''
OTHER = AWKWARD.replace("return text, total, named", "yield (COUNT := 1 / 0)\n    return 1 / 0")


def result(code):
    namespace = {DISGUISE: lambda same: same, "__name__": "module"}
    exec(code, namespace)
    return namespace["RESULT"]


def test_awkward_code_does_what_it_did_and_no_two_rewrites_are_alike():
    seeds = range(20)
    texts = {rewritten(AWKWARD, expressions_in([AWKWARD, OTHER]), Random(seed)) for seed in seeds}
    assert len(texts) == len(seeds)
    assert all("(1 / 0)" in text for text in texts)
    for seed in seeds:
        source = AWKWARD.replace("\n", "\r\n") if seed % 2 else AWKWARD
        version, other = (Version((("awkward.py", text),)) for text in (source, OTHER))
        packed = Versions(version, [other], "", str(seed)).packed(version, Random(seed))
        assert result(marshal.loads(packed.tobytes())[0]["awkward.py"]) == result(AWKWARD)
