use jiff::tz::TimeZone;

use super::*;

const BERLIN: &str = "CET-1CEST,M3.5.0,M10.5.0/3";
/// Zones whose clocks change in the southern summer, by half an hour, and at midnight.
const ODD_ZONES: [&str; 3] =
    ["NZST-12NZDT,M9.5.0,M4.1.0/3", "<+1030>-10:30<+11>-11,M10.1.0,M4.1.0", "CST5CDT,M3.2.0/0,M11.1.0/1"];

fn time(text: &str) -> Timestamp {
    Timestamp(text.parse::<jiff::Timestamp>().unwrap().as_millisecond() as u64)
}

fn zone(rule: &str) -> Zone {
    let (rules, from) = (TimeZone::posix(rule).unwrap(), "2030-01-01T00:00Z".parse().unwrap());
    let changes = rules.following(from).take(20);
    let changes = changes.map(|change| (change.timestamp().as_second(), change.offset().seconds())).collect();
    Zone { name: "test".into(), offset: rules.to_offset(from).seconds(), changes }
}

#[track_caller]
fn check(text: &str, now: &str, expected: &[&str]) {
    let when = When::parse(text, &zone(BERLIN), time(now)).unwrap();
    let times = std::iter::successors(when.first(time(now)), |&due| when.catch_up(due, due).1);
    let expected: Vec<_> = expected.iter().map(|text| time(text)).collect();
    assert_eq!(times.take(expected.len().max(2)).collect::<Vec<_>>(), expected, "{text}");
}

#[test]
fn an_error_passes_no_control_character_on() {
    let refusal = When::parse("0 9 * * \u{1b}[2J", &zone(BERLIN), Timestamp(0)).unwrap_err();
    assert!(
        refusal.message.contains("control character") && !refusal.message.contains('\u{1b}'),
        "{refusal}"
    );
}

#[test]
fn every_form_is_read() {
    let now = "2030-01-10T12:00Z";
    check("in 30m", now, &["2030-01-10T12:30Z"]);
    check("\u{feff} IN  1 Hour 30 minutes\r\n", now, &["2030-01-10T13:30Z"]);
    check("in 1.5h", now, &["2030-01-10T13:30Z"]);
    check("every 1s", now, &["2030-01-10T12:00:01Z", "2030-01-10T12:00:02Z"]);
    check("every day", now, &["2030-01-11T12:00Z", "2030-01-12T12:00Z"]);
    check("every 2w", now, &["2030-01-24T12:00Z", "2030-02-07T12:00Z"]);
    check("2030-07-01 09:30", now, &["2030-07-01T07:30Z"]);
    check("at 2030-02-01T09:30:15", now, &["2030-02-01T08:30:15Z"]);
    check("2030-02-01T09:30-05:00", now, &["2030-02-01T14:30Z"]);
    check("0 9 * * mon-fri", now, &["2030-01-11T08:00Z", "2030-01-14T08:00Z"]);
    check("0 0 29 2 *", now, &["2032-02-28T23:00Z", "2036-02-28T23:00Z"]);
    check("0 0 12 * 7", now, &["2030-01-11T23:00Z", "2030-01-12T23:00Z"]);
    check("@daily", now, &["2030-01-10T23:00Z", "2030-01-11T23:00Z"]);
}

#[test]
fn what_would_never_fire_is_refused_with_its_cause() {
    let cases: [(&str, &[&str]); 6] = [
        (
            "not an interval",
            &["every", "every 10", "in soon", "every 1mo", "in 99999999999999999999s", "in 五分"],
        ),
        ("out of range", &["every 0s", "in -5m", "every 999ms", "every 367d", "in 5m ago"]),
        ("not a cron line", &["* * * *", "* * * * * *", "61 * * * *", "*/0 * * * *", "a b c d e", "@reboot"]),
        ("matches no day", &["0 0 30 2 *"]),
        ("in the past", &["2030-01-10 13:00", "1960-01-01T00:00Z"]),
        ("not a time", &["", "tomorrow", "2031-02-30 10:00", "2031-01-01", "2031-01-01T10:00[Asia/Tokyo]"]),
    ];
    for (cause, texts) in cases {
        for text in texts {
            let refusal = When::parse(text, &zone(BERLIN), time("2030-01-10T12:00Z")).unwrap_err();
            assert!(
                refusal.kind == RefusalKind::Usage && refusal.message.contains(cause),
                "{text}: {refusal}"
            );
        }
    }
}

