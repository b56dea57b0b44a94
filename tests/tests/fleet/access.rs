//! Whom a loopback port without TLS admits.

use std::fs;

use profd_tests::{Finished, World, built};

/// Runs a command as `nobody`, who is in the group `profd` only as the world's `/etc/group` says.
fn as_nobody(world: &World, command: &str) -> Finished {
    world.run("bash", &["-c", &format!("setpriv --reuid=nobody --clear-groups {command}")])
}

#[test]
fn it_admits_those_whom_the_socket_admits_unless_it_is_insecure() {
    let Some(world) = World::new(&["curl", "setpriv", "grpcurl"]) else { return };
    fs::copy(built("profctl"), world.path("profctl")).unwrap();
    world.script(
        "cp $(command -v grpcurl) .; echo profd:x:4242: >group; mount --bind group /etc/group",
    );
    for (flags, members) in [(&[][..], "nobody"), (&["--insecure"], "")] {
        let listeners = ["--listen=127.0.0.1:0", "--http-listen=127.0.0.1:0"];
        let daemon = world.daemon(&[&listeners, flags].concat());
        let [grpc, http] =
            ["listening on ", "serving HTTP on "].map(|it| daemon.process.word_after(it));
        let status = format!("./profctl status --target {grpc}");
        let get = |path| format!("curl -sS --noproxy '*' --fail-with-body http://{http}/{path}");
        let profile = get("debug/pprof/profile?seconds=1");
        fs::write(world.path("group"), "profd:x:4242:\n").unwrap();
        if flags.is_empty() {
            as_nobody(&world, &status).fails(1, &["user 65534 may not", "group profd"]);
            assert!(as_nobody(&world, &profile).stdout.contains("user 65534 may not"));
        }
        assert_eq!(as_nobody(&world, &get("healthz")).ok().stdout, "ok\n");
        as_nobody(&world, &get("metrics")).ok();
        let health =
            as_nobody(&world, &format!("./grpcurl -plaintext {grpc} grpc.health.v1.Health/Check"));
        assert!(health.ok().stdout.contains("\"SERVING\""));
        world.script(&status);

        fs::write(world.path("group"), format!("profd:x:4242:{members}\n")).unwrap();
        as_nobody(&world, &status).ok();
        as_nobody(&world, &format!("{profile} -o /dev/null")).ok();
        for header in ["Host: rebound.example", "Sec-Fetch-Site: cross-site"] {
            as_nobody(&world, &format!("{profile} -H '{header}'")).fails(22, &["403"]);
        }
        daemon.stop().ok();
    }
}
