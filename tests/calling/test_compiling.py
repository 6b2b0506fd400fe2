import pytest

from harness.calling.compiling import run_source

SOURCES = {
    "nested": "def result():\n    n = 3\n\n    def inner():\n        return n\n\n    return inner()\n",
    "decorated": "class A:\n    @staticmethod\n    def f(\n    ):\n        return 3\nresult = A.f\n",
    "a comment at the margin": "def result():\n    n = 3\n# why\n    return n\n",
    "a text at the margin": 'def result():\n    return len("""\nx\n""")\n',
    "super": "class A(int):\n    def f(self):\n        return super().__abs__()\nresult = A(-3).f\n",
    "no last line end": "def result():\n    n = 3\n    return n",
}


@pytest.mark.parametrize("name", SOURCES)
def test_a_text_means_what_it_would_as_a_whole(name):
    namespace = {}
    run_source(SOURCES[name], namespace)
    assert namespace["result"]() == 3
