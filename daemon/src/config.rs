//! The daemon's settings. Flags beat `PROFD_*` variables, which beat the file.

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
use profd_symbols::CacheOptions;
use serde::Deserialize;

use crate::{
    history::Limits, labels::TASK_LABELS, listen::Address, pipeline::Rate, sampler,
    service::QUERY_BYTES,
};

pub(crate) const MAX_FREQUENCY: u32 = 10_000;
const DEFAULT_BUDGET: Percent = Percent(1.0);
const DEFAULT_FILE: &str = "/etc/profd/profd.toml";
const DEFAULT_SOCKET: &str = "/run/profd/profd.sock";
const MAX_FILE_BYTES: u64 = 1 << 20;

/// A system-wide profiling daemon
///
/// Samples the stacks on every CPU, names their frames, and serves profiles over gRPC. `profctl`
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
    /// unix:PATH, or HOST:PORT on loopback [default: the socket /run/profd/profd.sock]
    #[arg(long, env = "PROFD_LISTEN", value_name = "ADDR", value_delimiter = ',')]
    listen: Option<Vec<Address>>,
    /// Where the history is kept [default: /var/lib/profd]
    #[arg(long, env = "PROFD_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Where indexes are kept; safe to delete [default: /var/cache/profd]
    #[arg(long, env = "PROFD_CACHE_DIR", value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// Samples a second on each busy CPU [default: 49, or less to stay within the CPU budget]
    #[arg(long, env = "PROFD_FREQUENCY", value_name = "HZ", value_parser = parse_number::<Frequency>)]
    frequency: Option<Frequency>,
    /// The share of the machine that sampling may cost, unless a frequency is given [default: 1]
    #[arg(long, env = "PROFD_CPU_BUDGET_PERCENT", value_name = "PCT", value_parser = parse_percent)]
    cpu_budget_percent: Option<Percent>,
    /// Unwind every stack in the daemon, as on kernels before 5.17
    #[arg(long, env = "PROFD_COPY_STACKS", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    copy_stacks: Option<bool>,
    /// Run on a kernel whose version has the bug that lets a profiler hang the host
    #[arg(long, env = "PROFD_ALLOW_UNSAFE_KERNEL", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    allow_unsafe_kernel: Option<bool>,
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
    /// How long 10 s windows are kept before they merge into 5 minutes [default: 48]
    #[arg(long, env = "PROFD_FULL_RESOLUTION_HOURS", value_name = "HOURS")]
    full_resolution_hours: Option<u16>,
    /// The most memory that the answer to one query may take [default: 256]
    #[arg(long, env = "PROFD_QUERY_MIB", value_name = "MIB", value_parser = parse_number::<Mebibytes>)]
    query_mib: Option<Mebibytes>,
    #[arg(skip)]
    labels: BTreeMap<LabelName, String>,
}

pub(crate) struct Config {
    pub listen: Vec<Address>,
    pub state_dir: PathBuf,
    pub history: Limits,
    pub query_bytes: usize,
    pub cache: CacheOptions,
    pub rate: Rate,
    pub sampler: sampler::Options,
    pub labels: BTreeMap<String, String>,
}

