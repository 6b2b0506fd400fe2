"""`harness scan` on files and folders, its reports, and its errors."""

import json
import runpy
import sys
from xml.etree import ElementTree

import pytest
from support import FIXTURES, edited, own_causes, reported, statuses, write
from support import harness as run

import harness
from harness.scanning.target import load_target

SOURCE = (FIXTURES / "scanned_models.py").read_text()
TINY = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 4}


def config(folder, **keys):
    return write(folder / "config.json", json.dumps(keys)).parent


def test_the_command_reports_saves_and_replays(tmp_path):
    file = write(tmp_path / "model.py", SOURCE + "print('PASSED')\n")
    options = ["--junit", "scan.xml", "--waive", "formula=known, see a=b"]
    done, report = reported("scan", "model.py:leaking_gpt", *options, cwd=tmp_path)
    assert (done.returncode, "PASSED" in done.stdout) == (1, False)
    assert [layer["status"] for layer in report["layers"]] == ["passed", "failed", "passed"]
    [check] = [each for each in report["checks"] if "saved" in each]
    assert check["example"]["sizes"] == {"rows": 1, "tokens": 2}
    cases = {case.get("name"): case for case in ElementTree.parse(tmp_path / "scan.xml").iter("testcase")}
    assert [each.tag for each in cases["blocks.1.attn"]] == ["failure"]
    assert cases["formula"][0].get("message") == "waived: known, see a=b"
    assert run("replay", check["saved"], "--pytest", "test_it.py", cwd=tmp_path).returncode == 1
    write(file, edited(SOURCE, ('("", "sees-next", "")', '("", "", "")')))
    runpy.run_path(str(tmp_path / "test_it.py"))["test_causality"]()


@pytest.mark.filterwarnings("ignore:.*quantiz")
@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("import absent_package", "ModuleNotFoundError.*line 2"),
        ("raise SystemExit(0)", "exits"),
        ("def made(): pass", "Did you mean `made`"),
        ("def make(size): pass", "needs arguments"),
        ("def make(): return 3", "must give a torch.nn.Module"),
        ("def make(): return nn.Linear(2, 2), (nn.Linear(3, 3).weight,)", "on its example inputs"),
        ("def make(): return nn.Bilinear(2, 3, 4)", "Give example inputs"),
        ("def make(): return nn.Linear(2, 2, device='meta')", "meta device"),
        ("def make(): nn.Linear(2, 2)", "returns nothing"),
        ("def make(): return 3, nn.Linear(2, 2)", r"gives `\(int, Linear\)`"),
        ("def make(): return nn.LazyLinear(2)", "Call it once"),
        ("import torch\n@torch.inference_mode()\ndef make(): return nn.Linear(2, 2)", "Build it outside"),
        (
            "import torch\ndef make(): return torch.ao.nn.quantized.dynamic.Linear(2, 2)",
            "before it is quantised",
        ),
        ("class make(nn.Module):\n def forward(self, x): raise SystemExit(0)", "The model exits"),
    ],
)
def test_bad_code_gets_the_cause_and_the_fix(tmp_path, code, said):
    file = write(tmp_path / "model.py", f"from torch import nn\n{code}\n")
    with pytest.raises(harness.UsageError, match=said):
        harness.scan(f"{file}:make")


@pytest.mark.parametrize(
    ("target", "waive", "said"),
    [
        ("some/model", {}, "nothing is fetched"),
        (FIXTURES, {}, "no config.json"),
        (FIXTURES, {"causal": "why"}, "Did you mean `causality`"),
        (FIXTURES, {"rows": " "}, "has no reason"),
    ],
)
def test_bad_arguments(target, waive, said):
    with pytest.raises(harness.UsageError, match=said):
        harness.scan(target, waive=waive)


def test_a_huge_config_is_shrunk_and_keeps_each_kind_of_layer(tmp_path):
    kinds = ["sliding_attention"] * 499 + ["full_attention"]
    sizes = {"hidden_size": 2**16, "num_hidden_layers": 500, "vocab_size": 10**7, "layer_types": kinds}
    report = harness.scan(config(tmp_path, model_type="gemma3_text", **sizes))
    assert set(statuses(report).values()) == {"passed"}
    assert ["window 4" in layer.formula for layer in report.layers] == [True, True, False]
    assert "num_hidden_layers 500 to 3" in report.notes[0]


def test_the_window_that_the_library_gets_wrong_is_kept_and_found(tmp_path):
    report = harness.scan(config(tmp_path, model_type="mistral", sliding_window=1))
    assert own_causes(report)[0].id == "cache-steps"


