//! The names of ELF constants. One that is not listed is shown as a number.

use object::elf;

/// Matches a value against constants of `object::elf`, and gives the name of the one that it equals.
macro_rules! named {
    ($value:expr; $($constant:ident)*) => {
        match $value {
            $(elf::$constant => Some(stringify!($constant)),)*
            _ => None,
        }
    };
}

fn without_prefix(name: Option<&str>, value: impl std::fmt::LowerHex) -> String {
    name.and_then(|name| name.split_once('_'))
        .map_or_else(|| format!("{value:#x}"), |(_, rest)| rest.into())
}

pub(super) fn abi(value: u8) -> String {
    let name = named!(value; ELFOSABI_SYSV ELFOSABI_GNU ELFOSABI_NETBSD ELFOSABI_SOLARIS ELFOSABI_FREEBSD
        ELFOSABI_OPENBSD ELFOSABI_ARM ELFOSABI_STANDALONE);
    without_prefix(name, value)
}

pub(super) fn file_type(value: u16) -> String {
    without_prefix(named!(value; ET_NONE ET_REL ET_EXEC ET_DYN ET_CORE), value)
}

pub(super) fn machine(value: u16) -> String {
    let name = named!(value; EM_X86_64 EM_AARCH64 EM_ARM EM_PPC EM_PPC64 EM_MIPS EM_RISCV EM_S390 EM_SPARC
        EM_SPARCV9 EM_LOONGARCH EM_BPF EM_AVR EM_XTENSA);
    if value == elf::EM_386 { "i386".into() } else { without_prefix(name, value).to_lowercase() }
}

pub(super) fn section_type(value: u32, machine: u16) -> String {
    const SHT_LLVM_ADDRSIG: u32 = 0x6fff_4c03;
    let name = match (value, machine) {
        (elf::SHT_GNU_VERDEF, _) => Some("SHT_VERDEF"),
        (elf::SHT_GNU_VERNEED, _) => Some("SHT_VERNEED"),
        (elf::SHT_GNU_VERSYM, _) => Some("SHT_VERSYM"),
        (SHT_LLVM_ADDRSIG, _) => Some("SHT_LLVM_ADDRSIG"),
        (elf::SHT_LOPROC.., elf::EM_X86_64) => named!(value; SHT_X86_64_UNWIND),
        (elf::SHT_LOPROC.., elf::EM_ARM) => named!(value; SHT_ARM_EXIDX SHT_ARM_ATTRIBUTES),
        (elf::SHT_LOPROC.., elf::EM_RISCV) => named!(value; SHT_RISCV_ATTRIBUTES),
        _ => {
            named!(value; SHT_NULL SHT_PROGBITS SHT_SYMTAB SHT_STRTAB SHT_RELA SHT_HASH SHT_DYNAMIC SHT_NOTE
            SHT_NOBITS SHT_REL SHT_DYNSYM SHT_INIT_ARRAY SHT_FINI_ARRAY SHT_PREINIT_ARRAY SHT_GROUP
            SHT_SYMTAB_SHNDX SHT_RELR SHT_CREL SHT_GNU_SFRAME SHT_GNU_ATTRIBUTES SHT_GNU_HASH)
        }
    };
    without_prefix(name, value)
}

pub(super) fn section_flags(flags: u64) -> String {
    use elf::{
        SHF_ALLOC, SHF_COMPRESSED, SHF_EXCLUDE, SHF_EXECINSTR, SHF_GNU_RETAIN, SHF_GROUP,
        SHF_INFO_LINK, SHF_LINK_ORDER, SHF_MERGE, SHF_STRINGS, SHF_TLS, SHF_WRITE,
    };
    let bits = [
        SHF_WRITE,
        SHF_ALLOC,
        SHF_EXECINSTR,
        SHF_MERGE,
        SHF_STRINGS,
        SHF_INFO_LINK,
        SHF_LINK_ORDER,
        SHF_GROUP,
        SHF_TLS,
        SHF_COMPRESSED,
        SHF_GNU_RETAIN,
        SHF_EXCLUDE,
    ];
    letters(flags, &bits, "WAXMSILGTCRE")
}

pub(super) fn segment_flags(flags: u32) -> String {
    letters(flags.into(), &[elf::PF_R, elf::PF_W, elf::PF_X], "RWE")
}

fn letters(flags: u64, bits: &[u32], letters: &str) -> String {
    bits.iter()
        .zip(letters.chars())
        .filter(|(bit, _)| flags & u64::from(**bit) != 0)
        .map(|(_, letter)| letter)
        .collect()
}

