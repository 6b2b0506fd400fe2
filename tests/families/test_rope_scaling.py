"""RoPE's scalings and mRoPE. test_transformers.py holds their oracle against that library's."""

import pytest
from support import FIXTURES, edited, fuzzed, reported, statuses, write

from harness import UsageError

SOURCE = (FIXTURES / "families" / "long_context.py").read_text()
BINDINGS = {
    "rope": """
target = "long_context.py:rotate"
call = ["x:B,H,S,D", "positions:B,S", "base", "rope_scaling"]
returns = ["rotated:B,H,S,D"]
[options]
""",
    "mha": """
target = "long_context.py:Layer"
init = { width = "E", heads = "H", base = "base", config = "rope_scaling" }
sizes = { E = "H * D" }
call = ["query:B,T,E", "positions:B,S"]
returns = ["output:B,T,E"]
parameters = { Wq = "qkv.weight[:E]", Wk = "qkv.weight[E:2*E]", Wv = "qkv.weight[2*E:]", Wo = "out.weight" }
[options]
causal = true
rope = "half"
""",
    "decode": """
target = "long_context.py:decoder"
call = ["query:B,H,S,D", "keys:B,H,S,D", "values:B,H,S,D", "positions:B,S", "past", "base", "rope_scaling"]
returns = ["context:B,H,S,D", "past"]
[options]
rope = "half"
""",
}
STRETCHED = "factor = 4.0, original_max_position_embeddings = 128"
TABLES = {
    "linear": 'rope_type = "linear", factor = 4.0',
    "dynamic": f'rope_type = "dynamic", {STRETCHED}',
    "yarn": f'rope_type = "yarn", {STRETCHED}',
    "llama3": f'rope_type = "llama3", {STRETCHED}, low_freq_factor = 1.0, high_freq_factor = 4.0',
    "longrope": f'rope_type = "longrope", {STRETCHED}, short_factor = [1.0, 1.5], long_factor = [2.0, 5.0]',
    "mrope": "mrope_section = [2, 3, 1]",
}
TURNED = "torch.cat([a * cos - b * sin, b * cos + a * sin], -1)"
LENGTH = "int(positions.max()) + 1"
FAULTS = [
    ("linear", "factor-multiplies", ('speeds / config["factor"]', 'speeds * config["factor"]')),
    ("dynamic", "ntk-exponent-wrong", (" ** (dim / (dim - 2))", "")),
    ("dynamic", "ntk-growth-wrong", (' - config["factor"] + 1', "")),
    ("yarn", "magnitude-missing", ("0.1 * math.log(factor) + 1", "1")),
    (
        "yarn",
        "yarn-ramp-reversed",
        ("    return speeds / factor *", "    slowed = 1 - slowed\n    return speeds / factor *"),
    ),
    ("llama3", "wavelength-without-two-pi", ("2 * math.pi / speeds", "1 / speeds")),
    ("longrope", "longrope-never-switches", ('"long_factor" if length > trained else ', "")),
    ("longrope", "scaling-length-off-by-one", (LENGTH, "int(positions.max())")),
    ("mrope", "mrope-one-position", ("run[n]", "run[0]")),
    ("mrope", "mrope-axes-swapped", ("run[n]", "run[-n]")),
]


def bound(folder, family, kind, *edits):
    write(folder / "long_context.py", edited(SOURCE, *edits))
    text = BINDINGS[family].replace("positions:", "positions:3,") if kind == "mrope" else BINDINGS[family]
    return write(folder / "b.toml", f'family = "{family}"{text}rope_scaling = {{ {TABLES.get(kind, kind)} }}')


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("family", BINDINGS)
@pytest.mark.sweep(keep=2)
def test_right_code_passes(family, kind, warm, tmp_path):
    report = fuzzed(bound(tmp_path, family, kind), warm, examples=8)
    assert report.passed, str(report)
    assert {statuses(report)[check] for check in ("formula", "gradients")} == {"passed"}


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault[1])
@pytest.mark.parametrize("family", BINDINGS)
@pytest.mark.sweep(keep=1)
def test_each_pitfall_is_found_and_named(family, fault, warm, tmp_path):
    kind, name, *edits = fault
    report = fuzzed(bound(tmp_path, family, kind, *edits), warm, ["formula", "rescaled-cache"])
    assert (report.passed, [pitfall.id for pitfall in report.diagnosis]) == (False, [name])


def test_yarns_magnitude_is_allowed_for_once(warm, tmp_path):
    assert statuses(fuzzed(bound(tmp_path, "rope", "yarn"), warm, ["norms"])) == {"norms": "passed"}
    twice = bound(tmp_path, "rope", "yarn", (TURNED, f"magnitude * {TURNED}"))
    done, report = reported("fuzz", twice, "--examples", 8, "--seed", 1, cwd=tmp_path)
    assert (done.returncode, [pitfall["id"] for pitfall in report["diagnosis"]]) == (1, ["magnitude-twice"])
    assert "FAILED norms" in done.stdout


@pytest.mark.parametrize(
    ("edits", "status"),
    [
        ([], "passed"),
        ([(LENGTH, "x.shape[2]")], "failed"),
        (
            [
                ("    q, k = rotate(q, positions, *rope), rotate(k, positions, *rope)\n", ""),
                (
                    "attention(q, k, v), (k, v)",
                    "attention(rotate(q, positions, *rope), "
                    "rotate(k, torch.arange(k.shape[2])[None], *rope), v), (k, v)",
                ),
            ],
            "passed",
        ),
    ],
    ids=["keys kept", "length of the call", "keys turned again"],
)
@pytest.mark.sweep(keep=2)
def test_a_cache_that_outgrows_the_trained_length(edits, status, warm, tmp_path):
    report = fuzzed(bound(tmp_path, "decode", "dynamic", *edits), warm, ["rescaled-cache"], examples=10)
    assert statuses(report) == {"rescaled-cache": status}


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ('rope_type = "yam", factor = 2.0', "yarn"),
        ('rope_type = "yarn", factor = 2.0', "yarn needs `original_max_position_embeddings`"),
        ("factor = 2.0", "no `rope_type`"),
        ('rope_type = "linear", factor = -1.0', "factor"),
        (TABLES["longrope"].replace("[2.0, 5.0]", "[2.0]"), "one number for each pair"),
    ],
)
def test_a_bad_table_is_explained(table, complaint, warm, tmp_path):
    with pytest.raises(UsageError, match=complaint):
        fuzzed(bound(tmp_path, "rope", table), warm, ["formula"])
