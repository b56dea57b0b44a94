//! Serves the requests about one process, and remembers what it has inferred.

use std::{fs::File, sync::Arc, time::Duration};

use foldhash::HashMap;
use profd_unwind::{CodeAddress, Inference, InferredRule, Machine, Run, RuntimeAddress};

use super::{
    InferenceRequest, Response,
    code::{Code, Memory, Sampled},
};
use crate::clock::Timestamp;

/// All is forgotten once it takes this much.
const MAX_BYTES: usize = 256 << 10;
const RULE_BYTES: usize = 128;
const CALL_BYTES: usize = 32;
/// Code that is read later than this after a sample says nothing about it.
const LONGEST_DELAY: Duration = Duration::from_millis(500);
/// How long one sample's inferences may take. Its frames nearest the leaf come first.
const LONGEST_WORK: Duration = Duration::from_millis(250);
/// For this long after an address has got another rule, only code that came with a sample counts.
const DISTRUST: Duration = Duration::from_secs(10);

struct Known {
    inference: Arc<Inference>,
    /// The last rule that was not missing.
    proven: InferredRule,
    distrusted_until: Timestamp,
}

#[derive(Default)]
pub(super) struct Cache {
    rules: HashMap<CodeAddress, Known>,
    /// Whether addresses in binaries follow a call.
    calls: HashMap<u64, bool>,
    bytes: usize,
}

impl Cache {
    /// This may block.
    pub(super) fn answer(&mut self, request: &InferenceRequest, memory: Option<&File>) -> Response {
        if self.bytes > MAX_BYTES {
            *self = Self::default();
        }
        let began = Timestamp::now();
        let mut code = Code::new(request, memory.filter(|_| began < request.time + LONGEST_DELAY));
        let (mut answer, mut frames) = (Response::default(), Vec::from_iter(request.pc));
        for &pointer in &request.pointers {
            let (is_generated, machine) = (code.is_generated(pointer), request.machine);
            let follows_call = if is_generated {
                profd_unwind::follows_call(machine, pointer, &mut code)
            } else {
                self.follows_native_call(machine, pointer, memory)
            };
            let mut kind: fn(_) -> _ = CodeAddress::Interrupted;
            if follows_call != Some(false) {
                answer.return_addresses.insert(pointer);
                kind = CodeAddress::Return;
            }
            frames.extend(is_generated.then(|| kind(RuntimeAddress(pointer))));
        }
        // A slow read makes those after it late.
        let is_in_time = || Timestamp::now() < began + LONGEST_WORK;
        for pc in frames.into_iter().take_while(|_| is_in_time()) {
            answer.rules.extend(self.rule_at(request, pc, &mut code).map(|rule| (pc, rule)));
        }
        answer
    }

    fn follows_native_call(
        &mut self,
        machine: Machine,
        address: u64,
        memory: Option<&File>,
    ) -> Option<bool> {
        if let Some(&known) = self.calls.get(&address) {
            return Some(known);
        }
        let follows = profd_unwind::follows_call(machine, address, &mut Memory(memory))?;
        self.calls.insert(address, follows);
        self.bytes += CALL_BYTES;
        Some(follows)
    }

    fn rule_at(
        &mut self,
        request: &InferenceRequest,
        pc: CodeAddress,
        code: &mut Code,
    ) -> Option<Arc<Inference>> {
        let holds = |known: &Known| known.inference.evidence.iter().all(|run| run.is_in(code));
        if !self.rules.get(&pc).is_some_and(holds) {
            self.infer(request, pc, code)?;
        }
        let Known { inference, distrusted_until, .. } = self.rules.get(&pc)?;
        let was_sampled = |run: &Run| run.is_in(&mut Sampled(&request.sampled));
        (request.time >= *distrusted_until || inference.evidence.iter().all(was_sampled))
            .then(|| inference.clone())
    }

    fn infer(
        &mut self,
        request: &InferenceRequest,
        pc: CodeAddress,
        code: &mut Code,
    ) -> Option<()> {
        code.has_missed = false;
        let inference = Arc::new(profd_unwind::infer(request.machine, pc, code));
        let is_proven = inference.rule != InferredRule::MISSING;
        // The next sample may have more of the code.
        if !is_proven && code.has_missed {
            return None;
        }
        let evidence = inference.evidence.iter().map(|run| size_of::<Run>() + run.bytes.len());
        self.bytes += RULE_BYTES + evidence.sum::<usize>();
        let known = self.rules.entry(pc).or_insert_with(|| Known {
            inference: inference.clone(),
            proven: InferredRule::MISSING,
            distrusted_until: Timestamp::default(),
        });
        if is_proven {
            let before = std::mem::replace(&mut known.proven, inference.rule);
            if before != inference.rule && before != InferredRule::MISSING {
                known.distrusted_until = Timestamp::now() + DISTRUST;
            }
        }
        known.inference = inference;
        Some(())
    }
}
