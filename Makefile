PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
PYTEST := $(BIN)/python -m pytest
# More workers than cores, because most tests wait for a server.
WORKERS ?= 4
PARALLEL := -n $(WORKERS) --dist loadgroup --no-loadscope-reorder

.PHONY: run test test-unit test-cluster test-browser test-frameworks test-openclaw coverage lint bench faults

run: $(VENV)/.run
	@$(BIN)/python manage.py serve $(ARGS)

test: $(VENV)/.dev
	$(PYTEST) $(PARALLEL) $(ARGS)

test-unit: $(VENV)/.dev
	$(PYTEST) tests/unit $(ARGS)

test-cluster: $(VENV)/.dev
	$(PYTEST) $(PARALLEL) --cluster $(ARGS)

test-browser: $(VENV)/.dev
	$(PYTEST) tests/browser $(ARGS)

test-frameworks: $(VENV)/.dev
	$(PYTEST) -n 2 tests/frameworks $(ARGS)

test-openclaw: $(VENV)/.dev
	$(PYTEST) --timeout 600 tests/openclaw $(ARGS)

coverage: $(VENV)/.dev
	COVERAGE_FILE=$(CURDIR)/.coverage $(PYTEST) $(PARALLEL) --cov --cov-report=term --cov-report=html $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks $(ARGS)

faults: $(VENV)/.dev
	$(BIN)/python -m tests.faults --tasks 100000 --faults 100 $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "Python 3.15 or newer is needed.")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	@touch $@ $(VENV)/.run
