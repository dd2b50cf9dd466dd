PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# Modules are compiled when first imported, not all at install, so the bytecode must be kept.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo lint quick test

demo: $(VENV)/.runtime
	$(BIN)/python launch.py --config=configs/shop.py:demo

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo

quick: lint
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow"

test: lint
	$(BIN)/mypy
	$(BIN)/pytest -n 2 --dist loadfile

$(VENV)/.runtime: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile --editable .
	touch $@

$(VENV)/.dev: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile --editable '.[dev]'
	touch $@
