# Each target installs what it needs into .venv, at the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
PACKAGES := $(patsubst %/py.typed,%,$(wildcard */py.typed))

.PHONY: demo test lint kafka bench chaos typing constraints

demo: .venv/.server
	$(BIN)/hushtrace demo $(ARGS)

test: .venv/.frameworks
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: .venv/.dev typing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=.venv/typing $(BIN)/lint-imports --no-cache

kafka: .venv/.server
	$(BIN)/python -m tests.services.kafka $(ARGS)

bench: .venv/.dev
	$(BIN)/python -m benchmarks $(ARGS)

chaos: .venv/.dev
	$(BIN)/python -m tests.chaos $(ARGS)

# mypy and import-linter cannot follow an editable install's mapping of folders to packages.
typing: | $(BIN)/python
	@mkdir -p .venv/typing/hushtrace
	@for package in $(PACKAGES); do ln -sfn ../../../$$package .venv/typing/hushtrace/$$package; done

# Pins what .venv holds now.
constraints:
	$(BIN)/python -m pip list --format=freeze --exclude hushtrace --exclude pip --exclude setuptools > constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Hushtrace needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

.venv/.server: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[server]"
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[server,dev]"
	@touch $@ .venv/.server

.venv/.frameworks: .venv/.dev
	$(INSTALL) --editable ".[frameworks]"
	@touch $@
