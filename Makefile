# Each target sets up what it needs: system packages, a virtual environment and the build.
VENV ?= .venv
BUILD ?= build/make
SEEDS ?= 1-1000000
export PATH := $(abspath $(VENV))/bin:$(PATH):$(abspath $(VENV))/minio/bin

export WAYPOST_BUILD := $(abspath $(BUILD))

CXX_FILES = $(shell find benchmarks examples include src python/bindings tests -name '*.cpp' -o -name '*.h')

# What every build through pip is given. ccache is used if it is there.
BUILD_ENV = CMAKE_ARGS=-DWAYPOST_WERROR=$(if $(CI),ON,OFF) \
	CMAKE_CXX_COMPILER_LAUNCHER=$$(command -v ccache) CCACHE_BASEDIR=$(CURDIR)

# $(call install,ON or OFF) builds the package, with or without the C++ tests, and installs it.
install = @echo "Building Waypost; the first time takes a few minutes."; \
	$(BUILD_ENV) python -m pip install --quiet --no-build-isolation . \
	--config-settings=build-dir=$(BUILD) \
	--config-settings=cmake.define.WAYPOST_TESTS=$(1)

.PHONY: demo dist test test-cluster test-frameworks test-install sanitize fuzz stress simulate
.PHONY: lint format bench clean
.NOTPARALLEL:

demo:
	@scripts/set-up $(VENV) demo
	$(call install,OFF)
	rm -rf build/demo
	python examples/digits.py build/demo

dist:
	@scripts/set-up $(VENV) dist
	python -m build

test:
	@scripts/set-up $(VENV) test
	$(call install,ON)
	$(BUILD)/tests/cpp/waypost_tests --gtest_brief=1
	python -m pytest

# Cloud clients run only where they can reach nothing but loopback.
test-cluster:
	@scripts/set-up $(VENV) test cluster
	$(call install,ON)
	@if command -v minio >/dev/null && scripts/isolated true; \
	then scripts/isolated python -m pytest tests/cluster; \
	else echo "The cluster tests were SKIPPED, for the reason above."; fi

test-frameworks:
	@scripts/set-up $(VENV) test frameworks
	$(call install,ON)
	python -m pytest tests/frameworks
	@scripts/test-tensorflow $(VENV)

test-install:
	@scripts/set-up $(VENV) install
	@$(BUILD_ENV) scripts/test-install

sanitize:
	@scripts/set-up $(VENV) test
	@$(BUILD_ENV) scripts/sanitize

fuzz:
	@scripts/set-up $(VENV) test
	$(call install,ON)
	@scripts/fuzz $(ONLY)

stress:
	@scripts/set-up $(VENV) test
	$(call install,ON)
	@for each in $(or $(ONLY),growth many_trials soak); do python tests/stress/$$each.py || exit; done

simulate:
	@scripts/set-up $(VENV) test
	$(call install,ON)
	WAYPOST_SEEDS=$(SEEDS) $(BUILD)/tests/cpp/waypost_tests --gtest_filter='Simulation.Every*'

lint:
	@scripts/set-up $(VENV) test lint
	$(call install,ON)
	ruff format --check .
	ruff check .
	mypy
	@clang-format --dry-run --Werror $(CXX_FILES)
	@printf '%s\n' $(filter %.cpp,$(CXX_FILES)) | xargs -P "$$(nproc)" -n 4 clang-tidy -p $(BUILD) --quiet

format:
	@scripts/set-up $(VENV) lint
	ruff check --fix-only --quiet .
	ruff format .
	@clang-format -i $(CXX_FILES)

bench:
	@scripts/set-up $(VENV) bench cluster
	$(call install,OFF)
	@cmake --build $(BUILD) --target asha_simulation cluster_simulation elastic_simulation >/dev/null
	PATH=$(abspath $(BUILD))/benchmarks:$$PATH scripts/isolated python benchmarks/run.py $(ONLY)

clean:
	rm -rf build $(VENV)
