//! Functions, lines and inlined calls.

use foldhash::HashMap;

use super::{
    Program,
    table::{Function, InlinedCall, Run},
};
use crate::elf::Elf;
use crate::index::{self, Binding, Detail, Findings, IndexBuilder, LocationId, Reach, ScopeId};

/// How many inline trees have to make sense before an address is taken to be their base.
const TREES_TO_TRY: usize = 16;

/// Goes before the symbol table, whose names differ by suffixes such as `.abi0`.
pub(crate) fn add_names(
    binary: &Elf<'_>,
    builder: &mut IndexBuilder,
    findings: &mut Findings,
    reach: Reach,
) {
    match Program::find(binary) {
        Ok(None) => {}
        Ok(Some(program)) => {
            program.add_functions(builder);
            findings.detail = Detail::Functions;
            if reach == Reach::Everything {
                program.add_lines(builder, findings);
                findings.detail = Detail::Lines;
            }
        }
        Err(reason) => findings.warn(format!("Go's table of functions is not used: {reason}")),
    }
}

impl Program<'_> {
    fn add_functions(&self, builder: &mut IndexBuilder) {
        for function in self.table.functions().filter(|function| !function.name().is_empty()) {
            builder.add_symbol(function.code.clone(), function.name(), Binding::Global);
        }
    }

    fn add_lines(&self, builder: &mut IndexBuilder, findings: &mut Findings) {
        let base = self.function_data();
        for function in self.table.functions() {
            let inlining = Inlining::of(&function);
            // Without its inlined calls, a function would be shown at other functions' lines.
            let Some(calls) = self.calls(&function, &inlining, base) else {
                findings.warn("some of Go's inline trees are damaged, and give no lines".into());
                continue;
            };
            let mut positions = Positions::of(&function);
            let mut describe = |name, start_line| index::Function {
                name: builder.string(name),
                start_line,
                binding: Binding::Unknown,
            };
            let outermost = describe(function.name(), function.start_line());
            let inlined: Vec<_> = calls.iter().map(|it| describe(it.name, it.start_line)).collect();
            let root = builder.function_scope(outermost);
            let mut scopes: Vec<ScopeId> = Vec::with_capacity(calls.len());
            for (call, callee) in std::iter::zip(&calls, inlined) {
                let parent = inlining.at(call.site).map_or(root, |number| scopes[number]);
                let site = positions.at(call.site, builder);
                scopes.push(builder.inlined_scope(callee, parent, site));
            }
            builder.add_scope(function.code.clone(), root);
            for (code, number) in inlining.0 {
                if let Ok(number) = usize::try_from(number) {
                    builder.add_scope(code, scopes[number]);
                }
            }
            positions.add_to(builder);
        }
    }

    fn function_data(&self) -> Option<u64> {
        let has_tree = |function: &Function| function.inline_tree_offset().is_some();
        let trials: Vec<_> = self.table.functions().filter(has_tree).take(TREES_TO_TRY).collect();
        self.data_candidates.iter().copied().find(|&base| {
            trials.iter().all(|it| self.calls(it, &Inlining::of(it), Some(base)).is_some())
        })
    }

    /// A function's inlined calls by number, if each is named and follows the call that holds it.
    fn calls<'f>(
        &self,
        function: &Function<'f>,
        inlining: &Inlining,
        base: Option<u64>,
    ) -> Option<Vec<InlinedCall<'f>>> {
        let numbers = inlining.0.iter().filter_map(|&(_, number)| usize::try_from(number).ok());
        let Some(last) = numbers.max() else { return Some(Vec::new()) };
        // Each call's site is an instruction of its own.
        (function.code.end - function.code.start > last as u64).then_some(())?;
        let tree = self.image.from(base?.checked_add(function.inline_tree_offset()?.into())?)?;
        let call = |number| {
            function.inlined_call(tree, number).filter(|call| {
                !call.name.is_empty() && inlining.at(call.site).is_none_or(|parent| parent < number)
            })
        };
        (0..=last).map(call).collect()
    }
}

/// Which inlined call each instruction of a function belongs to.
struct Inlining(Vec<Run>);

impl Inlining {
    fn of(function: &Function) -> Self {
        Self(function.inlined_calls().collect())
    }

    fn at(&self, address: u64) -> Option<usize> {
        value_at(&self.0, address)?.try_into().ok()
    }
}

/// The file and line of each instruction of a function.
struct Positions<'a> {
    function: &'a Function<'a>,
    files: Vec<Run>,
    lines: Vec<Run>,
    names: HashMap<i32, Option<index::StringId>>,
}

impl<'a> Positions<'a> {
    fn of(function: &'a Function<'a>) -> Self {
        let (files, lines) = (function.files().collect(), function.lines().collect());
        Self { function, files, lines, names: HashMap::default() }
    }

    fn at(&mut self, address: u64, builder: &mut IndexBuilder) -> LocationId {
        let mut known = || {
            let line = value_at(&self.lines, address)?.try_into().ok()?;
            let file = value_at(&self.files, address)?;
            let intern = || self.function.file_name(file).map(|name| builder.string(name));
            let file = (*self.names.entry(file).or_insert_with(intern))?;
            Some(builder.location(file, line))
        };
        known().unwrap_or_default()
    }

    fn add_to(mut self, builder: &mut IndexBuilder) {
        let mut ends: Vec<_> = self.files.iter().chain(&self.lines).map(|run| run.0.end).collect();
        ends.sort_unstable();
        ends.dedup();
        let mut start = self.function.code.start;
        for end in ends {
            let location = self.at(start, builder);
            builder.add_line(start..end, location);
            start = end;
        }
    }
}

fn value_at(runs: &[Run], address: u64) -> Option<i32> {
    runs.get(runs.partition_point(|(code, _)| code.end <= address)).map(|&(_, value)| value)
}
