#!/usr/bin/env bash
# On a Mac: samples a known program through the real kernel, and checks that ktrace is handed back.
#
# Usage: sample.sh DIRECTORY_WITH_THE_PROGRAMS OUTPUT_DIRECTORY
# The output has the profiles, the log, and the raw records from which a fixture can be cut.
set -euo pipefail
programs=$(cd "$1" && pwd)
source=$(cd "$(dirname "$0")" && pwd)/workload.c
mkdir -p "$2" && cd "$2"
export PROFCTL_CACHE_DIR=$PWD/cache

profctl() {
    sudo -E "$programs/profctl" "$@"
}

eventually() {
    for _ in $(seq 100); do
        "$@" >/dev/null 2>&1 && return
        sleep 0.2
    done
    "$@"
}

# In state 2 a background tool has taken over, and may be sampling by itself.
is_ktrace_free() {
    local state
    state=$(sysctl -n ktrace.state)
    [ "$state" = 2 ] || { [ "$state" = 0 ] && [ "$(sudo sysctl -n kperf.sampling)" = 0 ]; }
}

# Of the workload's samples in a folded profile, at least $3 percent have a stack that matches $2.
expect() {
    awk -v pattern="$2" -v least="$3" '
        /^workload;/ { all += $NF; if ($0 ~ pattern) found += $NF }
        END {
            printf "%d of %d samples match %s\n", found, all, pattern
            exit !(all >= 50 && 100 * found >= least * all)
        }' "$1"
}

expect_the_known_stacks() {
    expect "$1" '^workload;start;main;' 90
    expect "$1" ';main;compute;spin;step ' 10
    expect "$1" ';main;call_the_kernel;getppid;.kernel.' 5
}

start_daemon() {
    # shellcheck disable=SC2016
    sudo sh -c 'echo $$ >pid && exec "$@" 2>>log' - "$programs/profd" --listen "unix:$PWD/socket" \
        --state-dir state --cache-dir cache --frequency 499 "$@" &
    eventually profctl status --target "unix:$PWD/socket"
}

cc -O1 -g "$source" -o workload
trap '[ ! -f pid ] || sudo kill "$(cat pid)"; sudo chown -R "$(id -u)" .' EXIT

echo "== The daemon"
start_daemon --dump-records records.kdbuf
./workload
profctl query --target "unix:$PWD/socket" --since 5m --comm workload -o daemon.folded
profctl status --target "unix:$PWD/socket"
expect_the_known_stacks daemon.folded
if profctl record -d 1 -o second.folded 2>refusal; then exit 1; fi
grep "profd (pid $(cat pid)) holds ktrace" refusal
sudo kill "$(cat pid)" && rm -f pid
eventually is_ktrace_free

echo "== A daemon that is killed"
start_daemon
sudo kill -KILL "$(cat pid)" && rm -f pid
eventually is_ktrace_free

echo "== Without a daemon"
profctl record -o command.folded -- ./workload
expect_the_known_stacks command.folded
eventually is_ktrace_free
