PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
SOURCES := pyproject.toml CMakeLists.txt $(shell find cmake csrc -type f -not -name '*.pyc')
C_FILES = $(shell find csrc $(wildcard plugins) -name '*.[ch]' -not -path '*/build/*')
BUILD := --no-build-isolation --config-settings=cmake.define.PYKERNELS_WERROR=$(if $(CI),ON,OFF)
export PATH := $(BIN):$(PATH)

.PHONY: demo test test-packaging lint format benchmark clean

demo: $(VENV)/built
	$(BIN)/dispatch-inspector demo

test: $(VENV)/with-test
	$(BIN)/pytest -n 2

test-packaging: $(VENV)/with-test
	$(BIN)/pytest tests/packaging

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
