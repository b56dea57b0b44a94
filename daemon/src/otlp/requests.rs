//! Turns a window into requests that are small enough for any receiver.

use std::{collections::BTreeMap, time::UNIX_EPOCH};

use foldhash::HashMap;
use opentelemetry_proto::tonic::{
    collector::profiles::v1development::ExportProfilesServiceRequest,
    common::v1::{InstrumentationScope, KeyValue},
    profiles::v1development::{self as otlp, ResourceProfiles, ScopeProfiles},
    resource::v1::Resource,
};
use profd_profile::{Measure, Profile, ProfileType, Sample, Span, SpanId};
use profd_query::Losses;
use prost::Message;

use super::{attributes, dictionary::Dictionary, position::ProfileId};
use crate::{clock::nanoseconds, labels::AppKeys};

/// Of [`Request::expanded_bytes`]. Pyroscope's default rate limit lets 2 MiB through at once.
const MAX_BYTES: usize = 1 << 20;
/// A window with more is sent as sums, or the export could not keep up.
const MAX_TIMES: usize = 50_000;
/// What a sample, each of its attributes, frames and binaries add to that.
const SAMPLE_BYTES: usize = 32;
const ATTRIBUTE_BYTES: usize = 8;
const FRAME_BYTES: usize = 2;
const MAPPING_BYTES: usize = 32;

/// It has one profile. Pyroscope keeps some profiles of a request that it refuses, so one with several
/// could not be sent again.
pub(super) struct Request {
    pub message: ExportProfilesServiceRequest,
    pub id: ProfileId,
    /// At least its size as Pyroscope counts it: as pprof, with the binaries repeated for each sample.
    pub expanded_bytes: usize,
}

/// One sample of a request. Pyroscope refuses one with several values, so each time has its own.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    /// In the window's samples.
    position: usize,
    value: u64,
    time: Option<u64>,
    ids: SpanId,
}

fn entries(window: &Profile) -> Vec<Entry> {
    if window.occurrences().len() > MAX_TIMES {
        let sum = |(position, sample): (_, Sample<'_>)| Entry {
            position,
            value: sample.value,
            time: None,
            ids: SpanId::NONE,
        };
        return window.samples().enumerate().map(sum).collect();
    }
    let ids = window.occurrences().map(|occurrence| {
        let mut ids = SpanId::NONE;
        occurrence.context().for_each(|(name, id)| ids.set_label(name, id.as_bytes()));
        ids
    });
    let entry = |((position, Span { time, weight, is_exact }), ids)| Entry {
        ids,
        position,
        value: weight.value,
        time: is_exact.then_some(time.start.unsigned_abs()),
    };
    let mut entries: Vec<_> = window
        .spans(&(0..0))
        .into_iter()
        .zip(ids.chain(std::iter::repeat(SpanId::NONE)))
        .map(entry)
        .collect();
    entries.sort_by_key(|it| it.position);
    entries
}

/// Those that share a resource and a type, and all have a time or none, in lists that are not far too long
/// for one request.
pub(super) fn batches(window: &Profile, app_keys: &AppKeys) -> Vec<Vec<Entry>> {
    let (mut profiles, mut keys) = (BTreeMap::<_, Vec<_>>::new(), HashMap::default());
    for entry in entries(window) {
        let (sample, has_time) = (window.sample(entry.position), entry.time.is_some());
        let new = || (sample.sample_type(), attributes::of_resource(&sample, app_keys), has_time);
        let key = keys.entry((sample.series, has_time)).or_insert_with(new);
        match profiles.get_mut(key) {
            Some(entries) => entries.push(entry),
            None => drop(profiles.insert(key.clone(), vec![entry])),
        }
    }
    profiles
        .values()
        .flat_map(|all| all.chunks(MAX_BYTES / (4 * SAMPLE_BYTES)))
        .map(Vec::from)
        .collect()
}

/// For one of the [`batches`].
pub(super) fn of(window: (&Profile, &AppKeys), lost: Losses, samples: &[Entry]) -> Vec<Request> {
    let whole = request(window, lost, samples);
    if whole.expanded_bytes <= MAX_BYTES || samples.len() == 1 {
        return vec![whole];
    }
    drop(whole);
    let halves = samples.chunks(samples.len().div_ceil(2));
    halves.flat_map(|half| of(window, lost, half)).collect()
}

