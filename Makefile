PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
SOURCES := pyproject.toml CMakeLists.txt $(shell find cmake csrc -type f -not -name '*.pyc')
C_FILES = $(shell find csrc tests/core $(wildcard plugins) -name '*.[ch]' -not -path '*/build/*')
BUILD := --no-build-isolation --config-settings=cmake.define.PYKERNELS_WERROR=$(if $(CI),ON,OFF)
export PATH := $(BIN):$(PATH)

.PHONY: demo test test-packaging test-gpu test-platforms test-full lint format benchmark clean

demo: $(VENV)/built
	$(BIN)/dispatch-inspector demo

test: $(VENV)/with-test
	$(BIN)/pytest -n 2

test-packaging: $(VENV)/with-test
	$(BIN)/pytest tests/packaging

# The plugin gets a prefix of its own, so that no other target sees it.
test-gpu: $(VENV)/with-test
	$(BIN)/pip install --quiet --no-warn-script-location --prefix $(VENV)/gpu ./plugins/pykernels-gpu
	PYTHONPATH=$$(echo $(abspath $(VENV))/gpu/lib/*/site-packages) $(BIN)/pytest plugins/pykernels-gpu/tests

# A sample of the emulated and sanitized tests.
test-platforms: $(VENV)/with-test
	$(BIN)/python -m tools.platforms $(ARGS)

test-full: test test-packaging test-gpu
	$(BIN)/python -m tools.platforms --full

lint: $(VENV)/with-lint $(VENV)/with-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)

format: $(VENV)/with-lint
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(C_FILES)

benchmark: $(VENV)/with-peers
	$(BIN)/python -m tools.benchmark $(ARGS)

clean:
	rm -rf $(VENV) build

$(VENV)/created:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet scikit-build-core cffi cmake ninja
	touch $@

$(VENV)/built: $(VENV)/created $(SOURCES)
	$(BIN)/pip install --quiet $(BUILD) --editable .
	touch $@

$(VENV)/with-%: $(VENV)/built
	$(BIN)/pip install --quiet $(BUILD) --editable '.[$*]'
	touch $@
