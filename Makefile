# Every target does its own set-up. It needs Rust, a C compiler and Python: 3.10 or later for the demo, and 3.10 or
# 3.11 for whatever runs the stock library too.
VENV ?= .venv
ECOSYSTEM_VENV ?= build/ecosystem
BENCH_VENV ?= build/bench
PYTHON ?= $(firstword $(shell command -v python3.11 python3.10) python3)
BUNDLE_VENV ?= build/bundle-python
BUNDLE_PYTHON ?= python3.12
NEWEST_PYTHON ?= $(firstword $(shell for minor in 15 14 13 12; do python3.$$minor -c '' 2>/dev/null && echo python3.$$minor; done) python3)
NEWEST_VENV ?= build/newest-$(notdir $(NEWEST_PYTHON))
WHEEL_VENV ?= build/wheel-tools
WHEEL_ARCH ?= x86_64 aarch64
CONDA ?= $(firstword $(shell command -v micromamba mamba conda) micromamba)
JOBS ?= 2
PREFIX ?= /usr/local
FUZZ_TARGETS ?= arrays symbol parameters
FUZZ_SECONDS ?= 600

BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check
DEBUG := $(CURDIR)/target/debug/libmxnet.so
PARALLEL := --numprocesses $(JOBS) --dist worksteal
RELEASE := $(CURDIR)/target/release/libmxnet.so
LIBRARY ?= $(RELEASE)
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
DEMO := build/demo
HEADERS := CARGO_TARGET_DIR=target/tools cargo run --quiet --locked --manifest-path tools/headers/Cargo.toml --
KERNEL_DIRECTORIES := kernels ctests/simulated-gpu/tests

.PHONY: ptx check-ptx disassemble check-cuda-headers release debug demo test test-models sweep acceptance soak fuzz bench lint format headers docs
.PHONY: install wheel wheel-tools test-install test-simulated-gpu test-gpu gpu-bundle test-gpu-bundle
.PHONY: test-wide-vectors test-avx512 test-neon test-ecosystem ecosystem-packages bench-packages bench-accuracy bench-recomputation
.PHONY: test-compare test-export test-newest bench-images bench-store
.DELETE_ON_ERROR:

release:
	cargo build --release --locked

debug:
	cargo build --locked

