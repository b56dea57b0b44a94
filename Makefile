SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.ONESHELL:
.PHONY: top test tools lint bench ebpf

RUST_WORKLOADS := $(wildcard tests/workloads/*.rs)
SCRIPTS = .ci/run docs/pictures/make $(shell grep -l '^\#!/usr/bin/env bash' scripts/*) scripts/env.sh

# Builds as the user, and samples as root.
top:
	@source scripts/env.sh
	cargo build --release --locked
	as_root "$${CARGO_TARGET_DIR:-target}/release/profctl" top

test: lint
	@source scripts/env.sh
	cargo build --workspace --all-targets --locked
	cargo_as_root test --workspace --locked --no-fail-fast

tools:
	@scripts/install-tools

lint: tools
	@source scripts/env.sh
	cargo fmt --all --check
	rustfmt --check --edition 2024 $(RUST_WORKLOADS)
	cargo clippy --workspace --all-targets --locked -- -D warnings
	scripts/build-ebpf --check
	buf lint proto
	shellcheck --shell=bash --external-sources --source-path=SCRIPTDIR $(SCRIPTS)
	ruff check --no-cache .
	ruff format --no-cache --check .
	scripts/check-python-types

bench: tools
	@source scripts/env.sh
	cargo build --release --locked
	cargo_as_root bench --workspace --locked --bench '*'

# Rebuilds the committed eBPF object from its source.
ebpf:
	@scripts/install-tools debian ebpf
	scripts/build-ebpf