impl Config {
    /// The keys that differ in `new`, and are only read at the start.
    pub(crate) fn needing_a_restart(&self, new: &Self) -> Vec<&'static str> {
        let (ours, theirs) = (self.sampler, new.sampler);
        let changes = [
            ("listen", self.listen != new.listen),
            ("state_dir", self.state_dir != new.state_dir),
            ("query_mib", self.query_bytes != new.query_bytes),
            ("cache_dir", self.cache.directory != new.cache.directory),
            ("cache_mib", self.cache.size_limit != new.cache.size_limit),
            ("debug_dirs", self.cache.debug_dirs != new.cache.debug_dirs),
            ("sample_buffer_kib", ours.sample_buffer_bytes != theirs.sample_buffer_bytes),
            ("process_buffer_kib", ours.process_buffer_bytes != theirs.process_buffer_bytes),
            ("copy_stacks", ours.copies_stacks != theirs.copies_stacks),
        ];
        changes.into_iter().filter_map(|(key, differs)| differs.then_some(key)).collect()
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
        let listen = given
            .listen
            .or(file.listen)
            .unwrap_or_else(|| vec![Address::Unix(DEFAULT_SOCKET.into())]);
        ensure!(
            !listen.is_empty(),
            "`listen` is empty, so nobody could ask the daemon; give an address, or remove the key"
        );
        let cache_dir = given.cache_dir.or(file.cache_dir);
        let mut cache = CacheOptions::new(
            cache_dir.unwrap_or_else(|| directory("CACHE_DIRECTORY", "/var/cache/profd")),
        );
        cache.debug_dirs = given.debug_dirs.or(file.debug_dirs).unwrap_or_default();
        cache.size_limit =
            given.cache_mib.or(file.cache_mib).map_or(cache.size_limit, |mib| u64::from(mib) << 20);
        let (usual, hours) = (Limits::default(), |hours: u16| Duration::from_hours(hours.into()));
        let days = given.history_days.or(file.history_days);
        let full_resolution = given.full_resolution_hours.or(file.full_resolution_hours);
        let history = Limits {
            bytes: given
                .history_mib
                .or(file.history_mib)
                .map_or(usual.bytes, |it| it.bytes() as u64),
            age: days.map_or(usual.age, |days| 24 * hours(days.get())),
            full_resolution_age: full_resolution.map_or(usual.full_resolution_age, hours),
        };
        let budget = given.cpu_budget_percent.or(file.cpu_budget_percent).unwrap_or(DEFAULT_BUDGET);
        let bytes = |kib: BufferKib| kib.0 << 10;
        Ok(Config {
            history,
            query_bytes: given.query_mib.or(file.query_mib).map_or(QUERY_BYTES, Mebibytes::bytes),
            listen,
            state_dir: given
                .state_dir
                .or(file.state_dir)
                .unwrap_or_else(|| directory("STATE_DIRECTORY", "/var/lib/profd")),
            cache,
            rate: (given.frequency.or(file.frequency))
                .map_or(Rate::Within(budget.0), |hertz| Rate::Fixed(hertz.0)),
            sampler: sampler::Options {
                sample_buffer_bytes: given.sample_buffer_kib.or(file.sample_buffer_kib).map(bytes),
                process_buffer_bytes: given
                    .process_buffer_kib
                    .or(file.process_buffer_kib)
                    .map(bytes),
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
    ensure!(text.len() as u64 <= MAX_FILE_BYTES, "{name} is over 1 MiB, so it is no config file");
    toml::from_str(&text).map_err(|error| {
        let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
        let line = before.split(|&byte| byte == b'\n').count();
        anyhow!("{name}, line {line}: {}", profd_profile::printable(error.message()))
    })
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "u32")]
struct Frequency(u32);

impl TryFrom<u32> for Frequency {
    type Error = String;

    fn try_from(hertz: u32) -> Result<Self, String> {
        let is_valid = (1..=MAX_FREQUENCY).contains(&hertz);
        is_valid
            .then_some(Self(hertz))
            .ok_or(format!("the frequency must be from 1 to {MAX_FREQUENCY}"))
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
struct Percent(f64);

impl TryFrom<f64> for Percent {
    type Error = String;

    fn try_from(percent: f64) -> Result<Self, String> {
        (percent > 0.0 && percent <= 100.0)
            .then_some(Self(percent))
            .ok_or("the budget must be above 0, and at most 100 percent".into())
    }
}

fn parse_percent(text: &str) -> Result<Percent, String> {
    let number = text.trim().trim_end_matches('%').parse::<f64>();
    number.map_err(|_| "expected a number, such as 0.5")?.try_into()
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "u32")]
struct BufferKib(u32);

impl TryFrom<u32> for BufferKib {
    type Error = String;

    fn try_from(kib: u32) -> Result<Self, String> {
        let is_valid = kib.is_power_of_two() && (4..=1 << 20).contains(&kib);
        is_valid
            .then_some(Self(kib))
            .ok_or("a buffer's size must be a power of two from 4 to 1048576".into())
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "u32")]
struct Mebibytes(u32);

impl Mebibytes {
    fn bytes(self) -> usize {
        (self.0 as usize) << 20
    }
}

impl TryFrom<u32> for Mebibytes {
    type Error = String;

    fn try_from(mib: u32) -> Result<Self, String> {
        (mib >= 4).then_some(Self(mib)).ok_or("the limit must be at least 4 MiB".into())
    }
}

fn parse_number<T: TryFrom<u32, Error = String>>(text: &str) -> Result<T, String> {
    text.trim().parse::<u32>().map_err(|_| "expected a whole number")?.try_into()
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
struct LabelName(String);

impl TryFrom<String> for LabelName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
        {
            return Err(format!(
                "{name:?} is no label name; use letters, digits, `_`, `.` and `-`"
            ));
        }
        if TASK_LABELS.contains(&name.as_str()) {
            return Err(format!("each sample has its own {name} label; choose another name"));
        }
        Ok(Self(name))
    }
}

/// Commas separate these, whereas a flag's value may hold them.
fn labels_from_variable() -> Result<Vec<(LabelName, String)>> {
    let list = env::var_os("PROFD_LABEL").unwrap_or_default();
    let labels =
        list.to_string_lossy().split_terminator(',').map(parse_label).collect::<Result<_, _>>();
    labels.map_err(|error| anyhow!("PROFD_LABEL: {error}"))
}

fn parse_label(text: &str) -> Result<(LabelName, String), String> {
    let (name, value) = text.split_once('=').ok_or("expected KEY=VALUE, such as region=eu-west")?;
    Ok((name.trim().to_owned().try_into()?, value.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXAMPLE: &str = include_str!("../../packaging/profd.toml");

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
