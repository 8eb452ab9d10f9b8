PYTHON ?= python3
BIN := .venv/bin
DATA ?=

.PHONY: demo test test-spark lint benchmarks commands check-python

demo: .venv/has-rulescore
	@$(BIN)/rulescore demo
	@echo "\nTo have rulescore on your PATH: . $(BIN)/activate"

test: .venv/has-test
	$(BIN)/python -m pytest -n auto --dist worksteal

test-spark: .venv/has-test .venv/has-spark
	$(BIN)/python -m pytest -m spark $(SELECT)

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: .venv/has-benchmarks
	$(BIN)/python -m benchmarks.run $(if $(DATA),--data $(DATA))

commands: .venv/has-rulescore
	$(BIN)/python -m rulescore.cli.reference > docs/commands.md

check-python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 15) or sys.exit("rulescore needs Python 3.15 or later, and $(PYTHON) is %d.%d. Name another with: make PYTHON=python3.15" % sys.version_info[:2])'

.venv/has-rulescore: pyproject.toml
	@$(MAKE) --no-print-directory check-python
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/has-%: .venv/has-rulescore
	$(BIN)/pip install --quiet --editable ".[$*]"
	@touch $@
