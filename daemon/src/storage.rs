//! Presents the pipeline's windows and binaries to the history.

use std::{borrow::Cow, sync::Arc};

use foldhash::HashMap;
use profd_history::{
    self as history, History, LateSource, Module, Node, Occurrence, OneFunction, Quality, Row,
    Samples, SymbolTable,
};
use profd_profile::{FrameKind, SourceLine, TRUNCATED, UNNAMED_JIT, unnamed_function};
use profd_runtimes::Function;
use profd_symbols::{Cache, Detail, Index};
use profd_unwind::{FileOffset, LinkAddress};

use crate::{
    binaries::{Binary, LateSymbols, Segments, Symbolizer, Symbols},
    labels::{TASK_LABELS, Task},
    pipeline::{Profiler, Settings},
    problems::Problems,
    sampler::Sampler,
    tally::{self, FrameKey, Marker, Tally, Window},
};

/// Starts sampling into `history`.
pub(crate) fn start_profiler(
    sampler: Box<dyn Sampler>,
    settings: Settings,
    cache: Cache,
    history: &History,
    problems: Problems,
) -> anyhow::Result<Profiler> {
    let sink = history.clone();
    let profiler =
        Profiler::start(sampler, settings, cache, move |it| sink.add(window(it)), problems)?;
    history.add_late_source(Arc::new(Late(profiler.late_symbols())));
    Ok(profiler)
}

pub(crate) fn reporter(problems: &Problems) -> history::Reporter {
    let problems = problems.clone();
    Box::new(move |problem| problems.report(problem))
}

pub(crate) fn window(Window { sequence, start, duration, tally }: Window) -> history::Window {
    history::Window {
        sequence,
        start,
        duration,
        period: tally.finest_period.unwrap_or(0),
        collected: tally.collected,
        lost: tally.lost,
        has_times: tally.times.all().is_some(),
        bytes: tally.bytes(),
        samples: Arc::new(move || samples(&tally)),
    }
}

fn samples(tally: &Tally) -> Samples {
    let (mut modules, mut positions) = (Vec::<Arc<dyn Module>>::new(), HashMap::default());
    let node = |(caller, frame)| {
        let (source, address) = match frame {
            FrameKey::Code(binary, address) => (Ok(binary), address.0),
            FrameKey::Marker(marker) => (Err(marker), 0),
        };
        let module = *positions.entry(source).or_insert_with(|| {
            modules.push(source.map_or_else(marker_module, |id| tally.binary(id).clone()));
            modules.len() - 1
        });
        Node { caller, module, address }
    };
    let nodes = tally.nodes().map(node).collect();
    let row = |tally::Row { task, weight, stack }| Row { task, stack, weight };
    let times = tally.times.all().unwrap_or_default().iter();
    let occurrences = times
        .map(|it| Occurrence { row: row(it.row), millisecond: it.millisecond, span_id: it.span_id })
        .collect();
    Samples {
        modules,
        nodes,
        tasks: tally.tasks().map(task).collect(),
        rows: tally.rows().map(row).collect(),
        occurrences,
        span_ids: tally.times.span_ids().collect(),
    }
}

fn task(task: &Task) -> history::Task {
    history::Task {
        sample_type: task.sample_type,
        labels: TASK_LABELS.map(|name| (name, task.label(name).into_owned())).into(),
        app_labels: task.app_labels.all().into(),
        causes: task.image.missing.causes(),
    }
}

fn marker_module(marker: Marker) -> Arc<Binary> {
    let (name, path) = match marker {
        Marker::Truncated => (TRUNCATED, ""),
        Marker::Jit(_) => (UNNAMED_JIT, ""),
        Marker::Unknown(_) => ("[unknown]", ""),
        Marker::Kernel => ("[kernel]", "[kernel]"),
    };
    Binary::runtime(marker.kind(), path, Symbols::Function(name.into()))
}

impl Module for Binary {
    fn id(&self) -> u64 {
        self.id.into()
    }

