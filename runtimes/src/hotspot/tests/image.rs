//! The memory of a small made-up JVM: its tables, two methods, and an nmethod that inlines one.

use profd_unwind::Machine;

use crate::{
    hotspot::{FIELDS_SYMBOL, TYPES_SYMBOL},
    memory::Memory,
    runtime::{Library, Symbol},
};

pub(super) const CODE_CACHE: u64 = 0x1000;
pub(super) const INTERPRETER: u64 = 0x1100;
pub(super) const NMETHOD: u64 = 0x1400;
pub(super) const COMPILE_ID: u64 = NMETHOD + 16 + 40;
/// Its prologue is `push rbp; sub rsp, 16`, and its epilogue lies at [`EPILOGUE`].
pub(super) const ENTRY: u64 = NMETHOD + 0x100;
pub(super) const EPILOGUE: u64 = ENTRY + 0x30;
/// The return address of a call in the inlined method.
pub(super) const CALL_SITE: u64 = ENTRY + 0x20;
/// `Cart.total`, which inlines `Cart.price`.
pub(super) const TOTAL: u64 = 0x2000;
const PRICE: u64 = 0x2100;
pub(super) const TOTAL_BYTECODES: u64 = TOTAL + 16 + 24;
pub(super) const CLASS_NAME: u64 = 0x2400;
const POOL: u64 = 0x2200;
const CLASS: u64 = 0x2300;
const SEGMENT_MAP: u64 = 0x2500;
/// Static fields, the code heap, the interpreter's queue and the collected heap.
const STATICS: u64 = 0x2600;
const HEAP: u64 = 0x2700;
const QUEUE: u64 = 0x2780;
pub(super) const VERSION: u64 = STATICS + 8;
pub(super) const TABLES: u64 = 0x3000;
const TEXTS: u64 = 0x5000;
pub(super) const END: u64 = 0x6000;

const TYPES: &str =
    "bool 1,u2 2,int 4,HeapBlock 16,nmethod 96,PcDesc 16,ConstMethod 24,ConstantPool 16";
/// Each field's name, type and offset.
const FIELDS: &str = "HeapBlock::Header::_used bool 8,CodeBlob::_name char* 0,\
    CodeBlob::_header_size int 8,CodeBlob::_frame_size int 12,CodeBlob::_frame_complete_offset int 16,\
    CodeBlob::_code_offset int 20,nmethod::_method Method* 24,nmethod::_stub_offset int 32,\
    nmethod::_orig_pc_offset int 36,nmethod::_compile_id int 40,nmethod::_scopes_pcs_offset int 44,\
    nmethod::_dependencies_offset int 48,nmethod::_scopes_data_offset int 52,\
    nmethod::_metadata_offset int 56,Method::_constMethod ConstMethod* 0,\
    ConstMethod::_constants ConstantPool* 0,ConstMethod::_constMethod_size int 8,\
    ConstMethod::_flags u2 12,ConstMethod::_code_size u2 14,ConstMethod::_name_index u2 16,\
    ConstantPool::_pool_holder Klass* 0,ConstantPool::_source_file_name_index u2 8,\
    Klass::_name Symbol* 0,Symbol::_hash_and_refcount int 0,Symbol::_length u2 4,Symbol::_body u1 6,\
    CodeHeap::_memory Space 0,CodeHeap::_segmap Space 16,CodeHeap::_log2_segment_size int 32,\
    VirtualSpace::_low_boundary char* 0,VirtualSpace::_high_boundary char* 8,\
    GrowableArrayBase::_len int 0,GrowableArray<int>::_data int* 8,\
    StubQueue::_stub_buffer char* 0,StubQueue::_queue_end int 8,CollectedHeap::_total_collections int 0";
const STATIC_FIELDS: [(&str, u64); 6] = [
    ("Threads::_number_of_threads", 2),
    ("Abstract_VM_Version::_vm_major_version", 17),
    ("CodeCache::_heaps", HEAP + 48),
    ("AbstractInterpreter::_code", QUEUE),
    ("Universe::_collectedHeap", QUEUE + 16),
    ("StubRoutines::_call_stub_return_address", CODE_CACHE + 8),
];

pub(super) struct Image {
    bytes: Vec<u8>,
    next_text: u64,
}

impl Memory for Image {
    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        let rest = self.bytes.get(usize::try_from(address).ok()?..).filter(|_| address != 0)?;
        buffer.copy_from_slice(rest.get(..buffer.len())?);
        Some(())
    }
}

impl Image {
    pub(super) fn new() -> Self {
        let mut image = Self { bytes: vec![0; END.try_into().unwrap()], next_text: TEXTS };
        image.write_tables();
        image.words(HEAP, &[CODE_CACHE, TOTAL, SEGMENT_MAP, 0, 8, 0, 1, HEAP + 64, HEAP]);
        image.words(QUEUE, &[INTERPRETER, 0x100]);
        image.write(SEGMENT_MAP, &[0xff; 16]);
        image.write(SEGMENT_MAP + 4, &[0, 1, 2]);
        image.write_class();
        image.write_nmethod();
        image
    }

