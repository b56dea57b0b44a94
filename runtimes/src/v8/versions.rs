//! Where each version of V8 keeps what its `v8dbg_` symbols leave out, or name differently.

use super::layout::Layout;

/// Offsets are in bytes, from the start of an object.
#[derive(Clone, Copy)]
pub(super) struct Version {
    pub v8: (u32, u32),
    pub node: u32,
    pub closure_function: u64,
    pub function: FunctionOffsets,
    pub scope: ScopeForm,
    pub bytecode_positions: u64,
    pub bytecode_start: u64,
    pub positions: PositionForm,
    pub code: CodeOffsets,
    pub wasm: WasmOffsets,
}

#[derive(Clone, Copy)]
pub(super) struct FunctionOffsets {
    pub name: u64,
    pub script: u64,
    pub number: Number,
}

/// The offset of what tells a function from others.
#[derive(Clone, Copy)]
pub(super) enum Number {
    InScript(u64),
    InHeap(u64),
}

/// Where a scope has its position in the source.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ScopeForm {
    AfterNames,
    InHeader,
}

/// How a table of source positions stores its flags with each distance in the code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PositionForm {
    InSign,
    InTwoLowBits,
}

#[derive(Clone, Copy)]
pub(super) struct CodeOffsets {
    pub header: CodeHeader,
    /// Baseline code has its bytecode there.
    pub deoptimization: u64,
    /// Baseline code has the length of each bytecode's code there.
    pub positions: u64,
    pub flags: u64,
    pub size: u64,
    pub regexp_kind: u64,
    /// The optimizing compilers' kinds follow it.
    pub baseline_kind: u64,
    /// The index of the literals in the deoptimization data, from which the other indexes count.
    pub literals: u64,
    /// The operands of each opcode in that data, for a version whose Maglev records no positions.
    pub operands: Option<&'static [u8]>,
}

/// What lies before the instructions, and its size.
#[derive(Clone, Copy)]
pub(super) enum CodeHeader {
    Code(u64),
    PointerToCode(u64),
}

#[derive(Clone, Copy)]
pub(super) struct WasmOffsets {
    /// The types of a frame of WebAssembly, of one that calls JavaScript, and of one called by it.
    pub frame_types: [u64; 3],
    /// The fields that lead from a frame's instance to its script.
    pub script: &'static [u64],
    pub code_size: u64,
    pub code_index: u64,
}

const NODE_18: Version = Version {
    v8: (10, 2),
    node: 18,
    closure_function: 24,
    function: FunctionOffsets { name: 16, script: 32, number: Number::InScript(52) },
    scope: ScopeForm::AfterNames,
    bytecode_positions: 32,
    bytecode_start: 56,
    positions: PositionForm::InSign,
    code: CodeOffsets {
        header: CodeHeader::Code(128),
        deoptimization: 16,
        positions: 24,
        flags: 48,
        size: 40,
        regexp_kind: 3,
        baseline_kind: 11,
        literals: 2,
        operands: None,
    },
    wasm: WasmOffsets { frame_types: [4, 5, 6], script: &[208, 40], code_size: 32, code_index: 48 },
};

const NODE_20: Version = Version {
    v8: (11, 3),
    node: 20,
    bytecode_start: 54,
    code: CodeOffsets { header: CodeHeader::PointerToCode(16), size: 56, ..NODE_18.code },
    wasm: WasmOffsets { frame_types: [4, 5, 7], script: &[208, 32], code_size: 24, code_index: 44 },
    ..NODE_18
};

const NODE_22: Version = Version {
    v8: (12, 4),
    node: 22,
    closure_function: 32,
    function: FunctionOffsets { number: Number::InHeap(56), ..NODE_20.function },
    bytecode_positions: 24,
    bytecode_start: 64,
    code: CodeOffsets {
        header: CodeHeader::PointerToCode(32),
        deoptimization: 8,
        positions: 16,
        size: 52,
        baseline_kind: 10,
        ..NODE_20.code
    },
    wasm: WasmOffsets { script: &[160, 32, 32], ..NODE_20.wasm },
    ..NODE_20
};

pub(super) const OPERANDS_24: &[u8] = &[
    6, 4, 3, 3, 2, 1, 3, 4, 3, 3, 3, 1, 0, 0, 3, 3, 1, 1, 1, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,
    1, 1, 1, 1, 1, 0, 1, 1, 1, 1, 1, 2, 1,
];

const NODE_24: Version = Version {
    v8: (13, 6),
    node: 24,
    function: FunctionOffsets { name: 24, script: 40, number: Number::InHeap(64) },
    scope: ScopeForm::InHeader,
    code: CodeOffsets {
        flags: 52,
        size: 56,
        literals: 3,
        operands: Some(OPERANDS_24),
        ..NODE_22.code
    },
    wasm: WasmOffsets { script: &[152, 32, 32], code_size: 32, code_index: 56, ..NODE_22.wasm },
    ..NODE_22
};

const NODE_25: Version = Version {
    v8: (14, 1),
    node: 25,
    positions: PositionForm::InTwoLowBits,
    code: CodeOffsets { operands: None, ..NODE_24.code },
    wasm: WasmOffsets { frame_types: [4, 5, 6], ..NODE_24.wasm },
    ..NODE_24
};

const NODE_26: Version = Version {
    v8: (14, 6),
    node: 26,
    code: CodeOffsets { regexp_kind: 4, baseline_kind: 11, ..NODE_25.code },
    wasm: WasmOffsets { frame_types: [24, 25, 26], script: &[104, 32, 32], ..NODE_24.wasm },
    ..NODE_25
};

pub(super) static ALL: [Version; 6] = [NODE_18, NODE_20, NODE_22, NODE_24, NODE_25, NODE_26];

impl Version {
    pub(super) fn layout(&self) -> Layout {
        let (Number::InScript(number) | Number::InHeap(number)) = self.function.number;
        let [wasm_marker, wrapper_markers @ ..] = self.wasm.frame_types.map(|kind| 2 * kind);
        Layout {
            closure_function: self.closure_function,
            identity: number - 20,
            numbers_by_script: matches!(self.function.number, Number::InScript(_)).into(),
            wasm_marker,
            wrapper_markers,
            unused: Default::default(),
        }
    }
}
