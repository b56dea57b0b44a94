//! Taking ktrace, and handing it back.

use std::{net::Shutdown, time::Duration};

use super::{
    Session, TICK,
    kernel::{CPUS, DAEMON, Model},
    open, sampling,
};
use crate::sampler::Sampler;

const INSTRUMENTS: i32 = 812;

/// Whether `period` is within the jitter around `nominal`.
fn is_about(period: u64, nominal: u64) -> bool {
    (nominal * 3 / 4 - 1..=nominal * 3 / 2 + 1).contains(&period)
}

fn refusal(model: &Model) -> String {
    format!("{:#}", open(model).err().unwrap())
}

#[test]
fn the_rate_is_set_in_the_machines_ticks_and_can_change() {
    let model = Model::new();
    let mut sampler = open(&model).unwrap();
    assert!(model.lock().is_enabled && !model.lock().is_sampling && sampler.cpus() == 0);
    for (hertz, ticks) in [(99, 242_424), (10_000, 2400), (1, 24_000_000)] {
        sampler.set_frequency(hertz).unwrap();
        let state = model.lock();
        assert!(state.is_sampling && is_about(state.timers[0].period_ticks, ticks));
    }
    assert_eq!((sampler.cpus(), sampler.status().kernel_memory_bytes), (CPUS, 1 << 20));
    let usage = sampler.system().usage();
    assert_eq!((usage.cpu, usage.resident_bytes), (Duration::from_secs(3), 5 << 20));
}

#[test]
fn only_what_is_needed_is_logged() {
    let model = Model::new();
    let _sampler = sampling(&model);
    let mut state = model.lock();
    // A system call, a context switch, and dyld's timings.
    for id in [0x040c_000c, 0x0140_0000, 0x1f07_0004] {
        state.log(2, id, [0; 4]);
    }
    assert_eq!(state.buffer.as_ref().map(std::collections::VecDeque::len), Some(0));
}

#[test]
fn without_root_it_says_so() {
    let model = Model::new();
    model.lock().is_unprivileged = true;
    assert_eq!(refusal(&model), "sampling with kperf needs root; run it with sudo");
}

#[test]
fn another_owner_is_named_and_left_alone() {
    let model = Model::new();
    let theirs = Session::open(model.as_process(INSTRUMENTS), 1 << 20).unwrap();
    theirs.sample_every(TICK / 10, TICK / 10).unwrap();
    assert!(refusal(&model).starts_with("Instruments (pid 812) holds ktrace"));
    assert!(model.lock().is_sampling && model.lock().owner == Some(INSTRUMENTS));
    drop(theirs);
    open(&model).unwrap();
}

#[test]
fn what_a_dead_owner_left_is_reset() {
    let model = Model::new();
    let theirs = Session::open(model.as_process(INSTRUMENTS), 1 << 20).unwrap();
    model
        .as_process(INSTRUMENTS)
        .write_setting(c"kperf.action.count", &5_u32.to_ne_bytes())
        .unwrap();
    theirs.sample_every(TICK, TICK).unwrap();
    std::mem::forget(theirs);
    model.lock().dead.push(INSTRUMENTS);
    let _sampler = sampling(&model);
    let state = model.lock();
    assert!(state.owner == Some(DAEMON) && is_about(state.timers[0].period_ticks, 240_000));
}

#[test]
fn ktrace_is_handed_back_whichever_call_fails() {
    let mut left_to_the_guardian = 0;
    for call in 0.. {
        let model = Model::new();
        model.lock().failing_call = Some(call);
        let outcome =
            Session::open(model.as_process(DAEMON), 1 << 20).map(|it| it.sample_every(TICK, TICK));
        left_to_the_guardian += u32::from(!model.lock().is_free());
        model.lock().dead.push(DAEMON);
        let guardian = model.lock().guardian.take();
        if let Some((_, thread)) = guardian {
            thread.join().unwrap();
        }
        assert!(model.lock().is_free(), "after call {call} failed");
        if model.lock().failing_call.is_some() {
            assert!(call > 12 && outcome.is_ok_and(|set| set.is_ok()));
            break;
        }
    }
    assert_eq!(left_to_the_guardian, 2, "only if one of the two resets at the end fails");
}

#[test]
fn nothing_claims_ktrace_again_after_the_end() {
    for _ in 0..10 {
        let model = Model::new();
        let mut sampler = sampling(&model);
        std::thread::sleep(Duration::from_millis(6));
        super::drain(&mut sampler);
        drop(sampler);
        std::thread::sleep(Duration::from_millis(10));
        assert!(model.lock().is_free());
    }
}

#[test]
fn the_guardian_hands_ktrace_back_for_a_sampler_that_was_killed() {
    let model = Model::new();
    let session = Session::open(model.as_process(DAEMON), 1 << 20).unwrap();
    session.sample_every(TICK, TICK).unwrap();
    std::mem::forget(session);
    let (socket, guardian) = model.lock().guardian.take().unwrap();
    // Its descriptors close a moment before the kernel counts it as dead.
    socket.shutdown(Shutdown::Read).unwrap();
    std::thread::sleep(Duration::from_millis(10));
    model.lock().dead.push(DAEMON);
    guardian.join().unwrap();
    assert!(model.lock().is_free());
}
