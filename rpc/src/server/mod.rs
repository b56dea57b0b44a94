//! Serving `profd.v1`.

mod listen;
mod outlet;
pub mod request;

use anyhow::Result;
use profd_proto::v1::profiler_service_server::{ProfilerService, ProfilerServiceServer};
use tonic::service::Routes;

pub use self::{
    listen::{Address, Listener, Protection, Protocol},
    outlet::{Admitted, CHUNK_BYTES, Outlet, Responses, STALL, Streams},
};

/// Requests hold a few selectors at most.
const MAX_REQUEST_BYTES: usize = 256 << 10;

/// The service with health and reflection beside it.
pub async fn routes<Service: ProfilerService>(service: Service) -> Result<Routes> {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<ProfilerServiceServer<Service>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(profd_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let service = ProfilerServiceServer::new(service).max_decoding_message_size(MAX_REQUEST_BYTES);
    Ok(Routes::new(service)
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?))
}
