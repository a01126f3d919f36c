PYTHON ?= python3
TESTS ?= -m "not services"
PRECOMPILE ?= .venv/lib
BIN := .venv/bin
PIP_INSTALL ?= $(BIN)/python -m pip install --no-compile
INSTALLED := .venv/installed

.PHONY: install demo test lint lock docs services

install: $(INSTALLED)

# The lock is a list of constraints, so each platform installs only the packages that it needs.
$(INSTALLED): pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(PIP_INSTALL) --quiet --constraint requirements.lock --editable ".[dev]"
	@# pip would compile on one core. Some packages contain files for other Python versions, which do not compile.
	$(BIN)/python -m compileall -qq -j 0 $(PRECOMPILE) >/dev/null 2>&1 || true
	touch $@

demo: $(INSTALLED)
	$(BIN)/diptych demo

test: $(INSTALLED)
	$(BIN)/pytest -n 2 $(TESTS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

lock:
	$(BIN)/python -m pip freeze --exclude-editable > requirements.lock

docs: $(INSTALLED)
	$(BIN)/python docs/write_configuration.py > docs/configuration.md
	$(BIN)/python docs/write_api.py > docs/api.md
	$(BIN)/diptych compile --out pipelines/compiled.yaml

# Builds the images with podman, and runs the pipeline in them against MLflow, PostgreSQL and S3 on loopback.
services: $(INSTALLED)
	PATH="$(CURDIR)/$(BIN):$$PATH" docker/check.sh
