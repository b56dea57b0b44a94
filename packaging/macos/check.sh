#!/usr/bin/env bash
# Checks on Linux what can be checked of the macOS build: types, lints, and the packaging's syntax.
set -euo pipefail
source "$(dirname "$0")/../../scripts/env.sh"

target=aarch64-apple-darwin
scripts/install-tools debian macos
if [ ! -d "$(rustc --print sysroot)/lib/rustlib/$target" ]; then
    export CARGO_TARGET_AARCH64_APPLE_DARWIN_RUSTFLAGS=--sysroot=$PROFD_TOOLS/rust-macos
fi

# Nothing is linked, so the C of SQLite, zstd and ring need not be compiled, and no SDK is needed.
CC_aarch64_apple_darwin=true AR_aarch64_apple_darwin=true SDKROOT=/ \
    cargo clippy --locked --target "$target" -p profd -p profctl -- -D warnings

python3 -c 'import plistlib, sys; plistlib.load(sys.stdin.buffer, fmt=plistlib.FMT_XML)' \
    <packaging/macos/profd.plist
ruby -c packaging/macos/profd.rb >/dev/null
