# Every target sets up what it needs in .venv/ and .tools/. Python 3.11 or newer.
PYTHON ?= python3
BIN := .venv/bin
INSTALL ?= $(BIN)/python -m pip install
AZURITE := .tools/node_modules/.bin/azurite-blob

.PHONY: train test quick check setup

train: .venv/.base
	$(BIN)/python bin/train_atari.py --config quick --env Pong $(FLAGS)

# Without Node.js the Azure tests skip.
setup: .venv/.dev $(if $(shell command -v npm),$(AZURITE))

test: setup
	$(BIN)/python -m pytest -n 2 --dist worksteal $(FLAGS)

# Leaves out the tests that train at length or start processes.
quick: .venv/.dev
	$(BIN)/python -m pytest -n 2 --dist worksteal -m "not slow" $(FLAGS)

check: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: setup.py | $(BIN)/python
	$(INSTALL) --quiet --editable .
	touch $@

.venv/.dev: setup.py | $(BIN)/python
	$(INSTALL) --quiet --editable ".[all,dev]"
	touch $@ .venv/.base

# The last release of Azure's storage emulator that runs on Node.js 20.
$(AZURITE):
	npm install --prefix .tools --no-audit --no-fund --ignore-scripts --loglevel error azurite@3.35.0
