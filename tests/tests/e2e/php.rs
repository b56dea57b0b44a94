//! Real builds of PHP, started with no flag for profd.

use profd_tests::if_installed;

use crate::known::{self, Known};

const RUN: &str = r"Shop\run:run;Shop\repeat:repeat;";
const LEAF: &str =
    r"Shop\plain:plain;Shop\Cart::outer:outer;Shop\Cart::größe:method;Shop\spin:spin;";

fn assert_version(version: &str) -> Option<()> {
    let (php, extension) = if version == "debian" {
        let usr = if_installed("debian/usr")?.display().to_string();
        (format!("{usr}/bin/php8.2"), format!("{usr}/lib/php/20220829/opcache.so"))
    } else {
        (if_installed(&format!("php-{version}/bin/php"))?.display().to_string(), "opcache".into())
    };
    let world = known::world(&php)?;
    let known = Known::new(&world, "known.php", format!("{php} -n FLAGS known.php"));
    let main = format!("{{main}}:start;{RUN}");
    let load =
        if version == "8.5" { String::new() } else { format!("-d zend_extension={extension}") };
    let jit =
        format!("{load} -d opcache.enable_cli=1 -d opcache.jit_buffer_size=16M -d opcache.jit");
    for flags in ["", &format!("{jit}=tracing"), &format!("{jit}=function")] {
        let closure = format!(r"{main}Shop\native:native;{{closure}}:native;{LEAF}");
        known.assert_interleaved(flags, &closure, "zend_call_function");
        known.assert_calls(flags);
    }
    let deep = format!(r"{main}Shop\deep:deep;{}{LEAF}", r"Shop\recurse:recurse;".repeat(301));
    known.assert_stack(&known.sample("", "deep"), &deep);
    let generator = format!(r"{main}Shop\generator:generator;Shop\values:values;{LEAF}");
    known.assert_stack(&known.sample("", "generator"), &generator);
    if version >= "8.1" {
        known.assert_stack(&known.sample("", "fiber"), &format!("{{closure}}:start;{RUN}{LEAF}"));
    }
    known.assert_churn("");
    known.assert_asleep(r"Shop\stuck");
    known.assert_status(&format!("PHP {}", version.replace("debian", "8.2")));
    Some(())
}

#[test]
fn version_7_4() {
    assert_version("7.4");
}

#[test]
fn version_8_0() {
    assert_version("8.0");
}

#[test]
fn version_8_1() {
    assert_version("8.1");
}

#[test]
fn version_8_5() {
    assert_version("8.5");
}

#[test]
fn version_debian() {
    assert_version("debian");
}

/// Each request has a new worker, and without opcache frees its functions.
#[test]
fn version_debian_in_fpm() {
    let Some(usr) = if_installed("debian/usr").map(|it| it.display().to_string()) else { return };
    let Some(world) = known::world(&format!("{usr}/sbin/php-fpm8.2")) else { return };
    let known = Known::new(&world, "known.php", String::new());
    let script = format!(
        "printf '%s\\n' [global] error_log=fpm.log [www] listen=/run/fpm pm=static pm.max_children=1 pm.max_requests=2 >fpm.conf
        {usr}/sbin/php-fpm8.2 -n -R -F -p $PWD -y fpm.conf &
        until [ -S /run/fpm ]; do sleep .1; done
        for milliseconds in 300 100 100 100 100 100; do
            LD_LIBRARY_PATH=$(echo {usr}/lib/*-gnu) REQUEST_METHOD=GET SCRIPT_FILENAME=$PWD/known/known.php \\
                QUERY_STRING=mode=plain\\&milliseconds=$milliseconds {usr}/bin/cgi-fcgi -bind -connect /run/fpm
        done
        kill $!"
    );
    std::fs::write(world.path("requests.sh"), script).unwrap();
    known.record("sh requests.sh");
    known.assert_stack(&known.record("sh requests.sh"), &format!("{{main}}:start;{RUN}{LEAF}"));
}
