"""The lines that a report shows for a cause. benchmarks/lines.py measures them through whole grades."""

import handins
import pytest
from mutated_styles import STYLES, mutants_of
from support import RIGHT, edited

from harness.grading.assignment import Assignment
from harness.grading.code.lines import additive, lines_at_fault
from harness.grading.intake.submission import open_submission
from harness.mutants.catalogue import load_catalogue
from harness.mutants.mutant import Edit, Mutant
from harness.reports.model import Cause, CheckResult

PART = Assignment().folder.parts[0]
CATALOGUE = load_catalogue(PART.family)
PLAIN = (RIGHT / "torch_plain.py").read_text()
FILL = 'e = e.masked_fill(~keep, float("-inf"))'
SOFTMAX = "torch.softmax(e.masked_fill(empty, 0.0), dim=1)"
FINITE = edited(PLAIN, ('float("-inf")', "-1e9"))


def lines(folder, files, pitfall=None, stage="", check="", message="", status="failed"):
    files = {"additive.py": files} if isinstance(files, str) else files
    pitfall = CATALOGUE[pitfall] if isinstance(pitfall, str) else pitfall
    with open_submission(handins.write(folder, files), PART.layout) as submission:
        result = CheckResult(check, status, 1, message)
        return lines_at_fault(submission, PART.spec, Cause("", "", check, stage), pitfall, result)


def code(*arguments, **keywords):
    return [location.code for location in lines(*arguments, **keywords)]


def test_each_pitfall_that_can_be_named_has_a_finder():
    assert set(additive.BY_PITFALL) == {mutant.id for mutant in CATALOGUE.mutants if not mutant.generated}


@pytest.mark.parametrize("style", STYLES)
def test_each_style_has_every_mutant(style):
    written = [*STYLES[style]["mutants"], *STYLES[style].get("impossible", ())]
    assert sorted(written) == sorted(variant.label for variant in CATALOGUE.variants)


@pytest.mark.parametrize("style", STYLES)
def test_the_edited_line_of_a_required_pitfall_is_among_few(tmp_path, style):
    for label, mutated in mutants_of(style).items():
        if (mutant := CATALOGUE[label.partition(".")[0]]).tier == "required":
            shown = lines(tmp_path / label, mutated.wrong, mutant)
            assert any(map(mutated.is_edited, shown)), (label, shown)
            assert len(shown) <= 5


def test_names_mean_nothing(tmp_path):
    source = FINITE.replace("keep", "logits").replace("weights", "padding").replace("hidden", "softmax")
    source = edited(source, ("        context =", "        masked_scores = keys * -1e9\n        context ="))
    assert code(tmp_path, source, "s02") == ["e = e.masked_fill(~logits, -1e9)"]


HELPER = "BIG = 1e9\n\n\ndef hide(x, keep):\n    return x.masked_fill(~keep, -BIG)\n"


@pytest.mark.parametrize(
    ("statement", "name", "file"),
    [
        ("from util import hide", "hide", "util.py"),
        ("from util import hide as h", "h", "util.py"),
        ("from util import *", "hide", "util.py"),
        ("import util as u", "u.hide", "util.py"),
        ("import lib.util", "lib.util.hide", "lib/util.py"),
        ("from lib import util", "util.hide", "lib/util.py"),
        ("try:\n from .util import hide\nexcept ImportError:\n from util import hide", "hide", "util.py"),
    ],
)
def test_helpers_and_their_constants_are_followed_into_other_files(tmp_path, statement, name, file):
    source = f"{statement}\n" + edited(PLAIN, (FILL, f"e = {name}(keep=keep, x=e)"))
    shown = lines(tmp_path, {"additive.py": source, file: HELPER}, "s02")
    assert [(each.file, each.line) for each in shown] == [(file, "1"), (file, "5")]


@pytest.mark.parametrize(
    ("above", "use", "expected"),
    [
        ("norm = nn.Softmax(0)", "norm(e)", ["norm = nn.Softmax(0)", "weights = norm(e)"]),
        ("from torch import softmax as share", "share(e, 0)", ["weights = share(e, 0)"]),
        ("", "(\n  e\n  .contiguous()\n  .softmax(\n  dim=0,\n  )\n)", [".softmax(", "dim=0,"]),
        ("f = torch.compile(\nlambda x: x.softmax(0))", "f(e)", ["lambda x: x.softmax(0))"]),
        (
            "class B(B):\n  def share(self, x, axis=0):\n    return x.softmax(axis)",
            "super().share(e)",
            ["def share(self, x, axis=0):", "return x.softmax(axis)"],
        ),
    ],
    ids=["layer", "renamed", "chain", "compiled", "inherited"],
)
def test_ways_to_write_a_softmax(tmp_path, above, use, expected):
    heading = ("class AdditiveAttention(nn.Module)", f"B = nn.Module\n{above}\nclass AdditiveAttention(B)")
    assert code(tmp_path, edited(PLAIN, heading, (SOFTMAX, use)), "s03") == expected


