PYTHON ?= python3
BIN := .venv/bin
# The tests' subprocesses reuse compiled modules, and one worker's idle BLAS threads leave the cores to the others.
QUICKLY := PYTHONDONTWRITEBYTECODE= OPENBLAS_THREAD_TIMEOUT=4

.PHONY: demo test test-lowest lint bench docs

demo: .venv/.plain
	$(BIN)/ridgekit fit examples/longley.csv --y Employed

test: .venv/.test
	$(QUICKLY) $(BIN)/pytest -q -n auto --maxprocesses 4

test-lowest: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/lowest
	$(BIN)/uv pip install --quiet --python .venv/lowest --resolution lowest-direct --editable '.[test]'
	$(QUICKLY) .venv/lowest/bin/pytest -q -n auto --maxprocesses 4

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.bench
	$(BIN)/python -m benchmarks $(JOBS)

docs: .venv/.test
	$(BIN)/python docs/generate_api.py

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check uv

.venv/.plain: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable .
	touch $@

.venv/.%: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[$*]'
	touch $@
