//! What names and lines need from each script's source, which is read once.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use super::{classes::Classes, function::SharedFunction, heap::Heap, source_map::SourceMap};
use crate::{
    runtime::{FileOpener, Function},
    v8::layout::{SCRIPT_ID, field},
};

const SOURCE: u64 = 8;
const NAME: u64 = 16;
const FIRST_LINE: u64 = 24;
/// A longer script has no lines.
const MAX_SOURCE_LENGTH: usize = 32 << 20;
const MAX_LINES: usize = 2 << 20;
/// Past it, all are forgotten and read again.
const MAX_BYTES: usize = 32 << 20;
const SCRIPT_BYTES: usize = 256;
const ANONYMOUS: &str = "(anonymous)";

#[derive(Default)]
pub(super) struct Script {
    pub file: String,
    /// Where each line starts. Empty if the source cannot be read.
    lines: Vec<u32>,
    /// What the embedder wants added to each line's number.
    first_line: i32,
    classes: Classes,
    source_map: Option<SourceMap>,
    /// Of a WebAssembly module, by the index of each function.
    pub function_names: HashMap<u32, String>,
}

impl Script {
    pub(super) fn without_source(heap: Heap, script: u64) -> Option<Self> {
        Some(Self { file: path_of(&heap.name(script, NAME)?), ..Self::default() })
    }

    /// `None` if the source has moved while it was read.
    fn read(heap: Heap, script: u64, open_file: &FileOpener) -> Option<Self> {
        let bare = Self::without_source(heap, script)?;
        let source = heap.word(script, SOURCE)?;
        let is_short = heap.is_string(source)? && heap.string_length(source)? <= MAX_SOURCE_LENGTH;
        let text = is_short.then(|| heap.text(source, MAX_SOURCE_LENGTH)).flatten();
        (heap.memory.uncached().number(field(script, SOURCE), 8)? == source).then_some(())?;
        let Some((text, lines)) = text.and_then(|text| line_starts(&text).map(|it| (text, it)))
        else {
            return Some(bare);
        };
        let source_map = SourceMap::find(&bare.file, &text, &lines, open_file);
        let mut classes = Classes::find(&text).unwrap_or_default();
        if let Some(map) = &source_map {
            classes.rename(|name, offset| map.original_name(name, offset));
        }
        let first_line = ((heap.word(script, FIRST_LINE)? >> 32) as u32).cast_signed();
        Some(Self { lines, first_line, classes, source_map, ..bare })
    }

    fn bytes(&self) -> usize {
        SCRIPT_BYTES
            + self.file.len()
            + size_of_val(&*self.lines)
            + self.classes.bytes()
            + self.source_map.as_ref().map_or(0, SourceMap::bytes)
            + self.function_names.values().map(|name| 48 + name.len()).sum::<usize>()
    }

    /// With the line of `offset` in the source, or 0.
    pub(super) fn describe(
        &self,
        function: &SharedFunction,
        offset: Option<u32>,
    ) -> (Function, u32) {
        let name = self.name(function);
        let map = self.source_map.as_ref();
        if let Some((map, (file, first_line))) =
            map.zip(map.and_then(|it| it.place_of_function(function.start)))
        {
            let place = offset.and_then(|offset| map.place(offset)).filter(|it| it.0 == file);
            return (Function { name, file: file.into(), first_line }, place.map_or(0, |it| it.1));
        }
        let first_line = self.line(function.start);
        (
            Function { name, file: self.file.clone(), first_line },
            offset.map_or(0, |it| self.line(it)),
        )
    }

    fn name(&self, SharedFunction { name, inferred_name, start, .. }: &SharedFunction) -> String {
        if name.is_empty() {
            return if inferred_name.is_empty() { ANONYMOUS } else { inferred_name }.into();
        }
        let original = self.source_map.as_ref().and_then(|map| map.original_name(name, *start));
        match self.classes.of_member(*start) {
            // A constructor has its class's name.
            Some(class) if class.is_called(name) => class.name.clone(),
            Some(class) => format!("{}.{}", class.name, original.unwrap_or(name)),
            None => original.unwrap_or(name).into(),
        }
    }

    fn line(&self, offset: u32) -> u32 {
        let line = u32::try_from(self.lines.partition_point(|&start| start <= offset)).unwrap_or(0);
        if line == 0 { 0 } else { line.saturating_add_signed(self.first_line) }
    }
}

/// An ES module is known by its URL.
fn path_of(name: &str) -> String {
    name.strip_prefix("file://").map_or_else(
        || name.into(),
        |path| percent_encoding::percent_decode_str(path).decode_utf8_lossy().into(),
    )
}

/// `None` if there are too many.
pub(super) fn line_starts(text: &[u16]) -> Option<Vec<u32>> {
    let ends_line = |&at: &usize| match text[at] {
        0x0a | 0x2028 | 0x2029 => true,
        0x0d => text.get(at + 1) != Some(&0x0a),
        _ => false,
    };
    let starts = (0..text.len()).filter(ends_line).map_while(|at| u32::try_from(at + 1).ok());
    Some([0].into_iter().chain(starts).take(MAX_LINES).collect::<Vec<_>>())
        .filter(|lines| lines.len() < MAX_LINES)
}

#[derive(Default)]
struct Cache {
    /// By address, id and length. A heap gives an id out once, but a later
    /// worker's heap may have the same addresses and ids, so its name has to match too.
    scripts: HashMap<[u64; 3], Arc<Script>>,
    bytes: usize,
}

pub(super) struct Scripts {
    /// It is never held while the process is read, so the sampling thread may take it.
    cache: Mutex<Cache>,
    open_file: FileOpener,
}

impl Scripts {
    pub(super) fn new(open_file: FileOpener) -> Self {
        Self { cache: Mutex::default(), open_file }
    }

    pub(super) fn bytes(&self) -> usize {
        self.cache.lock().bytes
    }

    pub(super) fn clear(&self) {
        *self.cache.lock() = Cache::default();
    }

    pub(super) fn get(&self, heap: Heap, script: u64) -> Option<Arc<Script>> {
        self.get_or_read(heap, script, || Script::read(heap, script, &self.open_file))
    }

    pub(super) fn get_or_read(
        &self,
        heap: Heap,
        script: u64,
        read: impl FnOnce() -> Option<Script>,
    ) -> Option<Arc<Script>> {
        let length = heap.string_length(heap.word(script, SOURCE)?).unwrap_or(0);
        let key = [script, heap.word(script, SCRIPT_ID)?, length as u64];
        let known = self.cache.lock().scripts.get(&key).cloned();
        let file = Script::without_source(heap, script)?.file;
        if let Some(known) = known.filter(|it| it.file == file) {
            return Some(known);
        }
        let script = Arc::new(read()?);
        let mut cache = self.cache.lock();
        if cache.bytes + script.bytes() > MAX_BYTES {
            *cache = Cache::default();
        }
        cache.bytes += script.bytes();
        cache.scripts.insert(key, script.clone());
        Some(script)
    }
}
