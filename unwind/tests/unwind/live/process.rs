//! A stopped process, as the unwinder sees it.

use std::{collections::HashMap, fs::File, ops::Range, os::unix::fs::FileExt, rc::Rc};

use object::{Object, ObjectSegment};
use profd_unwind::{
    CodeAddress, Cursor, LinkAddress, MAX_FRAMES, Machine, Register, Rule, RuntimeAddress, Stop,
    Table, TableBuilder, WordSize,
};
use zerocopy::FromZeros;

/// The names of the registers, in the order of [`Register::from_bits`].
pub(super) const REGISTERS: [&str; 16] = [
    "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "di", "si", "bp", "bx", "dx", "ax", "cx",
    "sp",
];

struct Binary {
    table: Vec<u8>,
    /// File offsets, and the address of the first.
    segments: Vec<(Range<u64>, u64)>,
}

struct Mapping {
    addresses: Range<u64>,
    offset: u64,
    path: String,
    binary: Rc<Binary>,
}

pub(super) struct Process {
    pid: i32,
    machine: Machine,
    memory: File,
    mappings: Vec<Mapping>,
    binaries: HashMap<String, Rc<Binary>>,
}

impl Process {
    pub(super) fn open(pid: i32) -> Self {
        let program = std::fs::read(format!("/proc/{pid}/exe")).unwrap();
        let machine = TableBuilder::for_binary(&object::File::parse(&*program).unwrap()).machine();
        Self::running(pid, machine.unwrap())
    }

    /// Also for an emulator, which keeps its program at the addresses that the program sees.
    pub(super) fn running(pid: i32, machine: Machine) -> Self {
        Self {
            pid,
            machine,
            memory: File::open(format!("/proc/{pid}/mem")).unwrap(),
            mappings: Vec::new(),
            binaries: HashMap::new(),
        }
    }

    pub(super) fn word(&self) -> WordSize {
        self.machine.word_size()
    }

    pub(super) fn read(&self, address: u64, bytes: &mut [u8]) -> Option<usize> {
        self.memory.read_at(bytes, address).ok()
    }

    pub(super) fn read_word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.memory.read_exact_at(&mut bytes[..self.word().bytes().into()], address).ok()?;
        Some(u64::from_le_bytes(bytes))
    }

    /// The address of each frame, leaf first, and why there are no more.
    pub(super) fn walk(&mut self, pc: u64, registers: [u64; 16]) -> (Vec<u64>, Stop) {
        let mut cursor = Cursor::new_zeroed();
        cursor.reset(CodeAddress::Interrupted(RuntimeAddress(pc)), self.machine);
        cursor.set_signature_bits(16);
        for (number, value) in std::iter::zip(0.., registers) {
            cursor.set(Register::from_bits(number), value);
        }
        let mut frames = Vec::new();
        while frames.len() < MAX_FRAMES {
            let (CodeAddress::Interrupted(address) | CodeAddress::Return(address)) = cursor.pc();
            // Tables can be wrong. What they then give as a return address is rarely in code.
            let Some(rule) = self.rule_at(cursor.pc().instruction().0) else {
                return (frames, Stop::NoRule);
            };
            frames.push(address.0);
            if let Err(stop) = cursor.step(rule, &mut |address| self.read_word(address)) {
                return (frames, stop);
            }
        }
        (frames, Stop::NoProgress)
    }

    /// The file, link address and rule of each frame.
    pub(super) fn describe(&self, frames: &[u64]) -> String {
        let describe = |(depth, &address): (usize, &u64)| {
            let inside = address.wrapping_sub((depth > 0).into());
            match self.locate(inside) {
                Some((path, at, rule)) => format!("  {path} {:#x}: {rule:?}\n", at.0),
                None => format!("  {address:#x}\n"),
            }
        };
        frames.iter().enumerate().map(describe).collect()
    }

    fn rule_at(&mut self, address: u64) -> Option<Rule> {
        if self.locate(address).is_none() {
            self.read_mappings();
        }
        self.locate(address).map(|(.., rule)| rule)
    }

    fn locate(&self, address: u64) -> Option<(&str, LinkAddress, Rule)> {
        let mapping = self.mappings.iter().find(|it| it.addresses.contains(&address))?;
        let offset = address - mapping.addresses.start + mapping.offset;
        let (offsets, start) = mapping.binary.segments.iter().find(|it| it.0.contains(&offset))?;
        let address = LinkAddress(offset - offsets.start + start);
        Some((&mapping.path, address, Table::parse(&mapping.binary.table)?.rule_at(address)))
    }

    fn read_mappings(&mut self) {
        let hex = |text: &str| u64::from_str_radix(text, 16).unwrap();
        self.mappings.clear();
        for line in std::fs::read_to_string(format!("/proc/{}/maps", self.pid)).unwrap().lines() {
            let fields: Vec<_> = line.split_whitespace().collect();
            let [range, access, offset, _, _, path] = fields[..] else { continue };
            // An emulator only reads its program's code.
            let is_code = match self.machine {
                Machine::Arm64 => access == "r--p" && is_arm64(path),
                _ => access == "r-xp",
            };
            if !is_code {
                continue;
            }
            let (start, end) = range.split_once('-').unwrap();
            let addresses = hex(start)..hex(end);
            let binary = self.binaries.entry(path.into()).or_insert_with(|| {
                if path != "[vdso]" {
                    return compile(&std::fs::read(path).unwrap());
                }
                let mut bytes = vec![0; (addresses.end - addresses.start).try_into().unwrap()];
                self.memory.read_exact_at(&mut bytes, addresses.start).unwrap();
                compile(&bytes)
            });
            let (offset, path, binary) = (hex(offset), path.into(), Rc::clone(binary));
            self.mappings.push(Mapping { addresses, offset, path, binary });
        }
    }
}

fn is_arm64(path: &str) -> bool {
    let mut header = [0; 20];
    File::open(path).and_then(|file| file.read_exact_at(&mut header, 0)).is_ok()
        && header[18..] == object::elf::EM_AARCH64.to_le_bytes()
}

fn compile(bytes: &[u8]) -> Rc<Binary> {
    let file = object::File::parse(bytes).unwrap();
    let segments = file.segments().map(|segment| {
        let (offset, size) = segment.file_range();
        (offset..offset + size, segment.address())
    });
    Rc::new(Binary {
        table: TableBuilder::for_binary(&file).finish(),
        segments: segments.collect(),
    })
}
