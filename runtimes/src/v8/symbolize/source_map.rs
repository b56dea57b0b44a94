//! Source maps, which lead from a generated script to the files, lines and names that people wrote.

use std::{
    borrow::Cow,
    io::Read,
    path::{Component, Path, PathBuf},
};

use base64::Engine;
use serde::Deserialize;

use super::classes::is_in_word;
use crate::runtime::FileOpener;

const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_ENTRIES: usize = 1 << 20;
const MAX_TEXT_BYTES: usize = 1024;
/// Between a function's name and its parameters there is at most something like ` = async function `.
const MAX_NAME_DISTANCE: u32 = 20;
const COMMENT: &str = "//# sourceMappingURL=";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Json<'a> {
    source_root: Option<String>,
    #[serde(deserialize_with = "bounded")]
    sources: Vec<String>,
    #[serde(default, deserialize_with = "bounded")]
    names: Vec<String>,
    #[serde(borrow)]
    mappings: Cow<'a, str>,
}

/// Refuses a long list before it has taken its memory.
fn bounded<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let raw = <&serde_json::value::RawValue>::deserialize(deserializer)?.get();
    let is_short = raw.bytes().filter(|&byte| byte == b',').count() < MAX_ENTRIES;
    let list = is_short.then(|| serde_json::from_str::<Vec<Option<String>>>(raw).ok()).flatten();
    let list = list.ok_or_else(|| serde::de::Error::custom("not a list of names"))?;
    Ok(list
        .into_iter()
        .map(|it| it.filter(|it| it.len() <= MAX_TEXT_BYTES).unwrap_or_default())
        .collect())
}

/// From `offset` in the script on, up to the next.
#[derive(Clone, Copy)]
struct Place {
    offset: u32,
    file: u32,
    /// 0 for code that has no source.
    line: u32,
}

/// An identifier that a minifier has changed.
struct Renamed {
    end: u32,
    generated: Box<str>,
    name: u32,
}

#[derive(Default)]
pub(super) struct SourceMap {
    files: Vec<String>,
    names: Vec<String>,
    places: Vec<Place>,
    renamed: Vec<Renamed>,
}

impl SourceMap {
    /// The one that the script at `path` holds or names, or else `path` with `.map` added.
    pub(super) fn find(
        path: &str,
        text: &[u16],
        lines: &[u32],
        open_file: &FileOpener,
    ) -> Option<Self> {
        let read = |path: &Path| {
            let mut bytes = Vec::new();
            let file = open_file(path)
                .filter(|it| it.metadata().is_ok_and(|it| it.len() <= MAX_FILE_BYTES))?;
            file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok().map(|_| bytes)
        };
        let (script, url) = (Path::new(path), url(text, lines));
        let folder = script.parent().unwrap_or(script);
        if let Some(data) = url.as_ref().and_then(|url| url.strip_prefix("data:")) {
            let json =
                base64::prelude::BASE64_STANDARD.decode(data.split_once(";base64,")?.1).ok()?;
            return Self::parse(&json, folder, text, lines);
        }
        script.is_absolute().then_some(())?;
        let map = match url {
            Some(url) => resolve(folder, &url),
            None => format!("{path}.map").into(),
        };
        let json = read(&map)?;
        // After a deployment, the files are no longer those of the running code.
        let on_disk = String::from_utf8_lossy(&read(script)?).into_owned();
        let running = text.strip_prefix(&[0xfeff]).unwrap_or(text).iter().copied();
        on_disk.trim_start_matches('\u{feff}').encode_utf16().eq(running).then_some(())?;
        Self::parse(&json, map.parent()?, text, lines)
    }

    fn parse(json: &[u8], folder: &Path, text: &[u16], lines: &[u32]) -> Option<Self> {
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        let Json { source_root, sources, names, mappings } = serde_json::from_slice(json).ok()?;
        let root = resolve(
            folder,
            &source_root.filter(|it| it.len() <= MAX_TEXT_BYTES).unwrap_or_default(),
        );
        (sources.len() * root.as_os_str().len() <= 16 * MAX_ENTRIES).then_some(())?;
        let files = sources.iter().map(|it| resolve(&root, it).to_string_lossy().into()).collect();
        let mut map = Self { files, names, ..Self::default() };
        // Each number is relative to the last of its kind: column, file, line, column, name.
        let mut numbers = [0_u32; 5];
        for (&start, segments) in lines.iter().zip(mappings.split(';')) {
            numbers[0] = 0;
            for segment in segments.split(',').filter(|it| !it.is_empty()) {
                let count = add_segment(segment, &mut numbers)?;
                let [column, file, line, _, name] = numbers;
                let line = if count < 4 { 0 } else { line.checked_add(1)? };
                let offset = start.checked_add(column)?;
                map.add(Place { offset, file, line }, (count == 5).then_some(name), text)?;
            }
        }
        map.places.sort_by_key(|place| place.offset);
        map.renamed.sort_by_key(|renamed| renamed.end);
        if map.renamed.is_empty() {
            map.names = Vec::new();
        }
        Some(map)
    }

