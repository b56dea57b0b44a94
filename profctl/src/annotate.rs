//! `profctl annotate`.

use std::{fmt::Write, path::PathBuf};

use anyhow::Result;
use jiff::ZonedDateTime;
use profd_profile::{Frames, Naming, Overview, Profile, Share, Weight, printable};
use profd_query::{Answer, LabelFilter};
use serde_json::{Value, json};

use crate::{
    annotation::{Annotation, Annotator, Row},
    console,
    daemon::{self, Absent, Connection},
    input::InputOptions,
    progress::Progress,
    selection::Selection,
    summary,
    time::{Moment, Range},
    view::{FrameOptions, find_function},
};

/// Show a function's hot lines beside their source
///
/// SELF is a line's share of the function's time by itself, and TOTAL includes what it calls. Source
/// files are read from this machine, with your own rights, or from debuginfod.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  profctl annotate parse
  profctl annotate Cart.total app.pb.gz --source-dir ~/shop
  profctl annotate parse --since 10m --comm nginx --asm")]
pub(crate) struct Annotate {
    /// Its short name will do, or a part that no other has
    function: String,
    /// A saved profile [default: profile.pb.gz, which `record` writes]
    file: Option<PathBuf>,
    /// Take FILE, or else the daemon's history, from then on: 10m (ago), 03:12, "yesterday 03:12"
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    since: Option<Moment>,
    /// The end of that [default: now]
    #[arg(long, value_name = "T", allow_hyphen_values = true, requires = "since")]
    until: Option<Moment>,
    /// Add its instructions, from the binary
    #[arg(long)]
    asm: bool,
    /// Look for source files under DIR first, by the ends of their paths (repeatable)
    #[arg(long, value_name = "DIR")]
    source_dir: Vec<PathBuf>,
    /// Print it as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    frames: FrameOptions,
    #[command(flatten)]
    input: InputOptions,
    #[command(flatten)]
    connection: Connection,
}

impl Annotate {
    pub(crate) async fn run(self) -> Result<()> {
        let (profile, absent) = self.load().await?;
        // A runtime's own function can be asked for too.
        let app = profile.clone().viewed(&self.frames.view(Frames::App, Naming::Functions));
        let (function, profile) = match find_function(&app, &self.function) {
            Err(_)
                if app.function(&self.function).err()
                    == Some(profd_profile::NoFunction::Unknown) =>
            {
                let all = profile.viewed(&self.frames.view(Frames::All, Naming::Functions));
                (find_function(&all, &self.function)?, all)
            }
            found => (found?, app),
        };
        let progress = Progress::start("Reading the sources".to_owned());
        let annotation = Annotator::new(self.input.binaries()?, self.source_dir.clone())
            .annotate(&profile, &function, self.asm);
        drop(progress);
        annotation.warnings.iter().for_each(console::warn);
        let overview = profile.overview();
        let printed = if self.json {
            console::print_json(&to_json(&function.name, &annotation, &overview))
        } else {
            console::print(to_text(&function.name, &annotation, &overview))
        };
        absent.check().and(printed)
    }

    async fn load(&self) -> Result<(Profile, Absent)> {
        let criteria = self.selection.criteria()?;
        let range =
            self.since.map(|it| Range::new(it, self.until, &ZonedDateTime::now())).transpose()?;
        let Some(range) = range.filter(|_| self.file.is_none()) else {
            let files = self.input.read_all(self.file.as_slice(), self.selection.profile_type())?;
            return Ok((
                self.input.select(files, &criteria.selector, range).await?,
                Absent::default(),
            ));
        };
        let progress = Progress::start("Reading the history".to_owned());
        let daemon = self.connection.connect().await?;
        let Answer { content, summary } =
            daemon.profile(range, &criteria, &LabelFilter::Only(Vec::new())).await?;
        drop(progress);
        daemon::warn(&summary, &content.overview(), &criteria, &<_>::default());
        Ok((self.input.symbolize(content)?, Absent::from(&summary)))
    }
}

fn to_text(
    name: &str,
    annotation: &Annotation,
    Overview { total: whole, measure, duration, .. }: &Overview,
) -> String {
    let Share { own, total } = annotation.share;
    let mut text = format!(
        "{}: {} of the profile by itself, {} with what it calls ({})\n",
        printable(name),
        summary::share(own, *whole),
        summary::share(total, *whole),
        summary::show_amount(total, measure, *duration),
    );
    let cell = |part: Weight| {
        if part == Weight::default() { String::new() } else { summary::share(part, total) }
    };
    for row in annotation.source_rows().into_iter().chain(annotation.instruction_rows()) {
        let line = match row {
            Row::File(path) => format!("\n{:>7} {:>7}  {}", "SELF", "TOTAL", printable(&path)),
            Row::Remark(remark) => format!("{:26}{}", "", printable(&remark)),
            Row::Code { place, text, share } => format!(
                "{:>7} {:>7} {place:>8}  {}",
                cell(share.own),
                cell(share.total),
                printable(&text)
            ),
        };
        let _ = writeln!(text, "{}", line.trim_end());
    }
    text
}

fn to_json(name: &str, annotation: &Annotation, overview: &Overview) -> Value {
    let with = |share, whole, fields: Value| {
        let mut object = summary::json_share(share, whole);
        fields
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(key, value)| object[key] = value.clone());
        object
    };
    let total = annotation.share.total;
    let lines = annotation.sources.iter().flat_map(|block| {
        block.entries.iter().map(move |it| {
            with(
                it.share,
                total,
                json!({ "file": block.recorded_path, "line": it.number, "text": it.text }),
            )
        })
    });
    let instructions = annotation.binaries.iter().flat_map(|block| {
        block.entries.iter().map(move |it| {
            let (file, line) = it.source.clone().unzip();
            let address = format!("{:#x}", it.address);
            with(it.share, total, json!({ "binary": block.path, "address": address, "text": it.text, "file": file, "line": line }))
        })
    });
    let more = [
        ("function", with(annotation.share, overview.total, json!({ "symbol": name }))),
        ("instructions", instructions.collect()),
        ("warnings", json!(annotation.warnings)),
    ];
    summary::json_document(
        overview,
        "lines",
        lines.collect(),
        more.map(|(key, value)| (key.to_owned(), value)).into_iter().collect(),
    )
}
