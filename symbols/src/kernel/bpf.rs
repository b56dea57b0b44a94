//! The lengths of eBPF functions, which `/proc/kallsyms` leaves out. The kernel packs programs tightly,
//! so without them the next program to be loaded would get the name of the one before it.

use std::collections::BTreeMap;
use std::io;

/// Each function's length by its address. This needs `CAP_SYS_ADMIN`.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "the `bpf` system call has no safe wrapper")]
pub(super) fn function_lengths() -> io::Result<BTreeMap<u64, u32>> {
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
        unused: [u64; 13],
        address_count: u32,
        length_count: u32,
        addresses: u64,
        lengths: u64,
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
        let mut info = ProgramInfo {
            address_count: MOST_FUNCTIONS,
            length_count: MOST_FUNCTIONS,
            addresses: addresses.as_mut_ptr() as u64,
            lengths: lengths.as_mut_ptr() as u64,
            ..ProgramInfo::default()
        };
        let size = size_of::<ProgramInfo>().try_into().map_err(io::Error::other)?;
        let mut request =
            Attributes(program.as_raw_fd().cast_unsigned(), size, (&raw mut info) as u64);
        // SAFETY: `info` and the two arrays that it points to are live, and as large as it says.
        unsafe { bpf(OBJ_GET_INFO_BY_FD, &mut request) }?;
        functions.extend(
            addresses
                .into_iter()
                .zip(lengths)
                .filter(|&(address, length)| address != 0 && length != 0),
        );
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn function_lengths() -> io::Result<BTreeMap<u64, u32>> {
    Err(io::ErrorKind::Unsupported.into())
}
