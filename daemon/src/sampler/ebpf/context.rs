//! Tells the program which of the applications' labels it may read, and decodes what it reads.

use anyhow::Result;
use aya::{
    Ebpf,
    maps::{self, MapData},
};
use foldhash::HashMap;
use profd_ebpf::context::{
    ANY_ATTRIBUTE, ContextHeader, GO_LABELS, KEY_BYTES, Label, THREAD_CONTEXT, ThreadContext,
    VALUE_BYTES,
};
use profd_profile::{SPAN_ID, SpanId, TRACE_ID};
use zerocopy::FromBytes;

use super::load::take_map;
use crate::sampler::{AppContext, AppKey};

pub(super) struct LabelKeys(maps::HashMap<MapData, [u8; KEY_BYTES], u8>);

impl LabelKeys {
    pub(super) fn take(ebpf: &mut Ebpf) -> Result<Self> {
        let mut keys = Self(take_map(ebpf, "LABEL_KEYS")?);
        keys.set(&[])?;
        Ok(keys)
    }

    pub(super) fn set(&mut self, admitted: &[&str]) -> Result<()> {
        let padded =
            |key: &&str| std::array::from_fn(|at| key.as_bytes().get(at).copied().unwrap_or(0));
        let mut wanted: Vec<_> = admitted.iter().chain(&[TRACE_ID, SPAN_ID]).map(padded).collect();
        wanted.extend((!admitted.is_empty()).then_some(ANY_ATTRIBUTE));
        let present = self.0.keys().collect::<Result<Vec<_>, _>>()?;
        present
            .iter()
            .filter(|key| !wanted.contains(key))
            .try_for_each(|key| self.0.remove(key))?;
        Ok(wanted.iter().try_for_each(|key| self.0.insert(key, 1, 0))?)
    }
}

/// By CPU, the context of the sample that is still to come, and its time.
#[derive(Default)]
pub(super) struct Contexts(HashMap<u32, (u64, Box<AppContext>)>);

impl Contexts {
    /// Whether `record` is a context.
    pub(super) fn receive(&mut self, record: &[u8]) -> bool {
        let Ok((header, rest)) = ContextHeader::ref_from_prefix(record) else { return false };
        let context = match header.kind {
            GO_LABELS => of_go(rest),
            THREAD_CONTEXT => of_thread(rest),
            _ => return false,
        };
        self.0.insert(header.cpu, (header.time, context.unwrap_or_default().into()));
        true
    }

    pub(super) fn take(&mut self, cpu: u32, time: u64) -> Option<Box<AppContext>> {
        self.0.remove(&cpu).filter(|(taken, _)| *taken == time).map(|(_, context)| context)
    }
}

/// Up to a NUL, or to the limit for a value.
fn text(bytes: &[u8]) -> String {
    let bytes = &bytes[..bytes.len().min(VALUE_BYTES)];
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

fn of_go(labels: &[u8]) -> Option<AppContext> {
    let mut context = AppContext::default();
    for Label { key, value } in <[Label]>::ref_from_bytes(labels).ok()? {
        let (key, value) = (text(key), text(value));
        if SpanId::is_label(&key) {
            context.ids.set_label(&key, value.as_bytes());
        } else {
            context.labels.push((AppKey::Name(key), value));
        }
    }
    Some(context)
}

/// Each attribute is its key's number, its length, and its value.
fn of_thread(record: &[u8]) -> Option<AppContext> {
    let (head, mut attributes) = ThreadContext::read_from_prefix(record).ok()?;
    let mut labels = Vec::new();
    while let &[key, length, ref rest @ ..] = attributes
        && let Some((value, rest)) = rest.split_at_checked(length.into())
    {
        labels.push((AppKey::Number(key), text(value)));
        attributes = rest;
    }
    Some(AppContext { ids: SpanId { trace: head.trace_id, span: head.span_id }, labels })
}
