//! `grpc.health.v1`, which says what `/healthz` does.

use std::{sync::Arc, time::Duration};

use futures_util::stream;
use profd_proto::v1::{
    StatusRequest,
    profiler_service_server::{ProfilerService, SERVICE_NAME},
};
use tonic::{Request, Response, Result, Status};
use tonic_health::pb::{
    HealthCheckRequest, HealthCheckResponse, health_check_response::ServingStatus, health_server,
};

use super::Responses;

const POLL: Duration = Duration::from_secs(5);

pub(super) struct Health<Service>(pub Arc<Service>);

async fn current(service: &impl ProfilerService, name: &str) -> ServingStatus {
    if !["", SERVICE_NAME].contains(&name) {
        return ServingStatus::ServiceUnknown;
    }
    match service.status(Request::new(StatusRequest {})).await {
        Ok(status) if status.get_ref().sampling => ServingStatus::Serving,
        _ => ServingStatus::NotServing,
    }
}

#[tonic::async_trait]
impl<Service: ProfilerService> health_server::Health for Health<Service> {
    type WatchStream = Responses<HealthCheckResponse>;

    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>> {
        match current(&*self.0, &request.get_ref().service).await {
            ServingStatus::ServiceUnknown => Err(Status::not_found("there is no such service")),
            status => Ok(Response::new(HealthCheckResponse { status: status.into() })),
        }
    }

    async fn watch(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>> {
        let start = (self.0.clone(), request.into_inner().service, None);
        let changes = stream::unfold(start, async |(service, name, last)| {
            loop {
                let status = current(&*service, &name).await;
                if last != Some(status) {
                    let response = HealthCheckResponse { status: status.into() };
                    return Some((Ok(response), (service, name, Some(status))));
                }
                tokio::time::sleep(POLL).await;
            }
        });
        Ok(Response::new(Box::pin(changes)))
    }
}
