//! The flame graph in a real browser.

use serde_json::json;

use crate::{
    run::{Place, has_tool},
    workload::HOSTILE_AS_TEXT,
};

const CHROMIUM: &str = "HOME=$PWD chromium --headless --no-sandbox --disable-gpu --disable-quic \
    --no-first-run --disable-background-networking --disable-component-update --disable-sync \
    --host-resolver-rules='MAP * ~NOTFOUND' --user-data-dir=browser --window-size=1000,700";

#[test]
fn search_and_zoom_work_and_names_stay_text() {
    if !has_tool("chromium") {
        return;
    }
    let place = Place::new();
    place.save("a.pb.gz", ("parse", 600));
    place.profctl("report a.pb.gz -o a.svg").exits(0);
    let reader = format!("<script><![CDATA[{}]]></script><script>", include_str!("browser.js"));
    place.write("a.svg", place.read("a.svg").replace("<script>", &reader));
    place.shell(&format!("{CHROMIUM} --dump-dom \"file://$PWD/a.svg\" >page")).exits(0);
    let seen = place.shell("grep -oP '>SEEN\\K[^<]*(?=SEEN<)' page | base64 -d").json();
    let expected = json!({
        "errors": [],
        "atFirst": [60, 20, 75],
        "recursive": [2, "Matched: 20.0%"],
        "numbers": [0, "Matched: 0.0%"],
        "noRegex": [2, "Matched: 5.0%"],
        "zoomed": [80, 0, 100],
        "inZoom": [3, "Matched: 80.0%"],
        "reset": [60, 20, 75, ""],
        "hostile": HOSTILE_AS_TEXT,
        "strangers": 0,
    });
    assert_eq!(seen, expected);
}
