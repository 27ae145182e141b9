# Each target installs the Debian packages that it needs, through sudo unless run as root.

INSTALL := scripts/install-packages
HLPIPE := target/release/hlpipe
PEER := bench/peer/peer
TOOLS := target/python-tools
GPU_TESTS := scripts/with-gpu-tools cargo test --locked --features ndarray --test gpu
ARM_RUST := target/aarch64-rust
ARM_RUNTIME := target/aarch64-runtime

.PHONY: build small demo test test-without-llvm test-all test-gpu test-halide lint bench data llvm python

build: llvm
	cargo build --release --locked

# The command without LLVM, as fast as a release but smaller. Most of the saving is from less inlining.
small: export RUSTFLAGS := -C llvm-args=--inline-threshold=15 -C llvm-args=--inlinehint-threshold=75 \
    -C link-arg=-Wl,-O2,--icf=all,-z,pack-relative-relocs
small: COMPACT := inline-threshold=0 align-all-functions=2 unroll-runtime=false tail-dup-placement=false \
    enable-nontrivial-unswitch=false
small:
	cargo rustc --profile small --locked --no-default-features --bin hlpipe -- $(addprefix -C llvm-args=--,$(COMPACT))

demo: build
	$(HLPIPE) run examples/blur.hlpipe input=examples/picture.jpg blur=target/blurred.png
	@echo "Blurred examples/picture.jpg; the result is target/blurred.png"

test: llvm
	cargo test --locked --features ndarray

# The same library and command, on bytecode alone.
test-without-llvm:
	cargo test --locked --no-default-features

# Also the tests that need a heavy install.
test-all: test test-without-llvm test-gpu $(ARM_RUNTIME)/hlpipe_runtime.o
	@$(INSTALL) cmake qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross
	cp Cargo.lock examples/rust
	cargo build --manifest-path examples/rust/Cargo.toml --target-dir target --example step
	cargo test --locked --test cli -- --ignored aot:: on_aarch64

# Runs kernels on drivers that need no GPU.
# Each driver gets a process of its own: two copies of LLVM clash, and a fake CUDA hides the real one.
test-gpu: llvm python
	@$(INSTALL) ocl-icd-libopencl1 libvulkan1
	HLPIPE_TEST_APIS=opencl $(GPU_TESTS) -- --skip random_kernels_are_valid
	HLPIPE_TEST_APIS=vulkan $(GPU_TESTS)
	$(GPU_TESTS) -- --ignored

# Links our libraries with Halide's headers, runtime and RunGen, which it installs.
test-halide: llvm python
	cargo build --locked
	bench/aot/beside-halide target/debug/hlpipe target/beside-halide

lint: llvm $(TOOLS)/ready
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets --features ndarray -- -D warnings
	cargo clippy --locked --workspace --all-targets --no-default-features -- -D warnings
	$(TOOLS)/bin/ruff check
	$(TOOLS)/bin/mypy

# Times the workloads beside Halide, which it installs. See bench/README.md.
bench: build python
	@$(INSTALL) time
	$(PEER) workloads target/work --schedule cpu
	$(PEER) workloads target/work --schedule cpu --from bench/held_out
	$(PEER) bench --flags=--generic --json target/work/times.json target/work/*.cpu.*
	$(PEER) python bench/report.py target/work/times.json docs/performance.svg
	$(PEER) python bench/scaling.py $(HLPIPE) target/work/*.cpu.small
	$(PEER) python bench/aot/compare.py $(HLPIPE) target/work/*.cpu.*

# Rewrites the examples and test data that only Halide can make.
data: python
	$(PEER) python scripts/make_data.py
	$(PEER) python scripts/make_library_data.py
	$(PEER) python -B scripts/make_aot_data.py
	$(PEER) python scripts/make_frontend_data.py
	$(PEER) python scripts/make_trace_data.py

llvm:
	@$(INSTALL) g++ llvm-22-dev libzstd-dev zlib1g-dev

python:
	@$(INSTALL) g++ python3-venv

$(TOOLS)/ready: scripts/lint-requirements.txt | python
	python3 -m venv $(TOOLS)
	$(TOOLS)/bin/pip install --quiet --requirement $<
	touch $@

# A Rust that has the standard library for AArch64, from conda-forge. With one of your own, pass
# ARM_RUST=$(rustc --print sysroot).
$(ARM_RUST)/bin/rustc:
	micromamba create --yes --quiet --no-deps --prefix $(abspath $(ARM_RUST)) --channel conda-forge \
	    rust=1.94.0 rust-std-aarch64-unknown-linux-gnu=1.94.0

$(ARM_RUNTIME)/hlpipe_runtime.o: $(shell find src/runtime src/c_runtime -type f) | llvm $(ARM_RUST)/bin/rustc
	$(ARM_RUST)/bin/rustc @src/c_runtime/rustc-flags --target aarch64-unknown-linux-gnu --out-dir $(@D)
	llvm-objcopy-22 @src/c_runtime/objcopy-flags $@
