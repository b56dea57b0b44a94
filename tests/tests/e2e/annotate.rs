//! Source lines and instructions of what the sampler saw.

use profd_tests::{Language, tool};

#[test]
fn the_hot_line_has_its_source_and_its_instructions() {
    let Some((world, command)) = Language::C.world("shop") else { return };
    let Some(()) = ["objdump", "debuginfod", "curl"].iter().try_for_each(|it| tool(it).map(drop))
    else {
        return;
    };
    let _daemon = world.daemon(&[]);
    world.script(&format!("profctl record -- {command} 400000"));
    let annotate = |options: &str| world.script(&format!("profctl annotate in_stock {options}"));
    let assert_hot = |options: &str| {
        let annotated = annotate(options);
        let line =
            annotated.stdout.lines().find(|it| it.ends_with("// hot")).expect(&annotated.stdout);
        assert!(line.trim().split('%').next().unwrap().parse::<f64>().unwrap() > 90.0, "{line}");
        annotated.stderr
    };
    assert_eq!(assert_hot(""), "");
    assert_hot("--since 1h");

    let listed = annotate("--asm --json").json();
    let instructions = listed["instructions"].as_array().unwrap();
    let ours: Vec<_> =
        instructions.iter().map(|it| &it["address"].as_str().unwrap()[2..]).collect();
    let theirs = world.script("objdump -d --no-show-raw-insn --disassemble=in_stock shop/run | sed -n 's/^ *\\([0-9a-f]*\\):\\t.*/\\1/p'");
    assert_eq!(ours, theirs.stdout.lines().collect::<Vec<_>>());
    assert!(
        instructions.iter().map(|it| it["total_percent"].as_f64().unwrap()).sum::<f64>() > 99.9
    );

    world.script("mkdir -p checkout/src; cp -p shop/shop.c checkout/src; sed -i '1i // One more line\\n' shop/shop.c");
    assert!(
        annotate("").stderr.contains("shop.c may be of another version: in_stock does not begin")
    );
    assert_eq!(assert_hot("--source-dir checkout"), "");

    // Under sudo, a profile must not make root show a file that the caller cannot read.
    world.script("cp -p checkout/src/shop.c shop; rm -r checkout; chmod 600 shop/shop.c; chmod 644 profile.pb.gz");
    let refused = world.script("SUDO_UID=65534 SUDO_GID=65534 profctl annotate in_stock");
    assert!(
        refused.stderr.contains("cannot read") && !refused.stdout.contains("hot"),
        "{}",
        refused.stdout
    );

    // The server has the only copy: here, an empty directory hides it.
    let port = 8002;
    let _server = world.start(&format!("exec unshare -n sh -c 'ip link set lo up; echo $$ >server; exec debuginfod -F -p {port} -d :memory: shop'"));
    let served = world.script(&format!(
        r#"until [ -s server ]; do sleep 0.1; done
        export -f profctl; export DEBUGINFOD_URLS=http://127.0.0.1:{port}
        id=$(readelf -n shop/run | awk '/Build ID/ {{print $3}}')
        nsenter -n -t $(cat server) unshare -m bash -ec "
            until curl --noproxy '*' -sfo /dev/null $DEBUGINFOD_URLS/buildid/$id/source$PWD/shop/shop.c; do sleep 0.1; done
            mount -t tmpfs none shop; profctl annotate in_stock --asm""#
    ));
    assert!(
        ["(from debuginfod)", "// hot", "cmp"].iter().all(|it| served.stdout.contains(it)),
        "{}{}",
        served.stdout,
        served.stderr
    );
}
