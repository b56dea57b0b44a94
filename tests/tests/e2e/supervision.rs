//! The daemon under a service manager: readiness, the watchdog and reloads.

use std::{
    fs,
    io::Read,
    os::unix::net::{UnixDatagram, UnixStream},
    process::Command,
    time::Duration,
};

use profd_tests::{Daemon, World, built, eventually};
use rustix::process::Signal;

/// The socket that systemd would listen on.
struct Manager(UnixDatagram);

impl Manager {
    fn start<'a>(world: &'a World, command: &mut Command) -> (Self, Daemon<'a>) {
        let manager = Self(UnixDatagram::bind(world.path("notify")).unwrap());
        let daemon = world.daemon_from(command.env("NOTIFY_SOCKET", world.path("notify")));
        manager.expect("READY=1");
        (manager, daemon)
    }

    fn receive(&self, patience: Duration) -> Option<String> {
        let mut message = [0; 256];
        self.0.set_read_timeout(Some(patience)).unwrap();
        let length = self.0.recv(&mut message).ok()?;
        Some(String::from_utf8_lossy(&message[..length]).into_owned())
    }

    fn expect(&self, state: &str) {
        while !self.receive(Duration::from_mins(5)).expect(state).contains(state) {}
    }
}

#[test]
fn the_watchdog_starves_while_the_sampling_thread_is_stuck() {
    let Some(world) = World::new(&["gcc"]) else { return };
    let freeze = world.gcc("freeze.c", "freeze", &[]);
    let mut command = Command::new("sh");
    command.args(["-c", "WATCHDOG_USEC=400000 WATCHDOG_PID=$$ exec \"$0\""]).arg(built("profd"));
    let (manager, daemon) = Manager::start(&world, &mut command);
    manager.expect("WATCHDOG=1");

    let find = format!("grep -lx sampling /proc/{}/task/*/comm", daemon.process.inner_pid());
    let comm = world.script(&find).stdout;
    let frozen = world.spawn(Command::new(freeze).arg(comm.split('/').nth(4).unwrap()));
    frozen.wait_for("frozen");
    // The socket holds at most ten that were sent before.
    let feedings = (0..20).map_while(|_| manager.receive(Duration::from_secs(2))).count();
    assert!(feedings < 20);
    drop(frozen);

    manager.expect("WATCHDOG=1");
    daemon.process.signal(Signal::TERM);
    manager.expect("STOPPING=1");
    daemon.process.finish().ok();
}

#[test]
fn a_reload_applies_good_settings_and_keeps_the_old_ones_otherwise() {
    let Some(world) = World::new(&["gcc"]) else { return };
    world.gcc("work.c", "work", &[]);
    fs::write(world.path("profd.toml"), "frequency = 97").unwrap();
    let mut command = Command::new(built("profd"));
    command.env("PROFD_CONFIG", "profd.toml").env_remove("PROFD_FREQUENCY");
    let (manager, daemon) = Manager::start(&world, &mut command);
    let reload = |settings: &str| {
        fs::write(world.path("profd.toml"), settings).unwrap();
        daemon.process.signal(Signal::HUP);
        manager.expect("RELOADING=1");
        manager.expect("READY=1");
        daemon.status()["problems"].to_string()
    };

    assert!(reload("frequency = 199\nfrequncy = 5").contains("not reloaded"));
    assert_eq!(daemon.counter("/frequency"), 97);

    let problems = reload("frequency = 499\nhistory_mib = 9\ncache_mib = 9\nlabels.zone = 'b'");
    assert!(problems.contains("restart: cache_mib") && !problems.contains("not reloaded"));
    eventually("the new settings", || {
        let new = [daemon.counter("/frequency"), daemon.counter("/storage/max_disk_bytes")];
        (new == [499, 9 << 20]).then_some(())
    });
    world.run("./work", &["300"]).ok();
    assert!(daemon.profile(&["--comm", "work", "--where", "zone=b"]).total_count() > 50);
}

#[test]
fn idle_connections_give_way_to_new_ones_and_a_recording_does_not() {
    let Some(world) = World::new(&[]) else { return };
    let daemon = world.daemon(&[]);
    let recording = world.spawn(&mut world.profctl_command(&["record", "-o", "kept.pb.gz"]));
    recording.wait_for("Recording at");
    // The server speaks first in HTTP/2.
    let greeted = |_| {
        let mut connection = UnixStream::connect(daemon.socket()).unwrap();
        connection.read_exact(&mut [0]).unwrap();
        connection
    };
    let mut idle: Vec<_> = (0..400).map(greeted).collect();
    world.profctl(&["status"]).ok();
    for oldest in &mut idle[..80] {
        oldest.read_to_end(&mut Vec::new()).unwrap();
    }
    recording.signal(Signal::INT);
    recording.finish().ok();
}
