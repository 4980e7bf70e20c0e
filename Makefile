# Every target sets up what it needs in .venv, from the lock file.
PYTHON ?= python3
BIN := .venv/bin
UV_INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python

.PHONY: demo test lint docs bench hub lock

demo: .venv/.runtime
	$(BIN)/pangeo-fi demo

test: .venv/.dev
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev
	$(BIN)/mkdocs build --strict

bench: .venv/.dev
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE -u PYTHONDONTWRITEBYTECODE $(BIN)/python -m benchmarks $(ONLY)

hub: .venv/.dev $(BIN)/configurable-http-proxy
	$(BIN)/python deploy/machine/start.py $(ARGS)

$(BIN)/configurable-http-proxy: | $(BIN)/uv
	npm install --global --silent --prefix .venv configurable-http-proxy@5

lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate --all-extras \
		--group test --group lint --group docs --group bench --group hub pyproject.toml --output-file requirements.lock

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/.runtime: pyproject.toml requirements.lock | $(BIN)/uv
	$(UV_INSTALL) --constraint requirements.lock --editable .
	touch $@

.venv/.dev: pyproject.toml requirements.lock | $(BIN)/uv
	$(UV_INSTALL) --requirement requirements.lock --editable .
	touch $@
