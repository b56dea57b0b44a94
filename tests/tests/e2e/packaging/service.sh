# The life of the packages, in a guest. It runs as root under `bash -euxo pipefail`.
PS4='+ $SECONDS s: '

# `set -e` passes over a command that is negated with `!`.
not() { if "$@"; then return 1; fi; }
same() { [ "$1" = "$2" ]; }
has() { grep -E -- "$1" >/dev/null; }
property() { systemctl show --value --property "$1" profd; }
member() { setpriv --reuid 1000 --regid 1000 --groups profd "$@"; }
stranger() { setpriv --reuid 1001 --regid 1001 --clear-groups "$@"; }
status_has() { member profctl status | has "$1"; }
log_has() { journalctl --unit profd "${@:2}" | has "$1"; }

# Emulation is slow, so a step is repeated until the daemon has caught up with it.
eventually() {
    local deadline=$((SECONDS + 180))
    until "$@"; do
        [ $SECONDS -lt $deadline ]
        sleep 0.5
    done
}

# shows PATTERN SELECTION...: whether the history has such a stack.
shows() {
    member profctl query --since 1h --timeout 5m --format folded -o - "${@:2}" | has "$1"
}

save() {
    member profctl query --since 1h --timeout 5m -o - --format pprof >"$1.pb.gz"
}

# The capabilities that the daemon's threads are permitted, which have to be the same for all.
permitted() {
    cat "/proc/$(property MainPID)"/task/*/status | sed -n 's/^CapPrm:\t0*//p' | sort -u
}
readonly without_sys_admin=1c400080004 with_sys_admin=1c400280004

# A daemon that comes too late for a process has to find the binary through its own mounts.
profiles_ended_processes() {
    local daemon
    daemon=$(property MainPID)
    kill -STOP "$daemon"
    member /home/member/in_home 500 >/dev/null
    stranger /tmp/in_tmp 500 >/dev/null
    kill -CONT "$daemon"
    shows '^in_home;_start;.*;in_home;spin' --comm in_home &&
        shows '^in_tmp;_start;.*;in_tmp;spin' --comm in_tmp
}

profiles_deleted_binary() {
    cp "/$1" /tmp
    (exec 3<"/tmp/$1" && rm "/tmp/$1" && stranger /proc/self/fd/3 1000 >/dev/null)
    shows ";_start;.*;$1;spin"
}

# Its binary is in a /tmp of its own, which the daemon can reach only through the process.
profiles_service() {
    printf '%s\n' '[Service]' Type=oneshot PrivateTmp=yes StandardOutput=null \
        'ExecStart=cp /in_service /tmp' 'ExecStart=/tmp/in_service 1000' >/run/systemd/system/split.service
    systemctl start split
    shows '^in_service;_start;.*;in_service;spin' \
        --where unit=split.service --where cgroup=/system.slice/split.service
}

profiles_kernel() {
    "$1" enters_kernel >/dev/null
    shows ';enters_kernel;.*do_syscall_64_\[k\]' --comm "$1"
}

