//! The daemon's settings. Flags beat `PROFD_*` variables, which beat the file.

mod values;

use std::{
    collections::BTreeMap,
    env,
    fs::File,
    io::{self, Read},
    num::NonZeroU16,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use clap::builder::BoolishValueParser;
use profd_history::Limits;
use profd_profile::{SampleType, SampleTypes};
use profd_rpc::{
    LOCAL_SOCKET,
    server::{Address, Protection},
    tls::TlsFiles,
};
use profd_symbols::{CacheOptions, DEFAULT_CACHE_LIMIT};
use serde::Deserialize;

pub(crate) use self::values::switch_from_variable;
use self::values::{
    BufferKib, Frequency, LabelName, Mebibytes, Percent, WindowLength, labels_from_variable,
    parse_label, parse_number, parse_percent, parse_text,
};
use crate::{
    labels::AppKeys,
    otlp,
    paths::{CACHE_DIR, STATE_DIR},
    pipeline::Rate,
    sampler::{
        self, CpuList, ProcessFilter,
        filter::{CgroupPath, Executable, Unit},
    },
    tally::LONGEST_WINDOW,
};

/// The memory that one answer may take, unless the operator says otherwise.
pub(crate) const QUERY_BYTES: usize = 256 << 20;
const DEFAULT_BUDGET: Percent = Percent(1.0);
const DEFAULT_FILE: &str = "/etc/profd/profd.toml";
const MAX_FILE_BYTES: u64 = 1 << 20;

/// A system-wide profiling daemon
///
/// Samples the stacks on every CPU, symbolizes them, and serves profiles over gRPC. `profctl`
/// is its client. SIGHUP reloads the config file.
#[derive(Clone, clap::Parser)]
#[command(
    name = "profd",
    version,
    after_help = "\
Examples:
  sudo profd
  sudo profd --listen 127.0.0.1:7979 --label region=eu-west
  profd --config profd.toml --check-config"
)]
pub(crate) struct Flags {
    /// A TOML file of settings [default: /etc/profd/profd.toml, if it exists]
    #[arg(long, env = "PROFD_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Check the settings, and exit
    #[arg(long)]
    pub check_config: bool,
    /// Print the man page, and exit
    #[arg(long)]
    pub print_man: bool,
    /// Print a script that completes profd's arguments in a shell, and exit
    #[arg(long, value_name = "SHELL")]
    pub print_completions: Option<clap_complete::Shell>,
    /// A label for every sample; host=NAME replaces the hostname [env: `PROFD_LABEL`]
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse_label)]
    labels: Vec<(LabelName, String)>,
    #[command(flatten)]
    settings: Settings,
}

