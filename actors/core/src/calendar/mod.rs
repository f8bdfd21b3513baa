//! When timers come due: reading what the user wrote, and finding the next time.

mod local;
#[cfg(test)]
mod tests;

use croner::{
    Cron,
    errors::CronError,
    parser::{CronParser, FixedTimeRule, Seconds, Year},
};
use jiff::{Span, SpanRelativeTo, civil::DateTime};
use serde::{Deserialize, Serialize};
use troupe_protocol::{Refusal, RefusalKind, Timestamp, timers::Zone};

use self::local::Local;
use crate::text::headline;

const SHORTEST_MILLIS: u64 = 1_000;
const LONGEST_DAYS: u64 = 366;
const WHEN_BYTES: usize = 512;
const ZONE_CHANGES: usize = 256;
/// Missed cron ticks are counted only up to this, since each one takes a search.
const MOST_COUNTED: u64 = 10_000;
/// If the clock goes back by less than this, a cron timer keeps its due time, so nothing fires twice. After a
/// larger step the old time is taken to be wrong, and the due time is computed again.
const CRON_CLOCK_TOLERANCE_MILLIS: u64 = 3 * 3_600_000;
const FORMS: &str = "Give `in 30m`, `every 10m`, a date and time such as `2031-05-17 09:30`, or five fields of cron such as `0 9 * * 1-5`, in quotes.";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum When {
    At { time: Timestamp },
    In { millis: u64 },
    Every { millis: u64 },
    Cron { line: String, zone: Zone },
}

impl When {
    /// Refuses a time that would never come.
    pub fn parse(text: &str, zone: &Zone, now: Timestamp) -> Result<Self, Refusal> {
        let text = normalize(text)?;
        local::check(zone, ZONE_CHANGES)?;
        let (first, rest) = text.split_once(' ').unwrap_or((&text, ""));
        let when = match first.to_lowercase().as_str() {
            "in" => Self::In { millis: length(rest)? },
            "every" => Self::Every { millis: length(rest)? },
            "at" => Self::At { time: moment(rest, zone, now)? },
            _ if text.starts_with('@') || (text.split(' ').count() > 2 && !text.contains(':')) => {
                cron(&text).map_err(|error| {
                    usage(&text, &format!("is not a cron line ({}). Its five fields are minute, hour, day, month and weekday, as in `0 9 * * 1-5`.", error.to_string().trim_end_matches('.')))
                })?;
                Self::Cron { line: text.clone(), zone: zone.clone() }
            }
            _ => Self::At { time: moment(&text, zone, now)? },
        };
        match (&when, when.first(now)) {
            (_, Some(due)) if due > now => Ok(when),
            (Self::Cron { .. }, _) => Err(usage(&text, "matches no day. Check its day and month.")),
            _ => Err(usage(&text, "is in the past. Give a later time, or a delay such as `in 30m`.")),
        }
    }

    /// Parses a heartbeat's interval: `10m` or `every 10m`.
    pub fn interval(text: &str) -> Result<Self, Refusal> {
        let text = normalize(text)?.to_lowercase();
        Ok(Self::Every { millis: length(text.strip_prefix("every ").unwrap_or(&text))? })
    }

    /// When it comes due, if it starts now.
    pub fn first(&self, now: Timestamp) -> Option<Timestamp> {
        match self {
            Self::At { time } => Some(*time),
            Self::In { millis } | Self::Every { millis } => Some(now.plus_millis(*millis)),
            Self::Cron { line, zone } => following(&cron(line).ok()?, zone, now),
        }
    }

    /// For a `due` that has passed: how many ticks lie from it up to `now`, and the first one after.
    pub fn catch_up(&self, due: Timestamp, now: Timestamp) -> (u64, Option<Timestamp>) {
        match self {
            Self::At { .. } | Self::In { .. } => (1, None),
            Self::Every { millis } => {
                let ticks = now.millis_since(due) / millis.max(&1) + 1;
                (ticks, Some(due.plus_millis(ticks.saturating_mul(*millis))))
            }
            Self::Cron { line, zone } => {
                let Ok(cron) = cron(line) else { return (1, None) };
                let times = std::iter::successors(Some(due), |&time| following(&cron, zone, time));
                let ticks = times.take_while(|&time| time <= now).take(MOST_COUNTED as usize + 1).count();
                (ticks as u64, following(&cron, zone, now))
            }
        }
    }

    /// How far the clock may go back before the next time is worked out again.
    pub(crate) fn clock_tolerance_millis(&self) -> u64 {
        match self {
            Self::At { .. } => u64::MAX,
            Self::In { .. } | Self::Every { .. } => SHORTEST_MILLIS,
            Self::Cron { .. } => CRON_CLOCK_TOLERANCE_MILLIS,
        }
    }
}

/// Checks the text, and collapses white space.
pub(crate) fn normalize(text: &str) -> Result<String, Refusal> {
    if text.len() > WHEN_BYTES {
        return Err(usage(text, &format!("is longer than {WHEN_BYTES} bytes. {FORMS}")));
    }
    // The parsers below would copy a control character into their error messages.
    if text.contains(|c: char| c.is_control() && !c.is_whitespace()) {
        return Err(usage(text, &format!("holds a control character. {FORMS}")));
    }
    Ok(text.trim_start_matches('\u{feff}').split_whitespace().collect::<Vec<_>>().join(" "))
}

fn length(text: &str) -> Result<u64, Refusal> {
    let lower = text.to_lowercase();
    // As in `every hour`.
    let counted = if lower.starts_with(char::is_alphabetic) { format!("1 {lower}") } else { lower };
    let parsed =
        counted.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let Ok(duration) = parsed else {
        let fault = "is not an interval. Give a number and a unit (s, m, h, d or w), such as `30s`, `10m` or `1h30m`.";
        return Err(usage(text, fault));
    };
    let millis = u64::try_from(duration.as_millis()).ok();
    millis.filter(|millis| (SHORTEST_MILLIS..=LONGEST_DAYS * 86_400_000).contains(millis)).ok_or_else(|| {
        usage(
            text,
            &format!("is out of range. An interval is at least 1 second and at most {LONGEST_DAYS} days."),
        )
    })
}

fn moment(text: &str, zone: &Zone, now: Timestamp) -> Result<Timestamp, Refusal> {
    let millis = match (text.parse::<jiff::Timestamp>(), text.parse::<DateTime>()) {
        (Ok(exact), _) => exact.as_millisecond(),
        // jiff would take a bare date for midnight, and pass over a zone's name in brackets.
        (_, Ok(civil)) if text.contains(':') && !text.contains('[') => {
            local::next_unix_time(zone, civil, seconds(now)) * 1_000
        }
        _ => return Err(usage(text, &format!("is not a time. {FORMS}"))),
    };
    Ok(Timestamp(u64::try_from(millis).unwrap_or(0)))
}

fn cron(line: &str) -> Result<Cron, CronError> {
    let five_fields = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed);
    five_fields.sloppy_ranges(true).fixed_time_rule(FixedTimeRule::NoWildcard).build().parse(line)
}

fn following(cron: &Cron, zone: &Zone, after: Timestamp) -> Option<Timestamp> {
    let next = cron.find_next_occurrence(&Local::new(zone, seconds(after))?, false).ok()?;
    Some(Timestamp(u64::try_from(next.second).ok()? * 1_000))
}

fn seconds(time: Timestamp) -> i64 {
    (time.0 / 1_000) as i64
}

fn usage(text: &str, fault: &str) -> Refusal {
    RefusalKind::Usage.because(format!("{:?} {fault}", headline(text)))
}
