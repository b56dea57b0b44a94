//! Reads OpenTelemetry's process context: a header in a mapping of its own, and a message.

use std::{fs::File, os::unix::fs::FileExt};

use opentelemetry_proto::tonic::{
    common::v1::{AnyValue, KeyValue, any_value::Value},
    resource::v1::Resource,
};
use profd_ebpf::context::VALUE_BYTES;
use prost::Message;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

/// What the name of its mapping begins with.
pub(super) const MAPPING_NAMES: &[&str] =
    &["/memfd:OTEL_CTX", "[anon:OTEL_CTX]", "[anon_shmem:OTEL_CTX]"];
const VERSION: u32 = 2;
const MAX_BYTES: u32 = 64 << 10;

#[derive(PartialEq, FromBytes, IntoBytes)]
#[repr(C)]
struct Header {
    signature: [u8; 8],
    version: u32,
    size: u32,
    /// 0 during an update.
    published: u64,
    payload: u64,
}

#[derive(prost::Message)]
struct Payload {
    #[prost(message, optional, tag = 1)]
    resource: Option<Resource>,
    #[prost(message, repeated, tag = 2)]
    attributes: Vec<KeyValue>,
}

/// All that is kept of it.
pub(super) struct ProcessContext {
    pub service: Option<String>,
    /// Those of the thread context's attributes, by number.
    pub keys: Vec<String>,
}

pub(super) fn read(memory: &File, address: u64) -> Option<ProcessContext> {
    let header = || {
        let mut header = Header::new_zeroed();
        memory.read_exact_at(header.as_mut_bytes(), address).ok().map(|()| header)
    };
    let before = header().filter(|it| {
        (&it.signature, it.version) == (b"OTEL_CTX", VERSION)
            && it.published != 0
            && it.size <= MAX_BYTES
    })?;
    let mut bytes = vec![0; before.size as usize];
    memory.read_exact_at(&mut bytes, before.payload).ok()?;
    (header()? == before).then_some(())?;
    let Payload { resource, attributes } = Payload::decode(&*bytes).ok()?;
    let keys = match find(attributes, "threadlocal.attribute_key_map").and_then(|it| it.value) {
        Some(Value::ArrayValue(array)) => {
            array.values.into_iter().take(256).map(|it| text(it).unwrap_or_default()).collect()
        }
        _ => Vec::new(),
    };
    let service = resource.and_then(|it| find(it.attributes, "service.name")).and_then(text);
    Some(ProcessContext { service, keys })
}

fn find(attributes: Vec<KeyValue>, key: &str) -> Option<AnyValue> {
    attributes.into_iter().find(|it| it.key == key)?.value
}

fn text(value: AnyValue) -> Option<String> {
    let Value::StringValue(text) = value.value? else { return None };
    Some(text[..text.floor_char_boundary(VALUE_BYTES)].to_owned())
}