    fn add(&mut self, place: Place, name: Option<u32>, text: &[u16]) -> Option<()> {
        if self.places.last().is_none_or(|last| (last.file, last.line) != (place.file, place.line))
        {
            self.places.push(place);
        }
        let rest = text.get(place.offset as usize..).unwrap_or_default();
        let length = rest.iter().take(64).take_while(|&&unit| is_in_word(unit)).count();
        // Only then can it be the name of a function or a class.
        let may_define =
            rest.get(length).is_some_and(|&unit| b"(=:{ ".map(u16::from).contains(&unit));
        if let Some(name) = name.filter(|_| length != 0 && may_define) {
            let generated = String::from_utf16_lossy(&rest[..length]);
            if *self.names.get(name as usize)? != generated {
                let end = place.offset.checked_add(length.try_into().ok()?)?;
                self.renamed.push(Renamed { end, generated: generated.into(), name });
            }
        }
        (self.places.len() + self.renamed.len() <= MAX_ENTRIES).then_some(())
    }

    /// The file and the line of an offset in the script.
    pub(super) fn place(&self, offset: u32) -> Option<(&str, u32)> {
        let last = self.places.partition_point(|place| place.offset <= offset).checked_sub(1)?;
        let Place { file, line, .. } = self.places[last];
        Some((self.files.get(file as usize).filter(|_| line != 0)?, line))
    }

    /// The top level begins before any mapping, and has a file only if the script is made of one.
    pub(super) fn place_of_function(&self, start: u32) -> Option<(&str, u32)> {
        match &self.files[..] {
            [only] if start == 0 => Some((only, 1)),
            _ => self.place(start).filter(|_| start != 0),
        }
    }

    /// What was written for the name `generated`, which ends at `offset` or shortly before it.
    pub(super) fn original_name(&self, generated: &str, offset: u32) -> Option<&str> {
        let last = self.renamed.partition_point(|renamed| renamed.end <= offset).checked_sub(1)?;
        let renamed = &self.renamed[last];
        (offset - renamed.end <= MAX_NAME_DISTANCE && *renamed.generated == *generated)
            .then_some(())?;
        self.names.get(renamed.name as usize).map(String::as_str).filter(|name| !name.is_empty())
    }

    pub(super) fn bytes(&self) -> usize {
        let texts =
            self.files.iter().chain(&self.names).map(|text| size_of::<String>() + text.len());
        texts.sum::<usize>() + size_of_val(&*self.places) + 2 * size_of_val(&*self.renamed)
    }
}

/// From the comment on one of the last lines.
fn url(text: &[u16], lines: &[u32]) -> Option<String> {
    let comment: Vec<_> = COMMENT.encode_utf16().collect();
    let mut last = lines.iter().rev().take(4).filter_map(|&start| text.get(start as usize..));
    let url = String::from_utf16_lossy(last.find_map(|line| line.strip_prefix(&*comment))?);
    url.split_whitespace().next().map(str::to_owned)
}

/// A URL that is no file's, such as `webpack://app/cart.ts`, stays as it is.
fn resolve(folder: &Path, url: &str) -> PathBuf {
    let path =
        percent_encoding::percent_decode_str(url.trim_start_matches("file://")).decode_utf8_lossy();
    if path.contains("://") {
        return (*path).into();
    }
    let mut resolved = folder.to_owned();
    for component in Path::new(&*path).components() {
        match component {
            Component::ParentDir => drop(resolved.pop()),
            Component::CurDir => {}
            other => resolved.push(other),
        }
    }
    resolved
}

/// Adds a segment's signed base-64 numbers to `numbers`, and says how many it has.
fn add_segment(segment: &str, numbers: &mut [u32; 5]) -> Option<usize> {
    let (mut count, mut value, mut shift) = (0, 0_u32, 0);
    for byte in segment.bytes() {
        let digit = base64::alphabet::STANDARD.as_str().bytes().position(|it| it == byte)?;
        value |= u32::try_from(digit & 31).ok()?.checked_shl(shift)?;
        shift += 5;
        if digit < 32 {
            let (number, change) = (numbers.get_mut(count)?, value >> 1);
            *number = if value & 1 == 0 {
                number.checked_add(change)
            } else {
                number.checked_sub(change)
            }?;
            (count, value, shift) = (count + 1, 0, 0);
        }
    }
    Some(count)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{super::script::line_starts, *};

    fn parse(mappings: &str) -> Option<SourceMap> {
        let text: Vec<_> = "function a(){b()}\nb()".encode_utf16().collect();
        let json = format!(
            r#"{{"version":3,"sourceRoot":"../src","sources":["./c%C3%A9.ts",null],"names":["total"],"mappings":"{mappings}"}}"#
        );
        SourceMap::parse(json.as_bytes(), Path::new("/app/dist"), &text, &line_starts(&text)?)
    }

    #[test]
    fn offsets_lead_to_lines_and_identifiers_to_names() {
        let map = parse("AAIA,SAASA,IACP,G;AAgBF").unwrap();
        let lines = [0, 10, 13, 16, 18].map(|offset| map.place(offset).map(|it| it.1));
        assert_eq!(lines, [Some(5), Some(5), Some(6), None, Some(22)]);
        assert_eq!(map.place_of_function(10), Some(("/app/src/cé.ts", 5)));
        assert_eq!([map.original_name("a", 10), map.original_name("b", 10)], [Some("total"), None]);
    }

    proptest! {
        #[test]
        fn any_mappings_give_sorted_places_or_none(mappings in "[A-Fgh/,;!]{0,40}") {
            prop_assert!(parse(&mappings).is_none_or(|map| map.places.is_sorted_by_key(|it| it.offset)));
        }
    }
}
