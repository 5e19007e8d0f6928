PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint pytest docs bench

demo: .venv/.base
	$(BIN)/python -m sklearn_constrained.demo

test: .venv/.test
	$(MAKE) -j 2 lint pytest

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

pytest: .venv/.test
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

docs: .venv/.test
	$(BIN)/sphinx-build -q -W --keep-going docs build/docs

bench: .venv/.bench
	cd benchmarks && ../$(BIN)/python speed.py

.venv/.base: setup.cfg requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c requirements-dev.txt -e .
	touch $@

.venv/.test: .venv/.base
	$(BIN)/pip install -q -c requirements-dev.txt -e ".[test]"
	touch $@

.venv/.bench: .venv/.base
	$(BIN)/pip install -q -c requirements-dev.txt -e ".[bench]"
	touch $@