/// The samples share a resource and a type.
fn request((window, app_keys): (&Profile, &AppKeys), lost: Losses, entries: &[Entry]) -> Request {
    let first = window.sample(entries[0].position);
    let (mut dictionary, mut repeated_bytes) = (Dictionary::default(), 0);
    let of_type = ProfileType::Only(first.sample_type());
    let (worth, lost) = (&Measure::Of(of_type), lost.of(of_type).total());
    // Receivers expect CPU time as a count of samples, with their period.
    let (values, period) = if of_type == ProfileType::CPU {
        (&Measure::Samples, window.period().max(1))
    } else {
        (worth, 1)
    };
    let resource = attributes::of_resource(&first, app_keys);
    let mut sums = HashMap::<_, u64>::default();
    let convert = |&Entry { position, value, time, ids }| {
        let sample = &window.sample(position);
        let attribute_indices: Vec<_> = attributes::of_sample(sample, app_keys)
            .map(|(key, value)| dictionary.attribute(key, value))
            .collect();
        let (stack_index, mappings) = dictionary.stack(window, sample);
        repeated_bytes += SAMPLE_BYTES
            + ATTRIBUTE_BYTES * attribute_indices.len()
            + FRAME_BYTES * sample.locations().count()
            + MAPPING_BYTES * mappings;
        // Receivers multiply by the period, so samples at a lower rate count for more.
        // Rounding the sum so far keeps each stack's total.
        let (sum, rounded) =
            (sums.entry(position).or_default(), |sum: u64| (sum + period / 2) / period);
        *sum += value;
        let count = rounded(*sum) - rounded(*sum - value);
        let values = vec![count.try_into().unwrap_or(i64::MAX)];
        otlp::Sample {
            stack_index,
            attribute_indices,
            values,
            timestamps_unix_nano: Vec::from_iter(time),
            link_index: dictionary.link(ids),
        }
    };
    let samples = entries.iter().map(convert).collect();
    let start = window.start().and_then(|start| start.duration_since(UNIX_EPOCH).ok());
    let [sample_type, period_type] = [values, worth]
        .map(Measure::name_and_unit)
        .map(|(name, unit)| Some(dictionary.value_type(name, unit)));
    let lost =
        (lost > 0).then(|| dictionary.attribute(attributes::LOST_SAMPLES, attributes::count(lost)));
    let profile = otlp::Profile {
        attribute_indices: lost.into_iter().collect(),
        sample_type,
        samples,
        period_type,
        period: period.try_into().unwrap_or(i64::MAX),
        time_unix_nano: nanoseconds(start.unwrap_or_default()),
        duration_nano: nanoseconds(window.duration()),
        ..otlp::Profile::default()
    };
    let mut message = ExportProfilesServiceRequest {
        resource_profiles: vec![resource_profiles(resource, profile)],
        dictionary: Some(dictionary.finish()),
    };
    // The id follows from the content, so that a repeat can be told.
    let (encoded, mut id) = (message.encode_to_vec(), ProfileId::default());
    blake3::Hasher::new().update(&encoded).finalize_xof().fill(&mut id);
    message.resource_profiles[0].scope_profiles[0].profiles[0].profile_id = id.into();
    Request { message, id, expanded_bytes: encoded.len() + repeated_bytes }
}

