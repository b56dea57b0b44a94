//! The page with one profile inside it.

use std::{borrow::Cow, collections::BTreeMap, io::Write};

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, write::GzEncoder};
use foldhash::{HashMap, fast::RandomState};
use indexmap::IndexSet;
use profd_profile::{Naming, Profile, Roles, View};
use profd_query::{Coverage, Summary, saved_losses, time::Interval, time_of};
use serde_json::{Value, json};

use crate::{PAGE, encode};

const PLACEHOLDER: &str = "<!--profile-->";

/// A file that needs no server.
#[expect(clippy::missing_panics_doc, reason = "writing to memory cannot fail")]
pub fn page_with(profile: &Profile, title: &str) -> String {
    let time = time_of(profile);
    let coverage = Coverage {
        range: time.clone(),
        lost: saved_losses(profile),
        is_exact: profile.has_times(),
        ..Coverage::default()
    };
    let whole = time.unwrap_or_default();
    let app = View { naming: Naming::Recorded, ..View::default() }.apply(Cow::Borrowed(profile));
    let data = json!({
        "name": title,
        "type": profile.measure().profile_type().map(profd_profile::ProfileType::name),
        "summary": encode::summary(&Summary { coverage, ..Summary::default() }, &profile.overview()),
        "all": stacks(profile, &whole),
        "app": matches!(app, Cow::Owned(_)).then(|| stacks(&app, &whole)),
    });
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    let packed = gzip.write_all(data.to_string().as_bytes()).and_then(|()| gzip.finish());
    // In base64, no name can end the element.
    PAGE.replacen(
        PLACEHOLDER,
        &BASE64_STANDARD.encode(packed.expect("writing to memory cannot fail")),
        1,
    )
}

/// A prefix tree, and the samples on it. `page/saved/data.ts` has the form.
fn stacks(profile: &Profile, whole: &Interval) -> Value {
    let (roles, mut locations) = (Roles::of(profile), HashMap::default());
    let (mut frames, mut nodes) =
        (IndexSet::<_, RandomState>::default(), IndexSet::<_, RandomState>::default());
    let (mut series, mut labels, mut samples) = (HashMap::default(), Vec::new(), Vec::new());
    for sample in profile.samples() {
        // Node n is the stack n + 1.
        let mut stack = 0;
        for id in sample.locations().collect::<Vec<_>>().into_iter().rev() {
            let describe = || {
                let mut outermost = None;
                let frames = profile.frames_at(id).rev().map(|it| {
                    let role = encode::role(roles.role(&it, outermost.get_or_insert(it)));
                    frames
                        .insert_full((
                            it.function_name(),
                            it.line_name(),
                            it.module(),
                            it.file,
                            it.line,
                            role,
                        ))
                        .0
                });
                frames.collect::<Vec<_>>()
            };
            let own = locations.entry(id).or_insert_with(describe);
            stack =
                own.iter().fold(stack, |caller, &frame| nodes.insert_full((caller, frame)).0 + 1);
        }
        let series = *series.entry(sample.series).or_insert_with(|| {
            labels.push(sample.labels().collect::<BTreeMap<_, _>>());
            labels.len() - 1
        });
        samples.push((series, stack));
    }
    let spans = profile.spans(whole).into_iter().map(|(position, it)| {
        let [start, end] = [it.time.start, it.time.end]
            .map(|time| (time - whole.start / 1_000_000 * 1_000_000) as f64 / 1e6);
        json!([position, start, end - start, it.weight.count, it.weight.value])
    });
    json!({
        "frames": Vec::from_iter(frames),
        "nodes": Vec::from_iter(nodes),
        "series": labels,
        "samples": samples,
        "spans": spans.collect::<Value>(),
    })
}
