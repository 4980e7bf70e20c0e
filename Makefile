# Every target sets up what it needs in .venv, from the lock file. Any python3 will do to install uv, which then finds
# the Python of .python-version, or downloads it.
PYTHON ?= python3
BIN := .venv/bin
UV := .tools/uv/bin/uv
INSTALL := $(UV) pip install --quiet --compile-bytecode --python $(BIN)/python
PYTEST := $(BIN)/pytest -n 2 --dist loadfile

.PHONY: demo test quick lint docs bench hub lock

demo: .venv/.runtime
	$(BIN)/pangeo-fi demo

test: .venv/.dev
	$(PYTEST)

quick: .venv/.dev
	$(PYTEST) -m "not slow"

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers 2
	$(BIN)/lint-imports

docs: .venv/.dev
	$(BIN)/zensical build --clean --strict

bench: .venv/.dev
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE -u PYTHONDONTWRITEBYTECODE $(BIN)/python -m benchmarks $(ONLY)

hub: .venv/.dev $(BIN)/configurable-http-proxy
	exec $(BIN)/python deploy/machine/start.py $(ARGS)

$(BIN)/configurable-http-proxy: .venv/pyvenv.cfg
	@node --eval 'process.exit(parseInt(process.versions.node) < 26 ? 1 : 0)' || { echo "The hub's proxy needs Node.js 26 or later."; exit 1; }
	npm install --global --silent --prefix .venv configurable-http-proxy@5
	touch $@

lock: $(UV)
	$(UV) pip compile --quiet --upgrade --universal --python-version $(shell cat .python-version) --no-header --no-annotate \
		--all-extras --group test --group lint --group docs --group bench --group hub pyproject.toml --output-file requirements.lock

$(UV):
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/python -m pip install --quiet uv

.venv/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --quiet --clear .venv

.venv/.runtime: pyproject.toml requirements.lock .venv/pyvenv.cfg
	$(INSTALL) --constraint requirements.lock --editable .
	touch $@

.venv/.dev: pyproject.toml requirements.lock .venv/pyvenv.cfg
	$(INSTALL) --requirement requirements.lock --editable .
	touch $@
