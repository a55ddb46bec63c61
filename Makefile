PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: dev test test-postgres test-slow test-browser chaos bench lint pins

dev: $(INSTALLED)
	@$(BIN)/regie dev $(ARGS)

test: $(INSTALLED)
	$(BIN)/pytest -q -n 3 --dist loadfile $(ARGS)

# The tests that use a database, on Postgres instead of SQLite. Needs Postgres's programs, but no running server.
test-postgres: $(INSTALLED)
	TEST_DATABASE=postgres $(BIN)/pytest -q -n 3 --dist loadfile tests/store tests/integration $(ARGS)

# Needs Postgres too, and docker-compose, nginx, prometheus, promtool and sqlite3 on PATH.
test-slow: $(INSTALLED)
	$(BIN)/pytest -q -n 2 --timeout 600 tests/slow $(ARGS)

# Needs chromium and npm on PATH.
test-browser: $(INSTALLED)
	cd tests/browser && npm ci --silent
	$(BIN)/pytest -q tests/browser $(ARGS)

chaos: $(INSTALLED)
	$(BIN)/python -m tests.chaos $(ARGS)

bench: $(INSTALLED)
	$(BIN)/pip install -q --no-deps -r bench/requirements.txt
	$(BIN)/python -m bench $(ARGS)

# Needs luacheck on PATH.
lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/deptry shared gateway worker
	luacheck shared/regie/live/lua

$(INSTALLED): requirements.txt requirements-dev.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit("Régie needs Python 3.11 or later: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q --no-deps -r requirements.txt -r requirements-dev.txt
	$(BIN)/pip install -q --no-deps --no-build-isolation -e .
	@touch $@

# Pins the dependencies of pyproject.toml anew. It needs uv.
COMPILE := uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate
pins:
	$(COMPILE) pyproject.toml --all-extras -o requirements.txt
	$(COMPILE) --group dev -c requirements.txt -o requirements-dev.txt
