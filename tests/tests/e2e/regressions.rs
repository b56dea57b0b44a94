//! `diff` with its defaults, on a regression that is planted in each language.

use profd_tests::Language;

/// Two runs of the same code differ in their directory and in a comment. All runs share one CPU, so
/// that a busy machine takes the same from each.
fn assert_found(language: Language, planted: &str) -> Option<()> {
    let (world, command) = language.world("shop")?;
    let _daemon = world.daemon(&[]);
    world.script(&format!(
        r"mkdir release; cp -r shop release; cd release/shop
        sed -i '1i // A comment' shop.js; sed -i '1i # A comment' shop.py; cd ../..
        cpu=$(taskset -cp $$ | grep -o '[0-9]*$')
        run() {{ (cd $1; profctl record --timeout 5m -o $OLDPWD/$2.pb.gz -- taskset -c $cpu {command} $3); }}
        run . before 100 & before=$!
        run release same 100 & same=$!
        run release planted 100000; wait $before; wait $same"
    ));
    world.script("profctl diff before.pb.gz same.pb.gz --fail-above 10");
    let gate =
        world.profctl(&["diff", "before.pb.gz", "planted.pb.gz", "--fail-above=10", "--json"]);
    gate.fails(4, &[&format!("of BEFORE: {planted} (+")]);
    let first = &gate.json()["rows"][0];
    assert_eq!((&first["symbol"], &first["within_noise"]), (&planted.into(), &false.into()));
    Some(())
}

#[test]
fn in_c() {
    assert_found(Language::C, "in_stock");
}

#[test]
fn in_go() {
    assert_found(Language::Go, "main.inStock");
}

#[test]
fn in_python() {
    assert_found(Language::Python, "Cart.in_stock (shop.py)");
}

#[test]
fn in_java() {
    assert_found(Language::Java, "Shop.inStock (Shop.java)");
}

#[test]
fn in_node() {
    assert_found(Language::Node, "inStock (shop.js)");
}
