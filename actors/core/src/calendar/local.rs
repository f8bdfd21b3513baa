//! Local time in a zone, computed from the zone's table of offsets.

use std::cmp::Ordering;

use croner::{CivilDateTime, CronDateTime, CronError, Resolution, Weekday};
use jiff::{SignedDuration, civil::DateTime};
use troupe_protocol::{Refusal, RefusalKind, limits::NAME_CHARS, timers::Zone};

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
/// No zone is this far from UTC.
const DAY: i64 = 86_400;

#[derive(Clone)]
pub(super) struct Local<'a> {
    zone: &'a Zone,
    /// Seconds since the Unix epoch.
    pub(super) second: i64,
    shown: DateTime,
}

impl<'a> Local<'a> {
    pub(super) fn new(zone: &'a Zone, second: i64) -> Option<Self> {
        let shifted = second.checked_add(offset_at(zone, second))?;
        Some(Self { zone, second, shown: EPOCH.checked_add(SignedDuration::from_secs(shifted)).ok()? })
    }
}

pub(super) fn check(zone: &Zone, most_changes: usize) -> Result<(), Refusal> {
    let mut offsets = zone.changes.iter().map(|change| change.1).chain([zone.offset]);
    let is_sound = zone.name.chars().count() <= NAME_CHARS
        && zone.changes.len() <= most_changes
        && zone.changes.is_sorted()
        && offsets.all(|offset| i64::from(offset).abs() < DAY);
    is_sound
        .then_some(())
        .ok_or_else(|| RefusalKind::Usage.because("the time zone's rules are not usable. Check TZ."))
}

/// The Unix time of a local time. If a clock change repeats it, this is the first occurrence after `now`. If a
/// clock change skips it, this is the moment of the change.
pub(super) fn next_unix_time(zone: &Zone, shown: DateTime, now: i64) -> i64 {
    match unix_times(zone, shown)[..] {
        [first, ..] if first > now => first,
        [.., last] => last,
        [] => {
            let shifted = shown.duration_since(EPOCH).as_secs();
            let skip =
                zone.changes.iter().find(|(at, offset)| at.saturating_add(i64::from(*offset)) > shifted);
            skip.map_or(shifted, |(at, _)| (*at).clamp(shifted - DAY, shifted + DAY))
        }
    }
}

/// The Unix times, in order, that have this local time: none, one or two.
fn unix_times(zone: &Zone, shown: DateTime) -> Vec<i64> {
    let shifted = shown.duration_since(EPOCH).as_secs();
    let mut seconds = [shifted - DAY, shifted + DAY].map(|near| shifted - offset_at(zone, near)).to_vec();
    seconds.retain(|&second| second + offset_at(zone, second) == shifted);
    seconds.dedup();
    seconds
}

fn offset_at(zone: &Zone, second: i64) -> i64 {
    let past = &zone.changes[..zone.changes.partition_point(|(at, _)| *at <= second)];
    past.last().map_or(zone.offset, |(_, offset)| *offset).into()
}

impl CronDateTime for Local<'_> {
    fn to_civil(&self) -> CivilDateTime {
        let shown = self.shown;
        let [month, day, hour, minute, second] =
            [shown.month(), shown.day(), shown.hour(), shown.minute(), shown.second()]
                .map(|part| part as u32);
        CivilDateTime::new(
            croner::CivilDate::from_parts_unchecked(shown.year().into(), month, day),
            croner::CivilTime::from_parts_unchecked(hour, minute, second),
        )
    }

    fn civil_weekday(&self) -> Weekday {
        Weekday::from_days_from_sunday(self.shown.weekday().to_sunday_zero_offset() as u32)
    }

    fn resolve_civil(&self, civil: CivilDateTime) -> Result<Resolution<Self>, CronError> {
        let year = i16::try_from(civil.year()).map_err(|_| CronError::InvalidTime)?;
        let [month, day, hour, minute, second] =
            [civil.month(), civil.day(), civil.hour(), civil.minute(), civil.second()].map(|part| part as i8);
        let shown =
            DateTime::new(year, month, day, hour, minute, second, 0).map_err(|_| CronError::InvalidTime)?;
        let at = |second| Self { zone: self.zone, second, shown };
        Ok(match unix_times(self.zone, shown)[..] {
            [] => Resolution::Gap,
            [only] => Resolution::Single(at(only)),
            [first, .., last] => Resolution::Ambiguous(at(first), at(last)),
        })
    }

    fn checked_add_seconds(&self, seconds: i64) -> Option<Self> {
        Self::new(self.zone, self.second.checked_add(seconds)?)
    }

    fn cmp_instant(&self, other: &Self) -> Ordering {
        self.second.cmp(&other.second)
    }
}
