//! `profctl symbolize`: GNU addr2line's flags, input and output.

use std::io::{self, BufReader, Write};

use anyhow::Result;
use profd_symbols::{Frame, Index};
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

pub(super) fn run(args: &Args) -> Result<()> {
    let index = args.executable.index()?;
    let mut printer = Printer {
        args,
        index: &index,
        names: Names::new(args.demangle),
        files: Names::new(false),
        has_warned: false,
        out: stdout(),
    };
    for input in &args.inputs {
        printer.answer(input.as_bytes())?;
    }
    if args.inputs.is_empty() {
        address::for_each_line(
            BufReader::with_capacity(64 << 10, io::stdin()),
            |line, _, is_more| {
                printer.answer(line)?;
                // The program that feeds us may be waiting for this answer.
                if is_more { Ok(()) } else { printer.out.flush() }
            },
        )?;
    }
    Ok(printer.out.flush()?)
}

struct Printer<'a, W> {
    args: &'a Args,
    index: &'a Index,
    names: Names<'a>,
    files: Names<'a>,
    has_warned: bool,
    out: W,
}

impl<'a, W: Write> Printer<'a, W> {
    /// Every line gets an answer: perf, for one, sends a comma to find where the answer before it ends.
    fn answer(&mut self, line: &[u8]) -> io::Result<()> {
        let address = match address::parse(line) {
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
        };
        let is_pretty = self.args.pretty_print;
        if self.args.addresses {
            self.address(address.unwrap_or(0))?;
        }
        let index = self.index;
        let mut frames = address.into_iter().flat_map(|address| index.lookup(LinkAddress(address)));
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
        self.frame(innermost)?;
        if self.args.inlines {
            for frame in frames {
                self.out.write_all(if is_pretty { b" (inlined by) " } else { b"" })?;
                self.frame(frame)?;
            }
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

    fn frame(&mut self, frame: Frame<'a>) -> io::Result<()> {
        if self.args.functions {
            self.out.write_all(self.names.printable(frame.name).as_bytes())?;
            self.out.write_all(if self.args.pretty_print { b" at " } else { b"\n" })?;
        }
        let file = match frame.file.rsplit_once('/') {
            _ if frame.file.is_empty() => "??",
            Some((_, name)) if self.args.basenames => name,
            _ => frame.file,
        };
        self.out.write_all(self.files.printable(file).as_bytes())?;
        if frame.line == 0 {
            self.out.write_all(b":?\n")
        } else {
            writeln!(self.out, ":{}", frame.line)
        }
    }
}
