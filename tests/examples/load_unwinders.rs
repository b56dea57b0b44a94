//! Has the kernel's verifier check each interpreter's unwinder, and prints what that took.

use std::time::Instant;

use aya::{Btf, EbpfLoader, programs::Program};

fn main() {
    let types = Btf::from_sys_fs().unwrap();
    let mut loader = EbpfLoader::new();
    loader.allow_unsupported_maps().map_max_entries("RING", 1 << 16).map_max_entries("SCRATCH", 1);
    let mut ebpf = loader.load(profd_ebpf::OBJECT).unwrap();
    for (name, program) in ebpf.programs_mut().filter(|(name, _)| name.starts_with("unwind_")) {
        let began = Instant::now();
        match program {
            Program::PerfEvent(program) => program.load().unwrap(),
            Program::BtfTracePoint(program) if name.contains("growth") => {
                program.load("rss_stat", &types).unwrap();
            }
            Program::BtfTracePoint(program) => program.load("sched_switch", &types).unwrap(),
            Program::UProbe(program) => program.load().unwrap(),
            _ => unreachable!(),
        }
        let instructions = program.info().unwrap().verified_instruction_count().unwrap();
        println!("{name}: {instructions} instructions in {:.0?}", began.elapsed());
    }
}
