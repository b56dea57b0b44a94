//! Debug files from a server.

use std::{fs, io::Write};

use crate::{
    scratch::{NO_NAME, Run, SPLIT_APP, Scratch, scratch, skip, whole_chain},
    server::Server,
};

fn ask(scratch: &Scratch, variables: &str, urls: &str) -> Run {
    let mark = scratch.address("app", "mark");
    scratch.succeed(&format!(
        "{variables} DEBUGINFOD_URLS='{urls}' timeout 60 profctl symbolize -fips -e bare {mark:x}"
    ))
}

#[test]
fn the_real_server_gives_a_debug_file_and_its_supplement() {
    let scratch = scratch!("debuginfod", "dwz", "unshare", "ip", "curl");
    // In a user namespace, root could not enter another user's home to find `profctl`.
    let unshare = if rustix::process::geteuid().is_root() { "unshare -n" } else { "unshare -rn" };
    if scratch.run(&format!("{unshare} true")).code != Some(0) {
        return skip("a network namespace cannot be made");
    }
    scratch.sh(SPLIT_APP);
    scratch.sh("mkdir served; cp app.debug served/two; mv app.debug served/one; dwz -m served/common -M absent served/*");
    let (id, mark) = (scratch.build_id("app"), scratch.address("app", "mark"));
    let supplement = scratch.build_id("served/common");
    let script = format!("
        ip link set lo up
        debuginfod -F -p 8002 -d :memory: served >&2 &
        trap \"kill $!\" EXIT
        for id in {id} {supplement}; do
            until curl -sfo /dev/null http://127.0.0.1:8002/buildid/$id/debuginfo; do sleep 0.1; done
        done
        profctl symbolize -fips -e bare {mark:x}
        DEBUGINFOD_URLS=http://127.0.0.1:8002/ profctl symbolize -fips -e bare {mark:x}");
    fs::write(scratch.path("script"), script).unwrap();
    assert_eq!(
        scratch.sh(&format!("timeout 120 {unshare} bash -eu script")),
        NO_NAME.to_owned() + &whole_chain()
    );
}

#[test]
fn a_download_and_a_miss_are_both_remembered() {
    let scratch = scratch!();
    scratch.sh(SPLIT_APP);
    let empty = Server::answering(404, Vec::new());
    let full = Server::answering(200, fs::read(scratch.path("app.debug")).unwrap());
    for _ in 0..2 {
        assert_eq!(ask(&scratch, "", &empty.url).stdout, NO_NAME);
    }
    for _ in 0..2 {
        assert_eq!(ask(&scratch, "", &format!("{} {}", empty.url, full.url)).stdout, whole_chain());
    }
    let request = [format!("GET /buildid/{}/debuginfo HTTP/1.1", scratch.build_id("app"))];
    assert_eq!((empty.requests(), full.requests()), (request.to_vec(), request.to_vec()));
}

#[test]
fn an_old_miss_is_asked_about_again() {
    let scratch = scratch!();
    scratch.sh(SPLIT_APP);
    let mut answers =
        [(404, Vec::new()), (200, fs::read(scratch.path("app.debug")).unwrap())].into_iter();
    let server = Server::start(move |stream| {
        let (status, body) = answers.next().unwrap();
        crate::server::respond(stream, status, &body);
    });
    assert_eq!(ask(&scratch, "", &server.url).stdout, NO_NAME);
    scratch.sh("touch -d '11 minutes ago' cache/*.miss");
    assert_eq!(ask(&scratch, "", &server.url).stdout, whole_chain());
}

#[test]
fn no_server_is_asked_for_what_is_on_this_machine() {
    let scratch = scratch!();
    scratch.sh(SPLIT_APP);
    scratch.sh("objcopy --add-gnu-debuglink=app.debug bare");
    let server = Server::answering(404, Vec::new());
    assert_eq!(ask(&scratch, "", &server.url).stdout, whole_chain());
    assert_eq!(server.requests(), [""; 0]);
}

#[test]
fn a_server_that_misbehaves_costs_names_and_says_why() {
    let scratch = scratch!();
    scratch.sh(SPLIT_APP);
    scratch.sh("gcc -O2 -g chain.c -DVARIANT=1 -o other");
    let after_head = |head: &'static str, then: fn(&mut dyn Write) -> bool| {
        Server::start(move |stream| {
            let _ = write!(stream, "HTTP/1.1 200 OK\r\n{head}\r\n");
            while then(stream) {}
        })
    };
    let drip = |out: &mut dyn Write| {
        std::thread::sleep(std::time::Duration::from_millis(100));
        out.write_all(b"x").is_ok()
    };
    for (server, limit, reason) in [
        (
            Server::answering(200, fs::read(scratch.path("other")).unwrap()),
            "",
            &*scratch.build_id("other"),
        ),
        (Server::answering(200, b"<html>".to_vec()), "", "not an ELF file"),
        (Server::answering(503, Vec::new()), "", "503"),
        (Server::answering(200, vec![0; 2000]), "DEBUGINFOD_MAXSIZE=1000", "DEBUGINFOD_MAXSIZE"),
        (
            after_head("", |out| out.write_all(&[0; 4096]).is_ok()),
            "DEBUGINFOD_MAXSIZE=100000",
            "DEBUGINFOD_MAXSIZE",
        ),
        (after_head("Content-Length: 99\r\n", |_| false), "", "cannot download"),
        (after_head("", drip), "DEBUGINFOD_MAXTIME=1", "timeout"),
    ] {
        let run = ask(&scratch, limit, &server.url.replace("://", "://user:secret@"));
        assert_eq!(run.says(reason).stdout, NO_NAME);
        assert!(!run.stderr.contains("secret"), "{run:?}");
        assert!(!scratch.sh("cat cache/*.index; ls cache; rm -r cache").contains("partial"));
    }
}

#[test]
fn the_variables_are_read_as_elfutils_and_fedora_write_them() {
    let scratch = scratch!();
    scratch.sh(SPLIT_APP);
    let id = scratch.build_id("app");
    scratch.sh(&format!("mkdir -p tree/buildid/{id}; cp app.debug tree/buildid/{id}/debuginfo"));
    let tree = format!("file:///nowhere file://{}", scratch.path("tree").display());
    let server = Server::answering(200, fs::read(scratch.path("app.debug")).unwrap());
    scratch.sh("echo 'X-Token: 7' >headers");
    let variables = "DEBUGINFOD_MAXSIZE=0 DEBUGINFOD_MAXTIME=0 DEBUGINFOD_HEADERS_FILE=headers";
    for urls in [tree, format!("ima:enforcing {}/ ima:ignore", server.url)] {
        scratch.sh("rm -rf cache");
        let run = ask(&scratch, variables, &urls);
        assert_eq!((run.stdout, &*run.stderr), (whole_chain(), ""));
    }
    assert!(server.heads().concat().contains(&"x-token: 7".to_owned()));
}

#[test]
fn an_error_for_one_file_does_not_keep_a_server_from_being_asked_for_the_next() {
    let scratch = scratch!();
    scratch.sh(SPLIT_APP);
    scratch.sh("gcc -O2 -s chain.c -DVARIANT=1 -o other");
    let server = Server::answering(503, Vec::new());
    scratch.sh(&format!("DEBUGINFOD_URLS={} profctl cache warm bare other", server.url));
    assert_eq!(server.requests().len(), 2);
}
