//! The daemon's life: start, serve, and shut down.

use std::{
    io::{self, Write},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use clap::{CommandFactory, Parser};
use profd_history::History;
use profd_profile::SampleTypes;
use profd_rpc::server::{self, Listener, Protocol, Service};
use profd_symbols::Cache;
use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinSet,
};

use crate::{
    backend::Host,
    config::{Config, Flags},
    http, log,
    otlp::Exporter,
    pipeline::{Preparations, Profiler, Settings},
    problems::Problems,
    sampler, storage, systemd,
};

/// How long clients get to read their last answers.
const GRACE: Duration = Duration::from_secs(3);
const LOG_INTERVAL: Duration = Duration::from_secs(5);
const NOT_RELOADED: &str = "the settings were not reloaded";
const NOT_COLLECTED: &str = "cannot collect all that the settings ask for";
const NOT_APPLIED: &str = "these settings take effect only after a restart";

/// The whole of the `profd` program.
pub fn main() -> ExitCode {
    crate::run_helper_if_asked();
    execute(&Flags::parse())
        .inspect_err(log::fatal_error)
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn execute(flags: &Flags) -> Result<()> {
    let mut text = Vec::new();
    if flags.print_man {
        clap_mangen::Man::new(Flags::command()).section("8").render(&mut text)?;
    } else if let Some(shell) = flags.print_completions {
        clap_complete::generate(shell, &mut Flags::command(), "profd", &mut text);
    } else if flags.check_config {
        flags.clone().resolve()?;
        text.extend(b"The settings are valid.\n");
    } else {
        log::start();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome = runtime.block_on(run(flags));
        runtime.shutdown_background();
        return outcome;
    }
    match io::stdout().write_all(&text) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

async fn run(flags: &Flags) -> Result<()> {
    let [terminate, interrupt, hangup] =
        [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()].map(signal);
    let (mut terminate, mut interrupt, mut hangup) = (terminate?, interrupt?, hangup?);
    let config = flags.clone().resolve()?;

    let mut sampler = sampler::open(&config.sampler)?;
    sampler.set_filter(config.filter.clone()).context("cannot limit the sampling")?;
    // Now, so that the first window has all of their samples.
    let required = config.sample_types.iter().filter(|&it| !SampleTypes::OF_PROCESSES.contains(it));
    Preparations::of(&mut *sampler).run(required.collect()).context(NOT_COLLECTED)?;
    let mut listeners = Vec::new();
    for address in &config.listen {
        listeners.push(Listener::bind(address, Protocol::Grpc).await?);
    }
    let http_listener = match &config.http_listen {
        Some(address) => Some(Listener::bind(address, Protocol::Http).await?),
        None => None,
    };
    let cache = Cache::open(config.cache.clone()).context("choose another --cache-dir")?;
    cache.note_ebpf_programs();
    sampler::shed_privileges().context("cannot give up privileges")?;

    let problems = Problems::default();
    let history = History::start(
        Some(&config.state_dir),
        config.history,
        config.labels.clone(),
        storage::reporter(&problems),
    )?;
    let settings =
        Settings { rate: config.rate, window: config.window, app_keys: config.app_keys.clone() };
    let profiler = storage::start_profiler(sampler, settings, cache, &history, problems.clone())?;
    profiler.set_always_on(config.sample_types).await?.context(NOT_COLLECTED)?;
    let mut host = Host::new(profiler.clone(), history.clone(), config.query_bytes);
    let mut servers = JoinSet::new();
    if let Some(receiver) = &config.otlp {
        let exporter =
            Exporter::new(receiver, &config.state_dir, config.app_keys.clone(), problems.clone())?;
        host.export = Some(exporter.progress());
        servers.spawn(exporter.run(host.clone()));
    }
    let mut serve = |listener: Listener, routes| {
        let profiler = profiler.clone();
        let shutdown = async move { profiler.ended().await };
        servers.spawn(listener.serve(
            routes,
            config.protection.clone(),
            problems.clone(),
            shutdown,
        ));
    };
    if let Some(listener) = http_listener {
        tracing::info!("serving HTTP on {}", listener.address()?);
        serve(listener, http::routes(host.clone()));
    }
    let routes = server::routes(Service::new(host, config.query_bytes))?;
    for listener in listeners {
        let (hertz, address) = (config.rate.highest(), listener.address()?);
        tracing::info!("sampling at {hertz} Hz, and listening on {address}");
        serve(listener, routes.clone());
    }
    systemd::ready();
    tokio::spawn(systemd::feed_watchdog(profiler.clone()));

    let mut log_timer = tokio::time::interval(LOG_INTERVAL);
    loop {
        tokio::select! {
            biased;
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = hangup.recv() => reload(flags, &config, &profiler, &history, &problems).await?,
            () = profiler.ended() => bail!("the sampling thread crashed"),
            () = history.ended() => bail!("the history's thread crashed"),
            Some(served) = servers.join_next() => served?.context("cannot accept connections")?,
            _ = log_timer.tick() => problems.log(),
        }
    }
    systemd::stopping();
    profiler.stop().await;
    history.stop().await;
    tokio::time::timeout(GRACE, async { while servers.join_next().await.is_some() {} }).await.ok();
    servers.shutdown().await;
    problems.log();
    tracing::info!("stopped");
    Ok(())
}

/// Settings that are not valid change nothing.
async fn reload(
    flags: &Flags,
    at_start: &Config,
    profiler: &Profiler,
    history: &History,
    problems: &Problems,
) -> Result<()> {
    systemd::reloading();
    problems.withdraw(NOT_RELOADED);
    match flags.clone().resolve() {
        Ok(config) => {
            problems.withdraw(NOT_APPLIED);
            let keys = at_start.needing_a_restart(&config);
            if !keys.is_empty() {
                problems.report(format!("{NOT_APPLIED}: {}", keys.join(", ")));
            }
            history.reconfigure(config.history, config.labels);
            profiler.set_rate(config.rate).await?;
            if let Err(error) = profiler.set_filter(config.filter).await? {
                problems
                    .report(format!("{NOT_RELOADED} in full: cannot change the limit: {error:#}"));
            }
            if let Err(error) = profiler.set_always_on(config.sample_types).await? {
                problems.report(format!("{NOT_RELOADED} in full: {NOT_COLLECTED}: {error:#}"));
            }
            tracing::info!("reloaded the settings");
        }
        Err(error) => problems.report(format!("{NOT_RELOADED}: {error:#}")),
    }
    problems.log();
    systemd::ready();
    Ok(())
}
