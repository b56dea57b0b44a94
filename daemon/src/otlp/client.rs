//! Where OTLP requests go.

use std::{fmt, time::Duration};

use anyhow::{Context, Result};
use opentelemetry_proto::tonic::collector::profiles::v1development::{
    ExportProfilesServiceRequest, ExportProfilesServiceResponse,
    profiles_service_client::ProfilesServiceClient,
};
use serde::Deserialize;
use tonic::{
    Request, Status,
    metadata::{AsciiMetadataKey, AsciiMetadataValue},
    transport::{Channel, ClientTlsConfig, Endpoint, Uri},
};

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, PartialEq)]
pub(crate) struct Receiver {
    pub url: Url,
    pub headers: Vec<Header>,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Url(Uri);

impl TryFrom<String> for Url {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let uri = text.trim().parse::<Uri>().ok().filter(|uri| {
            matches!(uri.scheme_str(), Some("http" | "https"))
                && uri.authority().is_some_and(|it| !it.as_str().contains('@'))
        });
        let uri = uri.ok_or("expected http://HOST:PORT or https://HOST:PORT")?;
        if uri.path_and_query().is_some_and(|path| path != "/") {
            return Err(
                "profiles are sent as OTLP/gRPC, which has no path; its usual port is 4317",
            );
        }
        Ok(Self(uri))
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Header(AsciiMetadataKey, AsciiMetadataValue);

impl TryFrom<String> for Header {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let parse = |(name, value): (&str, &str)| {
            Some(Self(name.trim().parse().ok()?, value.trim().parse().ok()?))
        };
        text.split_once('=').and_then(parse).ok_or("expected a header as KEY=VALUE, in ASCII")
    }
}

/// It connects when it is used, and again after each loss.
pub(super) struct Connection {
    client: ProfilesServiceClient<Channel>,
    headers: Vec<Header>,
}

impl Connection {
    pub(super) fn new(Receiver { url, headers }: &Receiver) -> Result<Self> {
        let mut endpoint = Endpoint::from(url.0.clone())
            .connect_timeout(TIMEOUT)
            .timeout(TIMEOUT)
            .http2_keep_alive_interval(Duration::from_mins(5));
        if url.0.scheme_str() == Some("https") {
            let tls = ClientTlsConfig::new().with_native_roots().timeout(TIMEOUT);
            endpoint = endpoint.tls_config(tls).context("cannot set up TLS for --otlp-endpoint")?;
        }
        let client = ProfilesServiceClient::new(endpoint.connect_lazy());
        Ok(Self { client, headers: headers.clone() })
    }

    pub(super) async fn send(
        &self,
        profiles: ExportProfilesServiceRequest,
    ) -> Result<ExportProfilesServiceResponse, Status> {
        let mut request = Request::new(profiles);
        for Header(name, value) in &self.headers {
            request.metadata_mut().append(name, value.clone());
        }
        let mut client = self.client.clone();
        let sent = tokio::time::timeout(2 * TIMEOUT, client.export(request)).await;
        Ok(sent.map_err(|_| Status::deadline_exceeded("no answer in time"))??.into_inner())
    }
}