pub(super) fn segment_type(value: u32, machine: u16) -> String {
    let name = match (value, machine) {
        (elf::PT_ARM_EXIDX, elf::EM_ARM) => Some("PT_EXIDX"),
        _ => {
            named!(value; PT_NULL PT_LOAD PT_DYNAMIC PT_INTERP PT_NOTE PT_PHDR PT_TLS PT_GNU_EH_FRAME
            PT_GNU_STACK PT_GNU_RELRO PT_GNU_PROPERTY PT_GNU_SFRAME)
        }
    };
    without_prefix(name, value)
}

pub(super) fn symbol_type(value: u8) -> String {
    let name =
        named!(value; STT_NOTYPE STT_OBJECT STT_FUNC STT_SECTION STT_FILE STT_COMMON STT_TLS);
    if value == elf::STT_GNU_IFUNC { "IFUNC".into() } else { without_prefix(name, value) }
}

pub(super) fn binding(value: u8) -> String {
    let name = named!(value; STB_LOCAL STB_GLOBAL STB_WEAK);
    if value == elf::STB_GNU_UNIQUE { "UNIQUE".into() } else { without_prefix(name, value) }
}

pub(super) fn visibility(value: u8) -> String {
    without_prefix(named!(value; STV_DEFAULT STV_INTERNAL STV_HIDDEN STV_PROTECTED), value)
}

pub(super) fn dynamic_tag(value: i64, machine: u16) -> String {
    let special = match machine {
        elf::EM_AARCH64 => {
            named!(value; DT_AARCH64_BTI_PLT DT_AARCH64_PAC_PLT DT_AARCH64_VARIANT_PCS)
        }
        elf::EM_PPC => named!(value; DT_PPC_GOT DT_PPC_OPT),
        elf::EM_PPC64 => named!(value; DT_PPC64_GLINK DT_PPC64_OPT),
        _ => None,
    };
    let name = named!(value; DT_NULL DT_NEEDED DT_PLTRELSZ DT_PLTGOT DT_HASH DT_STRTAB DT_SYMTAB DT_RELA
        DT_RELASZ DT_RELAENT DT_STRSZ DT_SYMENT DT_INIT DT_FINI DT_SONAME DT_RPATH DT_SYMBOLIC DT_REL DT_RELSZ
        DT_RELENT DT_PLTREL DT_DEBUG DT_TEXTREL DT_JMPREL DT_BIND_NOW DT_INIT_ARRAY DT_FINI_ARRAY
        DT_INIT_ARRAYSZ DT_FINI_ARRAYSZ DT_RUNPATH DT_FLAGS DT_PREINIT_ARRAY DT_PREINIT_ARRAYSZ DT_RELR
        DT_RELRSZ DT_RELRENT DT_GNU_HASH DT_TLSDESC_PLT DT_TLSDESC_GOT DT_DEPAUDIT DT_AUDIT DT_VERSYM
        DT_RELACOUNT DT_RELCOUNT DT_FLAGS_1 DT_VERDEF DT_VERDEFNUM DT_VERNEED DT_VERNEEDNUM DT_AUXILIARY
        DT_FILTER);
    without_prefix(name.or(special), value)
}

