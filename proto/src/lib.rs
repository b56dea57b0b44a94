//! The `profd.v1` gRPC client and server.

/// Generated from `profd/v1/profiler.proto`, which documents it.
#[allow(
    missing_docs,
    clippy::pedantic,
    clippy::large_enum_variant,
    clippy::allow_attributes_without_reason,
    reason = "generated"
)]
pub mod v1 {
    tonic::include_proto!("profd.v1");
}

/// The encoded `FileDescriptorSet` that server reflection answers from.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