    fn kind(&self) -> FrameKind {
        self.frame_kind()
    }

    fn path(&self) -> &str {
        if self.frame_kind().is_runtime() { "" } else { &self.path }
    }

    fn build_id(&self) -> &str {
        self.build_id()
    }

    fn key(&self) -> Option<&str> {
        self.key()
    }

    fn symbols(&self) -> history::Symbols {
        history::Symbols::Table(match self.symbols() {
            Symbols::Pending => return history::Symbols::Pending,
            Symbols::Unavailable => return history::Symbols::Unavailable,
            Symbols::Indexed(index) => Box::new(Indexed { index, by_offset: None }),
            Symbols::ByOffset(index, segments) => {
                Box::new(Indexed { index, by_offset: Some(segments) })
            }
            Symbols::Function(name) => Box::new(OneFunction(name)),
            Symbols::Script(function) => Box::new(Script(function)),
            Symbols::Generated(symbolizer) => Box::new(Generated(symbolizer)),
        })
    }

    fn revision(&self) -> u32 {
        self.revision()
    }

    fn is_pending(&self) -> bool {
        self.is_pending()
    }
}

struct Indexed {
    index: Index,
    /// Set if its addresses are offsets in the file.
    by_offset: Option<Segments>,
}

/// It lasts for one window, and only new addresses are looked up.
impl Drop for Indexed {
    fn drop(&mut self) {
        self.index.release_pages();
    }
}

impl SymbolTable for Indexed {
    fn lookup(&self, address: u64, found: &mut dyn FnMut(SourceLine<'_>)) {
        let address = match &self.by_offset {
            Some(segments) => segments.address_of(FileOffset(address)),
            None => Some(LinkAddress(address)),
        };
        let Some(address) = address else { return };
        let mut frames = self.index.lookup(address).peekable();
        if frames.peek().is_none()
            && let Some(function) = self.index.unnamed_function(address)
        {
            found(SourceLine::named(&unnamed_function(function.start.0)));
        }
        for it in frames {
            let (linkage_name, file) = (it.name, it.file);
            found(SourceLine {
                name: "",
                linkage_name,
                file,
                line: it.line,
                start_line: it.start_line,
            });
        }
    }

    fn quality(&self) -> Quality {
        match self.index.detail() {
            Detail::Exports => Quality::EXPORTS,
            Detail::Functions => Quality::FUNCTIONS,
            Detail::Lines => Quality::LINES,
        }
    }

    fn demangle<'a>(&self, linkage_name: &'a str) -> Cow<'a, str> {
        profd_symbols::demangle(linkage_name)
    }
}

/// An address is a line number.
struct Script(Arc<Function>);

impl SymbolTable for Script {
    fn lookup(&self, address: u64, found: &mut dyn FnMut(SourceLine<'_>)) {
        let Function { name, file, first_line } = &*self.0;
        let line = address.try_into().unwrap_or(0);
        found(SourceLine { name, linkage_name: name, file, line, start_line: *first_line });
    }

    fn quality(&self) -> Quality {
        Quality::LINES
    }

    fn content(&self) -> Option<String> {
        Some(format!("{:?}", self.0))
    }
}

struct Generated(Arc<dyn Symbolizer>);

impl SymbolTable for Generated {
    fn lookup(&self, address: u64, found: &mut dyn FnMut(SourceLine<'_>)) {
        let name = self.0.symbolize(LinkAddress(address));
        found(SourceLine::named(name.as_deref().unwrap_or(UNNAMED_JIT)));
    }

    fn quality(&self) -> Quality {
        Quality::FUNCTIONS
    }

    fn is_final(&self) -> bool {
        false
    }
}

struct Late(Arc<dyn LateSymbols>);

impl LateSource for Late {
    fn catch_up(&self) {
        self.0.catch_up();
    }

    fn symbol_changes(&self) -> u64 {
        self.0.changes()
    }
}
