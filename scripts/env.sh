# Sourced by the other scripts: where downloaded tools are cached, outside the checkout.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export PROFD_TOOLS=${PROFD_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/profd-tools}
export PATH=$PROFD_TOOLS/bin:$PROFD_TOOLS/venv/bin:$PATH:$PROFD_TOOLS/conda/bin:/usr/sbin:/sbin
cd "$root" || exit

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Builds as the user, and runs what was built as root, which leaves nothing in the user's home.
cargo_as_root() {
    local runner=() command="'sudo', '-E', '-H', 'env', '-uSUDO_UID', '-uSUDO_GID', '-uSUDO_USER'"
    command+=", '-uXDG_CACHE_HOME', 'PATH=$PATH', 'RUSTUP_HOME=${RUSTUP_HOME:-$HOME/.rustup}'"
    [ "$(id -u)" = 0 ] || runner=(--config "target.'cfg(unix)'.runner=[$command]")
    cargo "${runner[@]}" "$@"
}
