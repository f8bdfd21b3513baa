//! The time, as the protocol counts it and as a calendar does.

use troupe_protocol::Timestamp;

pub(crate) fn now() -> Timestamp {
    Timestamp(u64::try_from(jiff::Timestamp::now().as_millisecond()).unwrap_or_default())
}

/// None past the year 9999.
pub(crate) fn moment(time: Timestamp) -> Option<jiff::Timestamp> {
    jiff::Timestamp::from_millisecond(time.0.try_into().ok()?).ok()
}
