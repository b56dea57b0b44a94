//! A file of targets: one a line, or Prometheus's `file_sd` JSON.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result, anyhow, ensure};

use super::Target;

const MAX_BYTES: u64 = 32 << 20;

#[derive(serde::Deserialize)]
struct Group {
    targets: Vec<String>,
}

/// In the order of the file.
pub fn read_targets(path: &Path) -> Result<Vec<Target>> {
    let name = path.display();
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read the targets in {name}"))?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "{name} is over 32 MiB, so it is no list of targets");
    parse(&bytes).with_context(|| name.to_string())
}

fn parse(bytes: &[u8]) -> Result<Vec<Target>> {
    let text = &*encoding_rs::UTF_8.decode(bytes).0;
    // An IPv6 address also begins with a bracket.
    let inside = text.trim_start().strip_prefix('[').unwrap_or(text);
    if !inside.trim_start().starts_with(['{', ']']) {
        return lines(text);
    }
    let groups: Vec<Group> =
        serde_json::from_str(text).context(r#"expected [{"targets": ["HOST:PORT"]}]"#)?;
    let targets = groups.iter().flat_map(|group| &group.targets);
    targets.map(|text| text.parse().map_err(|error| anyhow!("{text:.80}: {error}"))).collect()
}

fn lines(text: &str) -> Result<Vec<Target>> {
    let lines = text.lines().flat_map(|line| line.split('\r'));
    let entries = lines.map(|line| line.split('#').next().unwrap_or(line).trim()).zip(1..);
    let parse = |(entry, number): (&str, usize)| {
        entry.parse().map_err(|error| anyhow!("line {number}: {error}"))
    };
    entries.filter(|(entry, _)| !entry.is_empty()).map(parse).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_save_a_list_gives_the_same_targets() {
        let lines = "[::1]:80\n# the web tier\n\n  Web-1  # canary\nunix:/run/a.sock";
        let json = r#" [
            {"targets": ["[::1]:80", "web-1"], "labels": {"job": "web"}},
            {"targets": ["unix:/run/a.sock"]} ]"#;
        for text in [lines, json] {
            for saved in [
                Vec::from(text),
                text.replace('\n', "\r\n").into(),
                text.replace('\n', "\r").into(),
                format!("\u{feff}{text}\n\n").into(),
                format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
            ] {
                let targets: Vec<_> =
                    parse(&saved).unwrap().iter().map(Target::to_string).collect();
                assert_eq!(targets, ["[::1]:80", "web-1:7979", "unix:/run/a.sock"]);
            }
        }
        assert_eq!(parse(b"[ ]").unwrap(), []);
    }

    #[test]
    fn a_mistake_is_named_with_its_place() {
        for (text, words) in [
            ("a\r\n\r\nb c\r\n", "line 3: expected"),
            ("a, b", "line 1: expected one address"),
            ("[{\"targets\": [\"a\"]},\n{\"hosts\": []}]", "`targets` at line 2"),
            ("{\"targets\": [\"a\"]}", "expected [{"),
            ("[{\"targets\": [\"http://a\"]}]", "http://a: expected"),
        ] {
            let message = format!("{:#}", parse(text.as_bytes()).unwrap_err());
            assert!(message.contains(words), "{message}");
        }
    }
}
