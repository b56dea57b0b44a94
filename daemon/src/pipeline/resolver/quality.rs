//! How stacks ended, for `status`.

use foldhash::HashMap;
use profd_profile::FrameKind;
use profd_unwind::Stop;

use crate::tally::Frame;

/// Binaries beyond this many displace the one with the fewest truncated stacks.
const MAX_BINARIES: usize = 256;
const REPORTED: usize = 10;

/// Why a stack does not reach its root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Truncation {
    Step(Stop),
    DepthLimit,
    BeyondCopy,
    OverBudget,
    GeneratedCode,
    Interpreter,
    UnknownCode,
    UnreadableFile,
    RulesTooLate,
    StalledMount,
    CodeReplaced,
    UnknownProcess,
}

impl Truncation {
    fn text(self) -> &'static str {
        match self {
            Self::Step(Stop::Root | Stop::NoRule) => "no unwind rule",
            Self::Step(Stop::UnsupportedRule) => "unsupported unwind rule",
            Self::Step(Stop::UnknownRegister) => "unknown register",
            Self::Step(Stop::UnreadableStack) => "unreadable stack",
            Self::Step(Stop::NoProgress) => "stack does not grow",
            Self::DepthLimit => "depth limit",
            Self::BeyondCopy => "beyond the stack copy",
            Self::OverBudget => "copy budget used up",
            Self::GeneratedCode => "generated code",
            Self::Interpreter => "interpreter frames missing",
            Self::UnknownCode => "address outside known code",
            Self::UnreadableFile => "unreadable binary",
            Self::RulesTooLate => "rules not ready in time",
            Self::StalledMount => "mount does not answer",
            Self::CodeReplaced => "code was just replaced",
            Self::UnknownProcess => "process gone before it was read",
        }
    }
}

#[derive(Default)]
pub(in crate::pipeline) struct Quality {
    pub total: u64,
    pub truncated: u64,
    pub without_user_stack: u64,
    pub finished_in_kernel: u64,
    pub finished_in_daemon: u64,
    reasons: HashMap<&'static str, u64>,
    binaries: HashMap<String, u64>,
}

impl Quality {
    /// `outermost` is the last frame that was reached.
    pub(super) fn add_truncated(&mut self, reason: Truncation, outermost: Option<&Frame>) {
        self.truncated += 1;
        *self.reasons.entry(reason.text()).or_default() += 1;
        let Some(Frame::Code(binary, _)) = outermost else { return };
        if let Some(count) = self.binaries.get_mut(&binary.path) {
            *count += 1;
        } else if binary.kind != FrameKind::Kernel {
            if self.binaries.len() >= MAX_BINARIES {
                let least = self.binaries.values().copied().min();
                self.binaries.retain(|_, count| Some(*count) != least);
            }
            self.binaries.insert(binary.path.clone(), 1);
        }
    }

    pub(in crate::pipeline) fn reasons(&self) -> Vec<(String, u64)> {
        ranked(&self.reasons)
    }

    pub(in crate::pipeline) fn worst_binaries(&self) -> Vec<(String, u64)> {
        ranked(&self.binaries).into_iter().take(REPORTED).collect()
    }
}

fn ranked(counts: &HashMap<impl ToString, u64>) -> Vec<(String, u64)> {
    let mut ranked: Vec<_> =
        counts.iter().map(|(name, &count)| (name.to_string(), count)).collect();
    ranked.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
    ranked
}
