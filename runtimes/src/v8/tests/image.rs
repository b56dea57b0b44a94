//! The memory of a Node.js 24 in which `Cart.total` is interpreted, and optimized with `price` inlined.

use std::sync::Arc;

use profd_unwind::Machine;

use crate::{
    memory::Memory,
    runtime::{Library, Symbol},
    v8::{
        BYTECODE_TYPE_SYMBOL, CODE_TYPE_SYMBOL, FUNCTION_TYPE_SYMBOL, MAJOR_SYMBOL, MINOR_SYMBOL,
        POINTER_SIZE_SYMBOL, SCOPE_TYPE_SYMBOL, SCRIPT_TYPE_SYMBOL,
    },
};

pub(super) const BASE: u64 = 0x7f12_0000_0000;
/// Of the optimized code, and of the interpreter's call of a handler.
pub(super) const INSTRUCTIONS: u64 = BASE + 0xc00;
pub(super) const DISPATCH: u64 = BASE + 0xe00;
pub(super) const SOURCE: &str =
    "class Cart {\n  total() {\n    price();\n  }\n}\nfunction price() {\n  1;\n}";

const STRING: u64 = 8;
const OTHER: u64 = 200;
const BYTECODE: u64 = 201;
const CODE: u64 = 202;
const FUNCTION: u64 = 203;
const SCOPE: u64 = 204;
const SCRIPT: u64 = 205;

#[derive(Clone)]
pub(super) struct Image {
    pub bytes: Vec<u8>,
    /// Where the next object goes.
    pub end: u64,
    pub objects: Vec<u64>,
    pub closure: u64,
    pub function: u64,
    pub bytecode: u64,
    /// The array of inlined calls.
    pub calls: u64,
}

impl Memory for Image {
    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        let rest = self.bytes.get(usize::try_from(address.checked_sub(BASE)?).ok()?..)?;
        buffer.copy_from_slice(rest.get(..buffer.len())?);
        Some(())
    }
}

pub(super) fn integer(value: u64) -> u64 {
    value << 32
}

pub(super) fn position(text: &str, inlining: u64) -> u64 {
    (SOURCE.find(text).unwrap() as u64 + 1) << 1 | inlining << 31
}

/// Its entries are each a distance in the code, and a position greater than the last.
fn position_table(entries: &[(u64, u64)]) -> Vec<u8> {
    let (mut table, mut last) = (Vec::new(), 0);
    for &(distance, position) in entries {
        for mut number in [distance << 1, (position - last) << 1] {
            while number > 0x7f {
                table.push((number & 0x7f) as u8 | 0x80);
                number >>= 7;
            }
            table.push((number & 0x7f) as u8);
        }
        last = position;
    }
    table
}

impl Image {
    pub(super) fn new(instructions: &[u8]) -> Self {
        let mut it = Self {
            bytes: vec![0; 4096],
            end: BASE,
            objects: Vec::new(),
            closure: 0,
            function: 0,
            bytecode: 0,
            calls: 0,
        };
        let (source, name) = (it.string(SOURCE), it.string("/app/cart.js"));
        let script = it.object(SCRIPT, &[source, name, 0, 0, 0, 0, 0, integer(7)]);
        let table = it.byte_array(&position_table(&[(1, position("price();", 0))]));
        it.bytecode = it.object(BYTECODE, &[integer(8), 0, table, 0, 0, 0, 0, 0]);
        it.function = it.function("total", script, 1);
        let price = it.function("price", script, 2);
        it.closure = it.object(OTHER, &[0, 0, 0, it.function]);

        let literals = it.object(OTHER, &[integer(1), price | 2]);
        it.calls = it.byte_array(&[position("price();", 0).to_le_bytes(), [0; 8]].concat());
        let data = [integer(10), 0, 0, 0, literals, 0, 0, 0, it.function, it.calls, integer(96)];
        let data = it.object(OTHER, &data);
        let table = position_table(&[(1, position("() {", 0)), (64, position("1;", 1))]);
        let table = it.byte_array(&table);
        let code = it.object(CODE, &[data, table, 0, 0, INSTRUCTIONS, 12 << 32, 128]);
        it.write(INSTRUCTIONS - 32, &[code.to_le_bytes(); 2].concat());
        it.write(INSTRUCTIONS, instructions);
        it.write(DISPATCH - 8, b"\x14\x0c\x4b\x8b\x0c\xd7\xff\xd1");
        it
    }

    pub(super) fn write(&mut self, address: u64, bytes: &[u8]) {
        self.bytes[usize::try_from(address - BASE).unwrap()..][..bytes.len()]
            .copy_from_slice(bytes);
    }

    fn add(&mut self, bytes: &[u8]) -> u64 {
        let address = self.end;
        self.write(address, bytes);
        self.end += bytes.len().next_multiple_of(8) as u64;
        address + 1
    }

    fn object(&mut self, kind: u64, fields: &[u64]) -> u64 {
        let map = self.add(&[[0; 8], (kind << 32).to_le_bytes()].concat());
        self.objects.push(self.end + 1);
        self.add(
            &[map].iter().chain(fields).flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>(),
        )
    }

    fn with_bytes(&mut self, kind: u64, bytes: &[u8]) -> u64 {
        let object = self.object(kind, &[integer(bytes.len() as u64)]);
        self.add(bytes);
        object
    }

    fn byte_array(&mut self, bytes: &[u8]) -> u64 {
        self.with_bytes(OTHER, bytes)
    }

    fn string(&mut self, text: &str) -> u64 {
        self.with_bytes(STRING, text.as_bytes())
    }

    fn function(&mut self, name: &str, script: u64, number: u64) -> u64 {
        let start = SOURCE.find(&format!("{name}() {{")).unwrap() + name.len();
        let name = self.string(name);
        let scope = self.object(SCOPE, &[3 << 12, 0, 0, integer(start as u64), 0, name, 0]);
        self.object(FUNCTION, &[self.bytecode, 0, scope, 0, script, 0, 0, number])
    }

    pub(super) fn library(machine: Machine, (major, minor): (u32, u32)) -> Library {
        let values = [
            (MAJOR_SYMBOL, major.into()),
            (MINOR_SYMBOL, minor.into()),
            (POINTER_SIZE_SYMBOL, 8),
            (BYTECODE_TYPE_SYMBOL, BYTECODE),
            (CODE_TYPE_SYMBOL, CODE),
            (FUNCTION_TYPE_SYMBOL, FUNCTION),
            (SCOPE_TYPE_SYMBOL, SCOPE),
            (SCRIPT_TYPE_SYMBOL, SCRIPT),
        ];
        let symbol = |(name, value): (&str, u64)| Symbol {
            name: name.into(),
            size: 4,
            contents: value.to_le_bytes().into(),
            ..Symbol::default()
        };
        Library {
            machine,
            symbols: values.map(symbol).into(),
            open_file: Arc::new(|_| None),
            open_assembly: Arc::new(|_| None),
        }
    }
}
