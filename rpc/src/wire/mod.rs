//! Between the messages of `profd.v1` and the query engine's types.

pub mod decode;
pub mod encode;

use profd_profile::{ProfileType, SampleType};
use profd_query::ErrorKind;
use tonic::Code;

const CODES: [(ErrorKind, Code); 7] = [
    (ErrorKind::Invalid, Code::InvalidArgument),
    (ErrorKind::NotFound, Code::NotFound),
    (ErrorKind::Precondition, Code::FailedPrecondition),
    (ErrorKind::Exhausted, Code::ResourceExhausted),
    (ErrorKind::Unavailable, Code::Unavailable),
    (ErrorKind::Cancelled, Code::Cancelled),
    (ErrorKind::Internal, Code::Internal),
];

/// Its value in the enum `ProfileType`, which has the sample types in order, and wall time as 3.
fn type_number(profile_type: ProfileType) -> i32 {
    match profile_type {
        ProfileType::Wall => 3,
        ProfileType::Several(_) => type_number(profile_type.time_part()),
        ProfileType::Only(only) => only as i32 + if only <= SampleType::OffCpu { 1 } else { 2 },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_profile_type_has_its_name_in_the_api() {
        for profile_type in ProfileType::all() {
            let value = profd_proto::v1::ProfileType::try_from(type_number(profile_type)).unwrap();
            let name = format!("PROFILE_TYPE_{}", profile_type.name().to_uppercase());
            assert_eq!(value.as_str_name(), name);
        }
    }
}
