PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: dev test lint pins

dev: $(INSTALLED)
	@$(BIN)/regie dev $(ARGS)

test: $(INSTALLED)
	$(BIN)/pytest -q -n 3 --dist loadfile $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(INSTALLED): requirements.txt requirements-dev.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit("Régie needs Python 3.11 or later: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q --no-deps -r requirements.txt -r requirements-dev.txt
	$(BIN)/pip install -q --no-deps --no-build-isolation -e .
	@touch $@

# Pins the dependencies of pyproject.toml anew. It needs uv.
COMPILE := uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate
pins:
	$(COMPILE) pyproject.toml -o requirements.txt
	$(COMPILE) --group dev -c requirements.txt -o requirements-dev.txt
