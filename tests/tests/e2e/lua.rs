//! Real builds of LuaJIT, started with no flag for profd.

use profd_tests::{count, if_installed, matches, stacks};

use crate::known::{self, Known};

const RUN: &str = "<main>:start;run:run;again:repeat;";
const LEAF: &str = "modes.plain:plain;Cart.outer:outer;Cart:size:method;spin:spin;";

fn assert_version(version: &str) -> Option<()> {
    let path = match version {
        "debian" => "debian/usr/bin/luajit",
        "openresty" => "luajit-openresty/bin/luajit",
        _ => "luajit/bin/luajit",
    };
    let luajit = if_installed(path)?.display().to_string();
    let world = known::world(&luajit)?;
    let known = Known::new(&world, "known.lua", format!("{luajit} FLAGS known.lua"));
    let name = world.script(&format!("basename $(realpath {luajit})")).stdout;
    for flags in ["", "-joff"] {
        let native = if version == "openresty" { "gsub" } else { name.trim() };
        known.assert_interleaved(
            flags,
            &format!("{RUN}modes.native:native;replace:replace;{LEAF}"),
            native,
        );
        known.assert_stack(&known.sample(flags, "coroutine"), &format!("{RUN}{LEAF}"));
        known.assert_stack(
            &known.sample(flags, "ffi"),
            &format!("{RUN}modes.ffi:ffi;search:search;"),
        );
        known
            .assert_stack(&known.sample(flags, "builtin"), &format!("{RUN}modes.builtin:builtin;"));
        known.assert_calls(flags);
    }
    known.assert_stack(
        &known.sample("", "deep"),
        &format!("{RUN}modes.deep:deep;{}{LEAF}", "recurse:recurse;".repeat(301)),
    );
    known.assert_churn("");
    known.assert_asleep("modes.stuck");
    known.assert_status("LuaJIT");
    Some(())
}

#[test]
fn version_upstream() {
    assert_version("upstream");
}

#[test]
fn version_openresty() {
    assert_version("openresty");
}

#[test]
fn version_debian() {
    assert_version("debian");
}

/// Its worker is forked, and runs each request in a coroutine.
#[test]
fn version_debian_in_nginx() {
    let Some(usr) = if_installed("debian/usr").map(|it| it.display().to_string()) else { return };
    let Some(world) = known::world(&format!("{usr}/sbin/nginx {usr}/lib/*-gnu/libluajit-5.1.so.2"))
    else {
        return;
    };
    let known = Known::new(&world, "known.lua", String::new());
    let configuration = format!(
        r#"load_module {usr}/lib/nginx/modules/ndk_http_module.so;
        load_module {usr}/lib/nginx/modules/ngx_http_lua_module.so;
        daemon off; user root; pid /run/nginx.pid; events {{}}
        http {{
            lua_package_path "{usr}/share/lua/5.1/?.lua"; access_log off;
            client_body_temp_path /run; fastcgi_temp_path /run; proxy_temp_path /run; scgi_temp_path /run; uwsgi_temp_path /run;
            server {{
                listen unix:/run/nginx;
                location / {{ content_by_lua_block {{ loadfile("known/known.lua")("plain", 400) }} }}
            }}
        }}"#
    );
    std::fs::write(world.path("nginx.conf"), configuration).unwrap();
    let profile = known.record(&format!(
        "sh -c 'LD_LIBRARY_PATH=$(echo {usr}/lib/*-gnu) {usr}/sbin/nginx -e stderr -p $PWD -c nginx.conf &
        until [ -S /run/nginx ]; do sleep .1; done; curl -s --noproxy \"*\" --unix-socket /run/nginx http://localhost/; kill $!'"
    ));
    known.assert_stack(&profile, &format!("{RUN}{LEAF}"));
    assert!(
        count(&profile, |it| matches(it, "*;ngx_process_events_and_timers")) >= 40,
        "{}",
        stacks(&profile, |_| true)
    );
}
