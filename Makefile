PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint requirements.lock
PYTEST := $(BIN)/pytest --numprocesses auto --dist loadfile

# Without cached bytecode, every start compiles the libraries again, which takes seconds.
unexport PYTHONDONTWRITEBYTECODE

# The shell reads these from the environment, so a value is never parsed as a command.
OPTIONS := EVAL SCAFFOLD COMPACTION MODEL TASKS K WORKERS RUNNER OUT
export $(OPTIONS)
TYPED := $(foreach name,$(.VARIABLES),$(if $(findstring command line,$(origin $(name))),$(name)))
UNKNOWN := $(filter-out $(OPTIONS) PYTHON,$(TYPED))
refuse_typos = $(if $(UNKNOWN),$(error Unknown option $(UNKNOWN). Choose from: $(OPTIONS)))
option = $(if $(value $(2)),$(1) "$$$(2)")
PLACE = $(call option,--model,MODEL) $(call option,--workers,WORKERS) $(call option,--runner,RUNNER)

.PHONY: help eval nightly test test-slow test-agents check bench faults pin docs lock

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 13

eval: .venv/$(if $(EVAL),.extras,.core) ## Run an experiment: EVAL SCAFFOLD COMPACTION MODEL TASKS K WORKERS RUNNER OUT
	$(refuse_typos)
	@$(BIN)/scaffoldbench run $(call option,,EVAL) $(PLACE) $(call option,--scaffold,SCAFFOLD) \
		$(call option,--compaction,COMPACTION) $(call option,--tasks,TASKS) $(call option,-k,K) \
		$(call option,--out,OUT)

nightly: .venv/.core ## Run evals/nightly.toml and gate it against its baseline: MODEL WORKERS RUNNER
	$(refuse_typos)
	@$(BIN)/scaffoldbench nightly $(PLACE)

test: .venv/.dev ## Run the tests, except the slowest
	$(PYTEST) -m "not slow and not agents"

test-slow: .venv/.dev ## Run the slowest tests
	$(PYTEST) -m slow

test-agents: .venv/.dev ## Install the built-in outside agents, and test them
	$(BIN)/pytest --numprocesses auto -m agents

check: .venv/.dev ## Lint, check types and check the order of imports
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev ## Time the harness beside its peers and the floor
	$(BIN)/python -m benchmarks.overhead
	$(BIN)/python -m benchmarks.gateway

faults: .venv/.dev ## Run a campaign of 1,000 seeded faults against runs in Docker
	$(BIN)/python -m benchmarks.faults

pin: .venv/.dev ## Pin the engine's behaviour again, after a deliberate change
	$(BIN)/python -m tests.release.pin

docs: .venv/.core ## Generate the command reference
	$(BIN)/python docs/generate_commands.py

lock: $(BIN)/uv ## Pin every dependency again
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --group dev --no-header \
		--no-annotate --output-file requirements.lock pyproject.toml

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=...")'
	@echo "Setting up .venv" >&2
	@# Python's own pip, where it has one, saves the seconds that a new one takes to install.
	@{ $(PYTHON) -m venv --without-pip .venv && $(PYTHON) -m pip --python $(BIN)/python install --quiet uv; } 2>/dev/null || \
		{ $(PYTHON) -m venv .venv && $(BIN)/pip install --quiet uv; }

.venv/.core: pyproject.toml requirements.lock | $(BIN)/uv
	@$(INSTALL) --editable . pip
	@touch $@

.venv/.extras: .venv/.core
	@$(INSTALL) --all-extras --requirements pyproject.toml
	@touch $@

.venv/.dev: .venv/.extras
	@$(INSTALL) --group dev
	@touch $@
