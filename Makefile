PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PIP = $(BIN)/python -m pip install --quiet --disable-pip-version-check
# Without isolation, pip builds with the locked Cython and finds the modules already compiled.
INSTALL = $(PIP) --constraint requirements.lock --no-build-isolation --editable .
EXAMPLES = $(VENV)/lib/python*/site-packages/filterd/examples

.PHONY: run test quick lint bench lock compile uncompile

run: $(VENV)/.run compile
	$(BIN)/filterd dev $(ARGS)

test: $(VENV)/.test compile
	$(BIN)/pytest $(ARGS)

# The tests that start no server, less a few that derive many tables.
quick: $(VENV)/.test compile
	$(BIN)/pytest --ignore tests/integration -m "not slow" $(ARGS)

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.test compile
	$(if $(CORPORA),,$(error name the folder of corpora: make bench CORPORA=PATH))
	$(BIN)/python -m bench.speed $(CORPORA) $(ARGS)

lock: $(VENV)/.test
	$(BIN)/uv pip compile --quiet --no-header --no-annotate --universal --python-version 3.11 \
		--extra postgres --extra semantic --group dev pyproject.toml --output-file requirements.lock

# Modules are compiled again when their content has changed, whatever their dates say. The same
# goes for the copies of config/ and systemd/ that `filterd examples` writes.
compile: $(VENV)/.run
	@$(BIN)/python hatch_build.py
	@(diff -r config $(EXAMPLES)/config && diff -r systemd $(EXAMPLES)/systemd) >/dev/null 2>&1 \
		|| $(INSTALL) --no-deps

# For a debugger or coverage: until the next `make`, every module runs from its source.
uncompile: $(VENV)/.run
	@$(BIN)/python hatch_build.py --remove

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: pyproject.toml requirements.lock | $(BIN)/python
	@echo "Installing filterd and what it needs into $(VENV). The first time takes a minute or two."
	@$(PIP) --constraint requirements.lock cython editables hatchling setuptools
	@$(BIN)/python hatch_build.py
	@$(INSTALL)
	touch $@

$(VENV)/.test: $(VENV)/.run
	$(PIP) --requirement requirements.lock
	$(PIP) pymilter==1.0.5 2>/dev/null || echo "pymilter needs libmilter-dev; its tests will be skipped"
	touch $@
