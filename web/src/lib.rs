//! The web page, and its JSON API over any [`ProfileSource`]. `docs/reference/web.md` describes both.
//!
//! The page's source is in `page/`, and `dist/` is built from that.

mod answers;
mod api;
mod encode;
mod parameters;
mod saved;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Path, Query, Request, State},
    http::{HeaderValue, StatusCode, header},
    middleware::{self, Next},
    response::{Html, IntoResponse, Response},
    routing::get,
};
use profd_profile::ProfileType;
use profd_query::{Error, ErrorKind, ProfileSource, time::Interval};
use serde_json::json;
use tokio::sync::Semaphore;

pub use self::saved::page_with;
use self::{api::Call, parameters::Parameters};

const PAGE: &str = include_str!("../dist/page.html");
const POLICY: &str = include_str!("../dist/policy.txt");
/// Further requests are refused.
const MAX_WAITING: usize = 64;
const TIMEOUT: Duration = Duration::from_mins(1);

/// What the page is told about its source.
#[derive(Clone, Default)]
pub struct About {
    /// A host, a fleet or some files.
    pub name: String,
    /// Those by which `profctl` reaches it, each after a blank.
    pub arguments: String,
    /// `None` for a history.
    pub files: Option<SavedFiles>,
}

/// What saved profiles hold.
#[derive(Clone)]
pub struct SavedFiles {
    /// `None` if they do not say.
    pub time: Option<Interval>,
    /// `None` for another tool's sample type.
    pub profile_type: Option<ProfileType>,
}

struct Site<S> {
    source: S,
    about: About,
    admitted: Semaphore,
    /// A source's own queue so holds few of the page's requests, and other clients get their turn.
    running: Semaphore,
    /// Slow calls take only one of those places.
    slow: Semaphore,
}

/// `/` and `/api/`.
pub fn routes<S: ProfileSource + 'static>(source: S, about: About) -> Router {
    let [admitted, running, slow] = [MAX_WAITING, 2, 1].map(Semaphore::new);
    Router::new()
        .route("/", get(Html(PAGE)))
        .route("/api/{call}", get(answer::<S>))
        .with_state(Arc::new(Site { source, about, admitted, running, slow }))
        .layer(middleware::map_response(with_headers))
}

/// Serves only requests that have the token, as the parameter `token` or as a bearer token.
pub fn with_token(routes: Router, token: &str) -> Router {
    async fn check(
        State(wanted): State<blake3::Hash>,
        Query(parameters): Query<Vec<(String, String)>>,
        request: Request,
        next: Next,
    ) -> Response {
        let bearer = request
            .headers()
            .get(header::AUTHORIZATION)
            .and_then(|it| it.as_bytes().strip_prefix(b"Bearer "));
        let given =
            parameters.iter().find(|it| it.0 == "token").map(|it| it.1.as_bytes()).or(bearer);
        // Hashes are compared in constant time.
        if given.map(blake3::hash) == Some(wanted) {
            return next.run(request).await;
        }
        (
            StatusCode::UNAUTHORIZED,
            "the token is missing or wrong; open the URL that `profctl web` printed\n",
        )
            .into_response()
    }
    routes.layer(middleware::from_fn_with_state(blake3::hash(token.as_bytes()), check))
}

async fn with_headers(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value.trim_end()));
    }
    response
}

async fn answer<S: ProfileSource>(
    State(site): State<Arc<Site<S>>>,
    Path(call): Path<String>,
    Query(parameters): Query<Vec<(String, String)>>,
) -> Response {
    let answer = async {
        let (call, parameters) = (Call::named(&call)?, Parameters::new(parameters)?);
        let busy =
            |_| ErrorKind::Exhausted.because("too many requests are waiting; try again shortly");
        let _admitted = site.admitted.try_acquire().map_err(busy)?;
        let _slow = if call.is_slow(&parameters) { Some(site.slow.acquire().await) } else { None };
        let _running = site.running.acquire().await;
        call.answer(&site.source, &site.about, parameters).await
    };
    let late = |_| {
        Err(ErrorKind::Exhausted
            .because("the answer took over a minute; ask for a shorter range or fewer processes"))
    };
    tokio::time::timeout(TIMEOUT, answer).await.unwrap_or_else(late).unwrap_or_else(refusal)
}

fn refusal(Error { kind, message }: Error) -> Response {
    let code = match kind {
        ErrorKind::Invalid => StatusCode::BAD_REQUEST,
        ErrorKind::NotFound => StatusCode::NOT_FOUND,
        ErrorKind::Precondition => StatusCode::CONFLICT,
        ErrorKind::Exhausted => StatusCode::TOO_MANY_REQUESTS,
        ErrorKind::Unavailable | ErrorKind::Cancelled => StatusCode::SERVICE_UNAVAILABLE,
        ErrorKind::Internal => StatusCode::INTERNAL_SERVER_ERROR,
    };
    (code, encode::response(&json!({ "error": message }))).into_response()
}