@pytest.mark.sweep(keep=1)
@pytest.mark.parametrize("kind", ["cvt", "hiera", "moonshine", "jetmoe", "cpmant"])
def test_a_design_of_its_own_is_not_accused(kind, tmp_path):
    """Stages with their own heads or wiring, a mask of audio, experts for queries, a token for a mask."""
    report = harness.scan(config(tmp_path, model_type=kind))
    assert report.passed, str(report)
    assert kind != "cvt" or "stages.2.layers.{0-9}." in str(report)


def test_a_folders_weights_are_scanned_at_their_own_size(tmp_path):
    import transformers

    transformers.BertForMaskedLM(transformers.BertConfig(**TINY, num_hidden_layers=2)).save_pretrained(
        tmp_path
    )
    report = harness.scan(tmp_path)
    assert (report.passed, len(report.layers), statuses(report)["causality"]) == (True, 2, "skipped")
    assert not any("random weights" in note for note in report.notes)


@pytest.mark.parametrize(
    ("stack", "name", "value"),
    [("decoder", "is_decoder", False), ("encoder", "relative_attention_max_distance", 20)],
)
def test_wrong_buckets_are_laid_at_the_layer_that_holds_the_table(stack, name, value):
    import transformers

    model = transformers.T5Model(transformers.T5Config(d_model=32, d_kv=4, d_ff=32, num_layers=2))
    path = f"{stack}.block.0.layer.0.SelfAttention"
    setattr(model.get_submodule(path), name, value)
    [check] = own_causes(harness.scan(model))
    assert (check.id, check.layers, "bucket" in check.message) == ("formula", [path], True)


def test_a_back_end_that_drops_the_mask_in_one_layer_fails():
    import transformers

    model = transformers.BertModel(transformers.BertConfig(**TINY, num_hidden_layers=2))

    def drop(layer, args, kwargs):
        return args, kwargs | (
            {"attention_mask": None} if layer.config._attn_implementation == "eager" else {}
        )

    model.encoder.layer[1].attention.self.register_forward_pre_hook(drop, with_kwargs=True)
    [check] = own_causes(harness.scan(model))
    assert (check.id, check.layers) == ("backends", ["encoder.layer.1.attention.self"])
    assert model.config._attn_implementation == "sdpa"


def test_a_folders_own_code_does_not_run_unasked(tmp_path):
    write(tmp_path / "own.py", f"open({str(tmp_path / 'ran')!r}, 'w')")
    config(tmp_path, model_type="own", auto_map={"AutoConfig": "own.Config"})
    with pytest.raises(harness.UsageError, match="--trust-remote-code"):
        harness.scan(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("files", "line"),
    [
        ((), "from .parts_a import gpt"),
        ((), "from net_b.parts_b import gpt"),
        (("__init__.py",), "from parts_c import gpt"),
    ],
)
def test_a_model_finds_its_neighbours_however_it_imports_them(tmp_path, monkeypatch, files, line):
    monkeypatch.setattr(sys, "path", [*sys.path])
    letter = line.split()[1][-1]
    folder = tmp_path / "src" / f"net_{letter}"
    for name in (*files, f"parts_{letter}.py"):
        write(folder / name, SOURCE)
    assert load_target(f"{write(folder / 'model.py', line)}:gpt").model.blocks


@pytest.mark.parametrize(
    ("file", "target", "said"),
    [
        ("run/checkpoint-5/config.json", "run", "Name one of the folders in it: .*checkpoint-5"),
        ("run/adapter_config.json", "run", "holds an adapter"),
        ("model.pt", "model.pt", "holds weights"),
        ("model.safetensors", "model.safetensors", "holds weights"),
        ("model.ipynb", "model.ipynb:make", "harness.scan"),
        ("model.py", "model.py:make()", "model.py:make[.]"),
    ],
)
def test_what_people_save_gets_the_way_to_scan_it(tmp_path, file, target, said):
    write(tmp_path / file, "{}")
    with pytest.raises(harness.UsageError, match=said):
        harness.scan(f"{tmp_path}/{target}")


def test_shrinking_does_not_mend_heads_that_cannot_be_grouped(tmp_path):
    with pytest.raises(harness.UsageError, match="32 heads cannot share 5"):
        harness.scan(config(tmp_path, model_type="llama", num_attention_heads=32, num_key_value_heads=5))


def test_files_are_read_as_windows_saves_them(tmp_path):
    (file := tmp_path / "model.py").write_text(SOURCE, encoding="utf-16")
    assert load_target(f"{file}:gpt").model.blocks
    with pytest.raises(harness.UsageError, match="no `model_type`"):
        load_target(str(write(tmp_path / "config.JSON", "{}")))
