//! `profctl symbolize`, `classify` and indexing beside other tools, as whole processes.
//!
//! `cargo bench -p profctl --bench symbols [-- BINARY...]` exits with 1 if a target is missed.

use std::{
    env,
    fmt::Write as _,
    fs,
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Command, ExitCode, Stdio},
};

use anyhow::{Context, Result, ensure};
use nix::sys::{
    resource::{UsageWho, getrusage},
    time::TimeValLike,
};

const PROFCTL: &str = env!("CARGO_BIN_EXE_profctl");
const ROUNDS: usize = 5;
const ADDRESSES: usize = 100_000;
const TRACE_LENGTH: usize = 10_000_000;
const MIB: f64 = (1 << 20) as f64;

const DEFAULT_BINARIES: &str = r#"
    python3 -c 'import sysconfig; print(*sysconfig.get_config_vars("LIBDIR", "INSTSONAME"), sep="/")'
    gcc -print-file-name=libtsan.so
    echo "$PROFCTL""#;

/// Links copies of one optimised C++ unit into `huge`, until its DWARF passes 1 GiB.
const BUILD_HUGE: &str = r"
    printf '#include <regex>\nbool f(const char *s) { return std::regex_match(s, std::regex(s)); }' > unit.cc
    g++ -O2 -g -fPIC -fno-gnu-unique -c unit.cc
    ld -r --force-group-allocation unit.o -o whole.o
    objcopy --wildcard --localize-symbol='*' whole.o
    ld.lld -shared whole.o -o small
    each=$(size -A small | awk '/^\.debug/ && !/str/ {sum += $2} END {print sum}')
    ld.lld -shared -o huge $(for _ in $(seq 0 $((2 ** 30 / each))); do echo whole.o; done)";

fn main() -> Result<ExitCode> {
    let directory = tempfile::tempdir()?;
    let mut bench = Bench { directory: directory.path(), has_missed: false };
    let mut binaries: Vec<_> = env::args().skip(1).filter(|it| !it.starts_with('-')).collect();
    let is_default = binaries.is_empty();
    if is_default {
        binaries.extend(bench.sh(DEFAULT_BINARIES)?.lines().map(String::from));
    }
    for binary in binaries {
        let binary = fs::canonicalize(&binary).context(binary)?;
        fs::copy(&binary, bench.directory.join("binary"))?;
        println!("\n{}, {:.1} MiB", binary.display(), bench.mebibytes("binary")?);
        bench.indexing()?;
        bench.lookups()?;
    }
    if is_default {
        bench.huge()?;
    }
    Ok(u8::from(bench.has_missed).into())
}

struct Bench<'a> {
    directory: &'a Path,
    has_missed: bool,
}

