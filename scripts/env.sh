# Sourced by the other scripts: where downloaded tools are cached, outside the checkout.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export PROFD_TOOLS=${PROFD_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/profd-tools}
export PATH=$PROFD_TOOLS/bin:$PROFD_TOOLS/venv/bin:$PATH:$PROFD_TOOLS/conda/bin:/usr/sbin:/sbin
cd "$root" || exit

has() {
    command -v "$1" >/dev/null
}

is_debian_12() {
    grep -qsx VERSION_CODENAME=bookworm /etc/os-release
}

rust_version() {
    rustc -V | cut -d ' ' -f 2
}

has_rust_source() {
    [ -d "$(rustc --print sysroot)/lib/rustlib/src/rust/library" ] ||
        [ -f "$PROFD_TOOLS/rust-src/.installed" ]
}

# sudo is asked once, and child processes inherit the answer. PROFD_HAS_ROOT=false never asks.
has_root() {
    if [ -z "${PROFD_HAS_ROOT:-}" ]; then
        export PROFD_HAS_ROOT=false
        if [ "$(id -u)" = 0 ] || sudo true 2>/dev/null; then PROFD_HAS_ROOT=true; fi
    fi
    [ "$PROFD_HAS_ROOT" = true ]
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Builds as the user, and runs what was built as root, which leaves nothing in the user's home.
# Without sudo it runs as the user, and the tests that need root skip themselves.
cargo_as_root() {
    local runner=() command="'sudo', '-E', '-H', 'env', '-uSUDO_UID', '-uSUDO_GID', '-uSUDO_USER'"
    command+=", '-uXDG_CACHE_HOME', 'PATH=$PATH', 'RUSTUP_HOME=${RUSTUP_HOME:-$HOME/.rustup}'"
    [ "$(id -u)" = 0 ] || ! has_root || runner=(--config "target.'cfg(unix)'.runner=[$command]")
    cargo "${runner[@]}" "$@"
}

# From here on, what cannot be installed or run is skipped, and listed when this shell exits.
# The file $PROFD_SKIPPED gets a line for each: what, a tab, and why. Tests write to it too.
allow_skips() {
    mkdir -p "${CARGO_TARGET_DIR:-target}"
    PROFD_SKIPPED=$(cd "${CARGO_TARGET_DIR:-target}" && pwd)/skipped.tsv
    export PROFD_SKIPPED
    : >"$PROFD_SKIPPED"
    trap scripts/list-skipped EXIT
    has_root || echo "sudo does not give root: whatever needs it will be skipped" >&2
}

# skip WHAT WHY: ends the script instead under CI=true, or without `allow_skips`.
skip() {
    if [ "${CI:-}" = true ] || [ -z "${PROFD_SKIPPED:-}" ]; then
        echo "error: $1: $2" >&2
        exit 1
    fi
    printf '%s\t%s\n' "$1" "$2" >>"$PROFD_SKIPPED"
}

# needs WHAT PROGRAM...: whether all the programs are installed. If not, WHAT is skipped.
needs() {
    local program
    for program in "${@:2}"; do
        has "$program" && continue
        skip "$1" "$program is not installed"
        return 1
    done
}
