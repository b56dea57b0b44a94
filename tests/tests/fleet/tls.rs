//! Who gets in over TCP.

use std::{fs, net::TcpStream};

use profd_tests::{Daemon, World, curl};

use crate::{
    certificates::{Authority, Identity},
    support::profctl,
};

/// With its gRPC and its HTTP address.
fn serve<'a>(world: &'a World, ours: &Authority) -> (Daemon<'a>, String, String) {
    let listeners =
        "--frequency=19 --listen=127.0.0.1:0,unix:/run/profd/profd.sock --http-listen=127.0.0.1:0";
    let flags =
        format!("{listeners} {}", ours.issue("host", &["127.0.0.1"], 2999).server_flags(ours));
    let daemon = world.daemon(&flags.split(' ').collect::<Vec<_>>());
    let [grpc, http] =
        ["listening on ", "serving HTTP on "].map(|text| daemon.process.word_after(text));
    (daemon, grpc, http)
}

#[test]
fn only_a_valid_certificate_from_the_ca_gets_in() {
    let Some(world) = World::new(&["curl"]) else { return };
    let [ours, other] = ["ours", "other"].map(|name| Authority::new(&world.path(""), name));
    let (daemon, grpc, http) = serve(&world, &ours);
    let status = |flags: &str| profctl(&grpc, format!("status {flags}").trim());
    let health = |client: Option<&Identity>| {
        let identity = client.iter().flat_map(|it| ["--cert", &it.certificate, "--key", &it.key]);
        let url = format!("https://{http}/healthz");
        curl(&identity.chain(["--cacert", &ours.path, &url]).collect::<Vec<_>>())
    };

    // More strangers than there are places, none of whom says a word.
    let _idle: Vec<_> = (0..300).map(|_| TcpStream::connect(&grpc).unwrap()).collect();
    let valid = ours.issue("valid", &[], 2999);
    assert!(status(&valid.client_flags(&ours)).ok().stdout.contains("ebpf"));
    assert_eq!(health(Some(&valid)).ok().stdout, "ok\n");

    status(&format!("--tls-ca={}", ours.path)).fails(1, &["demands a client certificate"]);
    assert!(!health(None).status.success());
    for (client, alert) in [
        (ours.issue("expired", &[], 2001), "Expired"),
        (other.issue("foreign", &[], 2999), "UnknownCA"),
    ] {
        status(&client.client_flags(&ours)).fails(1, &["refused the client certificate", alert]);
        assert!(!health(Some(&client)).status.success());
    }
    status("").fails(1, &["TLS"]);
    assert!(!curl(&[&format!("http://{http}/healthz")]).status.success());
    status(&valid.client_flags(&other)).fails(1, &["its certificate is not valid"]);
    let by_name = grpc.replace("127.0.0.1", "localhost");
    profctl(&by_name, &format!("status {}", valid.client_flags(&ours)))
        .fails(1, &["localhost", "not valid"]);
    assert!(daemon.status()["problems"].to_string().contains("had no certificate"));
}

#[test]
fn renewed_files_take_effect_at_once_and_half_renewed_ones_do_not() {
    let Some(world) = World::new(&[]) else { return };
    let [old, new] = ["old", "new"].map(|name| Authority::new(&world.path(""), name));
    let (daemon, grpc, _) = serve(&world, &old);
    let (old_client, new_client) = (old.issue("a", &[], 2999), new.issue("b", &[], 2999));
    let status =
        |client: &Identity, ca| profctl(&grpc, &format!("status {}", client.client_flags(ca)));

    let renewed = new.issue("renewed", &["127.0.0.1"], 2999);
    fs::rename(&renewed.certificate, world.path("host.pem")).unwrap();
    assert!(status(&old_client, &old).ok().stdout.contains("certificates were not reloaded"));
    fs::rename(&renewed.key, world.path("host.key")).unwrap();
    status(&old_client, &old).fails(1, &["its certificate is not valid"]);
    status(&old_client, &new).ok();

    fs::copy(&new.path, &old.path).unwrap();
    status(&old_client, &new).fails(1, &["refused the client certificate"]);
    assert!(!status(&new_client, &new).ok().stdout.contains("not reloaded"));
    daemon.stop().ok();
}

#[test]
fn a_certificate_that_cannot_be_read_is_not_blamed_on_its_key() {
    let Some(world) = World::new(&[]) else { return };
    let authority = Authority::new(&world.path(""), "ours");
    let client = authority.issue("client", &[], 2999);
    let garbled = "-----BEGIN CERTIFICATE-----\nMAMCAQE=\n-----END CERTIFICATE-----\n";
    fs::write(&client.certificate, garbled).unwrap();
    let (_daemon, grpc, _) = serve(&world, &authority);
    let refused = profctl(&grpc, &format!("status {}", client.client_flags(&authority)));
    assert!(refused.stderr.contains("client.pem is no valid certificate"), "{refused:#?}");
}
