"""Scans every causal and masked language model type of transformers from its default config.

    python benchmarks/scan_models.py [--reports DIR] [TYPE ...]

A failure is a false accusation unless docs/transformers-bugs.md names it, and its code there still runs.
"""

import argparse
import json
import multiprocessing
import os
import re
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

os.environ["HF_HUB_OFFLINE"] = "1"

import torch
import transformers
from common import ROOT, measure_p, verdict
from transformers.models.auto import modeling_auto

import harness
import harness.scanning.run
from harness.reports.words import has_own_cause

CLASSES = modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES | modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
LONGEST = 200  # CPU seconds
SETTINGS = {"mistral": {"sliding_window": 1}}  # for a bug that the default config does not show
HUGE = {"num_hidden_layers": 10_000, "hidden_size": 2**20, "intermediate_size": 2**22, "vocab_size": 10**9}


def scan_type(kind, reports=None, **settings):
    resource.setrlimit(resource.RLIMIT_CPU, (LONGEST, LONGEST))
    result = {"type": kind, "layers": 0, "failed": {}, "hazards": [], "error": ""}
    try:
        getattr(transformers, CLASSES[kind])  # an import, which is not timed
        with tempfile.TemporaryDirectory() as folder:
            config = {"model_type": kind, "architectures": [CLASSES[kind]], **settings}
            Path(folder, "config.json").write_text(json.dumps(config))
            started = time.process_time()
            report = harness.scan(folder)
            result["seconds"] = time.process_time() - started
    except (harness.UsageError, ImportError) as error:
        return result | {"error": str(error)}
    if reports:
        Path(reports, f"{kind}.txt").write_text(str(report))
    own = [check for check in report.checks if has_own_cause(check) and check.id != "layers"]
    result["failed"] = {check.id: check.layers for check in own if check.status != "hazard"}
    result["hazards"] = [check.id for check in own if check.status == "hazard"]
    return result | {
        "layers": len(report.layers),
        "mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


def forked(function, *args, **kwargs):
    """In a copy of this process, which has paid for the imports. None if that dies."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=lambda: theirs.send(function(*args, **kwargs)))
    process.start()
    theirs.close()
    try:
        return ours.recv()
    except EOFError:
        return None
    finally:
        process.join()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("types", nargs="*", default=sorted(CLASSES))
    parser.add_argument("--reports", help="a folder for each scan's text")
    options = parser.parse_args()
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    with tempfile.TemporaryDirectory() as folder:  # torch imports much on first use
        transformers.LlamaConfig().save_pretrained(folder)
        harness.scan(folder)
    results = []
    for kind in options.types:
        result = forked(scan_type, kind, options.reports) or {"type": kind, "error": "the scan died"}
        results.append(result)
        print(json.dumps(result), flush=True)
    return summarise(results)


def repeated_bugs():
    """For each type whose code in the manual runs, the checks that the manual names."""
    head, *sections = (ROOT / "docs" / "transformers-bugs.md").read_text().split("\n## ")
    bugs = {}
    for section in sections:
        code = "".join(re.findall(r"(?s)```python\n(.*?)```", head + section))
        if forked(lambda code=code: exec(code, {}) or True):
            bugs[section.split()[0]] = set(re.findall(r"`([a-z-]+)`", section.partition("```")[0]))
    return bugs


def summarise(results):
    bugs, ran = repeated_bugs(), [each for each in results if not each["error"]]
    failed = {each["type"]: {name.partition(":")[0] for name in each["failed"]} for each in ran}
    false = {kind: names for kind, names in failed.items() if names - bugs.get(kind, set())}
    for kind, settings in SETTINGS.items():
        failed[kind] = forked(scan_type, kind, **settings)["failed"].keys()
    missed = [kind for kind, names in bugs.items() if kind in failed and not names <= set(failed[kind])]
    found = [each for each in ran if each["layers"]]
    seconds, p = statistics.median(each["seconds"] for each in ran), measure_p().cpu
    peak = max(each["mb"] for each in (*ran, forked(scan_type, "llama", **HUGE)))
    print(f"transformers {transformers.__version__}")
    print(f"Of {len(results)} types, {len(ran)} ran and {len(found)} have layers")
    print(f"Hazards in {sum(bool(each['hazards']) for each in ran)}. Repeated: {', '.join(bugs)}")
    print(f"Not repeated: {false}. Missed: {missed}. Median {seconds:.2f} s, where P is {p:.2f} s")
    met = [
        verdict("Ran with their layers found", 100 * len(found) / len(results), "%", at_least=90),
        verdict("False accusations", len(false), "types", at_most=0),
        verdict("Known bugs missed", len(missed), "types", at_most=0),
        verdict("Median scan", seconds / p, "P", at_most=4),
        verdict("Largest peak of memory", peak, "MB", at_most=2000),
    ]
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
