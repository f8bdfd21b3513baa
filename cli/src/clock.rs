//! The current time, and conversion from the protocol's timestamps.

use troupe_protocol::Timestamp;

pub(crate) fn now() -> Timestamp {
    Timestamp(u64::try_from(jiff::Timestamp::now().as_millisecond()).unwrap_or_default())
}

/// None past the year 9999.
pub(crate) fn moment(time: Timestamp) -> Option<jiff::Timestamp> {
    jiff::Timestamp::from_millisecond(time.0.try_into().ok()?).ok()
}
