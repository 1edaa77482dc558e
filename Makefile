# Each target sets up what it needs: system packages, a virtual environment and the build.
# docs/architecture.md says what the targets do.
VENV ?= .venv
BUILD ?= build/make
ARCH ?= $(shell uname -m)
SEEDS ?= 1-1000000
export PATH := $(abspath $(VENV))/bin:$(PATH):$(abspath $(VENV))/minio/bin
export WAYPOST_BUILD := $(abspath $(BUILD))
# Packages are installed without bytecode, so Python must be free to cache what it imports.
unexport PYTHONDONTWRITEBYTECODE

CORES := $(shell nproc)
# The tests spend part of their time waiting, so more of them run at once than there are cores.
PYTEST = python -m pytest -q -n $(shell expr $(CORES) + 1)

.PHONY: build demo dist check test test-cluster test-frameworks test-all test-install test-live-ray
.PHONY: test-aarch64 test-nfs test-old-torch test-trackers prepare-gpu test-gpu
.PHONY: test-libraries test-tensorflow sanitize fuzz stress simulate lint format bench clean
.NOTPARALLEL:

demo:
	@scripts/set-up $(VENV) demo
	@scripts/build
	rm -rf build/demo
	python examples/digits.py build/demo

build:
	@scripts/set-up $(VENV) test
	@scripts/build --tests

dist:
	@scripts/set-up $(VENV) dist
	@scripts/dist $(ARCH) $(ONLY)

check: build
	@scripts/set-up $(VENV) lint
	@scripts/lint --changed-since $(or $(BASE),HEAD)
	@scripts/test-cpp --sample $(BUILD)
	$(PYTEST) -m "not slow and not live_ray"
	@echo "The check has passed."

test: build
	@scripts/test-cpp $(BUILD)
	$(PYTEST)

# Cloud clients run only where they can reach nothing but loopback.
test-cluster: build
	@scripts/set-up $(VENV) cluster
	@if command -v minio >/dev/null && scripts/isolated true; \
	then scripts/isolated $(PYTEST) tests/cluster; \
	else echo "The cluster tests were SKIPPED, for the reason above."; fi

test-frameworks: build
	@scripts/set-up $(VENV) frameworks
	python -m pytest -q -n $(CORES) tests/frameworks

test-all: lint test test-cluster test-frameworks sanitize test-live-ray test-tensorflow test-libraries
test-all: test-old-torch test-trackers test-nfs test-install test-aarch64

test-live-ray: build
	python -m pytest -q -m live_ray

test-old-torch: build
	@scripts/test-old-torch $(VENV) $(TORCH)

# An environment of their own, since other libraries log to a tracker whenever it is installed.
test-trackers: build
	@PYTHON=$(VENV)/bin/python scripts/set-up $(VENV)/trackers trackers
	scripts/isolated $(VENV)/trackers/bin/python -m pytest -q --timeout 300 tests/trackers

test-nfs: build
	@scripts/set-up $(VENV) nfs
	@scripts/test-nfs

prepare-gpu: build
	@scripts/prepare-gpu

# It runs where there is no network, with the Python that has CUDA's torch, and not .venv's.
test-gpu:
	@PATH="$(subst $(abspath $(VENV))/bin:,,$(PATH))" scripts/test-gpu

test-libraries: build
	@scripts/set-up $(VENV) frameworks libraries
	python -m pytest -q tests/libraries

test-tensorflow: build
	@scripts/test-tensorflow $(VENV)

test-install:
	@scripts/set-up $(VENV) install
	@scripts/test-install $(ONLY)

test-aarch64:
	@scripts/set-up $(VENV) install
	@scripts/test-aarch64

sanitize:
	@scripts/set-up $(VENV) test
	@scripts/sanitize

fuzz: build
	@scripts/fuzz $(ONLY)

stress: build
	@for each in $(or $(ONLY),growth many_trials soak); do python tests/stress/$$each.py || exit; done

simulate: build
	WAYPOST_SEEDS=$(SEEDS) $(BUILD)/tests/cpp/waypost_tests --gtest_filter='Simulation.Every*'

lint: build
	@scripts/set-up $(VENV) lint
	@scripts/lint

format:
	@scripts/set-up $(VENV) lint
	ruff check --fix-only --quiet .
	ruff format .
	@find benchmarks examples include src python/bindings tests -name '*.cpp' -o -name '*.h' | \
	xargs clang-format -i

bench:
	@scripts/set-up $(VENV) bench cluster
	@scripts/build
	@cmake --build $(BUILD) --target $(addsuffix _simulation,asha cluster curve elastic) >/dev/null
	PATH=$(abspath $(BUILD))/benchmarks:$$PATH scripts/isolated python benchmarks/run.py $(ONLY)

clean:
	rm -rf build $(VENV) python/waypost/_core.*.so
