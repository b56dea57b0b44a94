//! The daemon's life: start, serve, and shut down.

use std::{io::IsTerminal, process::ExitCode, time::Duration};

use anyhow::{Context, Result, bail};
use clap::Parser;
use profd_symbols::Cache;
use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinSet,
};

use crate::{
    config::{Config, Flags},
    history::History,
    listen::Listener,
    pipeline::Profiler,
    problems::Problems,
    sampler,
    service::Service,
};

/// How long clients get to read their last answers.
const GRACE: Duration = Duration::from_secs(3);
const LOG_INTERVAL: Duration = Duration::from_secs(5);

/// The whole of the `profd` program.
pub fn main() -> ExitCode {
    profd_symbols::run_worker_if_asked();
    let flags = Flags::parse();
    let only_check = flags.check_config;
    let outcome = flags.resolve().and_then(|config| {
        if only_check {
            println!("The settings are valid.");
            return Ok(());
        }
        let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false);
        // The journal adds times of its own.
        if std::io::stderr().is_terminal() {
            log.init();
        } else {
            log.without_time().init();
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome = runtime.block_on(run(config));
        runtime.shutdown_background();
        outcome
    });
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

async fn run(config: Config) -> Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);

    let sampler = sampler::open(config.buffers)?;
    let mut listeners = Vec::new();
    for address in &config.listen {
        listeners.push(Listener::bind(address).await?);
    }
    let cache = Cache::open(config.cache).context("choose another --cache-dir")?;
    let problems = Problems::default();
    let history =
        History::start(Some(&config.state_dir), config.history, config.labels, problems.clone())?;
    let profiler =
        Profiler::start(sampler, config.frequency, cache, history.clone(), problems.clone())?;
    let routes =
        Service::new(profiler.clone(), history.clone(), config.query_bytes).routes().await?;
    let mut servers = JoinSet::new();
    for listener in listeners {
        tracing::info!(
            "sampling at {} Hz, and listening on {}",
            config.frequency,
            listener.address()?
        );
        let profiler = profiler.clone();
        servers.spawn(listener.serve(routes.clone(), async move { profiler.ended().await }));
    }

    let mut log_timer = tokio::time::interval(LOG_INTERVAL);
    loop {
        tokio::select! {
            biased;
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            () = profiler.ended() => bail!("the sampling thread crashed"),
            () = history.ended() => bail!("the history's thread crashed"),
            Some(served) = servers.join_next() => served?.context("cannot accept connections")?,
            _ = log_timer.tick() => problems.log(),
        }
    }
    profiler.stop().await;
    history.stop().await;
    tokio::time::timeout(GRACE, async { while servers.join_next().await.is_some() {} }).await.ok();
    servers.shutdown().await;
    problems.log();
    tracing::info!("stopped");
    Ok(())
}
