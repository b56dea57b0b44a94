//! Turns a window into requests that are small enough for any receiver.

use std::{collections::BTreeMap, time::UNIX_EPOCH};

use opentelemetry_proto::tonic::{
    collector::profiles::v1development::ExportProfilesServiceRequest,
    common::v1::{InstrumentationScope, KeyValue},
    profiles::v1development::{self as otlp, ResourceProfiles, ScopeProfiles},
    resource::v1::Resource,
};
use profd_profile::{Measure, Profile, ProfileType, Sample};
use profd_rpc::losses::Losses;
use prost::Message;

use super::{attributes, dictionary::Dictionary};
use crate::clock::nanoseconds;

/// Stock gRPC servers take 4 MiB.
const MAX_BYTES: usize = 3 << 20;
/// Pyroscope's default limit for a profile.
const MAX_SAMPLES: usize = 16_000;

/// Time on a CPU and time off it never share a request.
pub(super) fn of(window: &Profile, lost: Losses) -> Vec<ExportProfilesServiceRequest> {
    let (off, on): (Vec<_>, Vec<_>) = window.samples().partition(|it| window.is_off_cpu(it));
    let parts = on.chunks(MAX_SAMPLES).chain(off.chunks(MAX_SAMPLES));
    parts.flat_map(|samples| halve_to_fit(window, lost, samples)).collect()
}

fn halve_to_fit(
    window: &Profile,
    lost: Losses,
    samples: &[Sample<'_>],
) -> Vec<ExportProfilesServiceRequest> {
    let whole = request(window, lost, samples);
    if whole.encoded_len() <= MAX_BYTES || samples.len() == 1 {
        return vec![whole];
    }
    drop(whole);
    let halves = samples.chunks(samples.len().div_ceil(2));
    halves.flat_map(|half| halve_to_fit(window, lost, half)).collect()
}

fn request(window: &Profile, lost: Losses, samples: &[Sample<'_>]) -> ExportProfilesServiceRequest {
    let mut dictionary = Dictionary::default();
    let mut resources = BTreeMap::<_, Vec<_>>::new();
    let (values, worth, period, lost) = if window.is_off_cpu(&samples[0]) {
        (&Measure::OffCpu, &Measure::OffCpu, 1, lost.of(ProfileType::OffCpu).total())
    } else {
        (
            &Measure::Samples,
            &Measure::Cpu,
            window.period().max(1),
            lost.of(ProfileType::Cpu).total(),
        )
    };
    for sample in samples {
        let attributes = attributes::of_sample(sample);
        // Receivers multiply by the period, so samples at a lower rate count for more.
        let count = (sample.value + period / 2) / period;
        resources.entry(attributes::of_resource(sample)).or_default().push(otlp::Sample {
            attribute_indices: attributes
                .map(|(key, value)| dictionary.attribute(key, value))
                .collect(),
            stack_index: dictionary.stack(window, sample),
            values: vec![count.try_into().unwrap_or(i64::MAX)],
            ..otlp::Sample::default()
        });
    }
    let start = window.start().and_then(|start| start.duration_since(UNIX_EPOCH).ok());
    let [sample_type, period_type] = [values, worth]
        .map(Measure::name_and_unit)
        .map(|(name, unit)| Some(dictionary.value_type(name, unit)));
    let lost =
        (lost > 0).then(|| dictionary.attribute(attributes::LOST_SAMPLES, attributes::count(lost)));
    let header = otlp::Profile {
        attribute_indices: lost.into_iter().collect(),
        sample_type,
        period_type,
        period: period.try_into().unwrap_or(i64::MAX),
        time_unix_nano: nanoseconds(start.unwrap_or_default()),
        duration_nano: nanoseconds(window.duration()),
        ..otlp::Profile::default()
    };
    let dictionary = dictionary.finish();
    let seed = blake3::hash(&dictionary.encode_to_vec());
    let profiles = |(resource, samples)| {
        resource_profiles(resource, otlp::Profile { samples, ..header.clone() }, &seed)
    };
    ExportProfilesServiceRequest {
        resource_profiles: resources.into_iter().map(profiles).collect(),
        dictionary: Some(dictionary),
    }
}

/// The profile's id follows from its content, so that a receiver can tell a repeat.
fn resource_profiles(
    attributes: attributes::Resource<'_>,
    profile: otlp::Profile,
    seed: &blake3::Hash,
) -> ResourceProfiles {
    let attribute = |(key, value): (&str, &str)| KeyValue {
        key: key.to_owned(),
        value: Some(attributes::text(value)),
        key_strindex: 0,
    };
    let attributes = attributes.into_iter().map(attribute).collect();
    let resource = Resource { attributes, ..Resource::default() };
    let content = [resource.encode_to_vec(), profile.encode_to_vec()].concat();
    let profile_id = blake3::keyed_hash(seed.as_bytes(), &content).as_bytes()[..16].to_vec();
    let scope = InstrumentationScope {
        name: "profd".to_owned(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        ..InstrumentationScope::default()
    };
    let profiles = vec![otlp::Profile { profile_id, ..profile }];
    ResourceProfiles {
        resource: Some(resource),
        scope_profiles: vec![ScopeProfiles { scope: Some(scope), profiles, ..<_>::default() }],
        schema_url: String::new(),
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeSet, time::Duration};

    use profd_profile::{ProfileBuilder, SourceLine};

    use super::*;

    #[test]
    fn time_off_a_cpu_is_a_profile_of_its_own_type() {
        let mut builder = ProfileBuilder::of(ProfileType::Wall);
        for (state, count, nanoseconds) in [("blocked", 0, 1234), ("", 3, 30)] {
            let labels = builder.labels(&[("state", state)]);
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