/// Each is a flag, a variable and a key of the file.
#[derive(Clone, Default, clap::Args, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    #[arg(help = format!("unix:PATH, or HOST:PORT [default: the socket {LOCAL_SOCKET}]"))]
    #[arg(long, env = "PROFD_LISTEN", value_name = "ADDR", value_delimiter = ',')]
    listen: Option<Vec<Address>>,
    /// Serve the web page, its API, /metrics, /healthz and /debug/pprof/profile here
    #[arg(long, env = "PROFD_HTTP_LISTEN", value_name = "HOST:PORT")]
    http_listen: Option<Address>,
    /// The certificate of every TCP listener, as PEM; read again for each connection
    #[arg(long, env = "PROFD_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The key of that certificate
    #[arg(long, env = "PROFD_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Let in only clients with a certificate from one of these CAs
    #[arg(long, env = "PROFD_TLS_CLIENT_CA", value_name = "FILE")]
    tls_client_ca: Option<PathBuf>,
    /// Admit anyone to a port without mutual TLS: every local user, and the network on other addresses
    #[arg(long, env = "PROFD_INSECURE", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    insecure: Option<bool>,
    /// Send each window to this OTLP/gRPC receiver: http://HOST:PORT or https://HOST:PORT
    #[arg(long, env = "PROFD_OTLP_ENDPOINT", value_name = "URL", value_parser = parse_text::<otlp::Url>)]
    #[allow(clippy::doc_markdown, reason = "it is the help text")]
    otlp_endpoint: Option<otlp::Url>,
    /// A header for that receiver, such as a tenant or a token
    #[arg(long = "otlp-header", env = "PROFD_OTLP_HEADER", value_name = "KEY=VALUE")]
    #[arg(value_delimiter = ',', hide_env_values = true, value_parser = parse_text::<otlp::Header>)]
    otlp_headers: Option<Vec<otlp::Header>>,
    #[arg(help = format!("Where the history is kept [default: {STATE_DIR}]"))]
    #[arg(long, env = "PROFD_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,
    #[arg(help = format!("Where indexes are kept; safe to delete [default: {CACHE_DIR}]"))]
    #[arg(long, env = "PROFD_CACHE_DIR", value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// Samples a second on each busy CPU [default: 49, or less to stay within the CPU budget]
    #[arg(long, env = "PROFD_FREQUENCY", value_name = "HZ", value_parser = parse_number::<Frequency>)]
    frequency: Option<Frequency>,
    /// The share of the machine that sampling may cost, unless a frequency is given [default: 1]
    #[arg(long, env = "PROFD_CPU_BUDGET_PERCENT", value_name = "PCT", value_parser = parse_percent)]
    cpu_budget_percent: Option<Percent>,
    /// The length of the history's finest windows: 1s, 5s or 10s [default: 10s]
    #[arg(long, env = "PROFD_WINDOW", value_name = "LENGTH", value_parser = parse_text::<WindowLength>)]
    window: Option<WindowLength>,
    /// Also keep the time that threads spend blocked or waiting for a CPU
    #[arg(long, env = "PROFD_OFF_CPU", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    off_cpu: Option<bool>,
    /// Also keep the growth of memory by stack, which slows each page fault by a few percent
    #[arg(long, env = "PROFD_MEMORY", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    memory: Option<bool>,
    /// Admit this one of the applications' own labels: Go's pprof labels, or OpenTelemetry's thread attributes
    #[arg(long = "app-label", env = "PROFD_APP_LABEL", value_name = "KEY", value_delimiter = ',')]
    #[arg(alias = "app-labels")]
    #[allow(clippy::doc_markdown, reason = "it is the help text")]
    app_labels: Option<Vec<String>>,
    /// Sample only this systemd unit, and what the other --only flags choose; may end in *
    #[arg(long = "only-unit", env = "PROFD_ONLY_UNIT", value_name = "UNIT", value_delimiter = ',', value_parser = parse_text::<Unit>)]
    #[arg(alias = "only-units")]
    only_units: Option<Vec<Unit>>,
    /// Sample only this cgroup and those below it, such as /system.slice; may end in *
    #[arg(long = "only-cgroup", env = "PROFD_ONLY_CGROUP", value_name = "PATH", value_delimiter = ',', value_parser = parse_text::<CgroupPath>)]
    #[arg(alias = "only-cgroups")]
    only_cgroups: Option<Vec<CgroupPath>>,
    /// Sample only the executables with this name, or at or under this path; may end in *
    #[arg(long = "only-executable", env = "PROFD_ONLY_EXECUTABLE", value_name = "FILE", value_delimiter = ',', value_parser = parse_text::<Executable>)]
    #[arg(alias = "only-executables")]
    only_executables: Option<Vec<Executable>>,
    /// Never interrupt these CPUs for a sample, such as isolated ones: 2-5,8
    #[arg(long, env = "PROFD_EXCLUDE_CPUS", value_name = "LIST", value_parser = parse_text::<CpuList>)]
    exclude_cpus: Option<CpuList>,
    /// Unwind every stack in the daemon, as on kernels before 5.17
    #[arg(long, env = "PROFD_COPY_STACKS", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    copy_stacks: Option<bool>,
    /// Run on a kernel whose version has the bug that lets a profiler hang the host
    #[arg(long, env = "PROFD_ALLOW_UNSAFE_KERNEL", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    allow_unsafe_kernel: Option<bool>,
    /// On macOS, write kperf's raw records to this new file, up to 256 MiB
    #[arg(long, env = "PROFD_DUMP_RECORDS", value_name = "FILE")]
    dump_records: Option<PathBuf>,
    /// A directory with debug files, searched before /usr/lib/debug
    #[arg(long = "debug-dir", env = "PROFD_DEBUG_DIR", value_name = "DIR", value_delimiter = ':')]
    debug_dirs: Option<Vec<PathBuf>>,
    /// The most that the cache may hold [default: 2048]
    #[arg(long, env = "PROFD_CACHE_MIB", value_name = "MIB")]
    cache_mib: Option<u32>,
    /// The kernel's buffer for samples; a power of two [default: 1024 for each CPU, 4096 to 32768]
    #[arg(long, env = "PROFD_SAMPLE_BUFFER_KIB", value_name = "KIB", value_parser = parse_number::<BufferKib>)]
    sample_buffer_kib: Option<BufferKib>,
    /// Each CPU's buffer for fork, exec, mmap and exit; a power of two [default: 256]
    #[arg(long, env = "PROFD_PROCESS_BUFFER_KIB", value_name = "KIB", value_parser = parse_number::<BufferKib>)]
    process_buffer_kib: Option<BufferKib>,
    /// How long history is kept [default: 14]
    #[arg(long, env = "PROFD_HISTORY_DAYS", value_name = "DAYS")]
    history_days: Option<NonZeroU16>,
    /// The most that the history may take on disk [default: 1024]
    #[arg(long, env = "PROFD_HISTORY_MIB", value_name = "MIB", value_parser = parse_number::<Mebibytes>)]
    history_mib: Option<Mebibytes>,
    /// How long the finest windows are kept before they merge into 5 minutes [default: 48]
    #[arg(long, env = "PROFD_FULL_RESOLUTION_HOURS", value_name = "HOURS")]
    full_resolution_hours: Option<u16>,
    /// How long the time of each sample is kept, which makes ranges exact [default: 6]
    #[arg(long, env = "PROFD_SAMPLE_TIME_HOURS", value_name = "HOURS")]
    sample_time_hours: Option<u16>,
    /// The most memory that the answer to one query may take [default: 256]
    #[arg(long, env = "PROFD_QUERY_MIB", value_name = "MIB", value_parser = parse_number::<Mebibytes>)]
    query_mib: Option<Mebibytes>,
    #[arg(skip)]
    labels: BTreeMap<LabelName, String>,
}

