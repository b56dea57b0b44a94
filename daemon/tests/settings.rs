//! Flags, variables and the config file, through `--check-config`.

use std::{fs, process::Command};

/// The exit status and stderr.
fn check(file: &str, arguments: &[&str], variables: &[(&str, &str)]) -> (i32, String) {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("profd.toml"), file).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_profd"));
    command.args(["--check-config", "--config", "profd.toml"]).args(arguments);
    let output = command.current_dir(&directory).envs(variables.iter().copied()).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn a_file_is_valid_however_it_was_saved() {
    let file = "listen = ['unix:a.sock', '127.0.0.1:7979']\n\nfrequency = 99\n[labels]\nregion = 'north'\n";
    for saved in
        [file.to_owned(), file.replace('\n', "\r\n"), format!("\u{feff}{file}"), String::new()]
    {
        assert_eq!(check(&saved, &[], &[]), (0, String::new()));
    }
}

#[test]
fn a_mistake_in_the_file_is_named_with_its_line() {
    for (line, words) in [
        ("frequncy = 99", "unknown field `frequncy`"),
        ("Frequency = 99", "`frequency`"),
        ("frequency = 0", "from 1 to 10000"),
        ("frequency = 'high'", "expected u32"),
        ("cpu_budget_percent = 0", "above 0"),
        ("window = '3s'", "1s, 5s or 10s"),
        ("listen = ['nowhere']", "HOST:PORT"),
        ("otlp_endpoint = 'collector:4317'", "http://HOST:PORT"),
        ("otlp_endpoint = 'http://collector:4318/v1development/profiles'", "OTLP/gRPC"),
        ("otlp_headers = ['tenant']", "KEY=VALUE"),
        ("sample_buffer_kib = 1000", "power of two"),
        ("labels = { pid = '1' }", "its own pid"),
    ] {
        let (status, message) = check(&format!("# Settings\r\n\r\n{line}\r\n"), &[], &[]);
        assert!(
            status == 1 && message.contains("profd.toml, line 3") && message.contains(words),
            "{message}"
        );
    }
}

#[test]
fn a_listener_beyond_loopback_needs_mutual_tls_or_a_flag() {
    for flag in ["--listen", "--http-listen"] {
        for tls in [&[][..], &["--tls-cert=a", "--tls-key=b"]] {
            let (status, message) = check("", &[&[flag, "0.0.0.0:7979"], tls].concat(), &[]);
            assert!(status == 1 && message.contains("--insecure"), "{message}");
        }
        assert_eq!(check("insecure = true", &[flag, "0.0.0.0:7979"], &[]).0, 0);
    }
    let not_pem = ["--tls-cert=profd.toml", "--tls-key=profd.toml"];
    assert!(check("", &not_pem, &[]).1.contains("profd.toml holds no certificate"));
    assert!(check("", &not_pem[..1], &[]).1.contains("given together"));
}

#[test]
fn a_bad_flag_or_variable_is_bad_usage() {
    assert_eq!(check("", &["--label", "region"], &[]).0, 2);
    assert_eq!(["5s", "5", "20s"].map(|it| check("", &["--window", it], &[]).0), [0, 2, 2]);
    assert_eq!(check("", &["--label", "team=a,b"], &[("PROFD_LABEL", "a=1,b=2")]).0, 0);
    assert!(check("", &[], &[("PROFD_LABEL", "team=a,b")]).1.contains("PROFD_LABEL"));
    assert_eq!(check("", &[], &[("PROFD_FREQUENCY", "fast")]).0, 2);
    assert_eq!(check("", &["--frequency", "9"], &[("PROFD_FREQUENCY", "fast")]).0, 0);
}
