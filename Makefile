PYTHON ?= python3
BIN := .venv/bin
# Most modules of these packages are never imported, so compiling them all wastes minutes.
INSTALL := $(BIN)/pip install -q --no-compile -c requirements-dev.txt
# Those that are must then be compiled only once.
unexport PYTHONDONTWRITEBYTECODE
SELECTION := -m "not slow"

.PHONY: demo test test-all test-lowest lint pytest docs bench

demo: .venv/.base
	$(BIN)/python -m sklearn_constrained.demo

test: .venv/.base
	$(MAKE) -j 2 .venv/.test .venv/.warm
	$(MAKE) -j 2 lint pytest

test-all:
	$(MAKE) test SELECTION=

test-lowest: .venv/.base
	$(PYTHON) -m venv build/lowest
	build/lowest/bin/pip install -q --no-compile -e ".[test]" \
		$$(sed -n '/^install_requires/,/^$$/s/^ *\([a-z-]*\)>=\([0-9.]*\).*/\1==\2/p' setup.cfg)
	OMP_NUM_THREADS=1 build/lowest/bin/pytest -n 2 --dist worksteal $(SELECTION)

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

pytest: .venv/.test
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal $(SELECTION)

docs: .venv/.test
	$(BIN)/sphinx-build -q -W --keep-going docs build/docs

bench: .venv/.bench
	cd benchmarks && ../$(BIN)/python speed.py

.venv/.base: setup.cfg requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) -e .
	touch $@

.venv/.test: .venv/.base
	$(INSTALL) -e ".[test]"
	touch $@

# This only saves time, so it may fail where it meets a package that is half installed.
.venv/.warm: .venv/.base
	-OMP_NUM_THREADS=1 PYTHONPATH=. $(BIN)/python tests/warm_up.py
	touch $@

.venv/.bench: .venv/.base
	$(INSTALL) -e ".[bench]"
	touch $@
