//! The wall clock and fresh ids, which the core takes as inputs.

use std::{
    hash::{BuildHasher, RandomState},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

pub(crate) use troupe_kernel::boot_clock::{since_boot, sleep_until_since_boot};
use troupe_protocol::Timestamp;

pub fn now() -> Timestamp {
    Timestamp(millis(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()))
}

pub(crate) fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}

/// The standard library keys each hasher from the system's randomness, so two processes that start in the
/// same instant still differ.
pub(crate) fn random_id() -> u64 {
    RandomState::new().hash_one(SystemTime::now())
}

/// The day of a moment, in this node's time zone.
pub(crate) fn date(moment: Timestamp) -> jiff::civil::Date {
    let moment = jiff::Timestamp::from_millisecond(moment.0.cast_signed()).unwrap_or_default();
    jiff::tz::TimeZone::system().to_datetime(moment).date()
}
