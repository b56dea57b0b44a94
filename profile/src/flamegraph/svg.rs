//! Flame graphs as self-contained SVG. They hang from the top, because whole stacks are deep and
//! would push the roots out of sight.

use std::{
    fmt::Write,
    hash::{DefaultHasher, Hash, Hasher},
};

use crate::{
    roles::Role,
    text::printable,
    tree::{CallTree, Node},
};

/// The width in pixels where scripts do not run. Where they do, the graph fills the window.
const WIDTH: f64 = 1200.0;
const CHARACTER_WIDTH: f64 = 7.3;
const ROW_HEIGHT: usize = 17;
const BAR_HEIGHT: usize = 80;

/// How a frame looks.
pub(crate) struct Paint {
    pub(crate) colour: [u8; 3],
    /// Its numbers, which must hold no bracket.
    pub(crate) detail: String,
}

impl Role {
    /// Red, green and blue for a flame graph: orange for the application, yellow for libraries, green for
    /// a runtime, blue for the kernel and grey for the rest. A name always gets the same shade.
    pub fn colour(self, name: &str) -> [u8; 3] {
        let mut hasher = DefaultHasher::new();
        name.hash(&mut hasher);
        let [a, b, ..] = hasher.finish().to_le_bytes();
        match self {
            Self::Application => [240 + a % 15, 125 + b % 45, 75 + a % 25],
            Self::Library => [230 + a % 20, 205 + b % 20, 95 + a % 40],
            Self::Runtime => [130 + a % 35, 200 + b % 25, 135 + a % 25],
            Self::Kernel => [115 + a % 45, 175 + b % 35, 240],
            Self::Marker => [195 + a % 20; 3],
        }
    }
}

/// The title may have a second line.
pub(crate) fn draw<W: Copy + Default>(
    tree: &CallTree<W>,
    (title, omitted): (&str, usize),
    width: impl Fn(W) -> f64,
    paint: impl Fn(Node<'_, W>) -> Paint,
) -> String {
    let whole = width(tree.root().weight());
    let share = |weight| if whole > 0.0 { width(weight) / whole } else { 1.0 };
    let frames: Vec<_> = tree.root().layout(share, 0.0).collect();
    let (title, caption) = title.split_once('\n').unwrap_or((title, ""));
    let title = match omitted {
        0 => title.to_owned(),
        left_out => format!("{title} ({left_out} narrow frames are left out)"),
    };
    let rows = 1 + frames.iter().map(|&(_, depth, _)| depth).max().unwrap_or(0);
    let height = BAR_HEIGHT + rows * ROW_HEIGHT + 8;
    let mut svg = format!(
        r##"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="monospace" font-size="12">
<style>#frames g, #search, #unzoom {{ cursor: pointer }} #frames g:hover rect {{ stroke: #000 }} .hidden {{ display: none }} .ancestor {{ opacity: 0.55 }} .match rect {{ fill: #e070f0 }}</style>
<rect width="100%" height="100%" fill="#fff"/>
<svg id="frames" x="1%" width="98%">
"##
    );
    for (node, depth, left) in frames {
        let Paint { colour: [red, green, blue], detail } = paint(node);
        let (name, share) = (printable(node.name()), share(node.weight()));
        let y = BAR_HEIGHT + depth * ROW_HEIGHT;
        let _ = writeln!(
            svg,
            r##"<g><title>{} ({})</title><rect x="{x:.5}%" y="{y}" width="{:.5}%" height="16" rx="2" fill="#{red:02x}{green:02x}{blue:02x}"/><text x="{x:.5}%" dx="3" y="{}">{}</text></g>"##,
            markup(&name),
            markup(&detail),
            100.0 * share,
            y + 12,
            markup(&fitted(&name, 0.98 * WIDTH * share)),
            x = 100.0 * left,
        );
    }
    let _ = write!(
        svg,
        r##"</svg>
<g id="bar"><rect width="100%" height="76" fill="#fff"/>
<text x="50%" y="18" text-anchor="middle" font-size="14">{}</text>
<text id="caption" x="50%" y="34" text-anchor="middle" fill="#555">{}</text>
<text id="unzoom" class="hidden" x="1%" y="52" fill="#05b">Reset zoom</text>
<text id="matched" x="50%" y="52" text-anchor="middle"/>
<text id="search" class="hidden" x="99%" y="52" text-anchor="end" fill="#05b">Search</text>
<text id="details" x="1%" y="70"/></g>
<script><![CDATA[
const CHARACTER_WIDTH = {CHARACTER_WIDTH};
{}]]></script>
</svg>
"##,
        markup(&title),
        markup(caption),
        include_str!("script.js"),
    );
    svg
}

/// The length of a name in the file.
pub(super) fn escaped_bytes(name: &str) -> usize {
    let escaped = |byte: u8| match byte {
        b'&' | b'<' | b'>' => "&amp;".len(),
        b' '..=b'~' => 1,
        0x80.. => 3,
        _ => r"\u{1b}".len(),
    };
    name.bytes().map(escaped).sum()
}

/// As much of `name` as fits. The script does the same after a zoom.
fn fitted(name: &str, pixels: f64) -> String {
    let fits = |count: usize| count as f64 * CHARACTER_WIDTH <= pixels - 4.0;
    if fits(name.chars().count()) {
        return name.to_owned();
    }
    let kept = name.chars().zip(2..).take_while(|&(_, count)| fits(count) && fits(3));
    let kept: String = kept.map(|(character, _)| character).collect();
    if kept.is_empty() { kept } else { kept + "…" }
}

fn markup(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
