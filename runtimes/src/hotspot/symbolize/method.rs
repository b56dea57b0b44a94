//! A method's name, file and lines.

use std::{collections::HashMap, ops::Range, sync::Arc};

use parking_lot::Mutex;
use zerocopy::FromZeros;

use super::{names, stream::Encoding};
use crate::{
    hotspot::{
        id::AT_ENTRY,
        layout::{Field, Layout, MethodChain},
        tables::{Result, Tables},
    },
    memory::Memory,
    runtime::Function,
};

const HAS_LINE_TABLE: u64 = 1;
/// A method has up to 65,535 lines, and most take one byte.
const MAX_TABLE_BYTES: u64 = 128 << 10;
const MAX_NAME_BYTES: u64 = 1024;
/// One past the highest bytecode index.
const INDEXES: u32 = 1 << 16;
/// The same methods are inlined again and again. All are forgotten once they take this much.
const MAX_CACHED_BYTES: usize = 1 << 20;

pub(super) struct Method {
    pub function: Function,
    pub fingerprint: u32,
    /// Bytecode indexes in ascending order, each with the line that begins there.
    lines: Vec<(u32, u32)>,
}

impl Method {
    /// The line at a position, or 0, and the positions that have it too.
    pub(super) fn line_at(&self, position: u32) -> (Range<u32>, u32) {
        if position >= INDEXES {
            let line = if position == AT_ENTRY { self.function.first_line } else { 0 };
            return (position..position.saturating_add(1), line);
        }
        let next = self.lines.partition_point(|&(index, _)| index <= position);
        let (start, line) = next.checked_sub(1).map_or((0, 0), |last| self.lines[last]);
        (start..self.lines.get(next).map_or(INDEXES, |&(index, _)| index), line)
    }
}

/// Where the index of the source file's name is.
#[derive(Clone, Copy)]
enum SourceFile {
    InClass(u16),
    InConstantPool(u16),
}

pub(super) struct Methods {
    layout: Layout,
    encoding: Encoding,
    flags: Field,
    words: Field,
    source_file: SourceFile,
    /// The entries of a constant pool follow it.
    pool_bytes: u16,
    symbol_length: u16,
    symbol_text: u16,
    cache: Mutex<Cache>,
}

#[derive(Default)]
struct Cache {
    methods: HashMap<(u64, u64), Arc<Method>>,
    bytes: usize,
}

impl Methods {
    pub(super) fn new(tables: &Tables, layout: Layout, encoding: Encoding) -> Result<Self> {
        let in_pool = tables.offset("ConstantPool::_source_file_name_index");
        let in_class = tables.offset("InstanceKlass::_source_file_name_index");
        Ok(Self {
            layout,
            encoding,
            flags: tables.field(0, "ConstMethod::_flags._flags|ConstMethod::_flags")?,
            words: tables.field(0, "ConstMethod::_constMethod_size")?,
            source_file: in_class
                .map(SourceFile::InClass)
                .or(in_pool.map(SourceFile::InConstantPool))?,
            pool_bytes: tables.size("ConstantPool")?,
            symbol_length: tables.offset("Symbol::_length")?,
            symbol_text: tables.offset("Symbol::_body")?,
            cache: Mutex::default(),
        })
    }

    /// The `Method` that is at `address` now.
    pub(super) fn read(&self, memory: &dyn Memory, address: u64) -> Option<Arc<Method>> {
        let follow = || {
            let mut chain = MethodChain::new_zeroed();
            let read = |address, buffer: &mut _| memory.read(address, buffer).is_some();
            chain.follow(address, &self.layout, read).then_some(chain)
        };
        let chain = follow()?;
        let (key, mut cache) = ((address, chain.fingerprint), self.cache.lock());
        if let Some(known) = cache.methods.get(&key) {
            return Some(known.clone());
        }
        let method = Arc::new(self.describe(memory, &chain)?);
        follow().filter(|after| after.fingerprint == chain.fingerprint)?;
        if cache.bytes > MAX_CACHED_BYTES {
            *cache = Cache::default();
        }
        let Function { name, file, .. } = &method.function;
        cache.bytes +=
            2 * size_of::<Method>() + name.len() + file.len() + size_of_val(&*method.lines);
        cache.methods.insert(key, method.clone());
        Some(method)
    }

    /// A class, as a frame.
    pub(super) fn class(&self, memory: &dyn Memory, address: u64) -> Option<Function> {
        let name =
            self.symbol(memory, memory.word(address, self.layout.method.class_name.into())?)?;
        Some(Function { name: names::class_name(&name), file: String::new(), first_line: 0 })
    }

    fn describe(&self, memory: &dyn Memory, chain: &MethodChain) -> Option<Method> {
        let pool = chain.header.get(self.layout.method.constants);
        let constant = |index: u64| {
            self.symbol(
                memory,
                memory.word(pool, u64::from(self.pool_bytes) + 8 * (index & 0xffff))?,
            )
        };
        let class = self.symbol(memory, chain.class_name)?;
        let name = constant(chain.header.get(self.layout.method.name_index))?;
        let source_file = match self.source_file {
            SourceFile::InClass(offset) => chain.class.wrapping_add(offset.into()),
            SourceFile::InConstantPool(offset) => pool.wrapping_add(offset.into()),
        };
        let file = match memory.number(source_file, 2)? {
            0 => String::new(),
            index => names::source_path(&class, &constant(index)?),
        };
        let lines = self.lines(memory, chain)?;
        let first_line = lines.first().map_or(0, |&(_, line)| line);
        let function = Function { name: names::method_name(&class, &name), file, first_line };
        Some(Method { function, fingerprint: chain.fingerprint.try_into().ok()?, lines })
    }

    fn symbol(&self, memory: &dyn Memory, address: u64) -> Option<String> {
        let length = memory.number(address.wrapping_add(self.symbol_length.into()), 2)?;
        let text = address.wrapping_add(self.symbol_text.into());
        let bytes = memory.bytes(text, length.min(MAX_NAME_BYTES).try_into().ok()?)?;
        Some(cesu8::from_java_cesu8(&bytes).ok()?.into_owned())
    }

    /// The table follows the bytecodes.
    fn lines(&self, memory: &dyn Memory, chain: &MethodChain) -> Option<Vec<(u32, u32)>> {
        let (header, offsets) = (&chain.header, &self.layout.method);
        if header.get(self.flags) & HAS_LINE_TABLE == 0 {
            return Some(Vec::new());
        }
        let start = header.get(offsets.code_size).checked_add(offsets.const_method_bytes.into())?;
        let length =
            header.get(self.words).checked_mul(8)?.checked_sub(start)?.min(MAX_TABLE_BYTES);
        let table =
            memory.bytes(chain.const_method.wrapping_add(start), length.try_into().ok()?)?;
        decode_lines(&table, self.encoding)
    }
}

/// Each entry is the distance from the one before: five bits of index and three of line, or after
/// 0xff two signed numbers. 0 ends the table.
fn decode_lines(mut table: &[u8], encoding: Encoding) -> Option<Vec<(u32, u32)>> {
    let (mut lines, mut index, mut line) = (Vec::new(), 0_u32, 0_u32);
    loop {
        let (indexes, more) = match *table.split_off_first()? {
            0 => break,
            0xff => (encoding.signed(&mut table)?, encoding.signed(&mut table)?),
            both => ((both >> 3).into(), (both & 7).into()),
        };
        index = index.checked_add_signed(indexes).filter(|&index| index < INDEXES)?;
        line = line.checked_add_signed(more)?;
        lines.push((index, line));
    }
    lines.sort_by_key(|&(index, _)| index);
    Some(lines)
}