install: $(if $(filter $(RELEASE),$(LIBRARY)),release)
	install -D -t "$(DESTDIR)$(PREFIX)/lib" $(LIBRARY)
	for header in $$(find include -name '*.h'); do install -D -m 644 $$header "$(DESTDIR)$(PREFIX)/$$header" || exit 1; done
	for file in pkgconfig/mxkeel.pc pkgconfig/mxnet.pc cmake/mxkeel/mxkeelConfig.cmake cmake/mxkeel/mxkeelConfigVersion.cmake; do \
		sed 's/@VERSION@/$(VERSION)/' bindings/c/$${file##*/} | install -D -m 644 /dev/stdin "$(DESTDIR)$(PREFIX)/lib/$$file" || exit 1; \
	done

# For glibc 2.17 and later, with an archive of each for C users.
wheel: wheel-tools
	$(WHEEL_VENV)/bin/python tools/manylinux/build.py build/wheels $(WHEEL_ARCH)

wheel-tools:
	$(MAKE) --no-print-directory $(WHEEL_VENV)/.wheel VENV=$(WHEEL_VENV)

# The frontend's pin of numpy<2 has no wheels for newer Pythons, so it is installed without its dependencies.
demo: release
	test -d $(DEMO)/env || $(PYTHON) -m venv $(DEMO)/env
	$(DEMO)/env/bin/pip install --quiet --disable-pip-version-check . -r tools/requirements/demo.txt
	$(DEMO)/env/bin/pip install --quiet --disable-pip-version-check --no-deps mxnet==1.9.1
	test -f $(DEMO)/resnet18.params || $(DEMO)/env/bin/mxkeel run examples/convert_resnet18.py $(DEMO)
	$(DEMO)/env/bin/mxkeel run --memory-limit 1GiB examples/demo.py $(DEMO)

# Runs the Python tests even if a Rust test fails, so that one run reports every failure.
test: debug $(VENV)/.test $(VENV)/.digits
	status=0; \
	cargo test --workspace --locked --no-fail-fast || status=1; \
	$(BIN)/pytest -q $(PARALLEL) $(PYTEST_ARGS) || status=1; \
	$(MAKE) --no-print-directory test-simulated-gpu || status=1; \
	exit $$status

# The wheel, `make install`, and the examples that need CMake, pkg-config, Go, an MPI or Chromium.
test-install: debug $(VENV)/.install
	$(BIN)/pytest -q $(PARALLEL) $(PYTEST_ARGS) tests/install

# Every public model in the folder that MXKEEL_TEST_MODELS names.
test-models: debug $(VENV)/.test
	$(BIN)/pytest -q --thorough $(PARALLEL) $(PYTEST_ARGS) tests/test_models.py

# `mxkeel compare` and `mxkeel export` on those, and on Gluon's model zoo.
test-compare: release $(VENV)/.test
	MXKEEL_TEST_LIBRARY=$(RELEASE) $(BIN)/pytest -q --thorough $(PYTEST_ARGS) tests/test_compare_models.py

test-export: release $(VENV)/.install
	MXKEEL_TEST_LIBRARY=$(RELEASE) $(BIN)/pytest -q --thorough $(PYTEST_ARGS) tests/install/test_export*.py

# The tests of the frontend's interfaces, under the package, on the newest numpy. The oracle keeps its own.
# An old Python gets an old numpy, so this says which. With LIBRARY=FILE, nothing is built.
NEWEST_TESTS := ndarray numpy gluon module indexing symbol sparse data precision quantization control_flow executor frontend_helpers
NEWEST_LIBRARY := $(if $(filter file,$(origin LIBRARY)),$(DEBUG),$(abspath $(LIBRARY)))
test-newest: $(if $(filter $(DEBUG),$(NEWEST_LIBRARY)),debug) $(VENV)/.test
	test -x $(NEWEST_VENV)/bin/pip || $(NEWEST_PYTHON) -m venv $(NEWEST_VENV)
	$(NEWEST_VENV)/bin/pip install --quiet --disable-pip-version-check --upgrade numpy scipy requests pytest pytest-xdist
	$(NEWEST_VENV)/bin/pip install --quiet --disable-pip-version-check --no-deps mxnet==1.9.1
	@$(NEWEST_VENV)/bin/python -c 'import sys, numpy; print("numpy", numpy.__version__, "on Python", sys.version.split()[0])'
	MXKEEL_TEST_LIBRARY=$(NEWEST_LIBRARY) MXKEEL_TEST_STOCK_PYTHON=$(abspath $(BIN))/python \
	$(NEWEST_VENV)/bin/pytest -q $(PARALLEL) --disable-warnings $(PYTEST_ARGS) $(NEWEST_TESTS:%=tests/test_%.py)

# Packages that are built on MXNet, in an environment of their own.
test-ecosystem: debug
	$(MAKE) --no-print-directory ecosystem-packages VENV=$(ECOSYSTEM_VENV)
	$(ECOSYSTEM_VENV)/bin/pytest -q $(PARALLEL) --disable-warnings $(PYTEST_ARGS) tests/ecosystem

ecosystem-packages: $(VENV)/.gluonnlp $(VENV)/sockeye-1.18.106 $(VENV)/sockeye-2.3.24

# The long forms of the checks in docs/robustness.md.
sweep: debug $(VENV)/.test build/exhaustion
	$(BIN)/pytest -q --thorough $(PYTEST_ARGS) $(patsubst %,tests/test_%.py,allocation arguments functions mutations threads training_faults recomputation)
	MXKEEL_RECOMPUTE=always $(BIN)/pytest -q $(PARALLEL) $(PYTEST_ARGS) $(patsubst %,tests/test_%.py,allocation threads training_faults autograd)
	build/exhaustion --thorough
	SCHEDULES=200000 cargo test --locked --package interleavings

# Every changed call of the sweeps, on both libraries.
acceptance: debug $(VENV)/.test
	$(BIN)/pytest -q --thorough $(PYTEST_ARGS) tests/test_acceptance.py

soak: build/soak
	build/soak 100000

build/soak build/exhaustion: build/%: ctests/%.c debug
	mkdir -p build
	$(CC) -O2 -Iinclude $< -o $@ -L$(dir $(DEBUG)) -Wl,-rpath,$(dir $(DEBUG)) -lmxnet -lpthread -lm

# The parsers are safe Rust, so they run without a sanitizer, which would need a nightly compiler.
fuzz: debug $(VENV)/.test build/bin/cargo-fuzz
	MXNET_LIBRARY_PATH=$(DEBUG) PYTHONPATH=tests $(BIN)/python -m harness.seeds ctests/fuzz/corpus
	for target in $(FUZZ_TARGETS); do \
		build/bin/cargo-fuzz run --fuzz-dir ctests/fuzz --dev --sanitizer none $$target -- -max_total_time=$(FUZZ_SECONDS) -timeout=60 || exit 1; \
	done

build/bin/cargo-fuzz:
	cargo install --locked --root build cargo-fuzz

test-simulated-gpu: debug $(VENV)/.test
	PYTHON=$(BIN)/python ctests/with-simulated-gpu --devices 2 tests/gpu/run --simulated $(PARALLEL) $(PYTEST_ARGS)

# The kernels with AVX-512's tiles, on a processor that lacks it.
test-wide-vectors:
	MXKEEL_CPU_ISA=portable cargo test --locked --lib --features wide-vectors cpu:: -- --skip every_instruction_set

# The same with its very instructions, emulated. It takes half an hour, and ctests/with-avx512 says what it needs.
test-avx512:
	CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER=ctests/with-avx512 \
	cargo test --locked --lib cpu:: -- --skip every_instruction_set --skip cpu::threads --skip thread_count

# The wheel and the archive for x86_64 or aarch64, on glibc 2.17. Needs pkg-config, and QEMU for another architecture.
test-manylinux-%: build/glibc-%/.made $(VENV)/.test
	$(MAKE) --no-print-directory wheel WHEEL_ARCH=$*
	MXKEEL_TEST_LIBRARY=stock MXKEEL_TEST_ARCHITECTURE=$* MXKEEL_TEST_SYSTEM=$(<D) MXKEEL_TEST_ZIG_PYTHON=$(WHEEL_VENV)/bin/python \
	$(BIN)/pytest -q $(PYTEST_ARGS) tests/platforms

# The kernels' own tests there, compiled as the wheel is.
test-neon: build/glibc-aarch64/.made wheel-tools
	PATH="$(abspath $(WHEEL_VENV))/bin:$$PATH" CARGO_ENCODED_RUSTFLAGS= \
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="ctests/with-glibc aarch64 $(<D)" \
	cargo-zigbuild test --release --locked --lib --target aarch64-unknown-linux-gnu.2.17 cpu:: -- --skip every_instruction_set

.PRECIOUS: build/glibc-%/.made
build/glibc-%/.made:
	@command -v $(CONDA) >/dev/null || { echo "This needs micromamba, mamba or conda, to install glibc 2.17." >&2; exit 1; }
	rm -rf $(@D)
	CONDA_OVERRIDE_GLIBC=2.17 CONDA_SUBDIR=linux-$(*:x86_64=64) $(CONDA) create --quiet --yes --prefix $(abspath $(@D)) \
		--override-channels --channel conda-forge sysroot_linux-$(*:x86_64=64)=2.17 libstdcxx python=3.9
	touch $@

# On a real driver: the same tests, less those that steer the simulator, and then the benchmark.
test-gpu: release $(VENV)/.test
	PYTHON=$(BIN)/python MXKEEL_TEST_LIBRARY=$(RELEASE) tests/gpu/run $(PYTEST_ARGS)
	MXNET_LIBRARY_PATH=$(RELEASE) $(BIN)/python benches/gpu.py $(BENCH_ARGS)

# The same in under 8 minutes, for a machine that has only a driver, Python and numpy.
gpu-bundle: $(if $(filter $(RELEASE),$(LIBRARY)),release) $(VENV)/.test
	$(BIN)/python tools/gpu_bundle.py $(LIBRARY) build/mxkeel-gpu

# The bundle on the simulated GPU, with a Python that has nothing but numpy 2.
test-gpu-bundle: gpu-bundle
	test -d $(BUNDLE_VENV) || $(BUNDLE_PYTHON) -m venv $(BUNDLE_VENV)
	$(BUNDLE_VENV)/bin/pip install --quiet --disable-pip-version-check 'numpy>=2'
	PYTHON=$(abspath $(BUNDLE_VENV))/bin/python ctests/with-simulated-gpu --devices 2 --cudnn \
		build/mxkeel-gpu/run --out build/gpu-results --minutes 120 --workers $(JOBS) $(BUNDLE_ARGS)

bench: release
	$(MAKE) --no-print-directory bench-packages VENV=$(BENCH_VENV)
	$(BENCH_VENV)/bin/python benches/compare.py $(BENCH_ARGS)

bench-accuracy: $(if $(filter $(RELEASE),$(LIBRARY)),release)
	$(MAKE) --no-print-directory $(BENCH_VENV)/.accuracy VENV=$(BENCH_VENV)
	test -f $(DEMO)/resnet18.params || $(BENCH_VENV)/bin/python examples/convert_resnet18.py $(DEMO)
	$(BENCH_VENV)/bin/python benches/accuracy.py $(DEMO) $(LIBRARY)

bench-recomputation: $(if $(filter $(RELEASE),$(LIBRARY)),release) $(VENV)/.frontend
	MXNET_LIBRARY_PATH=$(LIBRARY) MXKEEL_LIBRARY=$(LIBRARY) PYTHONPATH=bindings/python $(BIN)/python benches/recompute.py $(BENCH_ARGS)

bench-images: $(if $(filter $(RELEASE),$(LIBRARY)),release)
	$(MAKE) --no-print-directory $(BENCH_VENV)/.images VENV=$(BENCH_VENV)
	$(BENCH_VENV)/bin/python benches/images.py $(LIBRARY) $(BENCH_ARGS)

bench-store: $(if $(filter $(RELEASE),$(LIBRARY)),release) $(VENV)/.install
	MXKEEL_LIBRARY=$(LIBRARY) PYTHONPATH=bindings/python mpiexec -n $(JOBS) $(BIN)/python -m mxkeel run benches/store.py

bench-packages: $(VENV)/.bench $(VENV)/.openvino

lint: $(VENV)/.lint
	cargo fmt --all --check
	cargo fmt --manifest-path tools/headers/Cargo.toml --check
	cargo fmt --manifest-path ctests/fuzz/Cargo.toml --check
	CARGO_TARGET_DIR=target/tools cargo clippy --locked --manifest-path tools/headers/Cargo.toml -- -D warnings
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo tree --locked --invert gemm --depth 1 --prefix none | tr '\n' ' ' | grep -q 'factorize/products) faer '
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(HEADERS) --check

format: $(VENV)/.lint
	cargo fmt --all
	cargo fmt --manifest-path tools/headers/Cargo.toml
	cargo fmt --manifest-path ctests/fuzz/Cargo.toml
	$(BIN)/ruff format

headers:
	$(HEADERS)

# The tables of functions and operators.
docs: debug $(VENV)/.frontend
	MXNET_LIBRARY_PATH=$(DEBUG) $(BIN)/python tools/tables.py

# The PTX is committed, so only a change to a kernel needs this.
ptx: $(VENV)/.cuda
	$(BIN)/python kernels/compile.py $(KERNEL_DIRECTORIES)

check-ptx: $(VENV)/.cuda
	$(BIN)/python kernels/compile.py --check $(PTX_ARGS) $(KERNEL_DIRECTORIES)

# The figures of docs/gpu-kernels.md.
disassemble: $(VENV)/.cuda $(VENV)/.disassembly
	$(BIN)/python kernels/disassemble.py $(DISASSEMBLE_ARGS)

# Apart from `test`, because the headers of cuBLAS and cuDNN come in wheels of 1 GB.
check-cuda-headers: $(VENV)/.cuda-headers $(VENV)/.test
	$(BIN)/pytest -q ctests/simulated-gpu/tests

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.digits $(VENV)/.ecosystem $(VENV)/.openvino: PIP_ARGS := --no-deps

# Its source holds a C file that an old Cython made, and that Python 3.11 can't compile. The build makes a new one.
$(VENV)/.gluonnlp: $(VENV)/.ecosystem
	$(PIP) download --no-deps --no-build-isolation --dest $(VENV) gluonnlp==0.10.0
	tar -xf $(VENV)/gluonnlp-0.10.0.tar.gz -C $(VENV) --exclude fast_bert_tokenizer.c
	$(PIP) install --no-deps --no-build-isolation $(abspath $(VENV))/gluonnlp-0.10.0
	touch $@

# Two versions of one package, so each gets a folder for its tests to put on the path.
$(VENV)/sockeye-%: | $(BIN)/python
	$(PIP) install --no-deps --target $@ sockeye==$*

# A stamp for each file of tools/requirements/ that has been installed.
$(VENV)/.%: tools/requirements/%.txt tools/requirements/frontend.txt | $(BIN)/python
	$(PIP) install $(PIP_ARGS) -r $<
	touch $@
