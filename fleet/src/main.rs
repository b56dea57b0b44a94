//! Collects the windows of many daemons in ClickHouse, and serves `profd.v1` from there.
//! `docs/internals/clickhouse.md` says why each window counts exactly once.

mod backend;
mod collect;
mod config;
mod maintenance;
mod source;
mod store;
mod time;

use std::{
    io::{self, IsTerminal, Write},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser};
use profd_rpc::{
    problems::Problems,
    server::{self, Listener, Protocol},
};
use profd_web::About;
use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinSet,
};

use crate::{backend::Fleet, collect::Collector, config::Config, source::ClickHouse, store::Store};

const LOG_INTERVAL: Duration = Duration::from_secs(5);

fn main() -> ExitCode {
    let outcome = execute(&Config::parse()).inspect_err(|error| eprintln!("error: {error:#}"));
    outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn execute(config: &Config) -> Result<()> {
    let mut text = Vec::new();
    if config.print_man {
        clap_mangen::Man::new(Config::command()).section("8").render(&mut text)?;
    } else if let Some(shell) = config.print_completions {
        clap_complete::generate(shell, &mut Config::command(), "profd-fleet", &mut text);
    } else {
        let log = tracing_subscriber::fmt().with_writer(io::stderr).with_target(false);
        if io::stderr().is_terminal() {
            log.init();
        } else {
            log.without_time().init();
        }
        let runtime = tokio::runtime::Runtime::new()?;
        let outcome = runtime.block_on(run_until_signalled(config));
        runtime.shutdown_background();
        return outcome;
    }
    match io::stdout().write_all(&text) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

/// There is nothing to save: what was not written is still in the daemons' history.
async fn run_until_signalled(config: &Config) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
        outcome = run(config) => outcome,
    }
}

async fn run(config: &Config) -> Result<()> {
    profd_rpc::allow_many_descriptors();
    let (problems, protection) = (Problems::default(), config.protection()?);
    let collector = Collector::new(config, problems.clone()).await?;
    let mut listeners = Vec::new();
    for address in &config.listen {
        listeners.push(Listener::bind(address, Protocol::Grpc).await?);
    }
    let http = match &config.http_listen {
        Some(address) => Some(Listener::bind(address, Protocol::Http).await?),
        None => None,
    };
    let store = Store::open(&config.store).await?;

    let mut tasks = JoinSet::new();
    let source = ClickHouse::new(store.clone(), config.query_bytes());
    let fleet = Fleet::new(source, &collector, problems.clone());
    if let Some(listener) = http {
        tracing::info!("serving HTTP on {}", listener.address()?);
        let target = listeners.first().map(Listener::address).transpose()?;
        let arguments = target.map(|it| format!(" --target {it}")).unwrap_or_default();
        let page = profd_web::routes(
            fleet.clone(),
            About { name: "the fleet".to_owned(), arguments, files: None },
        );
        tasks.spawn(listener.serve(
            page.into(),
            protection.clone(),
            problems.clone(),
            std::future::pending(),
        ));
    }
    let routes = server::routes(server::Service::new(fleet, config.query_bytes()))?;
    for listener in listeners {
        tracing::info!("listening on {}", listener.address()?);
        let forever = std::future::pending();
        tasks.spawn(listener.serve(routes.clone(), protection.clone(), problems.clone(), forever));
    }
    if config.part.is_first() && collector.has_targets() {
        tasks.spawn(maintenance::run(store.clone(), problems.clone()));
    }
    tasks.spawn(collector.run(store));

    let mut log_timer = tokio::time::interval(LOG_INTERVAL);
    loop {
        tokio::select! {
            Some(ended) = tasks.join_next() => ended.context("a task crashed")??,
            _ = log_timer.tick() => problems.log(),
        }
    }
}