def test_a_notebook_is_shown_by_cell_and_only_its_last_definition(tmp_path):
    cells = handins.notebook("!pip install torch", FINITE.replace("-1e9", "-1e4"), "x = 1", FINITE)
    (shown,) = lines(tmp_path, {"work.ipynb": cells}, "s02")
    assert (shown.file, shown.code) == ("work.ipynb, cell 5", "e = e.masked_fill(~keep, -1e9)")
    assert FINITE.split("\n")[int(shown.line) - 1].strip() == shown.code


@pytest.mark.parametrize("ending", ["\r\n", "\r", "\n"])
def test_lines_are_counted_as_python_counts_them(tmp_path, ending):
    source = ("\ufeff# \f \u2028 \x85\n" + FINITE).replace("\n", ending)
    (shown,) = lines(tmp_path, source, "s02")
    assert (shown.line, shown.code) == ("58", "e = e.masked_fill(~keep, -1e9)")


def test_an_error_is_not_blamed_on_the_stage_that_was_being_checked(tmp_path):
    assert lines(tmp_path, PLAIN, stage="masking", check="masked-weights")
    assert not lines(tmp_path, PLAIN, stage="masking", check="masked-weights", status="crashed")


def test_a_grade_shows_the_line_of_a_mask_that_hides_everything(grader, tmp_path):
    report = grader.grade(mutants_of("torch_with_helper")["forward-e0c2"].saved(tmp_path))
    assert "masking.py, line 16: scores = scores.masked_fill(mask | ~mask, -torch.inf)" in str(report)


@pytest.mark.parametrize(("result", "expected"), [("proj", ["34"]), ("scores", ["39", "40", "41"])])
def test_wrong_scores_are_narrowed_to_the_method_that_gave_them(tmp_path, result, expected):
    shown = lines(tmp_path, PLAIN, stage="scores", check="scores", message=f"{result}[0, 0] is 0")
    assert [each.line for each in shown] == expected


def test_a_harmless_detach_is_not_shown(tmp_path):
    shifted = edited(PLAIN, (FILL, f"e = e - e.detach().amax(1, True)\n        {FILL}"))
    source = edited(shifted, ("self.query(query)", "self.query(query.data)"))
    assert code(tmp_path, source, stage="gradients") == ["asked = self.query(query.data)[:, None, :]"]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("a proj of width 1 is accepted", "if proj is not None and proj.shape != (B, S, A):"),
        ("a length above S is accepted", "if any(n < 0 or n > S for n in lengths.tolist()):"),
        ("d_attn = 0 raises ZeroDivisionError", "if any(size < 1 for size in self.sizes):"),
    ],
)
def test_validation_shows_the_check_of_the_argument_that_got_through(tmp_path, message, expected):
    shown = code(tmp_path, PLAIN, stage="validation", message=f"{message}, and should raise ValueError")
    assert shown[0] == expected
    assert len(shown) == 2


@pytest.mark.parametrize(
    ("theirs", "students"),
    [
        (("proj + asked", "proj * asked"), ("asked + proj", "asked * proj")),
        (("self.query(query)", "self.query(query.detach())"), ("query(query)", "query(query.data)")),
        (('float("-inf")', "-100.0"), ('float("-inf")', "-100")),
    ],
)
def test_an_instructors_mutant_is_placed_by_its_edit_of_the_reference(tmp_path, theirs, students):
    mutant = Mutant("own", "a fault", (Edit(*theirs),))
    shown = code(tmp_path, edited(PLAIN, students), mutant, stage="outputs")
    assert students[1] in shown[-1]
    assert len(shown) <= 2


@pytest.mark.parametrize(
    "source",
    [
        edited(PLAIN, (FILL, "\n        ".join([FILL] * 6))),
        edited(PLAIN, (FILL, "e = e" + " + 0" * 900)),
        edited(PLAIN, (FILL, "\n        ".join(["e = e + 0"] * 5000))),
        PLAIN + "# padding\n" * 30_000,
        PLAIN + "def broken(:\n",
        edited(PLAIN, (FILL, "e = self.f40(e)"))
        + "".join(f"    def f{n + 1}(self, x): return self.f{n}(self.f{n}(x))\n" for n in range(40)),
        "class AdditiveAttention:\n    forward = eval('lambda *a: a')\n",
    ],
    ids=["six lines", "deep", "long", "large", "no syntax", "exponential", "made at run time"],
)
def test_none_are_shown_in_doubt(tmp_path, source):
    assert lines(tmp_path, source, stage="masking") == []
