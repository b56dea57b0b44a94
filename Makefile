SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.ONESHELL:
.PHONY: top check test matrix lint tools deb rpm bench guests soak ebpf web

# The versions of CPython that `make test` profiles, beside a free-threaded build and Debian's.
export PYTHONS ?= 3.9 3.15

# Builds as the user, and samples as root.
top:
	@source scripts/env.sh
	cargo build --release --locked
	as_root "$${CARGO_TARGET_DIR:-target}/release/profctl" top

# check: the lints, and the quick tests, which need no guest and no server.
# test: the lints, and all tests but the slowest, which `matrix`, `guests` and `soak` run.
check test:
	@source scripts/env.sh
	allow_skips
	scripts/install-tools debian
	# The other downloads leave a core free.
	cargo build --quiet --workspace --all-targets --locked &
	scripts/install-tools $(if $(filter check,$@),conda python interpreters npm ebpf arm64 macos)
	wait $$!
	scripts/lint
	scripts/run-tests $@

# Every version of each runtime that can be installed.
matrix:
	@source scripts/env.sh
	allow_skips
	scripts/install-tools debian python interpreters jdks nodes languages more_languages
	scripts/run-tests matrix

lint:
	@source scripts/env.sh
	allow_skips
	scripts/install-tools debian conda python npm ebpf macos
	scripts/lint

tools:
	@source scripts/env.sh
	allow_skips
	scripts/install-tools

deb rpm:
	@cargo build --release --locked
	packaging/build $@ "$${CARGO_TARGET_DIR:-target}/release" target/packages

bench: tools
	@source scripts/env.sh
	scripts/install-tools peers
	cargo build --release --locked
	cargo_as_root bench --workspace --locked --bench '*'

# The systemd and arm64 guests, which need optimized programs, and the other slow tests.
guests: tools
	@source scripts/env.sh
	cargo build --release --locked
	cargo build --release --locked -p profd-tests --example load_unwinders
	scripts/build-arm64 --release
	cargo_as_root test --release --locked -p profd-tests --test e2e -- --ignored

# Half an hour of overload. `make test` runs a short form.
soak: tools
	@source scripts/env.sh
	cargo build --release --locked
	cargo_as_root test --release --locked -p profd-tests --test soak -- --ignored --nocapture

# Rebuilds the committed eBPF objects from their source.
ebpf:
	@scripts/install-tools debian ebpf
	scripts/build-ebpf

# Rebuilds the committed web page from its source.
web:
	@scripts/install-tools npm
	npm run --silent --prefix web build
