# Each target installs the Debian packages that it needs, through sudo unless run as root.

INSTALL := scripts/install-packages
HLPIPE := target/release/hlpipe
PEER := bench/peer/peer
TOOLS := target/python-tools

.PHONY: build demo test test-all lint bench data llvm python

build: llvm
	cargo build --release --locked

demo: build
	$(HLPIPE) run examples/blur.hlpipe input=examples/picture.jpg blur=target/blurred.png
	@echo "Blurred examples/picture.jpg; the result is target/blurred.png"

test: llvm
	cargo test --locked

# Also the tests that need a heavy install.
test-all: test

lint: llvm $(TOOLS)/ready
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked --workspace --all-targets --no-default-features -- -D warnings
	$(TOOLS)/bin/ruff check
	$(TOOLS)/bin/mypy

# Times the workloads beside Halide, which it installs. See bench/README.md.
bench: build python
	$(PEER) workloads target/work --schedule cpu
	$(PEER) bench --flags=--generic target/work/*.cpu.large
	$(PEER) bench --flags=--generic target/work/*.cpu.small

# Rewrites the examples and test data that only Halide can make.
data: python
	$(PEER) python scripts/make_data.py
	$(PEER) python scripts/make_library_data.py
	$(PEER) python scripts/make_frontend_data.py

llvm:
	@$(INSTALL) g++ llvm-22-dev libzstd-dev zlib1g-dev

python:
	@$(INSTALL) g++ python3-venv

$(TOOLS)/ready: scripts/lint-requirements.txt | python
	python3 -m venv $(TOOLS)
	$(TOOLS)/bin/pip install --quiet --requirement $<
	touch $@