impl Bench<'_> {
    fn indexing(&mut self) -> Result<()> {
        let times = self.race(&[
            "rm -rf cache; $PROFCTL symbolize -e binary 0",
            "llvm-gsymutil-19 --convert binary --num-threads 1 --quiet --out-file gsym",
        ])?;
        let sizes = [self.mebibytes("cache/*.index")?, self.mebibytes("gsym")?];
        println!(
            "  indexing: {:.3} s, {:.2} MiB; GSYM: {:.3} s, {:.2} MiB",
            times[0], sizes[0], times[1], sizes[1]
        );
        self.judge("time against GSYM", times[0] / times[1], ..=1.0);
        self.judge("size against GSYM", sizes[0] / sizes[1], ..=2.0);
        Ok(())
    }

    fn lookups(&mut self) -> Result<()> {
        self.write_addresses()?;
        let mut tools = vec![
            ("profctl", "$PROFCTL symbolize -afiC -e binary < addresses"),
            ("llvm-addr2line", "llvm-addr2line-19 -afiC -e binary < addresses"),
            ("addr2line", "addr2line -afiC -e binary < addresses"),
        ];
        if self.sh("command -v blazecli").is_ok() {
            tools.push(("blazecli", "blazecli symbolize elf --path binary $(< addresses)"));
        } else {
            println!("  blazecli is left out: cargo install --locked blazecli");
        }
        let times = self.race(&tools.iter().map(|(_, script)| *script).collect::<Vec<_>>())?;
        for ((name, _), time) in tools.iter().zip(&times) {
            println!("  {ADDRESSES} addresses, {name}: {time:.3} s");
        }
        let fastest = times[1..].iter().copied().fold(f64::MAX, f64::min);
        self.judge("speed against the fastest other tool", fastest / times[0], 10.0..);

        self.sh(&format!(
            "for _ in $(seq {}); do cat addresses; done > trace",
            TRACE_LENGTH / ADDRESSES
        ))?;
        let time = self.race(&["$PROFCTL classify -e binary trace"])?[0];
        self.judge(
            "classify, million addresses a second",
            TRACE_LENGTH as f64 / time / 1e6,
            10.0..,
        );
        Ok(())
    }

    /// Scattered over `.text` in no order, which is the worst case for every cache.
    fn write_addresses(&self) -> Result<()> {
        let text = self.sh("size -A binary | awk '$1 == \".text\" {print $3, $2}'")?;
        let (start, size) = text.trim().split_once(' ').context("the binary has no .text")?;
        let (start, size): (u64, u64) = (start.parse()?, size.parse()?);
        let (mut addresses, mut state) = (String::new(), 49_u64);
        for _ in 0..ADDRESSES {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            writeln!(addresses, "{:#x}", start + (state >> 32) % size)?;
        }
        Ok(fs::write(self.directory.join("addresses"), addresses)?)
    }

    fn huge(&mut self) -> Result<()> {
        self.sh(BUILD_HUGE)?;
        println!("\nOver 1 GiB of DWARF, in a file of {:.0} MiB", self.mebibytes("huge")?);
        self.sh("rm -rf cache")?;
        let before = cpu_seconds()?;
        let huge = self.peak_memory_of_indexing("huge")?;
        let (time, size) = (cpu_seconds()? - before, self.mebibytes("cache/*.index")?);
        let known = self.sh("$PROFCTL symbolize -e huge 0 2>&1 >/dev/null")?;
        let outcome = if known.is_empty() { "all of it is used" } else { known.trim() };
        println!("  indexing: {time:.1} s, {size:.1} MiB; {outcome}");
        let small = self.peak_memory_of_indexing("small")?;
        println!(
            "  the parent's peak memory: {huge:.1} MiB, and {small:.1} MiB for one unit of it"
        );
        self.judge("memory against one unit", huge / small, ..=1.5);
        Ok(())
    }

    /// In MiB, of the process that starts the worker, as the daemon does.
    fn peak_memory_of_indexing(&self, binary: &str) -> Result<f64> {
        let mut command = self.command(&format!("exec $PROFCTL symbolize -e {binary}"));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        child.stdin.as_mut().context("no pipe")?.write_all(b"0\n")?;
        BufReader::new(child.stdout.as_mut().context("no pipe")?).read_line(&mut String::new())?;
        let peak = self.sh(&format!("awk '/VmHWM/ {{print $2}}' /proc/{}/status", child.id()));
        ensure!(child.wait()?.success(), "cannot index {binary}");
        Ok(peak?.trim().parse::<f64>()? / 1024.0)
    }

    /// The least CPU time of each script, in seconds. They take turns, to meet the same noise.
    fn race(&self, scripts: &[&str]) -> Result<Vec<f64>> {
        let mut best = vec![f64::MAX; scripts.len()];
        for round in 0..ROUNDS {
            for (script, best) in scripts.iter().zip(&mut best) {
                // Another run would not change the picture.
                if round > 0 && *best > 10.0 {
                    continue;
                }
                let before = cpu_seconds()?;
                self.sh(&format!("{script} > /dev/null"))?;
                *best = best.min(cpu_seconds()? - before);
            }
        }
        Ok(best)
    }

    fn judge(
        &mut self,
        title: &str,
        value: f64,
        target: impl std::ops::RangeBounds<f64> + std::fmt::Debug,
    ) {
        let is_met = target.contains(&value);
        self.has_missed |= !is_met;
        println!("  {title}: {value:.2} ({} {target:?})", if is_met { "within" } else { "MISSES" });
    }

    fn mebibytes(&self, file: &str) -> Result<f64> {
        Ok(self.sh(&format!("stat -c %s {file}"))?.trim().parse::<f64>()? / MIB)
    }

    fn command(&self, script: &str) -> Command {
        let mut command = Command::new("bash");
        command.args(["-euo", "pipefail", "-c", script]).current_dir(self.directory);
        command
            .env("PROFCTL", PROFCTL)
            .env("PROFCTL_CACHE_DIR", "cache")
            .env_remove("DEBUGINFOD_URLS");
        command
    }

    fn sh(&self, script: &str) -> Result<String> {
        let output = self.command(script).output()?;
        ensure!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }
}

/// Of all the processes that have ended so far, workers included.
fn cpu_seconds() -> Result<f64> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
}