    pub(super) fn library() -> Library {
        let symbol =
            |name: &str, address| Symbol { name: name.into(), address, ..Symbol::default() };
        let symbols = vec![symbol(FIELDS_SYMBOL, TABLES), symbol(TYPES_SYMBOL, TABLES + 8)];
        Library {
            machine: Machine::X86_64,
            symbols,
            open_file: std::sync::Arc::new(|_| None),
            open_assembly: std::sync::Arc::new(|_| None),
        }
    }

    pub(super) fn write(&mut self, address: u64, bytes: &[u8]) {
        let rest = &mut self.bytes[address.try_into().unwrap()..];
        rest.iter_mut().zip(bytes).for_each(|(place, &byte)| *place = byte);
    }

    pub(super) fn words(&mut self, address: u64, words: &[u64]) {
        self.write(address, zerocopy::IntoBytes::as_bytes(words));
    }

    fn integers(&mut self, address: u64, integers: &[u32]) {
        self.write(address, zerocopy::IntoBytes::as_bytes(integers));
    }

    fn text(&mut self, text: &str) -> u64 {
        let address = self.next_text;
        self.write(address, text.as_bytes());
        self.next_text += text.len() as u64 + 1;
        address
    }

    fn write_tables(&mut self) {
        let (types, fields) = (TABLES + 16, TABLES + 0x200);
        self.words(TABLES, &[fields, types]);
        for (entry, line) in (types..).step_by(40).zip(TYPES.split(',')) {
            let (name, size) = line.split_once(' ').unwrap();
            let name = self.text(name);
            self.words(entry, &[name, 0, 0, 0, size.parse().unwrap()]);
        }
        let mut entries = (fields..).step_by(48);
        let mut add =
            |image: &mut Self, name: &str, declared, [is_static, offset, address]: [u64; 3]| {
                let (owner, name) = name.rsplit_once("::").unwrap();
                let [owner, name, declared] = [owner, name, declared].map(|it| image.text(it));
                image.words(
                    entries.next().unwrap(),
                    &[owner, name, declared, is_static, offset, address],
                );
            };
        for words in FIELDS.split(',').map(|line| line.split(' ').collect::<Vec<_>>()) {
            add(self, words[0], words[1], [0, words[2].parse().unwrap(), 0]);
        }
        for (address, (name, value)) in (STATICS..).step_by(8).zip(STATIC_FIELDS) {
            add(self, name, "void*", [1, 0, address]);
            self.words(address, &[value]);
        }
    }

    fn write_class(&mut self) {
        let symbols = [0, 1, 2, 3].map(|number| CLASS_NAME + 32 * number);
        for (address, text) in symbols.into_iter().zip(["shop/Cart", "Cart.java", "total", "price"])
        {
            self.write(
                address,
                &[&[1, 0, 7, 7, text.len().try_into().unwrap(), 0], text.as_bytes()].concat(),
            );
        }
        self.words(CLASS, &[CLASS_NAME]);
        self.words(POOL, &[CLASS, 1]);
        self.words(POOL + 16, &symbols);
        // Each has 16 bytecodes, and two lines: 40 and 41, or 50 and 51.
        for (method, name, line) in [(TOTAL, 2, 40), (PRICE, 3, 50)] {
            self.words(method, &[method + 16, 0, POOL]);
            self.integers(method + 24, &[6, 16 << 16 | 1, name]);
            self.write(method + 16 + 24 + 16, &[0xff, 0, 2 * line, 8 << 3 | 1, 0]);
        }
    }

    fn write_nmethod(&mut self) {
        let blob = NMETHOD + 16;
        self.words(NMETHOD, &[3, 1, 0, 0, 0, TOTAL]);
        self.integers(blob + 8, &[96, 4, 5, 0xf0]);
        self.integers(blob + 32, &[0x140, 0, 77, 0x200, 0x230, 0x240, 0x260]);
        self.write(ENTRY, &[0x90; 0x50]);
        self.write(ENTRY, &[0x55, 0x48, 0x83, 0xec, 0x10]);
        self.write(EPILOGUE, &[0x48, 0x83, 0xc4, 0x10, 0x5d, 0xc3]);
        self.integers(blob + 0x200, &[u32::MAX, 0, 0, 0, 0x20, 4, 0, 0, 0x51, 0, 0, 0]);
        self.write(blob + 0x240, &[0, 0, 1, 10, 1, 2, 3]);
        self.words(blob + 0x260, &[TOTAL, PRICE]);
    }
}
