# Each target installs what it needs into .venv, at the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
ALL := --editable ".[server,dev,frameworks]"
PACKAGES := $(patsubst %/py.typed,%,$(wildcard */py.typed))

# Tests start hundreds of processes, each of which would compile its imports anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo install test lint kafka bench chaos typing constraints

demo: .venv/.server
	$(BIN)/hushtrace demo $(ARGS)

# Everything at once. uv is quicker than pip, which takes over where only it is set up for a mirror.
install: | $(BIN)/python
	$(INSTALL) uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt $(ALL) || $(INSTALL) $(ALL)
	@touch .venv/.server .venv/.dev .venv/.frameworks

# More workers than two cores have room for, since many tests wait. tests/conftest.py orders the files.
test: .venv/.frameworks
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder $(ARGS)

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
