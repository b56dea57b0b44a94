//! Serving `profd.v1`.

mod backend;
mod backlog;
mod health;
mod listen;
mod responses;
mod service;

use std::sync::Arc;

use anyhow::Result;
use profd_proto::v1::profiler_service_server::{ProfilerService, ProfilerServiceServer};
use tonic::service::Routes;
use tonic_health::pb::health_server::HealthServer;

pub use self::{
    backend::{Backend, Encoder, Recording, Watch},
    listen::{Address, Listener, Protection, Protocol},
    responses::{CHUNK_BYTES, ResponseSender, Responses, Streams},
    service::Service,
};

/// Requests hold a few selectors at most.
const MAX_REQUEST_BYTES: usize = 256 << 10;

/// The service with health and reflection beside it.
pub fn routes(service: impl ProfilerService) -> Result<Routes> {
    let service = Arc::new(service);
    let health = HealthServer::new(health::Health(service.clone()));
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(profd_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let service =
        ProfilerServiceServer::from_arc(service).max_decoding_message_size(MAX_REQUEST_BYTES);
    Ok(Routes::new(service)
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?))
}
