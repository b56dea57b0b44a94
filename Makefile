SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.ONESHELL:
.PHONY: top test tools lint bench guests soak ebpf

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
	cargo_as_root test --workspace --locked --no-fail-fast -- --skip collector::
	# These mostly wait for windows to close.
	cargo_as_root test --workspace --locked --test fleet -- collector:: --test-threads 6

.PHONY: deb rpm
deb rpm:
	@cargo build --release --locked
	packaging/build $@ "$${CARGO_TARGET_DIR:-target}/release" target/packages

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
	shellcheck packaging/build packaging/deb/{postinst,prerm,postrm}
	shellcheck --external-sources --source-path=SCRIPTDIR packaging/macos/*.sh symbols/fixtures/macho/build
	shellcheck --shell=bash tests/tests/e2e/packaging/*.sh
	actionlint .github/workflows/*.yml
	ruff check --no-cache .
	ruff format --no-cache --check .
	scripts/check-python-types
	packaging/macos/check.sh

bench: tools
	@source scripts/env.sh
	scripts/install-tools peers
	cargo build --release --locked
	cargo_as_root bench --workspace --locked --bench '*'

# The systemd and arm64 guests, which need optimized programs.
guests: tools
	@source scripts/env.sh
	cargo build --release --locked
	scripts/build-arm64 --release
	cargo_as_root test --release --locked -p profd-tests --test e2e -- --ignored

# Half an hour of overload. `make test` runs a short form.
soak:
	@source scripts/env.sh
	cargo build --release --locked
	cargo_as_root test --release --locked -p profd-tests --test soak -- --ignored --nocapture

# Rebuilds the committed eBPF objects from their source.
ebpf:
	@scripts/install-tools debian ebpf
	scripts/build-ebpf
