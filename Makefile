PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: install demo test benchmark gpu-report

install: .venv/installed

demo: .venv/installed
	$(BIN)/python train.py

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/pytest

benchmark: .venv/installed-dev
	$(BIN)/pip install --quiet --no-deps easyfsl pandas python-dateutil pytz tzdata
	$(BIN)/python -m benchmarks

gpu-report: .venv/installed
	$(BIN)/python -m benchmarks.gpu_report $(DATA)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

# learn2learn pins an old numpy and builds only this way, so it cannot be a declared dependency.
.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable '.[dev]' gym requests
	$(BIN)/pip install --quiet --no-deps learn2learn==0.2.0 --config-settings=--build-option=build_ext
	touch $@
