# Every target does its own set-up. It needs Rust, a C compiler and Python 3.10 or 3.11.
VENV ?= .venv
PYTHON ?= $(firstword $(shell command -v python3.11 python3.10) python3)

BIN := $(VENV)/bin
DEBUG := $(CURDIR)/target/debug/libmxnet.so
RELEASE := $(CURDIR)/target/release/libmxnet.so
KERNEL_DIRECTORIES := kernels ctests/simulated-gpu/tests

.PHONY: ptx check-ptx check-cuda-headers release debug test lint format
.DELETE_ON_ERROR:

release:
	cargo build --release --locked

debug:
	cargo build --locked

# Runs the Python tests even if a Rust test fails, so that one run reports every failure.
test: debug $(VENV)/.test
	status=0; \
	cargo test --workspace --locked --no-fail-fast || status=1; \
	$(BIN)/pytest -q $(PYTEST_ARGS) || status=1; \
	exit $$status

lint: $(VENV)/.lint
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	$(BIN)/ruff format --check
	$(BIN)/ruff check

format: $(VENV)/.lint
	cargo fmt --all
	$(BIN)/ruff format

# The PTX is committed, so only a change to a kernel needs this.
ptx: $(VENV)/.cuda
	$(BIN)/python kernels/compile.py $(KERNEL_DIRECTORIES)

check-ptx: $(VENV)/.cuda
	$(BIN)/python kernels/compile.py --check $(PTX_ARGS) $(KERNEL_DIRECTORIES)

# Apart from `test`, because cuBLAS's header comes in a wheel of 380 MB.
check-cuda-headers: $(VENV)/.cuda-headers $(VENV)/.test
	$(BIN)/pytest -q ctests/simulated-gpu/tests

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# A stamp for each file of requirements/ that has been installed.
$(VENV)/.%: requirements/%.txt requirements/frontend.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -r $<
	touch $@
