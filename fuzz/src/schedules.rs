//! Schedules. An input is a schedule's text, and then a line of numbers: the second at which it is read, how
//! many seconds late it fires, the zone's offset, and the second and new offset of each change.
//!
//! Its next time is always in the future, so a timer never fires in a loop, and it survives being stored.

use troupe_core::When;
use troupe_protocol::{Timestamp, timers::Zone};

use crate::{Target, assert_showable};

pub const SCHEDULES: Target = Target { check, seeds, memory: 1 << 20 };

/// The year 2096.
const LATEST_SECOND: u64 = 4_000_000_000;
/// Each missed tick takes a search.
const MOST_SECONDS_LATE: u64 = 20_000;

fn seeds() -> Vec<Vec<u8>> {
    // UTC, the minutes before a skipped hour, those in a repeated one, and the eve of a skipped day.
    let settings = [
        "1900000000 90 0",
        "1901148600 7200 0 1901149200 3600 1919293200 0",
        "1919293500 4000 0 1901149200 3600 1919293200 0",
        "1325235600 9000 -36000 1325239200 50400",
    ];
    let texts = include_str!("../seeds/schedules.txt").lines();
    texts.flat_map(|text| settings.map(|numbers| format!("{text}\n{numbers}").into())).collect()
}

fn check(input: &[u8]) -> bool {
    let input = String::from_utf8_lossy(input);
    let (text, numbers) = input.rsplit_once('\n').unwrap_or((&input, ""));
    let mut numbers = numbers.split(' ').map(|number| number.parse::<i64>().unwrap_or(0));
    let [second, late, offset] = [(); 3].map(|()| numbers.next().unwrap_or(0));
    let changes = std::iter::from_fn(|| Some((numbers.next()?, numbers.next()? as i32))).collect();
    let zone = Zone { name: "Seed".to_owned(), offset: offset as i32, changes };
    let now = Timestamp(second.unsigned_abs() % LATEST_SECOND * 1_000 + 250);
    let late = late.unsigned_abs() % MOST_SECONDS_LATE * 1_000;

    let is_taken = |parsed: Result<When, _>| match parsed {
        Ok(when) => {
            check_times(&when, now, late);
            true
        }
        Err(troupe_protocol::Refusal { message, .. }) => {
            assert_showable(&message);
            false
        }
    };
    is_taken(When::parse(text, &zone, now)) | is_taken(When::interval(text))
}

fn check_times(when: &When, now: Timestamp, late: u64) {
    assert_eq!(&serde_json::from_str::<When>(&serde_json::to_string(when).unwrap()).unwrap(), when);
    let due = when.first(now).unwrap();
    assert!(due > now, "{due:?}");
    for woken in [due, due.plus_millis(late)] {
        let (ticks, next) = when.catch_up(due, woken);
        assert!((1..=woken.millis_since(due) / 1_000 + 1).contains(&ticks), "{ticks} ticks at {woken:?}");
        assert!(next.is_none_or(|next| next > woken), "{next:?} follows {woken:?}");
    }
}
