//! The daemon inside another program, for when none is running.

use std::{collections::BTreeMap, io, path::PathBuf};

use anyhow::{Context, Result};
use hyper_util::rt::TokioIo;
use profd_history::{History, Limits};
use profd_rpc::server::{self, Service};
use profd_symbols::{Cache, CacheOptions};
use tokio_stream::StreamExt;
use tonic::transport::{Channel, Endpoint, Server};

use crate::{
    backend::Host,
    config::{self, QUERY_BYTES},
    pipeline::{Rate, Settings},
    problems::Problems,
    sampler, storage,
    tally::LONGEST_WINDOW,
};

const PIPE_BYTES: usize = 256 << 10;

/// Starts sampling in this process, and gives a connection to the `profd.v1` service.
///
/// It opens no socket and keeps no history on disk. The program's `main` must begin with
/// [`crate::run_helper_if_asked`].
pub async fn embed(cache_dir: PathBuf, frequency: u32) -> Result<Channel> {
    let allows_unsafe_kernel = config::switch_from_variable("PROFD_ALLOW_UNSAFE_KERNEL")?;
    let sampler = sampler::open(&sampler::Options { allows_unsafe_kernel, ..<_>::default() })?;
    let cache = Cache::open(CacheOptions::new(cache_dir)).context("choose another --cache-dir")?;
    serve(sampler, cache, frequency).await
}

pub(crate) async fn serve(
    sampler: Box<dyn sampler::Sampler>,
    cache: Cache,
    frequency: u32,
) -> Result<Channel> {
    let problems = Problems::default();
    let history =
        History::start(None, Limits::default(), BTreeMap::new(), storage::reporter(&problems))?;
    let settings = Settings {
        rate: Rate::Fixed(frequency.max(1)),
        window: LONGEST_WINDOW,
        app_keys: <_>::default(),
    };
    let profiler = storage::start_profiler(sampler, settings, cache, &history, problems)?;
    // Its first status is to say what the running processes' files and flags lack.
    profiler.status().await?;
    let looking = history.clone();
    tokio::task::spawn_blocking(move || looking.catch_up()).await?;
    let host = Host::new(profiler, history, QUERY_BYTES);
    let routes = server::routes(Service::new(host, QUERY_BYTES))?;

    let (client, server) = tokio::io::duplex(PIPE_BYTES);
    let incoming = tokio_stream::once(io::Result::Ok(server)).chain(tokio_stream::pending());
    tokio::spawn(Server::builder().add_routes(routes).serve_with_incoming(incoming));
    let mut client = Some(TokioIo::new(client));
    let connector = tower::service_fn(move |_| {
        std::future::ready(client.take().ok_or(io::Error::from(io::ErrorKind::NotConnected)))
    });
    Ok(Endpoint::from_static("http://embedded").connect_with_connector(connector).await?)
}
