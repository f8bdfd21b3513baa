//! The current time, and conversion from the protocol's timestamps.

use troupe_protocol::Timestamp;
pub(crate) use troupe_runtime::now;

/// None past the year 9999.
pub(crate) fn moment(time: Timestamp) -> Option<jiff::Timestamp> {
    jiff::Timestamp::from_millisecond(time.0.try_into().ok()?).ok()
}