fn resource_profiles(
    attributes: attributes::Resource<'_>,
    profile: otlp::Profile,
) -> ResourceProfiles {
    let attribute = |(key, value): (&str, &str)| KeyValue {
        key: key.to_owned(),
        value: Some(attributes::text(value)),
        key_strindex: 0,
    };
    let attributes = attributes.into_iter().map(attribute).collect();
    let scope = InstrumentationScope {
        name: "profd".to_owned(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        ..InstrumentationScope::default()
    };
    let profiles = vec![profile];
    ResourceProfiles {
        resource: Some(Resource { attributes, ..Resource::default() }),
        scope_profiles: vec![ScopeProfiles { scope: Some(scope), profiles, ..<_>::default() }],
        schema_url: String::new(),
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeSet, time::Duration};

    use profd_profile::{FrameKind, ProfileBuilder, SampleType, SourceLine};

    use super::*;

    const MAX_SAMPLES: usize = 16_000;

    fn of(window: &Profile, lost: Losses) -> Vec<ExportProfilesServiceRequest> {
        let keys = &AppKeys::default();
        let requests =
            batches(window, keys).into_iter().flat_map(|it| super::of((window, keys), lost, &it));
        requests.map(|request| request.message).collect()
    }

    #[test]
    fn each_workload_is_a_service_in_a_request_of_its_own() {
        let mut builder = ProfileBuilder::new();
        for pod in [
            "cart-5d9c7b6f8d-x2v7k",
            "auth-0",
            "agent-q8z5w",
            "report-29384756-b4kpt",
            "debug-shell",
        ] {
            let labels =
                builder.labels(&[("pod", pod), ("namespace", "shop"), ("container_name", "app")]);
            builder.sample(labels, &[], 1, 10);
        }
        let service = |request: &ExportProfilesServiceRequest| {
            let [only] = &request.resource_profiles[..] else { panic!("{request:?}") };
            let all = &only.resource.as_ref().unwrap().attributes;
            let value = |key| all.iter().find(|it| it.key == key).unwrap().value.clone().unwrap();
            assert_eq!(value("service.namespace"), attributes::text("shop"));
            value("service.name")
        };
        let requests =
            of(&builder.finish(UNIX_EPOCH, Duration::from_secs(10), 10), Losses::default());
        let expected = ["agent", "auth", "cart", "debug-shell", "report"].map(attributes::text);
        assert_eq!(requests.iter().map(service).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn frames_have_the_type_of_their_runtime() {
        for (of_leaf, expected) in [
            (FrameKind::Python, ["cpython", "native"]),
            (FrameKind::Jvm, ["jvm", "native"]),
            (FrameKind::V8, ["v8js", "native"]),
            (FrameKind::Jit, ["native", "native"]),
            (FrameKind::Kernel, ["kernel", "native"]),
        ] {
            let mut builder = ProfileBuilder::new();
            let stack = [(of_leaf, "f"), (FrameKind::Native, "main")].map(|(kind, name)| {
                builder.location_of_kind(kind, None, 1, &[SourceLine::named(name)])
            });
            let labels = builder.labels(&[]);
            builder.sample(labels, &stack, 1, 10);
            let window = builder.finish(UNIX_EPOCH, Duration::from_secs(10), 10);
            let tables = of(&window, Losses::default()).remove(0).dictionary.unwrap();
            let kind = |location: &otlp::Location| {
                let place = usize::try_from(location.attribute_indices[0]).unwrap();
                tables.attribute_table[place].value.clone().unwrap()
            };
            let kinds: Vec<_> = tables.location_table[1..].iter().map(kind).collect();
            assert_eq!(kinds, expected.map(attributes::text), "{of_leaf:?}");
        }
    }

    #[test]
    fn time_off_a_cpu_is_a_profile_of_its_own_type() {
        let mut builder = ProfileBuilder::of(ProfileType::Wall);
        for (state, count, nanoseconds) in [("blocked", 0, 1234), ("", 3, 30)] {
            let sample_type = if state.is_empty() { SampleType::Cpu } else { SampleType::OffCpu };
            let labels = builder.series(sample_type, &[("state", state)]);
            builder.sample(labels, &[], count, nanoseconds);
        }
        let lost = Losses { ticks: 96, switches: 5000, either: 0 };
        let requests = of(&builder.finish(UNIX_EPOCH, Duration::from_secs(10), 10), lost);
        for (request, lost) in requests.iter().zip([96, 5000]) {
            let profile = &request.resource_profiles[0].scope_profiles[0].profiles[0];
            let place = usize::try_from(profile.attribute_indices[0]).unwrap();
            let attribute = &request.dictionary.as_ref().unwrap().attribute_table[place];
            assert_eq!(attribute.value, Some(attributes::count(lost)));
        }
        let describe = |request: &ExportProfilesServiceRequest| {
            let profile = &request.resource_profiles[0].scope_profiles[0].profiles[0];
            let name = usize::try_from(profile.sample_type.unwrap().type_strindex).unwrap();
            let name = &request.dictionary.as_ref().unwrap().string_table[name];
            let [sample] = &profile.samples[..] else { panic!("{profile:?}") };
            format!(
                "{name} {:?} * {}, {} attributes",
                sample.values,
                profile.period,
                sample.attribute_indices.len()
            )
        };
        assert_eq!(
            requests.iter().map(describe).collect::<Vec<_>>(),
            ["samples [3] * 10, 0 attributes", "off_cpu [1234] * 1, 1 attributes"]
        );
    }

    #[test]
    fn a_large_window_is_split_with_nothing_lost_and_slower_samples_weighted() {
        for (stacks, name_bytes) in [(2000, 4000), (MAX_SAMPLES + 1, 1)] {
            let mut builder = ProfileBuilder::new();
            let labels = builder.labels(&[("comm", "app")]);
            for number in 0..stacks {
                let name = format!("{number:name_bytes$}");
                let stack = [builder.location(None, 0, &[SourceLine::named(&name)])];
                builder.sample(labels, &stack, 2, 10 + 30);
            }
            let requests =
                of(&builder.finish(UNIX_EPOCH, Duration::from_secs(10), 10), Losses::default());
            assert!(requests.len() > 1 && requests.iter().all(|it| it.encoded_len() <= MAX_BYTES));
            let resources = requests.iter().flat_map(|request| &request.resource_profiles);
            let profiles: Vec<_> = resources.map(|it| &it.scope_profiles[0].profiles[0]).collect();
            let values = profiles.iter().flat_map(|it| &it.samples).map(|it| it.values[0]);
            assert_eq!(values.collect::<Vec<_>>(), vec![4; stacks]);
            let ids: BTreeSet<_> = profiles.iter().map(|profile| &profile.profile_id).collect();
            assert_eq!(ids.len(), profiles.len());
        }
    }
}