pub(crate) struct Config {
    pub listen: Vec<Address>,
    pub http_listen: Option<Address>,
    tls: TlsFiles,
    is_insecure: bool,
    pub protection: Protection,
    pub otlp: Option<otlp::Receiver>,
    pub state_dir: PathBuf,
    pub history: Limits,
    pub query_bytes: usize,
    pub cache: CacheOptions,
    pub rate: Rate,
    pub filter: ProcessFilter,
    /// Those that are always on.
    pub sample_types: SampleTypes,
    pub app_keys: AppKeys,
    pub window: Duration,
    pub sampler: sampler::Options,
    pub labels: BTreeMap<String, String>,
}

impl Config {
    /// The keys that differ in `new`, and are only read at the start.
    pub(crate) fn needing_a_restart(&self, new: &Self) -> Vec<&'static str> {
        let (ours, theirs) = (&self.sampler, &new.sampler);
        let changes = [
            ("listen", self.listen != new.listen),
            ("http_listen", self.http_listen != new.http_listen),
            ("tls_cert", self.tls.certificate != new.tls.certificate),
            ("tls_key", self.tls.key != new.tls.key),
            ("tls_client_ca", self.tls.authorities != new.tls.authorities),
            ("insecure", self.is_insecure != new.is_insecure),
            ("otlp_endpoint or otlp_headers", self.otlp != new.otlp),
            ("state_dir", self.state_dir != new.state_dir),
            ("app_labels", self.app_keys != new.app_keys),
            ("window", self.window != new.window),
            ("query_mib", self.query_bytes != new.query_bytes),
            ("cache_dir", self.cache.directory != new.cache.directory),
            ("cache_mib", self.cache.size_limit != new.cache.size_limit),
            ("debug_dirs", self.cache.debug_dirs != new.cache.debug_dirs),
            ("sample_buffer_kib", ours.sample_buffer_bytes != theirs.sample_buffer_bytes),
            ("process_buffer_kib", ours.process_buffer_bytes != theirs.process_buffer_bytes),
            ("dump_records", ours.record_dump != theirs.record_dump),
            ("exclude_cpus", ours.excluded_cpus != theirs.excluded_cpus),
            ("copy_stacks", ours.copies_stacks != theirs.copies_stacks),
            ("allow_unsafe_kernel", ours.allows_unsafe_kernel != theirs.allows_unsafe_kernel),
        ];
        changes.into_iter().filter_map(|(key, differs)| differs.then_some(key)).collect()
    }
}

