//! Whether a binary's stacks can be unwound and its frames named, and what to do if not.

use profd_symbols::inspect::{Inspection, MACH_O};
use profd_symbols::{Detail, Index, ModuleInfo};
use profd_unwind::{Action, LinkAddress};

/// Padding between functions has no rules, so no binary reaches 100%.
const ENOUGH_COVERAGE: f64 = 0.8;

const CONTRADICTION: &str = "the program headers contradict the sections: profd goes by the \
    sections, and `profctl repair` makes a copy that other tools can read";
const FEW_RULES: &str = "much of the code has no unwind rules: build it with \
    -fasynchronous-unwind-tables (Rust: -C force-unwind-tables=yes), and keep .eh_frame when \
    stripping";
const GET_DEBUG_INFORMATION: &str = "install its debug package, pass --debug-dir, name a server \
    that has it in DEBUGINFOD_URLS, or build it with -g and do not strip it";
const GET_DSYM: &str = "build it with -g, run dsymutil on it, and keep the dSYM beside it or in a \
    --debug-dir";

#[derive(serde::Serialize)]
pub(super) struct Readiness {
    /// The share of the code that has an unwind rule.
    pub(super) unwind_coverage: f64,
    pub(super) names: Detail,
    /// Each with its fix.
    pub(super) problems: Vec<String>,
}

impl Readiness {
    pub(super) fn of(file: &Inspection, module: &ModuleInfo, index: &Index) -> Self {
        let unwind_coverage = unwind_coverage(file, module);
        let mut problems = index.warnings();
        let is_macho = file.class == MACH_O;
        let fix = if is_macho { GET_DSYM } else { GET_DEBUG_INFORMATION };
        if file.segments_contradict_sections {
            problems.push(CONTRADICTION.into());
        }
        if module.code_segments().is_empty() {
            problems.push("the file holds no code: profile the binary that it belongs to".into());
        } else if unwind_coverage < ENOUGH_COVERAGE && !is_macho {
            // On macOS the kernel follows frame pointers.
            problems.push(match file.machine.as_str() {
                "x86_64" | "i386" | "aarch64" => FEW_RULES.into(),
                machine => format!("stacks of {machine} code cannot be fully unwound"),
            });
        }
        match index.detail() {
            Detail::Exports => problems.push(format!("only exported functions have names: {fix}")),
            Detail::Functions => {
                problems.push(format!("lines and inlined functions are unknown: {fix}"));
            }
            Detail::Lines => {}
        }
        Self { unwind_coverage, names: index.detail(), problems }
    }

    pub(super) fn describe_names(&self) -> &'static str {
        match self.names {
            Detail::Exports => "exported functions",
            Detail::Functions => "functions",
            Detail::Lines => "functions, files, lines and inlined functions",
        }
    }
}

fn unwind_coverage(file: &Inspection, module: &ModuleInfo) -> f64 {
    // A segment may also hold data, so prefer the sections.
    let sections = file.sections.iter().filter(|section| section.flags.contains('X'));
    let mut code: Vec<_> = sections.map(|section| (section.address, section.size)).collect();
    if code.is_empty() {
        code.extend(module.code_segments().iter().map(|segment| (segment.address.0, segment.size)));
    }
    let (mut covered, mut total) = (0.0, 0.0);
    for (start, size) in code {
        let end = LinkAddress(start.saturating_add(size));
        let rows: Vec<_> = module.unwind_table().rows(LinkAddress(start)..end).collect();
        for ((from, rule), to) in
            rows.iter().zip(rows.iter().skip(1).map(|(next, _)| *next).chain([end]))
        {
            if !matches!(rule.action(), Action::Missing | Action::Unsupported) {
                covered += (to.0 - from.0) as f64;
            }
        }
        total += size as f64;
    }
    covered / total.max(1.0)
}
