//! Runs programs one instruction at a time, and compares each stack with the calls that were really
//! made. That witness reads no tables, so it also judges the rules for code that has none.

use std::{path::Path, process::Command};

use iced_x86::{Decoder, DecoderOptions, FlowControl};
use nix::{
    libc::{AT_ENTRY, user_regs_struct},
    sys::{
        ptrace,
        signal::Signal,
        wait::{WaitStatus, waitpid},
    },
    unistd::Pid,
};

use super::{build, process::Process, witness::Witness};

#[derive(Clone, Copy, PartialEq)]
enum Start {
    DynamicLinker,
    EntryPoint,
}

/// Starts `program`, and holds it at its first instruction.
fn start(program: &Path, binds_now: bool) -> Pid {
    let mut shell = Command::new("sh");
    // C++ libraries have many imports, and binding each at its first call would take most of the steps.
    shell.envs(binds_now.then_some(("LD_BIND_NOW", "1")));
    shell.args(["-c", r#"kill -STOP $$; exec "$0""#]).arg(program).env_remove("LD_LIBRARY_PATH");
    let pid = Pid::from_raw(shell.spawn().unwrap().id().cast_signed());
    waitpid(pid, Some(nix::sys::wait::WaitPidFlag::WUNTRACED)).unwrap();
    ptrace::seize(pid, ptrace::Options::PTRACE_O_EXITKILL | ptrace::Options::PTRACE_O_TRACEEXEC)
        .unwrap();
    nix::sys::signal::kill(pid, Signal::SIGCONT).unwrap();
    let exec = ptrace::Event::PTRACE_EVENT_EXEC as i32;
    while !matches!(waitpid(pid, None).unwrap(), WaitStatus::PtraceEvent(.., it) if it == exec) {
        ptrace::cont(pid, None).unwrap();
    }
    // The first step only leaves the system call.
    assert!(step(pid));
    pid
}

/// False once the program has succeeded.
fn step(pid: Pid) -> bool {
    ptrace::step(pid, None).unwrap();
    match waitpid(pid, None).unwrap() {
        WaitStatus::Stopped(_, Signal::SIGTRAP) => true,
        WaitStatus::Exited(_, 0) => false,
        other => panic!("{other:?}"),
    }
}

fn run_to_entry_point(pid: Pid, process: &Process) {
    let size = usize::from(process.word().bytes());
    let vector = std::fs::read(format!("/proc/{pid}/auxv")).unwrap();
    let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
    let pair = vector.chunks(2 * size).find(|pair| word(&pair[..size]) == AT_ENTRY).unwrap();
    let entry = word(&pair[size..]);
    let original = ptrace::read(pid, entry as _).unwrap();
    ptrace::write(pid, entry as _, original & !0xff | 0xcc).unwrap();
    ptrace::cont(pid, None).unwrap();
    assert_eq!(waitpid(pid, None), Ok(WaitStatus::Stopped(pid, Signal::SIGTRAP)));
    ptrace::write(pid, entry as _, original).unwrap();
    ptrace::setregs(pid, user_regs_struct { rip: entry, ..ptrace::getregs(pid).unwrap() }).unwrap();
}

fn general(r: &user_regs_struct) -> [u64; 16] {
    let [a, b] = [
        [r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15],
        [r.rdi, r.rsi, r.rbp, r.rbx, r.rdx, r.rax, r.rcx, r.rsp],
    ];
    [a, b].concat().try_into().unwrap()
}

/// No stack may have a wrong caller, and at least `least_whole` of them have to be whole.
fn check(compiler: &str, from: Start, least_whole: f64) {
    let directory = tempfile::tempdir().unwrap();
    let pid = start(&build(directory.path(), compiler), compiler.contains("++"));
    let mut process = Process::open(pid.as_raw());
    if from == Start::EntryPoint {
        run_to_entry_point(pid, &process);
    }
    let (mut witness, mut has_jumped) = (Witness::default(), true);
    loop {
        let registers = ptrace::getregs(pid).unwrap();
        if has_jumped {
            witness.arrive(registers.rsp);
            witness.calls.retain(|&(sp, _)| registers.rsp < sp);
        }
        witness.judge(&mut process, registers.rip, general(&registers));

        let mut code = [0; 15];
        process.read(registers.rip, &mut code).unwrap();
        let bits = u32::from(process.word().bytes()) * 8;
        let next = Decoder::with_ip(bits, &code, registers.rip, DecoderOptions::NONE).decode();
        // 32-bit code calls the next instruction to learn its own address.
        let is_direct = next.is_call_near() && next.near_branch_target() != next.next_ip();
        if is_direct || next.is_call_near_indirect() {
            witness.calls.push((registers.rsp, next.next_ip()));
        }
        has_jumped =
            matches!(next.flow_control(), FlowControl::Return | FlowControl::IndirectBranch);
        if !step(pid) {
            break;
        }
    }
    witness.assert_right(compiler, least_whole);
}

macro_rules! every_instruction {
    ($($name:ident: $compiler:literal, $least_whole:literal;)*) => {$(
        #[test]
        fn $name() {
            check($compiler, Start::EntryPoint, $least_whole);
        }
    )*};
}

every_instruction! {
    gcc_unoptimized: "gcc -O0 -no-pie tour.c", 1.0;
    gold: "gcc -O2 -fuse-ld=gold tour.c", 1.0;
    lld: "clang-19 -O2 -fuse-ld=lld tour.c", 1.0;
    lld_with_branch_tracking: "clang-19 -O2 -fuse-ld=lld -fcf-protection -Wl,-z,force-ibt tour.c", 1.0;
    mold: "gcc -O2 -fuse-ld=mold tour.c", 1.0;
    bfd_with_branch_tracking: "gcc -O2 -fcf-protection -Wl,-z,ibtplt tour.c", 1.0;
    statically_linked: "gcc -O2 -static tour.c", 1.0;
    only_debug_frame: "gcc -O2 -g -fno-asynchronous-unwind-tables tour.c", 1.0;
    frame_pointers_and_no_tables: "gcc -O2 -s -fno-asynchronous-unwind-tables -fno-omit-frame-pointer tour.c", 1.0;
    gcc_with_neither: "gcc -O2 -s -fno-asynchronous-unwind-tables tour.c", 1.0;
    clang_with_neither: "clang-19 -O2 -s -fno-asynchronous-unwind-tables tour.c", 1.0;
    musl_static: "musl-gcc -O2 -s -static tour.c", 1.0;
    // Some of glibc's 32-bit assembly has wrong tables.
    x86_32: "gcc -m32 -O2 tour.c", 0.99;
    x86_32_lld: "clang-19 -m32 -O2 -fuse-ld=lld tour.c", 0.99;
    x86_32_static: "gcc -m32 -O2 -static tour.c", 0.99;
    x86_32_without_tables: "gcc -m32 -O2 -s -fno-asynchronous-unwind-tables tour.c", 0.99;
    openssl_assembly: "gcc -O2 -Wno-deprecated-declarations crypto.c -lcrypto", 1.0;
    realigned_assembly: "gcc -O2 realigned.c realigned.s", 1.0;
    realigned_assembly_without_symbols: "gcc -O2 -s realigned.c realigned.s", 1.0;
    falling_through_padding: "gcc fallthrough.s", 1.0;
    fibers: "gcc -O2 fibers.c -lboost_context", 1.0;
    fibers_static_and_stripped: "gcc -O2 -s -static fibers.c -lboost_context", 1.0;
    // Stacks end in the middle of each jump.
    non_local_jumps: "gcc -O2 -fexceptions jumps.c", 0.9;
    non_local_jumps_on_x86_32: "gcc -m32 -O2 -fexceptions jumps.c", 0.9;
    exceptions: "g++ -O2 throwing.cc", 0.9;
    exceptions_with_llvms_libunwind: "clang++-19 -O2 -static-libstdc++ throwing.cc -Wl,--whole-archive,/usr/lib/llvm-19/lib/libunwind.a,--no-whole-archive", 0.9;
    panics: "rustc -O panic.rs", 0.9;
}

#[test]
fn glibc_from_the_first_instruction() {
    check("gcc -O2 tour.c", Start::DynamicLinker, 1.0);
}

#[test]
fn musl_from_the_first_instruction() {
    check("musl-gcc -O2 tour.c", Start::DynamicLinker, 0.999);
}
