//! What `readelf` says of a file, in the shape of `profctl inspect --json`.

use serde_json::{Value, json};

use crate::scratch::{Scratch, hex};

pub(crate) struct Readelf<'a> {
    pub(crate) scratch: &'a Scratch,
    pub(crate) file: &'a str,
}

impl Readelf<'_> {
    fn text(&self, option: &str) -> String {
        self.scratch
            .sh(&format!("readelf -W --debug-dump=no-follow-links {option} '{}'", self.file))
    }

    pub(crate) fn header(&self, key: &str) -> String {
        let text = self.text("-h");
        text.lines().find_map(|line| line.trim().strip_prefix(key)).unwrap().trim().into()
    }

    pub(crate) fn sections(&self) -> Vec<Value> {
        let section = |line: &str| {
            let (number, rest) = line.trim().strip_prefix('[')?.split_once(']')?;
            let mut words: Vec<_> = rest.split_whitespace().collect();
            if number.trim().parse::<u32>().ok()? == 0 {
                words.insert(0, "");
            }
            let flags = if words.len() == 10 { words[6] } else { "" };
            Some(json!({
                "name": words[0], "type": words[1], "address": hex(words[2]), "offset": hex(words[3]),
                "size": hex(words[4]), "flags": flags, "alignment": words.last()?.parse::<u64>().ok()?,
            }))
        };
        // Only LLVM's own `readelf` knows this type.
        self.text("-S")
            .replace("LOOS+0xfff4c03", "LLVM_ADDRSIG")
            .lines()
            .filter_map(section)
            .collect()
    }

    pub(crate) fn segments(&self) -> Vec<Value> {
        let segment = |line: &str| {
            let words: Vec<_> = line.split_whitespace().collect();
            let [kind, offset, address, _, file_size, memory_size, flags @ .., alignment] =
                &words[..]
            else {
                return None;
            };
            offset.starts_with("0x").then(|| json!({
                "type": kind, "offset": hex(offset), "address": hex(address), "file_size": hex(file_size),
                "memory_size": hex(memory_size), "flags": flags.concat(), "alignment": hex(alignment),
            }))
        };
        self.text("-l").lines().filter_map(segment).collect()
    }

    /// `table` is `.symtab` or `.dynsym`.
    pub(crate) fn symbols(&self, table: &str) -> Vec<Value> {
        let sections = self.sections();
        let symbol = |line: &str| {
            let words: Vec<_> = line.split_whitespace().collect();
            let mut name = words.get(7).copied().unwrap_or_default();
            let mut version = None;
            if let Some((bare, rest)) = name.split_once('@').filter(|_| table == ".dynsym") {
                (name, version) = (bare, Some(rest.trim_start_matches('@')));
            }
            let section = words[6]
                .parse::<usize>()
                .map_or(json!(words[6]), |index| sections[index]["name"].clone());
            json!({
                "name": name, "version": version, "value": hex(words[1]),
                "size": words[2].parse().unwrap_or_else(|_| hex(words[2])), "type": words[3],
                "binding": words[4], "visibility": words[5], "section": section,
            })
        };
        let text = self.text("-s");
        let lines =
            text.lines().skip_while(|line| !line.starts_with(&format!("Symbol table '{table}'")));
        lines.skip(2).take_while(|line| !line.is_empty()).map(symbol).collect()
    }

    /// Each tag, with its value where `readelf` prints a plain number or string.
    pub(crate) fn dynamic(&self) -> Vec<Value> {
        let entry = |line: &str| {
            let (tag, text) = line.strip_prefix(" 0x")?.split_once('(')?.1.split_once(')')?;
            let word = text.split_whitespace().next().unwrap_or_default();
            Some(match (text.split_once('['), word.parse::<u64>()) {
                (Some((_, string)), _) => {
                    json!({"tag": tag, "string": string.trim_end_matches(']')})
                }
                (_, Ok(value)) => json!({"tag": tag, "value": value}),
                _ if word.starts_with("0x") => json!({"tag": tag, "value": hex(word)}),
                _ => json!({"tag": tag}),
            })
        };
        self.text("-d").lines().filter_map(entry).collect()
    }

    pub(crate) fn relocations(&self) -> Vec<Value> {
        let (mut relocations, mut section) = (Vec::new(), "");
        let text = self.text("-r");
        for line in text.lines() {
            let words: Vec<_> = line.split_whitespace().collect();
            let signed = |digits: &str| {
                digits
                    .strip_prefix('-')
                    .map_or_else(|| hex(digits).cast_signed(), |it| -hex(it).cast_signed())
            };
            let (kind, symbol, addend) = match words[..] {
                ["Relocation", "section", name, ..] => {
                    section = name.trim_matches('\'');
                    continue;
                }
                [] | ["Offset" | "There", ..] | [_, "offsets" | "offset"] => continue,
                [_] => ("RELR", None, None),
                [_, _, kind] => (kind, None, None),
                [_, _, kind, addend] => (kind, None, Some(signed(addend))),
                [_, _, kind, _, symbol] => (kind, Some(symbol), None),
                [_, _, kind, _, symbol, sign, addend] => {
                    (kind, Some(symbol), Some(signed(addend) * if sign == "-" { -1 } else { 1 }))
                }
                _ => panic!("cannot read {line:?}"),
            };
            let symbol = symbol.and_then(|symbol| symbol.split('@').next());
            relocations.push(json!({"section": section, "offset": hex(words[0]), "type": kind, "symbol": symbol, "addend": addend}));
        }
        relocations
    }
}
