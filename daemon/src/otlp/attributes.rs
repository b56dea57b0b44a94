//! Labels under the names of OpenTelemetry's semantic conventions.

use std::collections::BTreeMap;

use opentelemetry_proto::tonic::common::v1::{AnyValue, any_value::Value};
use profd_profile::{OTEL_SERVICE, Sample};

use crate::labels::AppKeys;

pub(super) const BUILD_ID: &str = "process.executable.build_id.gnu";
/// What the whole window lost of a profile's type.
pub(super) const LOST_SAMPLES: &str = "profd.lost_samples";

const OF_A_SAMPLE: [(&str, &str); 8] = [
    ("pid", "process.pid"),
    ("tid", "thread.id"),
    ("comm", "process.executable.name"),
    ("thread", "thread.name"),
    ("exe", "process.executable.path"),
    ("build_id", BUILD_ID),
    ("cgroup", "process.linux.cgroup"),
    ("state", "thread.state"),
];

/// Any other label belongs to the resource too, under its own name.
const OF_A_RESOURCE: [(&str, &str); 6] = [
    ("host", "host.name"),
    ("unit", "systemd.unit.name"),
    ("container", "container.id"),
    ("container_name", "container.name"),
    ("pod", "k8s.pod.name"),
    ("namespace", "k8s.namespace.name"),
];

fn renamed(names: &[(&str, &'static str)], label: &str) -> Option<&'static str> {
    names.iter().find(|(ours, _)| *ours == label).map(|&(_, theirs)| theirs)
}

/// Each key once.
pub(super) type Resource<'a> = BTreeMap<&'a str, &'a str>;

pub(super) fn of_resource<'a>(sample: &Sample<'a>, app_keys: &AppKeys) -> Resource<'a> {
    let labels = sample
        .labels()
        .filter(|(label, _)| renamed(&OF_A_SAMPLE, label).is_none() && !app_keys.contains(label));
    let rename = |(label, value)| (renamed(&OF_A_RESOURCE, label).unwrap_or(label), value);
    let mut resource: Resource = labels.map(rename).collect();
    if let Some(name) = sample.label("pod").and(sample.label("container_name")) {
        resource.insert("k8s.container.name", name);
    }
    if let Some(namespace) = sample.label("namespace") {
        resource.entry("service.namespace").or_insert(namespace);
    }
    let service = (sample.label("pod").map(workload))
        .or_else(|| sample.label("container_name"))
        .or_else(|| sample.label("unit")?.strip_suffix(".service"))
        .or_else(|| sample.label("exe").and(sample.label("comm")));
    resource.entry("service.name").or_insert(service.unwrap_or("kernel"));
    if let Some(own) = resource.remove(OTEL_SERVICE) {
        resource.insert("service.name", own);
    }
    resource
}

/// A pod's name without what its controller has appended: a random suffix after a hash, a time or
/// nothing, or else an ordinal.
fn workload(pod: &str) -> &str {
    // Kubernetes draws from these, so as not to spell words.
    let is_random = |text: &str| text.chars().all(|c| "bcdfghjklmnpqrstvwxz2456789".contains(c));
    let is_number = |text: &str| text.chars().all(|c| c.is_ascii_digit());
    match pod.rsplit_once('-') {
        Some((owner, suffix)) if suffix.len() == 5 && is_random(suffix) => {
            let is_appended = |&(_, last): &(_, &str)| {
                (8..=10).contains(&last.len()) && (is_random(last) || is_number(last))
            };
            owner.rsplit_once('-').filter(is_appended).map_or(owner, |(name, _)| name)
        }
        Some((name, ordinal)) if is_number(ordinal) => name,
        _ => pod,
    }
}

pub(super) fn of_sample<'a>(
    sample: &Sample<'a>,
    app_keys: &AppKeys,
) -> impl Iterator<Item = (&'a str, AnyValue)> {
    sample.labels().filter_map(|(label, value)| {
        let number = value.parse().ok().filter(|_| matches!(label, "pid" | "tid"));
        let number = number.map(|number| AnyValue { value: Some(Value::IntValue(number)) });
        Some((
            renamed(&OF_A_SAMPLE, label).or(app_keys.contains(label).then_some(label))?,
            number.unwrap_or_else(|| text(value)),
        ))
    })
}

pub(super) fn count(count: u64) -> AnyValue {
    AnyValue { value: Some(Value::IntValue(count.try_into().unwrap_or(i64::MAX))) }
}

pub(super) fn text(value: &str) -> AnyValue {
    AnyValue { value: Some(Value::StringValue(value.to_owned())) }
}
