//! What a Linux kernel's eBPF can do. Its version does not say, since distributions backport.

/// How much of the sampler a kernel can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KernelSupport {
    /// None of it: it lacks the eBPF helpers of Linux 5.15.
    TooOld,
    /// It lacks `bpf_loop`, so every stack is copied and unwound in the daemon.
    CopiesStacks,
    /// All of it.
    Full,
}

impl KernelSupport {
    /// Goes by the helpers that are named in the kernel's BTF, which takes no privileges.
    pub fn from_btf(btf: &[u8]) -> Self {
        let has = |helper: &str| btf.split(|&byte| byte == 0).any(|it| it == helper.as_bytes());
        if has("BPF_FUNC_loop") {
            Self::Full
        } else if has("BPF_FUNC_task_pt_regs") {
            Self::CopiesStacks
        } else {
            Self::TooOld
        }
    }
}