impl Settings {
    /// These settings, and else those of the file.
    fn history(&self, file: &Self) -> Limits {
        let (usual, hours) = (Limits::default(), |hours: u16| Duration::from_hours(hours.into()));
        let days = self.history_days.or(file.history_days);
        let full_resolution = self.full_resolution_hours.or(file.full_resolution_hours);
        let window = self.window.or(file.window).map_or(LONGEST_WINDOW, |length| length.0);
        Limits {
            window,
            bytes: self
                .history_mib
                .or(file.history_mib)
                .map_or(usual.bytes, |it| it.bytes() as u64),
            age: days.map_or(usual.age, |days| 24 * hours(days.get())),
            full_resolution_age: full_resolution.map_or(usual.full_resolution_age, hours),
            times_age: self
                .sample_time_hours
                .or(file.sample_time_hours)
                .map_or(usual.times_age, hours),
        }
    }
}

impl Flags {
    pub(crate) fn resolve(self) -> Result<Config> {
        let file = match &self.config {
            Some(path) => read(path)?,
            None if Path::new(DEFAULT_FILE).exists() => read(DEFAULT_FILE.as_ref())?,
            None => Settings::default(),
        };
        let given = self.settings;
        let history = given.history(&file);
        let listen = given
            .listen
            .or(file.listen)
            .unwrap_or_else(|| vec![Address::Unix(LOCAL_SOCKET.into())]);
        ensure!(
            !listen.is_empty(),
            "`listen` is empty, so nobody could ask the daemon; give an address, or remove the key"
        );
        let http_listen = given.http_listen.or(file.http_listen);
        let tls = TlsFiles {
            certificate: given.tls_cert.or(file.tls_cert),
            key: given.tls_key.or(file.tls_key),
            authorities: given.tls_client_ca.or(file.tls_client_ca),
        };
        let is_insecure = given.insecure.or(file.insecure) == Some(true);
        let protection = Protection::new(&tls, is_insecure, listen.iter().chain(&http_listen))?;
        let headers = given.otlp_headers.or(file.otlp_headers).unwrap_or_default();
        let otlp = given.otlp_endpoint.or(file.otlp_endpoint);
        let cache_dir = given.cache_dir.or(file.cache_dir);
        let mut cache =
            CacheOptions::new(cache_dir.unwrap_or_else(|| directory("CACHE_DIRECTORY", CACHE_DIR)));
        cache.debug_dirs = given.debug_dirs.or(file.debug_dirs).unwrap_or_default();
        let cache_bytes = given.cache_mib.or(file.cache_mib).map(|mib| u64::from(mib) << 20);
        cache.size_limit = Some(cache_bytes.unwrap_or(DEFAULT_CACHE_LIMIT));
        let budget = given.cpu_budget_percent.or(file.cpu_budget_percent).unwrap_or(DEFAULT_BUDGET);
        let filter = ProcessFilter::new(
            given.only_units.or(file.only_units).unwrap_or_default(),
            given.only_cgroups.or(file.only_cgroups).unwrap_or_default(),
            given.only_executables.or(file.only_executables).unwrap_or_default(),
        )?;
        let record_dump = given.dump_records.or(file.dump_records);
        ensure!(
            cfg!(target_os = "macos") || record_dump.is_none(),
            "--dump-records is for macOS; leave it out"
        );
        let mut sample_types = SampleTypes::from(SampleType::Cpu);
        if given.off_cpu.or(file.off_cpu) == Some(true) {
            sample_types.insert(SampleType::OffCpu);
        }
        if given.memory.or(file.memory) == Some(true) {
            sample_types.insert(SampleType::Memory);
        }
        if cfg!(target_os = "linux") {
            sample_types = sample_types | SampleTypes::OF_PROCESSES;
        }
        let app_keys = AppKeys::new(given.app_labels.or(file.app_labels).unwrap_or_default())
            .map_err(|it| anyhow!(it))?;
        let bytes = |kib: BufferKib| kib.0 << 10;
        Ok(Config {
            window: history.window,
            history,
            filter,
            sample_types,
            app_keys,
            query_bytes: given.query_mib.or(file.query_mib).map_or(QUERY_BYTES, Mebibytes::bytes),
            listen,
            http_listen,
            tls,
            is_insecure,
            protection,
            otlp: otlp.map(|url| otlp::Receiver { url, headers }),
            state_dir: given
                .state_dir
                .or(file.state_dir)
                .unwrap_or_else(|| directory("STATE_DIRECTORY", STATE_DIR)),
            cache,
            rate: (given.frequency.or(file.frequency))
                .map_or(Rate::Within(budget.0), |hertz| Rate::Fixed(hertz.0)),
            sampler: sampler::Options {
                sample_buffer_bytes: given.sample_buffer_kib.or(file.sample_buffer_kib).map(bytes),
                process_buffer_bytes: given
                    .process_buffer_kib
                    .or(file.process_buffer_kib)
                    .map(bytes),
                record_dump,
                excluded_cpus: given.exclude_cpus.or(file.exclude_cpus).unwrap_or_default(),
                copies_stacks: given.copy_stacks.or(file.copy_stacks) == Some(true),
                allows_unsafe_kernel: given.allow_unsafe_kernel.or(file.allow_unsafe_kernel)
                    == Some(true),
            },
            labels: file
                .labels
                .into_iter()
                .chain(labels_from_variable()?)
                .chain(self.labels)
                .map(|(name, value)| (name.0, value))
                .collect(),
        })
    }
}

