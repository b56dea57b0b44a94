//! `profctl inspect`: what a binary holds.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use profd_profile::printable;
use profd_symbols::demangle;
use profd_symbols::inspect::{Inspection, MACH_O, Symbol};
use regex::Regex;

use super::options::{Choice, Lookup, cannot_read, indexing, warn_about};
use super::readiness::Readiness;
use super::scopes::{self, Scope};
use super::{names::Names, stdout};
use crate::console::write_json;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  profctl inspect ./server | less
  profctl inspect ./server --json | jq .needed
  profctl inspect ./server --has-symbol '^je_malloc$' && echo 'uses jemalloc'")]
pub(crate) struct Args {
    /// An ELF or Mach-O file
    file: PathBuf,
    /// Print the tree of function and inline ranges
    #[arg(long)]
    scopes: bool,
    /// Print the symbols in whose name, mangled or not, REGEX is found, and exit 1 if there is none
    #[arg(long, value_name = "REGEX", conflicts_with = "scopes")]
    has_symbol: Option<Regex>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    lookup: Lookup,
}

#[derive(serde::Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    file: Inspection,
    #[serde(flatten)]
    readiness: Readiness,
    #[serde(skip_serializing_if = "Option::is_none")]
    scopes: Option<Vec<Scope<'a>>>,
}

pub(super) fn run(args: &Args) -> Result<ExitCode> {
    let (source, cache) = (args.choice.open(&args.file)?, args.lookup.cache()?);
    let failed = || cannot_read(&args.file);
    let file = cache.inspect(&source).with_context(failed)?;
    if let Some(pattern) = &args.has_symbol {
        return print_matches(&file, pattern, args.json);
    }
    let module = cache.module_info(&source).with_context(failed)?;
    let index = indexing(&args.file, || cache.index(&source, &module))?;
    let readiness = Readiness::of(&file, &module, &index);
    let report = Report { file, readiness, scopes: args.scopes.then(|| scopes::tree(&index)) };

    let mut out = stdout();
    if args.json {
        write_json(&mut out, &report)?;
    } else if let Some(scopes) = &report.scopes {
        warn_about(&index);
        scopes::print(&mut out, scopes, &mut Names::new(true), 0)?;
    } else {
        print_summary(&mut out, &report.file, &report.readiness)?;
        print_tables(&mut out, &report.file)?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn print_matches(file: &Inspection, pattern: &Regex, json: bool) -> Result<ExitCode> {
    let names = file.symbols.iter().chain(&file.dynamic_symbols).map(|symbol| symbol.name.as_str());
    let is_match = |name: &&str| {
        let in_source = name.strip_prefix('_').filter(|_| file.class == MACH_O).unwrap_or(name);
        !name.is_empty() && (pattern.is_match(name) || pattern.is_match(&demangle(in_source)))
    };
    let matches: BTreeSet<_> = names.filter(is_match).collect();
    let mut out = stdout();
    if json {
        write_json(&mut out, &matches)?;
    } else {
        matches.iter().try_for_each(|name| writeln!(out, "{}", printable(name)))?;
    }
    out.flush()?;
    Ok(if matches.is_empty() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn print_summary(out: &mut impl Write, file: &Inspection, readiness: &Readiness) -> io::Result<()> {
    let Inspection { class, endian, abi, kind, machine, entry, .. } = file;
    let mut line = |title: &str, text: &str| writeln!(out, "{title:<10} {}", printable(text));
    line("Format", &format!("{class} {kind}, {machine}, {endian} endian, {abi} ABI"))?;
    line("Entry", &format!("{entry:#x}"))?;
    line("Build-id", file.build_id.as_deref().unwrap_or("none"))?;
    file.needed.iter().try_for_each(|library| line("Needs", library))?;
    line("Unwinding", &format!("rules for {:.1}% of the code", 100.0 * readiness.unwind_coverage))?;
    line("Names", readiness.describe_names())?;
    readiness.problems.iter().try_for_each(|problem| line("Problem", problem))
}

fn print_tables(out: &mut impl Write, file: &Inspection) -> io::Result<()> {
    let hex = |value: u64| format!("{value:#x}");
    table(
        out,
        "Sections",
        ["NAME", "TYPE", "ADDRESS", "OFFSET", "SIZE", "FLAGS"],
        &file.sections,
        |it| {
            [
                it.name.clone(),
                it.kind.clone(),
                hex(it.address),
                hex(it.offset),
                hex(it.size),
                it.flags.clone(),
            ]
        },
    )?;
    table(
        out,
        "Segments",
        ["TYPE", "ADDRESS", "OFFSET", "IN FILE", "IN MEMORY", "FLAGS"],
        &file.segments,
        |it| {
            [
                it.kind.clone(),
                hex(it.address),
                hex(it.offset),
                hex(it.file_size),
                hex(it.memory_size),
                it.flags.clone(),
            ]
        },
    )?;
    table(out, "Dynamic entries", ["TAG", "VALUE"], &file.dynamic, |it| {
        [it.tag.clone(), it.string.clone().unwrap_or_else(|| hex(it.value))]
    })?;
    for (title, symbols) in [("Symbols", &file.symbols), ("Dynamic symbols", &file.dynamic_symbols)]
    {
        table(
            out,
            title,
            ["VALUE", "SIZE", "TYPE", "BINDING", "VISIBILITY", "SECTION", "NAME"],
            symbols,
            |it: &Symbol| {
                let name = it
                    .version
                    .as_ref()
                    .map_or_else(|| it.name.clone(), |version| format!("{}@{version}", it.name));
                [
                    hex(it.value),
                    it.size.to_string(),
                    it.kind.clone(),
                    it.binding.clone(),
                    it.visibility.clone(),
                    it.section.clone(),
                    name,
                ]
            },
        )?;
    }
    table(
        out,
        "Relocations",
        ["SECTION", "OFFSET", "TYPE", "ADDEND", "SYMBOL"],
        &file.relocations,
        |it| {
            let addend = it.addend.map(|addend| {
                format!("{}{:#x}", if addend < 0 { "-" } else { "" }, addend.unsigned_abs())
            });
            [
                it.section.clone(),
                hex(it.offset),
                it.kind.clone(),
                addend.unwrap_or_default(),
                it.symbol.clone().unwrap_or_default(),
            ]
        },
    )
}

fn table<T, const N: usize>(
    out: &mut impl Write,
    title: &str,
    headings: [&str; N],
    items: &[T],
    cells: impl Fn(&T) -> [String; N],
) -> io::Result<()> {
    if items.is_empty() {
        return Ok(());
    }
    writeln!(out, "\n{title} ({})", items.len())?;
    super::print_table(out, headings, items.iter().map(cells))
}