installs() {
    same "$(cat /proc/sys/kernel/perf_event_paranoid)" 3
    mv /warm /var/cache/profd
    dpkg --install /profd.deb
    systemctl is-enabled profd
    # Type=notify: once the install is over, the daemon answers.
    member profctl status
    same "$(stat -c %U "/proc/$(property MainPID)")" profd
    same "$(permitted)" $with_sys_admin
    same "$(stat -c '%a %U:%G' /run/profd/profd.sock /var/lib/profd | xargs)" \
        '660 profd:profd 700 profd:profd'
    # The sampling thread's nice value.
    cut -d ' ' -f 2,19 "/proc/$(property MainPID)"/task/*/stat | has '^\(sampling\) -10$'
    not stranger profctl status 2>refusal
    has 'group.* profd|profd.? group' <refusal
}

profiles() {
    install -d -m 700 -o 1000 /home/member
    install -m 700 -o 1000 /in_home /home/member
    install -m 700 -o 1001 /in_tmp /tmp
    eventually profiles_ended_processes
    eventually profiles_deleted_binary deleted
    eventually profiles_service
    eventually profiles_kernel life
    save installed
    member profctl record --off-cpu --timeout 5m -d 1s --comm systemd --format folded -o - | has epoll
}

# It leaves a frequency set, which the CPU budget would otherwise lower under emulation.
reloads() {
    local daemon
    daemon=$(property MainPID)
    echo 'frequency = 61' >/etc/profd/profd.toml
    systemctl reload profd
    eventually status_has ' at 61 Hz'

    printf 'frequency = 71\nmisspelt = 1\n' >/etc/profd/profd.toml
    not systemctl reload profd
    eventually status_has 'line 2.*misspelt'
    eventually log_has 'line 2.*misspelt' --priority warning
    status_has ' at 61 Hz'
    same "$(property MainPID)" "$daemon"
    echo 'frequency = 61' >/etc/profd/profd.toml
}

# The hog stands in for a symbol worker: in the service's cgroup, and first in line to be killed.
outlives_a_worker_out_of_memory() {
    local daemon cgroup=/sys/fs/cgroup/system.slice/profd.service
    daemon=$(property MainPID)
    same "$(cat $cgroup/{memory.max,cpu.max} | xargs)" "$((3 << 30)) 200000 100000"
    systemctl set-property --runtime profd MemoryMax=200M
    not choom -n 1000 -- sh -c "echo \$\$ >$cgroup/cgroup.procs; exec tail /dev/zero"
    eventually log_has 'killed by the OOM killer'
    same "$(property ActiveState) $(property MainPID)" "active $daemon"
    systemctl set-property --runtime profd MemoryMax=3G
}

has_restarted() { same "$(property NRestarts) $(property ActiveState)" "$1 active"; }

restarts() {
    kill -KILL "$(property MainPID)"
    eventually has_restarted 1
    member profctl status
}

is_fed_since() { [ "$(property WatchdogTimestampMonotonic)" -gt "$1" ]; }

feeds_the_watchdog() { eventually is_fed_since "$(property WatchdogTimestampMonotonic)"; }

upgrades() {
    local daemon
    daemon=$(property MainPID)
    echo 2 >/proc/sys/kernel/perf_event_paranoid
    dpkg --install /newer.deb
    not same "$(property MainPID)" "$daemon"
    status_has ' at 61 Hz'
    save upgraded
}

works_without_sys_admin() {
    same "$(permitted)" $without_sys_admin
    eventually profiles_deleted_binary deleted_later
    ln /usr/bin/life /usr/bin/life_later
    eventually profiles_kernel life_later
}

removes() {
    dpkg --remove profd
    not systemctl is-active profd
    not test -e /usr/bin/profd -o -e /run/profd
    test -s /var/lib/profd/history.db -a -e /etc/profd/profd.toml
    # An administrator's choice outlasts the next install.
    rm /etc/systemd/system/multi-user.target.wants/profd.service
    dpkg --install /newer.deb
    same "$(property UnitFileState) $(property ActiveState)" 'disabled inactive'
    # Indexes are kept for the next format.
    cp -rl /var/cache/profd /indexes
    dpkg --purge profd
    same "$(find /etc /var/lib /var/cache -name 'profd*')" ''
}

live_as_deb() {
    installs
    reloads
    profiles
    outlives_a_worker_out_of_memory
    feeds_the_watchdog
    restarts
    upgrades
    works_without_sys_admin
    removes
}

# Debian's rpm runs the same scriptlets as any other, but knows nothing of what is installed.
live_as_rpm() {
    local daemon
    sed -i /^profd:/d /etc/{passwd,group,shadow,gshadow}
    mv /indexes /var/cache/profd
    rpm --install --nodeps /profd.rpm
    echo 'frequency = 61' >/etc/profd/profd.toml
    systemctl enable --now profd
    daemon=$(property MainPID)
    eventually profiles_deleted_binary deleted
    rpm --upgrade --nodeps /newer.rpm
    not same "$(property MainPID)" "$daemon"
    status_has ' at 61 Hz'
    shows ';deleted;spin'
    rpm --erase profd
    not systemctl is-active profd
    not test -L /etc/systemd/system/multi-user.target.wants/profd.service
    test -s /var/lib/profd/history.db
}
