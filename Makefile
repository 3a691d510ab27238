PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
C_FILES := $(shell find faults -name '*.[ch]')
BUILD_INPUTS := pyproject.toml faults/CMakeLists.txt $(C_FILES)

.PHONY: chaos test test-slow wheels bench lint clean

chaos: $(VENV)/.product
	$(BIN)/chaoskit run

# The tests start chaoskit hundreds of times, perhaps where Python may not cache its bytecode.
test: MARKS := not slow
test-slow: MARKS := slow
test test-slow: $(VENV)/.tools
	$(BIN)/python -m compileall -q chaoskit cases
	$(BIN)/pytest -n auto --dist worksteal -m '$(MARKS)'

wheels:
	PYTHON=$(PYTHON) .ci/wheels

# It needs strace and fiu-run, and 4 GiB of scratch space.
bench: $(VENV)/.product
	$(BIN)/python tests/benchmarks/ratios.py
	$(BIN)/python tests/benchmarks/scale.py

lint: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)

clean:
	rm -rf $(VENV) build dist

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.product: $(BUILD_INPUTS) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.tools: $(BUILD_INPUTS) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/.product
