//! The lengths of eBPF functions, which `/proc/kallsyms` leaves out. The kernel packs programs tightly,
//! so without them the next program to be loaded would get the name of the one before it.

use std::collections::BTreeMap;
use std::io;

/// How the symbol of each begins.
pub(super) const PREFIX: &str = "bpf_prog_";

/// By address.
pub(crate) type Functions = BTreeMap<u64, Function>;

#[derive(serde::Serialize)]
pub(crate) struct Function {
    pub(super) length: u32,
    /// Hashes of its own instructions and of its program's. Kernels differ in which they name it by.
    pub(super) tags: [[u8; 8]; 2],
}

impl Function {
    /// Another program may have taken its address since.
    pub(super) fn is_called(&self, symbol: &str) -> bool {
        self.tags.iter().any(|tag| symbol.starts_with(&format!("{PREFIX}{}", hex::encode(tag))))
    }
}

/// This needs `CAP_SYS_ADMIN`.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "the `bpf` system call has no safe wrapper")]
pub(super) fn functions() -> io::Result<Functions> {
    use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

    const PROG_GET_NEXT_ID: libc::c_int = 11;
    const PROG_GET_FD_BY_ID: libc::c_int = 13;
    const OBJ_GET_INFO_BY_FD: libc::c_int = 15;
    /// The verifier allows no more in one program.
    const MOST_FUNCTIONS: u32 = 256;

    /// The start of `struct bpf_prog_info`.
    #[derive(Default)]
    #[repr(C)]
    struct ProgramInfo {
        kind_and_id: u64,
        tag: [u8; 8],
        unused: [u64; 11],
        address_count: u32,
        length_count: u32,
        addresses: u64,
        lengths: u64,
        also_unused: [u32; 13],
        tag_count: u32,
        tags: u64,
    }

    /// The start of `union bpf_attr`, as these three commands lay it out.
    #[repr(C)]
    struct Attributes(u32, u32, u64);

    /// # Safety
    /// A pointer in `attributes` must be valid for what `command` does with it.
    unsafe fn bpf(command: libc::c_int, attributes: &mut Attributes) -> io::Result<libc::c_int> {
        // SAFETY: the kernel touches `attributes` within the size given; the caller vouches for the rest.
        let result = unsafe {
            libc::syscall(
                libc::SYS_bpf,
                command,
                std::ptr::from_mut(attributes),
                size_of::<Attributes>(),
            )
        };
        result.try_into().ok().filter(|&result| result >= 0).ok_or_else(io::Error::last_os_error)
    }

    let mut functions = BTreeMap::new();
    let mut id = 0;
    loop {
        let mut next = Attributes(id, 0, 0);
        // SAFETY: this command takes no pointer.
        match unsafe { bpf(PROG_GET_NEXT_ID, &mut next) } {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(functions),
            result => result?,
        };
        id = next.1;
        // SAFETY: this command takes no pointer, and returns a new descriptor that nothing else owns.
        let Ok(program) = (unsafe {
            bpf(PROG_GET_FD_BY_ID, &mut Attributes(id, 0, 0)).map(|fd| OwnedFd::from_raw_fd(fd))
        }) else {
            continue;
        };

        let (mut addresses, mut lengths) =
            ([0_u64; MOST_FUNCTIONS as usize], [0_u32; MOST_FUNCTIONS as usize]);
        let mut tags = [[0_u8; 8]; MOST_FUNCTIONS as usize];
        let mut info = ProgramInfo {
            tag_count: MOST_FUNCTIONS,
            tags: tags.as_mut_ptr() as u64,
            address_count: MOST_FUNCTIONS,
            length_count: MOST_FUNCTIONS,
            addresses: addresses.as_mut_ptr() as u64,
            lengths: lengths.as_mut_ptr() as u64,
            ..ProgramInfo::default()
        };
        let size = size_of::<ProgramInfo>().try_into().map_err(io::Error::other)?;
        let mut request =
            Attributes(program.as_raw_fd().cast_unsigned(), size, (&raw mut info) as u64);
        // SAFETY: `info` and the three arrays that it points to are live, and as large as it says.
        unsafe { bpf(OBJ_GET_INFO_BY_FD, &mut request) }?;
        for ((address, length), tag) in addresses.into_iter().zip(lengths).zip(tags) {
            if address != 0 && length != 0 {
                functions.insert(address, Function { length, tags: [tag, info.tag] });
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn functions() -> io::Result<Functions> {
    Err(io::ErrorKind::Unsupported.into())
}
