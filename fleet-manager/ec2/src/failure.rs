//! What each of EC2's errors means for the sizing loop.

use std::error::Error;

use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};
use tidepool_platform::provider::Failure;

/// With these nothing was launched, and another zone may do better.
const NO_CAPACITY: [&str; 5] = [
    "InsufficientInstanceCapacity",
    "InsufficientHostCapacity",
    "InsufficientCapacity",
    "InsufficientFreeAddressesInSubnet",
    // The zone lacks the instance type.
    "Unsupported",
];

pub(crate) fn failure<E: ProvideErrorMetadata + Error + 'static>(action: &str, error: &SdkError<E>) -> Failure {
    let Some(code) = error.code() else {
        let causes = std::iter::successors(error.source(), |cause| (*cause).source());
        let causes = causes.fold(error.to_string(), |all, cause| format!("{all}: {cause}"));
        return Failure::Unsure(format!("EC2's {action} failed: {causes}"));
    };
    let text = format!("EC2's {action} gave {code}: {}", error.message().unwrap_or_default());
    if action == "RunInstances" && NO_CAPACITY.contains(&code) {
        Failure::NoCapacity(text)
    } else {
        Failure::Unsure(text)
    }
}
