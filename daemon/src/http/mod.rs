//! The HTTP listener, for tools that do not speak `profd.v1`.

mod metrics;

use std::time::Duration;

use axum::{
    Router,
    extract::{Query, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use profd_profile::{Matcher, ProfileType};
use profd_proto::v1::{
    RecordRequest, StatusRequest, StatusResponse, profiler_service_server::ProfilerService,
};
use profd_rpc::server::request;
use tonic::{Code, Request, Status, service::Routes};

use crate::service::Service;

/// As in Go's own endpoint.
const USUAL_SECONDS: u32 = 30;
const MAX_SECONDS: u32 = 3600;
/// Parca gives up 3 s after the time that it asked for.
const PATIENCE_FOR_NAMES: Duration = Duration::from_secs(2);

pub(crate) fn routes(service: Service) -> Routes {
    let router = Router::new()
        .route("/healthz", get(health))
        .route("/metrics", get(metrics))
        .route("/debug/pprof/profile", get(profile))
        .fallback((
            StatusCode::NOT_FOUND,
            "profd serves /healthz, /metrics and /debug/pprof/profile\n",
        ));
    router.with_state(service).into()
}

struct Failure(Status);

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let code = match self.0.code() {
            Code::InvalidArgument => StatusCode::BAD_REQUEST,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        // `go tool pprof` shows the text only beside the first.
        let headers = [("x-go-pprof", "1"), ("x-content-type-options", "nosniff")];
        (code, headers, format!("{}\n", profd_profile::printable(self.0.message()))).into_response()
    }
}

async fn status(service: &Service) -> Result<StatusResponse, Failure> {
    Ok(service.status(Request::new(StatusRequest {})).await?.into_inner())
}

async fn health(State(service): State<Service>) -> Result<&'static str, Failure> {
    let is_sampling = status(&service).await?.sampling;
    is_sampling.then_some("ok\n").ok_or(Failure(Status::unavailable("not sampling")))
}

async fn metrics(State(service): State<Service>) -> Result<Response, Failure> {
    let text = metrics::render(&status(&service).await?);
    let text = text.map_err(|error| Status::internal(error.to_string()))?;
    Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response())
}

async fn profile(
    State(service): State<Service>,
    Query(parameters): Query<Vec<(String, String)>>,
) -> Result<Response, Failure> {
    let pprof = service.record_one(recording(&parameters)?, PATIENCE_FOR_NAMES).await?;
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream"),
        (header::CONTENT_DISPOSITION, "attachment; filename=\"profile.pb.gz\""),
    ];
    Ok((headers, pprof).into_response())
}

/// Scrapers add parameters of their own, so unknown ones are passed over.
fn recording(parameters: &[(String, String)]) -> Result<RecordRequest, Status> {
    let (mut seconds, mut matchers) = (USUAL_SECONDS, Vec::new());
    let mut profile_type = ProfileType::Cpu;
    for (name, value) in parameters {
        match name.as_str() {
            "seconds" => {
                let valid = value.parse().ok().filter(|it| (1..=MAX_SECONDS).contains(it));
                seconds = valid.ok_or_else(|| {
                    Status::invalid_argument(format!("seconds must be from 1 to {MAX_SECONDS}"))
                })?;
            }
            "where" => {
                let matcher = value.parse::<Matcher>();
                let matcher =
                    matcher.map_err(|it| Status::invalid_argument(format!("where: {it}")));
                matchers.push(request::encode(&matcher?));
            }
            "type" => {
                let parsed = value.parse();
                profile_type =
                    parsed.map_err(|it| Status::invalid_argument(format!("type: {it}")))?;
            }
            _ => {}
        }
    }
    let duration = Some(prost_types::Duration { seconds: seconds.into(), nanos: 0 });
    let profile_type = request::encode_type(profile_type);
    Ok(RecordRequest { duration, matchers, profile_type, ..RecordRequest::default() })
}