#[test]
fn a_skipped_time_fires_as_the_clocks_skip() {
    let now = "2030-03-30T23:45Z";
    check("30 2 * * *", now, &["2030-03-31T01:00Z", "2030-04-01T00:30Z"]);
    check("30 2,14 * * *", now, &["2030-03-31T01:00Z", "2030-03-31T12:30Z"]);
    check("30 * * * *", now, &["2030-03-31T00:30Z", "2030-03-31T01:30Z"]);
    check("2030-03-31 02:30", now, &["2030-03-31T01:00Z"]);
}

#[test]
fn a_repeated_time_fires_once_and_an_hourly_line_every_hour() {
    let now = "2030-10-26T23:45Z";
    check("30 2 * * *", now, &["2030-10-27T00:30Z", "2030-10-28T01:30Z"]);
    check("30 * * * *", now, &["2030-10-27T00:30Z", "2030-10-27T01:30Z", "2030-10-27T02:30Z"]);
    check("2030-10-27 02:30", now, &["2030-10-27T00:30Z"]);
    check("2030-10-27 02:30", "2030-10-27T01:10Z", &["2030-10-27T01:30Z"]);
}

#[test]
fn a_daily_line_fires_once_each_day_of_a_year_in_any_zone() {
    let mut random = fastrand::Rng::with_seed(1);
    for rule in ODD_ZONES.into_iter().chain([BERLIN]) {
        let (rules, now) = (TimeZone::posix(rule).unwrap(), time("2030-01-10T12:00Z"));
        for hour in [0, 1, 2, 3, 23] {
            let minute = random.i8(0..60);
            let when = When::parse(&format!("{minute} {hour} * * *"), &zone(rule), now).unwrap();
            let first = when.first(now).unwrap();
            let instant = |due: Timestamp| jiff::Timestamp::from_millisecond(due.0 as i64).unwrap();
            let (mut due, mut day) = (first, rules.to_datetime(instant(first)).date());
            for ticks in 1..=365 {
                let wanted = rules.to_ambiguous_timestamp(day.at(hour, minute, 0, 0));
                let expected = match wanted.offset() {
                    jiff::tz::AmbiguousOffset::Gap { .. } => {
                        rules.following(wanted.earlier().unwrap()).next().unwrap().timestamp()
                    }
                    _ => wanted.earlier().unwrap(),
                };
                assert_eq!(instant(due), expected, "{hour}:{minute} in {rule}");
                if ticks == 365 {
                    assert_eq!(when.catch_up(first, due).0, ticks);
                }
                let late = due.plus_millis(random.u64(..7_200_000));
                (due, day) = (when.catch_up(due, late).1.unwrap(), day.tomorrow().unwrap());
            }
        }
    }
}

#[test]
fn any_text_is_refused_or_comes_due_later() {
    let words = [
        "in",
        "every",
        "at",
        "*",
        "*/7",
        "5",
        "1-3",
        "9m",
        "-1",
        "L",
        "1#2",
        "2031-01-01",
        "10:00",
        "界",
        ",",
    ];
    let (mut random, zone, now) = (fastrand::Rng::with_seed(2), zone(BERLIN), time("2030-01-10T12:00Z"));
    for _ in 0..5_000 {
        let text: Vec<_> = (0..random.usize(..7)).map(|_| random.choice(words).unwrap()).collect();
        if let Ok(when) = When::parse(&text.join(" "), &zone, now) {
            assert!(when.first(now).unwrap() > now, "{text:?}");
        }
    }
}
