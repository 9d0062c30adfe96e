PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# `make figures ONLY=biped` runs one script, and so does `make bench ONLY=contact`.
ONLY ?= [a-z]*
each = set -e; set -- $(1)/$(ONLY).py; k=0; began=$$(date +%s); for script; do \
	k=$$((k + 1)); echo "== [$$k/$$\#, $$(($$(date +%s) - began)) s] $$script"; $(BIN)/python $$script; \
	done; echo "== done in $$(($$(date +%s) - began)) s"

.PHONY: test lint figures bench

test: $(VENV)/.dev
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

figures: $(VENV)/.dev
	@$(call each,experiments)

bench: $(VENV)/.bench
	@$(call each,benchmarks)

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: $(VENV)/.installed
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@
