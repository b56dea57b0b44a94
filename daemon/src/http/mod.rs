//! The HTTP listener, for browsers and for tools that do not speak `profd.v1`.

mod metrics;

use std::{fmt::Display, time::Duration};

use axum::{
    Router,
    extract::{Query, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use profd_profile::{Criteria, Encoding, Matcher, ProfileType, SampleTypes};
use profd_query::{Error, ErrorKind, RecordPlan};
use profd_rpc::server::{Backend, Encoder, Recording};
use profd_web::About;
use tonic::service::Routes;

use crate::backend::Host;

/// As in Go's own endpoint.
const USUAL_SECONDS: u32 = 30;
const MAX_SECONDS: u32 = 3600;
const MAX_CONDITIONS: usize = 64;
/// Parca gives up 3 s after the time that it asked for.
const SYMBOL_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) fn routes(host: Host) -> Routes {
    let router = Router::new()
        .route("/healthz", get(health))
        .route("/metrics", get(metrics))
        .route("/debug/pprof/profile", get(profile))
        .fallback((
            StatusCode::NOT_FOUND,
            "profd serves its page at /, and /api/, /healthz, /metrics and /debug/pprof/profile\n",
        ));
    let page = profd_web::routes(host.clone(), About { name: host.name(), ..About::default() });
    router.with_state(host).merge(page).into()
}

struct Failure(Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let code = match self.0.kind {
            ErrorKind::Invalid => StatusCode::BAD_REQUEST,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Exhausted => StatusCode::TOO_MANY_REQUESTS,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        // `go tool pprof` shows the text only beside the first.
        let headers = [("x-go-pprof", "1"), ("x-content-type-options", "nosniff")];
        (code, headers, format!("{}\n", profd_profile::printable(&self.0.message))).into_response()
    }
}

async fn health(State(host): State<Host>) -> Result<&'static str, Failure> {
    let is_sampling = host.status().await.sampling;
    is_sampling.then_some("ok\n").ok_or(Failure(ErrorKind::Unavailable.because("not sampling")))
}

async fn metrics(State(host): State<Host>) -> Result<Response, Failure> {
    let text = metrics::render(&host.status().await);
    let text = text.map_err(|error| ErrorKind::Internal.because(error.to_string()))?;
    Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response())
}

async fn profile(
    State(host): State<Host>,
    Query(parameters): Query<Vec<(String, String)>>,
) -> Result<Response, Failure> {
    let plan = plan(&parameters)?;
    let encoder = Encoder { encoding: Encoding::Pprof, selector: plan.criteria.selector.clone() };
    let (pprof, _) = host.start_recording(plan, SYMBOL_TIMEOUT).await?.next(encoder).await?;
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream"),
        (header::CONTENT_DISPOSITION, "attachment; filename=\"profile.pb.gz\""),
    ];
    Ok((headers, pprof.content).into_response())
}

/// Scrapers add parameters of their own, so unknown ones are passed over.
fn plan(parameters: &[(String, String)]) -> Result<RecordPlan, Error> {
    let (mut seconds, mut matchers) = (USUAL_SECONDS, Vec::<Matcher>::new());
    let mut profile_type = ProfileType::CPU;
    for (name, value) in parameters {
        let invalid = |cause: &dyn Display| ErrorKind::Invalid.because(format!("{name}: {cause}"));
        match name.as_str() {
            "seconds" => {
                let valid = value.parse().ok().filter(|it| (1..=MAX_SECONDS).contains(it));
                seconds = valid.ok_or_else(|| {
                    ErrorKind::Invalid.because(format!("seconds must be from 1 to {MAX_SECONDS}"))
                })?;
            }
            "where" if matchers.len() == MAX_CONDITIONS => {
                return Err(invalid(&format!("at most {MAX_CONDITIONS} are allowed")));
            }
            "where" => matchers.push(value.parse().map_err(|it| invalid(&it))?),
            "type" => profile_type = value.parse().map_err(|it| invalid(&it))?,
            _ => {}
        }
    }
    if profile_type.parts().intersects(SampleTypes::PROBED) {
        return Err(ErrorKind::Invalid.because(format!("type: {profile_type} changes the processes, which a GET request may not; use profctl record")));
    }
    let criteria = Criteria { profile_type, selector: matchers.into_iter().collect() };
    let duration = Some(Duration::from_secs(seconds.into()));
    Ok(RecordPlan { criteria, duration, ..RecordPlan::default() })
}
