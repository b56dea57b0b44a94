//! `profctl symbolize`: GNU addr2line's flags, input and output.

use std::{
    io::{self, BufReader, Write},
    ops::Range,
};

use anyhow::Result;
use profd_symbols::Index;
use profd_unwind::LinkAddress;

use super::address::{self, Line};
use super::{names::Names, options::Executable, stdout};
use crate::console::warn;

#[derive(clap::Args)]
#[command(
    args_override_self = true,
    after_help = "\
Examples:
  profctl symbolize -e ./server -fiCp 0x4f2a0
  profctl symbolize -e /lib/x86_64-linux-gnu/libc.so.6 -afi < addresses.txt"
)]
#[expect(clippy::struct_excessive_bools, reason = "these are addr2line's flags")]
pub(crate) struct Args {
    #[command(flatten)]
    executable: Executable,
    /// Print each address before its answer
    #[arg(short, long)]
    addresses: bool,
    /// Print function names
    #[arg(short, long)]
    functions: bool,
    /// Also print the functions into which the code was inlined
    #[arg(short, long)]
    inlines: bool,
    /// Demangle Rust and C++ names
    #[arg(short = 'C', long)]
    demangle: bool,
    /// Print each frame on one line
    #[arg(short, long)]
    pretty_print: bool,
    /// Print file names without their directories
    #[arg(short = 's', long)]
    basenames: bool,
    /// In hex, as the binary states them. Without any, each line of standard input is answered as it comes
    #[arg(value_name = "ADDRESS")]
    inputs: Vec<String>,
}

/// Addresses that have arrived together are looked up in ascending order, which spares cache misses.
const BATCH: usize = 16_384;

pub(super) fn run(args: &Args) -> Result<()> {
    let index = args.executable.index()?;
    let mut printer = Printer {
        args,
        index: &index,
        names: Names::new(args.demangle),
        files: Names::new(false),
        has_warned: false,
        batch: Vec::new(),
        frames: Vec::new(),
        out: stdout(),
    };
    let read = if args.inputs.is_empty() {
        let input = BufReader::with_capacity(128 << 10, io::stdin());
        // With no more at hand, the program that feeds us may be waiting for this answer.
        address::for_each_line(input, |line, _, is_more| printer.ask(line, is_more))
    } else {
        args.inputs.iter().try_for_each(|input| printer.ask(input.as_bytes(), true))
    };
    Ok(read.and(printer.answer_batch())?)
}

/// A frame as it is printed.
#[derive(Clone, Copy)]
struct Shown<'a> {
    name: &'a str,
    file: &'a str,
    line: u32,
}

struct Printer<'a, W> {
    args: &'a Args,
    index: &'a Index,
    names: Names<'a>,
    files: Names<'a>,
    has_warned: bool,
    /// The lines that have yet to be answered. `None` for one that is no address.
    batch: Vec<Option<u64>>,
    frames: Vec<Shown<'a>>,
    out: W,
}

impl<W: Write> Printer<'_, W> {
    /// Every line gets an answer: perf, for one, sends a comma to find where the answer before it ends.
    fn ask(&mut self, line: &[u8], may_wait: bool) -> io::Result<()> {
        self.batch.push(match address::parse(line) {
            Line::Address(address) => Some(address),
            Line::Invalid
                if line.trim_ascii() != b"," && !std::mem::replace(&mut self.has_warned, true) =>
            {
                warn(format!(
                    "{} is not an address in hex, so its answer is ??",
                    address::quote(line)
                ));
                None
            }
            _ => None,
        });
        if may_wait && self.batch.len() < BATCH { Ok(()) } else { self.answer_batch() }
    }

    fn answer_batch(&mut self) -> io::Result<()> {
        let batch = std::mem::take(&mut self.batch);
        let mut ascending: Vec<_> =
            batch.iter().enumerate().filter_map(|(at, &address)| Some((address?, at))).collect();
        ascending.sort_unstable();
        let mut found = vec![0..0; batch.len()];
        self.frames.clear();
        for (address, at) in ascending {
            found[at] = self.look_up(address);
        }
        batch
            .into_iter()
            .zip(found)
            .try_for_each(|(address, frames)| self.answer(address, frames))?;
        self.out.flush()
    }

    /// Gives the positions of its frames.
    fn look_up(&mut self, address: u64) -> Range<usize> {
        let (first, args) = (self.frames.len(), self.args);
        let depth = if args.inlines { usize::MAX } else { 1 };
        for frame in self.index.lookup(LinkAddress(address)).take(depth) {
            let file = match frame.file {
                "" => "??",
                path if args.basenames => path.rsplit('/').next().unwrap_or(path),
                path => path,
            };
            self.frames.push(Shown {
                name: if args.functions { self.names.printable(frame.name) } else { "" },
                file: self.files.printable(file),
                line: frame.line,
            });
        }
        first..self.frames.len()
    }

    fn answer(&mut self, address: Option<u64>, mut frames: Range<usize>) -> io::Result<()> {
        let is_pretty = self.args.pretty_print;
        if self.args.addresses {
            self.address(address.unwrap_or(0))?;
        }
        let Some(innermost) = frames.next() else {
            let function = if !self.args.functions {
                ""
            } else if is_pretty {
                "?? "
            } else {
                "??\n"
            };
            return writeln!(self.out, "{function}??:0");
        };
        self.frame(self.frames[innermost])?;
        for outer in frames {
            self.out.write_all(if is_pretty { b" (inlined by) " } else { b"" })?;
            self.frame(self.frames[outer])?;
        }
        Ok(())
    }

    /// `write!` would pad it one character at a time.
    fn address(&mut self, address: u64) -> io::Result<()> {
        let digits: [u8; 16] = std::array::from_fn(|place| {
            b"0123456789abcdef"[(address >> (60 - 4 * place) & 0xf) as usize]
        });
        let is_short = self.index.is_32_bit() && address >> 32 == 0;
        self.out.write_all(b"0x")?;
        self.out.write_all(if is_short { &digits[8..] } else { &digits })?;
        self.out.write_all(if self.args.pretty_print { b": " } else { b"\n" })
    }

    fn frame(&mut self, frame: Shown<'_>) -> io::Result<()> {
        if self.args.functions {
            self.out.write_all(frame.name.as_bytes())?;
            self.out.write_all(if self.args.pretty_print { b" at " } else { b"\n" })?;
        }
        self.out.write_all(frame.file.as_bytes())?;
        if frame.line == 0 {
            self.out.write_all(b":?\n")
        } else {
            writeln!(self.out, ":{}", frame.line)
        }
    }
}
