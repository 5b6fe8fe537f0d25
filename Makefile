# Every target sets up .venv first. Pass arguments with ARGS: make train ARGS="devices=2"
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed

.PHONY: train test lint bench studies api

train: $(READY)
	$(BIN)/lpjax train $(ARGS)

test: $(READY)
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/lpjax bench $(ARGS)

api: $(READY)
	$(BIN)/python docs/build_api.py

studies: $(READY)
	for name in convergence scaling one_shot datasets coarse_rules fewer_cycles \
		many_devices multilevel adaptive_depth recurrences; do \
		$(BIN)/python -m experiments.$$name $(ARGS) || exit; \
	done

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[dev]"
	touch $@
