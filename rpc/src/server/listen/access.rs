//! Decides for each request whether it is served, and counts it as a call on its connection.

use std::{net::IpAddr, sync::Arc};

use axum::{
    body::Body,
    extract::{Request, State},
    http::{StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
};
use http_body_util::BodyExt;
use tokio::sync::Semaphore;
use tonic::{Status, service::Routes};

use super::{Protocol, clients::Client, peer};

/// Anyone who reaches the listener may ask for these.
const OPEN_PREFIXES: [&str; 4] = ["/metrics", "/healthz", "/grpc.health.", "/grpc.reflection."];

/// What one listener demands.
pub(super) struct Policy {
    protocol: Protocol,
    checks_user: bool,
    checks_host: bool,
    /// A look for a peer reads a table of all sockets, and anyone can cause one.
    lookups: Semaphore,
}

impl Policy {
    pub(super) fn new(protocol: Protocol, checks_user: bool, is_plain_loopback: bool) -> Self {
        let checks_host = is_plain_loopback && protocol == Protocol::Http;
        Self { protocol, checks_user, checks_host, lookups: Semaphore::new(1) }
    }

    pub(super) fn apply(self, routes: Routes) -> Routes {
        routes
            .into_axum_router()
            .layer(middleware::from_fn_with_state(Arc::new(self), serve))
            .into()
    }

    async fn check_user(&self, client: &Client) -> Result<(), String> {
        let Some(ends) = client.ends.filter(|_| self.checks_user) else { return Ok(()) };
        let look = async || {
            let _permit = self.lookups.acquire().await;
            let checked = tokio::task::spawn_blocking(move || peer::check(ends)).await;
            checked.map_err(|panic| panic.to_string())?
        };
        // A refusal is not remembered, since its cause may pass.
        client.admitted.get_or_try_init(look).await.copied()
    }

    fn refuse(&self, reason: String) -> Response {
        match self.protocol {
            Protocol::Grpc => Status::permission_denied(reason).into_http(),
            // `go tool pprof` shows the text only beside this header.
            Protocol::Http => {
                (StatusCode::FORBIDDEN, [("x-go-pprof", "1")], reason + "\n").into_response()
            }
        }
    }
}

async fn serve(State(policy): State<Arc<Policy>>, request: Request, next: Next) -> Response {
    if policy.checks_host && !names_this_host(&request) {
        let reason = "the Host header names another host; use localhost or an IP address";
        return policy.refuse(reason.to_owned());
    }
    // These keep no connection from being closed as idle, or an unauthenticated client could keep them all.
    if OPEN_PREFIXES.iter().any(|prefix| request.uri().path().starts_with(prefix)) {
        return next.run(request).await;
    }
    // A page cannot read the answer, but the request alone starts a recording. It may link to ours.
    if request.uri().path() != "/"
        && request
            .headers()
            .get("sec-fetch-site")
            .is_some_and(|it| it != "none" && it != "same-origin")
    {
        return policy.refuse("another site's page may not ask for profiles".to_owned());
    }
    let Some(client) = request.extensions().get::<Arc<Client>>().cloned() else {
        return policy.refuse("the connection is not known".to_owned());
    };
    if let Err(reason) = policy.check_user(&client).await {
        return policy.refuse(reason);
    }
    let call = client.begin_call();
    next.run(request).await.map(|body| {
        Body::new(body.map_err(move |error| {
            let _until_the_body_ends = &call;
            error
        }))
    })
}

/// A web page can reach loopback under a name of its own, by having that resolve to 127.0.0.1.
fn names_this_host(request: &Request) -> bool {
    let header = request.headers().get(header::HOST).map(|host| host.as_bytes().try_into().ok());
    let Some(authority) = header.or_else(|| request.uri().authority().cloned().map(Some)) else {
        // No browser leaves it out.
        return true;
    };
    let Some(authority): Option<axum::http::uri::Authority> = authority else { return false };
    let host = authority.host().trim_end_matches('.').to_ascii_lowercase();
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || host.rsplit('.').next() == Some("localhost")
        || host.as_bytes().eq_ignore_ascii_case(rustix::system::uname().nodename().to_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_and_the_hosts_own_names_pass() {
        let passes = |host: &str| {
            names_this_host(&Request::builder().header("host", host).body(Body::empty()).unwrap())
        };
        let own = rustix::system::uname().nodename().to_string_lossy().into_owned();
        for host in ["127.0.0.1:7980", "[::1]:80", "LocalHost", "localhost.:1", "a.localhost", &own]
        {
            assert!(passes(host), "{host}");
        }
        for host in
            ["example.com", "localhost.example.com:7980", "127.0.0.1.example.com", "a b", ""]
        {
            assert!(!passes(host), "{host}");
        }
    }
}
