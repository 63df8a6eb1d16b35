VENV ?= .venv

BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed-$(shell cat .python-version)

.PHONY: install compile demo test lint docs bench

install: $(INSTALLED)

# pip keeps a torch that is installed already, such as the CPU-only build.
$(INSTALLED): pyproject.toml
	PYTHON='$(PYTHON)' scripts/create-venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/dali-prefilter demo -o runs/demo

# Otherwise each test process would compile the kernels and, under PYTHONDONTWRITEBYTECODE, each subprocess the sources.
compile: install
	$(BIN)/python -m compileall -q prefilter dali_wrappers
	$(BIN)/python -c 'import dali_wrappers; dali_wrappers.warm_up()'

# Three processes fill two cores, since the tests of the queues mostly wait. tests/conftest.py sets the order.
test: compile
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python docs/reference.py

bench: install
	$(BIN)/python -m benchmarks --page docs/benchmarks.md
