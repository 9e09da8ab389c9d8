PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements.lock
# Three processes suit two cores, because many tests mostly wait. tests/conftest.py assigns the groups.
IN_PARALLEL := --numprocesses=3 --dist=loadgroup

# Python images often set this. Each process that a test starts would then compile the whole package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo check test-quick test test-node interop lint stack schemas baseline lock

demo: .venv/run  ## Play the three-application story and write demo.html.
	$(BIN)/sublet demo --report demo.html

check: .venv/dev  ## Run lint, types and the quick tests side by side. It needs no server, and takes under 3 minutes.
	@$(MAKE) --no-print-directory --jobs=2 lint test-quick

test-quick: .venv/dev  ## Run the tests that need no server, apart from a few slow ones.
	$(BIN)/pytest --quiet -m 'not (real or node or interop or slow)' $(or $(ARGS),$(IN_PARALLEL))

test: .venv/dev  ## Run all tests but `node` and `interop`, with Kafka and a Kubernetes control plane that it starts and stops.
	$(BIN)/pytest $(or $(ARGS),$(IN_PARALLEL))

test-node: .venv/dev  ## Run the tests on a real kubelet, with the image and the chart. Needs root on Debian.
	$(BIN)/python -m loadtest.stack.node $(BIN)/pytest -m node $(ARGS)

interop: .venv/dev  ## Run the tests that need Go, Node.js, Maven or a browser.
	$(BIN)/pytest -m interop $(ARGS)

lint: .venv/dev  ## Check style, types and import layers.
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

stack: .venv/dev  ## Run Kafka and a Kubernetes control plane on loopback until Ctrl-C.
	$(BIN)/python -m loadtest.stack

schemas: .venv/run  ## Write schemas/, docs/reference/ and the chart's CRDs again from the models.
	$(BIN)/python -m schemas.generate

baseline: .venv/run  ## Promise today's events and policy fields, so that no later change may break them.
	$(BIN)/python -m schemas.generate.baseline schemas/baseline

lock: .venv/dev  ## Pin whatever pyproject.toml newly needs.
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		pyproject.toml --output-file requirements.lock

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Sublet needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv .venv

.venv/run: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

.venv/dev: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/run
