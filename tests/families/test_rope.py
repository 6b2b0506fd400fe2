import numpy as np
import pytest
from families.diagnosing import diagnosing, statuses
from support import FIXTURES, ROOT, edited, harness, reported, write

from harness.properties.families import load_family
from harness.spec.case import Case
from harness.spec.precision import SINGLE

EXAMPLES = ROOT / "examples"
ROTARIES = FIXTURES / "families" / "rotaries.py"
CHECKS = ("norms", "position-shift", "formula", "gradients", "float64", "new-positions", "half-precision")
STYLES = {
    "complex": """
target = "rotaries.py:Complex"
init = { dim = "D", longest = "max_positions" }
options = { layout = "interleaved" }
call = ["x:B,H,S,D"]
returns = ["rotated:B,H,S,D"]
""",
    "tables": """
target = "rotaries.py:apply_tables"
before = [{ method = "tables", call = ["D", "base", "positions:S"], returns = ["cos", "sin"] }]
call = ["x:B,S,D", "cos", "sin"]
returns = ["rotated:B,S,D"]
""",
    "buffered": """
target = "rotaries.py:Buffered"
init = { dim = "D" }
call = ["x:B,H,S,D", "keys:B,Hkv,S,D", "positions:B,S"]
returns = ["rotated:B,H,S,D", "rotated_keys:B,Hkv,S,D"]
""",
}
FAULTS = [
    ("layout-ignored", "rotary_dim, base, interleaved\n", "rotary_dim, base, False\n"),
    ("tables-paired-differently", "angles.repeat_interleave(2, -1) if self.interleaved else ", ""),
    ("tables-paired-differently", "if self.interleaved:", "if True:"),
    ("rotation-reversed", "+ across *", "- across *"),
    ("half-precision-angles", ".float(), speeds)", ".to(x), speeds.to(x))"),
    ("half-precision-angles", ".float(), speeds)", ".to(x).float(), speeds)"),
    ("half-precision-angles", ".float(), speeds)", ".half(), speeds.half()).float()"),
    ("unrotated-part-misplaced", "[head, tail]", "[tail, head]"),
    ("frequencies-from-full-width", "2) / self.dim)", "2) / x.shape[-1])"),
    ("exponent-halved", "torch.arange(0, self.dim, 2)", "torch.arange(self.dim // 2)"),
    ("base-ignored", "= rotary_dim, base, interleaved", "= rotary_dim, 10000.0, interleaved"),
    ("positions-ignored", "offset, offset + x.shape[1]", "x.shape[1]"),
    ("positions-from-one", "x.shape[1]).float()", "x.shape[1]).add(1.0)"),
]


@pytest.fixture(scope="module")
def diagnosed():
    with diagnosing("rope", EXAMPLES / "sliding_cache.py", CHECKS) as diagnose:

        def edited_example(folder, *edits):
            write(folder / "rotary.toml", (EXAMPLES / "rotary.toml").read_text())
            return diagnose(folder, "rotary.toml", *edits)

        yield edited_example


@pytest.mark.parametrize(("layout", "moved_to"), [("half", 3), ("interleaved", 0)])
def test_the_oracle_on_a_worked_example(layout, moved_to):
    x = np.array([0, 1, 0, 0, 7, 8.0])[None, None, None]
    options = {"layout": layout, "base": 100, "rotary_dim": 4, "offset": 3}
    case = Case({"B": 1, "H": 1, "Hkv": 1, "S": 1, "D": 6}, {"x": x}, options)
    angle, expected = {"half": 0.3, "interleaved": -3}[layout], x.ravel().copy()
    expected[[1, moved_to]] = np.cos(angle), np.sin(angle)
    assert load_family("rope").formula.oracle(case, SINGLE)["rotated"].value.ravel() == pytest.approx(
        expected
    )


def test_the_example_passes(diagnosed, tmp_path):
    assert diagnosed(tmp_path) == ([], [])


@pytest.mark.parametrize(("fault", "find", "replace"), FAULTS)
def test_each_fault_is_found_and_named(diagnosed, tmp_path, fault, find, replace):
    assert diagnosed(tmp_path, (find, replace))[1] == [fault]


def test_angles_that_are_kept_from_an_earlier_call_are_found(diagnosed, tmp_path):
    kept = "angles = vars(self).setdefault(f'table{x.shape[1]}', angles)\n        head, tail ="
    assert diagnosed(tmp_path, ("head, tail =", kept))[0] == ["new-positions"]


def test_other_styles_pass_and_a_cast_buffer_is_no_known_pitfall(tmp_path):
    with diagnosing("rope", ROTARIES, CHECKS) as diagnose:
        found = {
            style: diagnose(tmp_path, write(tmp_path / f"{style}.toml", binding).name)
            for style, binding in STYLES.items()
        }
    assert found == {"complex": ([], []), "tables": ([], []), "buffered": (["half-precision"], [])}


def test_half_precision_angles_fail_and_are_no_mere_hazard(tmp_path):
    source = edited(ROTARIES.read_text(), ("self.speeds.float()", "self.speeds"))
    write(tmp_path / "rotaries.py", source)
    binding = write(tmp_path / "b.toml", 'family = "rope"' + STYLES["buffered"])
    done, report = reported("fuzz", binding, "--seed", 1, cwd=tmp_path)
    assert (done.returncode, statuses(report)["half-precision"]) == (1, "failed")
    assert [pitfall["id"] for pitfall in report["diagnosis"]] == ["half-precision-angles"]


@pytest.mark.parametrize(
    ("option", "complaint"), [("rotary_dim = 3", "must be even"), ("max_positions = 0", "whole number")]
)
def test_an_impossible_option_is_refused(tmp_path, option, complaint):
    write(tmp_path / "same.py", "def same(x):\n    return x\n")
    binding = f'target = "same.py:same"\ncall = ["x:S,D"]\nreturns = ["rotated:S,D"]\n[options]\n{option}\n'
    done = harness("fuzz", write(tmp_path / "b.toml", binding), "--family", "rope", cwd=tmp_path)
    assert done.returncode == 2
    assert complaint in " ".join(done.stderr.split())
