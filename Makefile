PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TEST_FLAGS ?= -n auto

.PHONY: demo test sweeps lint audit

# The example has a bug on purpose, so exit code 1 is the expected one.
demo: $(VENV)/.installed
	$(BIN)/harness grade examples/student; test $$? -eq 1

# Where Python writes no bytecode, each of the tests' many processes would compile the source again.
test: $(VENV)/.installed-dev
	$(BIN)/python -m compileall -q -x assignments/.*/ harness impls/standin mutants properties spec
	$(BIN)/python -m pytest $(TEST_FLAGS)

# The same, with every case of the tests that have many.
sweeps:
	$(MAKE) test TEST_FLAGS="$(TEST_FLAGS) --sweeps"

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --explicit-package-bases -p tinyllm
	$(BIN)/lint-imports

audit: $(VENV)/.installed-dev
	$(BIN)/python scripts/audit.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e ".[dev]"
	touch $@ $(VENV)/.installed
