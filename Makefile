# Every target sets up .venv first. Pass arguments with ARGS: make train ARGS="devices=2"
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed

# The newest JAX needs Python 3.12, so it has an environment of its own.
NEWEST ?= build/newest
# The tests that lean most on JAX's internals. All of the solvers' would take too long for CI.
NEWEST_TESTS ?= tests/layers/test_vjps.py tests/layers/test_weighted.py \
	$(patsubst %,tests/solvers/%.py,methods/test_coupling api/test_like_scan core/test_raising \
	api/test_watching) \
	-k "not forward_mode_and_second and (auto or not test_same_results)"

QUICK_TESTS ?= $(patsubst %,tests/%.py,solvers/api/test_inputs solvers/api/test_reports \
	layers/test_layers models/test_resnet flax/test_convert data/test_table formats/test_files \
	training/test_own_parts cli/test_compose test_package)

.PHONY: train test test-quick test-newest lint bench studies docs

train: $(READY)
	$(BIN)/lpjax train $(ARGS)

test: $(READY)
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

test-quick: $(READY)
	$(BIN)/pytest -n 2 --dist worksteal $(QUICK_TESTS) $(ARGS)

test-newest: $(NEWEST)/.installed
	$(NEWEST)/bin/python -m pytest -n 2 --dist worksteal $(NEWEST_TESTS) $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/lpjax bench $(ARGS)

docs: $(READY)
	$(BIN)/mkdocs build --strict $(ARGS)

studies: $(READY)
	for name in convergence scaling one_shot datasets coarse_rules fewer_cycles \
		many_devices multilevel adaptive_depth recurrences; do \
		$(BIN)/python -m experiments.$$name $(ARGS) || exit; \
	done

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[dev]"
	touch $@

$(NEWEST)/.installed: pyproject.toml
	test -x $(NEWEST)/bin/python || \
		micromamba create --yes --quiet --prefix $(abspath $(NEWEST)) -c conda-forge python=3.12 pip
	$(NEWEST)/bin/python -m pip install --quiet --disable-pip-version-check --upgrade \
		--editable ".[testing]" "jax>=0.11" equinox pytest pytest-xdist
	touch $@
