"""Scans every causal and masked language model type of transformers from its default config.

    python benchmarks/scan_models.py [--reports DIR] [TYPE ...]

Each failure must be one of those that transformers_bugs.py repeats without the harness.
"""

import argparse
import json
import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

os.environ["HF_HUB_OFFLINE"] = "1"

import torch
import transformers
from common import measure_p, verdict
from transformers.models.auto import modeling_auto

import harness
import harness.scanning.run
from harness.reports.words import has_own_cause

CLASSES = modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES | modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
LONGEST = 120  # CPU seconds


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
    return result | {"layers": len(report.layers), "mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}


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


def summarise(results):
    return 0


if __name__ == "__main__":
    sys.exit(main())