/// The first of the directories that systemd names in `variable`.
fn directory(variable: &str, default: &str) -> PathBuf {
    let named = env::var_os(variable).filter(|list| !list.is_empty());
    named.and_then(|list| env::split_paths(&list).next()).unwrap_or_else(|| default.into())
}

fn read(path: &Path) -> Result<Settings> {
    let name = path.display();
    let text = File::open(path).and_then(|file| io::read_to_string(file.take(MAX_FILE_BYTES + 1)));
    let text = text.with_context(|| format!("cannot read {name} as the config file"))?;
    ensure!(
        text.len() as u64 <= MAX_FILE_BYTES,
        "{name} is over 1 MiB, which is too large for a config file"
    );
    toml::from_str(&text).map_err(|error| {
        let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
        let line = before.split(|&byte| byte == b'\n').count();
        anyhow!("{name}, line {line}: {}", profd_profile::printable(error.message()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXAMPLE: &str = include_str!("../../../packaging/profd.toml");

    /// The example with every setting switched on.
    fn uncommented() -> String {
        let setting = |line: &'static str| line.strip_prefix('#').filter(|it| !it.starts_with(' '));
        EXAMPLE.lines().filter_map(setting).collect::<Vec<_>>().join("\n")
    }

    #[test]
    fn the_example_sets_nothing_until_it_is_edited() {
        assert!(EXAMPLE.parse::<toml::Table>().unwrap().is_empty());
    }

    #[test]
    fn the_example_is_valid_and_names_every_key() {
        toml::from_str::<Settings>(&uncommented()).map_err(|error| error.to_string()).unwrap();
        let refusal = toml::from_str::<Settings>("unknown = 1").err().unwrap();
        let mut keys: Vec<_> = refusal.message().split('`').skip(3).step_by(2).collect();
        keys.sort_unstable();
        let example = uncommented().parse::<toml::Table>().unwrap();
        assert_eq!(example.keys().collect::<Vec<_>>(), keys);
    }
}
