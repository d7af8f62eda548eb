# RUN is put in front of whatever runs after the set-up: make test RUN=WRAPPER
RUN ?=
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
SPREAD := -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

.PHONY: setup demo test test-gpu-paths test-cluster test-image lint bench docs

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: setup
	$(RUN) $(BIN)/lccf demo

# One process and one thread a core. A file's tests stay together, since they share trained runs.
# ALL=1 adds the further cases of slow tests.
test: setup
	OMP_NUM_THREADS=1 $(RUN) $(BIN)/pytest -m 'not cluster$(if $(ALL),, and not exhaustive)' $(SPREAD) $(ARGS)

# The GPU's code paths, on a stand-in for CUDA that needs no GPU.
test-gpu-paths: setup
	OMP_NUM_THREADS=1 $(RUN) $(BIN)/pytest -p tests.pretend_gpu -m 'gpu and not cluster' $(SPREAD) $(ARGS)

# ALL=1 adds the further cases of each kind of fault.
test-cluster: setup
	$(RUN) $(BIN)/pytest -m '$(if $(ALL),cluster,cluster and not exhaustive)' $(ARGS)

# Builds the image and runs the demo in it. It takes minutes and gigabytes, so CI leaves it out.
test-image:
	RUN='$(RUN)' docker/test-image.sh

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The peers are installed first, since a wrapper may cut off the package index.
bench: setup
	$(BIN)/python -m benchmarks.speed --install $(ARGS)
	$(RUN) $(BIN)/python -m benchmarks.speed $(ARGS)

docs: setup
	$(BIN)/python docs/config_reference.py > docs/config.md
