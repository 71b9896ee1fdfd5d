PYTHON ?= $(shell python3.11 -c '' 2>/dev/null && echo python3.11 || echo python3)
VENV ?= .venv
# A release series, such as 5.2. By default, the newest that this Python supports.
DJANGO ?=
PORT ?= 8000
# More than the cores of a small machine, because many tests only wait for a cluster.
JOBS ?= 4

BIN := $(VENV)/bin
DEMO := $(VENV)/.installed$(DJANGO).demo
DEV := $(VENV)/.installed$(DJANGO).dev
PYTEST := DATABASE_URL= $(BIN)/python -m pytest -n $(JOBS) --dist worksteal

.PHONY: help demo test lint chaos bench

help:
	@echo "make demo    run the demo shop and a cluster (PORT=8000, DATABASE_URL=...)"
	@echo "make test    run the tests on SQLite, and on PostgreSQL if it is installed (ARGS=...)"
	@echo "make lint    run ruff, mypy and import-linter"
	@echo "make chaos   run the fault harness (ARGS=--help)"
	@echo "make bench   run the benchmarks (ARGS=--help)"

demo: $(DEMO)
	@exec $(BIN)/python manage.py demo --port "$(PORT)"

test: $(DEV)
	$(PYTEST) $(ARGS)
	$(PYTEST) --postgres $(ARGS)

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python -m mypy
	$(BIN)/lint-imports

chaos: $(DEV)
	$(BIN)/python -m tests.chaos $(ARGS)

bench: $(DEV)
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(DEMO) $(DEV): pyproject.toml | $(BIN)/python
	@echo "Installing into $(VENV)..."
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check \
		--editable ".[$(subst .,,$(suffix $@))]" $(if $(DJANGO),"django~=$(DJANGO).0")
	@rm -f $(filter-out $(DEMO) $(DEV),$(wildcard $(VENV)/.installed*))
	@touch $@
