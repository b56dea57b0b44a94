//! A file stands in for a process's memory.

use std::{fs::File, os::unix::fs::FileExt, sync::mpsc, time::Duration};

use profd_unwind::{Action, RuntimeAddress};

use super::*;

const LEAF: u64 = 0x1000;
/// A return address, two bytes into another page.
const CALLER: u64 = 0x5002;

/// `call rax; add rsp, bytes; ret`
fn function(bytes: u8) -> Vec<u8> {
    vec![0xff, 0xd0, 0x48, 0x83, 0xc4, bytes, 0xc3]
}

fn memory(leaf: u8, caller: u8) -> File {
    let file = tempfile::tempfile().unwrap();
    file.set_len(0x8000).unwrap();
    file.write_all_at(&function(leaf), LEAF).unwrap();
    file.write_all_at(&function(caller), CALLER - 2).unwrap();
    file
}

fn request(sampled_leaf: u8) -> InferenceRequest {
    InferenceRequest {
        time: Timestamp::now() + Duration::from_secs(1),
        machine: Machine::X86_64,
        generated: std::iter::once(0x1000..0x8000).collect(),
        sampled: vec![Run { address: LEAF, bytes: function(sampled_leaf) }],
        pc: Some(CodeAddress::Interrupted(RuntimeAddress(LEAF))),
        pointers: vec![CALLER, CALLER + 4],
    }
}

/// The sizes of the two frames.
fn frames(answer: &Response) -> [Option<i32>; 2] {
    [LEAF, CALLER].map(|address| {
        match answer.rule_at(CodeAddress::Interrupted(RuntimeAddress(address)))?.rule.rule.action()
        {
            Action::Offset { offset, .. } => Some(offset),
            _ => None,
        }
    })
}

#[test]
fn only_an_address_behind_a_call_is_returned_to() {
    let answer = Cache::default().answer(&request(8), Some(&memory(8, 24)));
    assert_eq!(frames(&answer), [Some(16), Some(32)]);
    let may_return_to =
        |address| answer.may_return_to(CodeAddress::Return(RuntimeAddress(address)));
    assert_eq!([CALLER, CALLER + 4, CALLER + 8].map(may_return_to), [true, false, false]);
}

#[test]
fn only_the_sampled_code_counts_if_the_rest_is_changed_late_or_gone() {
    let late = InferenceRequest { time: Timestamp::now() - Duration::from_secs(1), ..request(8) };
    let (same, changed) = (memory(8, 24), memory(40, 24));
    for (request, memory) in [(request(8), Some(&changed)), (late, Some(&same)), (request(8), None)]
    {
        assert_eq!(frames(&Cache::default().answer(&request, memory)), [Some(16), None]);
    }
}

#[test]
fn an_address_that_has_got_another_rule_needs_code_from_the_sample() {
    let mut cache = Cache::default();
    assert_eq!(frames(&cache.answer(&request(8), Some(&memory(8, 24)))), [Some(16), Some(32)]);
    assert_eq!(frames(&cache.answer(&request(24), Some(&memory(24, 8)))), [Some(32), None]);
}

#[test]
fn a_process_whose_memory_does_not_come_holds_up_no_other() {
    const STALLED: u32 = 1;
    let open = |pid| {
        if pid == STALLED {
            std::thread::sleep(Duration::from_hours(1));
        }
        Ok(memory(8, 24))
    };
    let (answered, answers) = mpsc::channel();
    let inferrer = Inferrer::new(open, move || answered.send(()).unwrap());
    let submit =
        |pid| inferrer.submit(pid, Incarnation { start_time: 0, exec_count: 0 }, request(8));
    while submit(STALLED).is_some() {
        std::thread::sleep(Duration::from_millis(50));
    }
    let slot = submit(2).unwrap();
    answers.recv().unwrap();
    assert_eq!(frames(slot.get().unwrap())[0], Some(16));
}