/// All types of x86 and RISC-V, the common ones of ARM, and those of linked `PowerPC` files.
pub(super) fn relocation_type(value: u32, machine: u16) -> String {
    let name = match machine {
        elf::EM_386 if value == elf::R_386_JMP_SLOT => Some("R_386_JUMP_SLOT"),
        elf::EM_X86_64 => named!(value;
            R_X86_64_NONE R_X86_64_64 R_X86_64_PC32 R_X86_64_GOT32 R_X86_64_PLT32 R_X86_64_COPY
            R_X86_64_GLOB_DAT R_X86_64_JUMP_SLOT R_X86_64_RELATIVE R_X86_64_GOTPCREL R_X86_64_32
            R_X86_64_32S R_X86_64_16 R_X86_64_PC16 R_X86_64_8 R_X86_64_PC8 R_X86_64_DTPMOD64
            R_X86_64_DTPOFF64 R_X86_64_TPOFF64 R_X86_64_TLSGD R_X86_64_TLSLD R_X86_64_DTPOFF32
            R_X86_64_GOTTPOFF R_X86_64_TPOFF32 R_X86_64_PC64 R_X86_64_GOTOFF64 R_X86_64_GOTPC32
            R_X86_64_GOT64 R_X86_64_GOTPCREL64 R_X86_64_GOTPC64 R_X86_64_GOTPLT64 R_X86_64_PLTOFF64
            R_X86_64_SIZE32 R_X86_64_SIZE64 R_X86_64_GOTPC32_TLSDESC R_X86_64_TLSDESC_CALL
            R_X86_64_TLSDESC R_X86_64_IRELATIVE R_X86_64_RELATIVE64 R_X86_64_GOTPCRELX
            R_X86_64_REX_GOTPCRELX R_X86_64_CODE_4_GOTPCRELX R_X86_64_CODE_4_GOTTPOFF
            R_X86_64_CODE_4_GOTPC32_TLSDESC R_X86_64_CODE_5_GOTPCRELX R_X86_64_CODE_5_GOTTPOFF
            R_X86_64_CODE_5_GOTPC32_TLSDESC R_X86_64_CODE_6_GOTPCRELX R_X86_64_CODE_6_GOTTPOFF
            R_X86_64_CODE_6_GOTPC32_TLSDESC),
        elf::EM_386 => named!(value;
            R_386_NONE R_386_32 R_386_PC32 R_386_GOT32 R_386_PLT32 R_386_COPY R_386_GLOB_DAT
            R_386_RELATIVE R_386_GOTOFF R_386_GOTPC R_386_32PLT R_386_TLS_TPOFF R_386_TLS_IE
            R_386_TLS_GOTIE R_386_TLS_LE R_386_TLS_GD R_386_TLS_LDM R_386_16 R_386_PC16 R_386_8
            R_386_PC8 R_386_TLS_GD_32 R_386_TLS_GD_PUSH R_386_TLS_GD_CALL R_386_TLS_GD_POP
            R_386_TLS_LDM_32 R_386_TLS_LDM_PUSH R_386_TLS_LDM_CALL R_386_TLS_LDM_POP
            R_386_TLS_LDO_32 R_386_TLS_IE_32 R_386_TLS_LE_32 R_386_TLS_DTPMOD32 R_386_TLS_DTPOFF32
            R_386_TLS_TPOFF32 R_386_SIZE32 R_386_TLS_GOTDESC R_386_TLS_DESC_CALL R_386_TLS_DESC
            R_386_IRELATIVE R_386_GOT32X),
        elf::EM_AARCH64 => named!(value;
            R_AARCH64_NONE R_AARCH64_ABS64 R_AARCH64_ABS32 R_AARCH64_ABS16 R_AARCH64_PREL64
            R_AARCH64_PREL32 R_AARCH64_PREL16 R_AARCH64_MOVW_UABS_G0 R_AARCH64_MOVW_UABS_G0_NC
            R_AARCH64_MOVW_UABS_G1 R_AARCH64_MOVW_UABS_G1_NC R_AARCH64_MOVW_UABS_G2
            R_AARCH64_MOVW_UABS_G2_NC R_AARCH64_MOVW_UABS_G3 R_AARCH64_MOVW_SABS_G0
            R_AARCH64_MOVW_SABS_G1 R_AARCH64_MOVW_SABS_G2 R_AARCH64_LD_PREL_LO19
            R_AARCH64_ADR_PREL_LO21 R_AARCH64_ADR_PREL_PG_HI21 R_AARCH64_ADR_PREL_PG_HI21_NC
            R_AARCH64_ADD_ABS_LO12_NC R_AARCH64_LDST8_ABS_LO12_NC R_AARCH64_TSTBR14
            R_AARCH64_CONDBR19 R_AARCH64_JUMP26 R_AARCH64_CALL26 R_AARCH64_LDST16_ABS_LO12_NC
            R_AARCH64_LDST32_ABS_LO12_NC R_AARCH64_LDST64_ABS_LO12_NC R_AARCH64_LDST128_ABS_LO12_NC
            R_AARCH64_GOTREL64 R_AARCH64_GOTREL32 R_AARCH64_GOT_LD_PREL19 R_AARCH64_LD64_GOTOFF_LO15
            R_AARCH64_ADR_GOT_PAGE R_AARCH64_LD64_GOT_LO12_NC R_AARCH64_LD64_GOTPAGE_LO15
            R_AARCH64_PLT32 R_AARCH64_GOTPCREL32 R_AARCH64_TLSIE_ADR_GOTTPREL_PAGE21
            R_AARCH64_TLSIE_LD64_GOTTPREL_LO12_NC R_AARCH64_TLSIE_LD_GOTTPREL_PREL19
            R_AARCH64_TLSLE_ADD_TPREL_HI12 R_AARCH64_TLSLE_ADD_TPREL_LO12
            R_AARCH64_TLSLE_ADD_TPREL_LO12_NC R_AARCH64_TLSDESC_ADR_PAGE21
            R_AARCH64_TLSDESC_LD64_LO12 R_AARCH64_TLSDESC_ADD_LO12 R_AARCH64_TLSDESC_CALL
            R_AARCH64_COPY R_AARCH64_GLOB_DAT R_AARCH64_JUMP_SLOT R_AARCH64_RELATIVE
            R_AARCH64_TLS_DTPMOD R_AARCH64_TLS_DTPREL R_AARCH64_TLS_TPREL R_AARCH64_TLSDESC
            R_AARCH64_IRELATIVE),
        elf::EM_ARM => named!(value;
            R_ARM_NONE R_ARM_ABS32 R_ARM_REL32 R_ARM_COPY R_ARM_GLOB_DAT R_ARM_JUMP_SLOT
            R_ARM_RELATIVE R_ARM_CALL R_ARM_JUMP24 R_ARM_THM_JUMP24 R_ARM_TARGET1 R_ARM_V4BX
            R_ARM_TARGET2 R_ARM_PREL31 R_ARM_MOVW_ABS_NC R_ARM_MOVT_ABS R_ARM_THM_MOVW_ABS_NC
            R_ARM_THM_MOVT_ABS R_ARM_GOT_PREL R_ARM_TLS_DTPMOD32 R_ARM_TLS_DTPOFF32
            R_ARM_TLS_TPOFF32 R_ARM_IRELATIVE),
        elf::EM_RISCV => named!(value;
            R_RISCV_NONE R_RISCV_32 R_RISCV_64 R_RISCV_RELATIVE R_RISCV_COPY R_RISCV_JUMP_SLOT
            R_RISCV_TLS_DTPMOD32 R_RISCV_TLS_DTPMOD64 R_RISCV_TLS_DTPREL32 R_RISCV_TLS_DTPREL64
            R_RISCV_TLS_TPREL32 R_RISCV_TLS_TPREL64 R_RISCV_TLSDESC R_RISCV_BRANCH R_RISCV_JAL
            R_RISCV_CALL R_RISCV_CALL_PLT R_RISCV_GOT_HI20 R_RISCV_TLS_GOT_HI20 R_RISCV_TLS_GD_HI20
            R_RISCV_PCREL_HI20 R_RISCV_PCREL_LO12_I R_RISCV_PCREL_LO12_S R_RISCV_HI20 R_RISCV_LO12_I
            R_RISCV_LO12_S R_RISCV_TPREL_HI20 R_RISCV_TPREL_LO12_I R_RISCV_TPREL_LO12_S
            R_RISCV_TPREL_ADD R_RISCV_ADD8 R_RISCV_ADD16 R_RISCV_ADD32 R_RISCV_ADD64 R_RISCV_SUB8
            R_RISCV_SUB16 R_RISCV_SUB32 R_RISCV_SUB64 R_RISCV_GOT32_PCREL R_RISCV_ALIGN
            R_RISCV_RVC_BRANCH R_RISCV_RVC_JUMP R_RISCV_RVC_LUI R_RISCV_GPREL_I R_RISCV_GPREL_S
            R_RISCV_TPREL_I R_RISCV_TPREL_S R_RISCV_RELAX R_RISCV_SUB6 R_RISCV_SET6 R_RISCV_SET8
            R_RISCV_SET16 R_RISCV_SET32 R_RISCV_32_PCREL R_RISCV_IRELATIVE R_RISCV_PLT32
            R_RISCV_SET_ULEB128 R_RISCV_SUB_ULEB128 R_RISCV_TLSDESC_HI20 R_RISCV_TLSDESC_LOAD_LO12
            R_RISCV_TLSDESC_ADD_LO12 R_RISCV_TLSDESC_CALL),
        elf::EM_PPC => named!(value;
            R_PPC_NONE R_PPC_ADDR32 R_PPC_COPY R_PPC_GLOB_DAT R_PPC_JMP_SLOT R_PPC_RELATIVE
            R_PPC_DTPMOD32 R_PPC_TPREL32 R_PPC_DTPREL32 R_PPC_IRELATIVE),
        elf::EM_PPC64 => named!(value;
            R_PPC64_NONE R_PPC64_ADDR64 R_PPC64_COPY R_PPC64_GLOB_DAT R_PPC64_JMP_SLOT
            R_PPC64_RELATIVE R_PPC64_DTPMOD64 R_PPC64_TPREL64 R_PPC64_DTPREL64 R_PPC64_IRELATIVE),
        _ => None,
    };
    name.map_or_else(|| format!("{value:#x}"), String::from)
}
