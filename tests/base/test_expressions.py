import pytest

from harness.base.errors import UsageError
from harness.base.expressions import evaluate, names_in

SCOPE = {"D": 16, "G": 2, "window": None, "layout": "half"}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("2 * max(1, D // 4)", 8),
        ("1 / sqrt(D)", 0.25),
        ("window and window - 1", None),
        ("layout == 'half'", True),
        ("(D, [G] * 2, {'a': -1e9})", (16, [2, 2], {"a": -1e9})),
        ("[2**n for n in (G, 3)]", [4, 8]),
        ("'max'", "max"),
        (" D ", 16),
    ],
)
def test_an_expression_gives_its_value(text, value):
    assert evaluate(text, SCOPE) == value


@pytest.mark.parametrize(
    "text", ["max", "min", "sqrt", "min-max", "list", "two words", "", "torch.float32", "D.__class__"]
)
def test_other_text_stands_for_itself(text):
    assert evaluate(text, SCOPE) == text


@pytest.mark.parametrize("text", ["D / 0", "sqrt(-D)", "window - 1", "(D, G)[2]", "lambda: 1"])
def test_an_expression_without_a_value_is_the_users_error(text):
    with pytest.raises(UsageError, match="cannot be worked out"):
        evaluate(text, SCOPE)


def test_a_function_is_a_name_only_where_it_is_not_called():
    assert (names_in("max(S, 2)"), names_in("max"), names_in("a b")) == ({"S"}, {"max"}, None)
