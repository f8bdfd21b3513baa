//! Heartbeats and schedules: single rules, and a week of them with crashes.

use std::collections::BTreeMap;

use troupe_core::{Event, Input};
use troupe_protocol::{
    CommandId, Refusal, RefusalKind, Timestamp,
    budget::Meter,
    mail::{Control, Mode, Sender},
    timers::{Alarm, NewSchedule, TimerChange, TimerInfo, TimerKind, TimerStatus, Zone},
};

use super::scene::{ROOT, Scene, USER_OUTBOX};
use crate::fixtures::{START, replay, through_json};

const SECOND: u64 = 1_000;
const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;
const OWN: TimerKind = TimerKind::AgentHeartbeat;

fn idle() -> Scene {
    let mut scene = Scene::new();
    scene.answer(ROOT, "ready");
    scene.news(ROOT);
    scene
}

fn heartbeat(scene: &mut Scene, kind: TimerKind, interval: &str, mode: Mode) -> String {
    scene.act(ROOT, |step| step.add_heartbeat(kind, interval, "look".into(), None, mode)).unwrap().id
}

fn schedule(scene: &mut Scene, command: u64, when: &str, zone: &Zone) -> Result<TimerInfo, Refusal> {
    let new =
        NewSchedule { when: when.into(), zone: zone.clone(), prompt: "do".into(), mode: Mode::FollowUp };
    scene.act(ROOT, |step| step.add_schedule(CommandId(command), new))
}

fn alarm(scene: &Scene) -> Option<Alarm> {
    scene.agent(ROOT).summary().unwrap().timers.alarm
}

/// As the node does, it disturbs the agent only if the alarm in its row rings.
fn set_clock(scene: &mut Scene, now: Timestamp) {
    scene.now = now;
    if alarm(scene).is_some_and(|alarm| alarm.rings(now)) {
        scene.input(ROOT, Input::Tick);
    }
}

fn pass(scene: &mut Scene, millis: u64) {
    set_clock(scene, scene.now.plus_millis(millis));
}

#[test]
fn a_future_timer_leaves_an_agent_settled_and_free_to_sleep() {
    let mut scene = idle();
    heartbeat(&mut scene, TimerKind::UserHeartbeat, "10m", Mode::Steer);
    assert!(scene.is_settled(ROOT) && !scene.agent(ROOT).is_busy());
    pass(&mut scene, 10 * MINUTE - 1);
    scene.check(ROOT, &[]);
    pass(&mut scene, 1);
    scene.check(ROOT, &["[tick from user's heartbeat 00000000-t1] look"]);
}

#[test]
fn ticks_wait_as_one_in_either_mode_and_make_no_records_meanwhile() {
    let mut scene = Scene::new();
    heartbeat(&mut scene, OWN, "1s", Mode::Steer);
    heartbeat(&mut scene, OWN, "every 2s", Mode::FollowUp);
    scene.call(ROOT, &["slow"]);
    pass(&mut scene, 2 * SECOND);
    let version = scene.agent(ROOT).version();
    for _ in 0..8 {
        pass(&mut scene, SECOND);
        scene.input(ROOT, Input::Tick);
    }
    assert_eq!(scene.agent(ROOT).version(), version);
    scene.finish_cell(ROOT, "done");
    scene.check(ROOT, &["> slow", "= done", "[tick from own heartbeat 00000000-t1, 9 missed] look"]);
    scene.answer(ROOT, "ok");
    scene.check(ROOT, &["> ok", "[tick from own heartbeat 00000000-t2, 4 missed] look"]);
}

#[test]
fn pausing_deleting_and_cancelling_withdraw_a_waiting_tick() {
    let mut scene = Scene::new();
    let [paused, deleted] = [(); 2].map(|()| heartbeat(&mut scene, OWN, "1s", Mode::Steer));
    let once = schedule(&mut scene, 1, "in 1s", &Zone::default()).unwrap().id;
    pass(&mut scene, SECOND);
    assert_eq!(scene.agent(ROOT).summary().unwrap().waiting, 3);
    let change = |paused| TimerChange { paused: Some(paused), ..TimerChange::default() };
    scene.act(ROOT, |step| step.change_timer(OWN, &paused, change(true))).unwrap();
    scene.act(ROOT, |step| step.cancel_timer(Some(OWN), &deleted)).unwrap();
    scene.act(ROOT, |step| step.cancel_timer(None, &once)).unwrap();
    scene.answer(ROOT, "ok");
    pass(&mut scene, DAY);
    scene.check(ROOT, &["> ok"]);

    scene.act(ROOT, |step| step.change_timer(OWN, &deleted, change(false))).unwrap_err();
    scene.act(ROOT, |step| step.change_timer(OWN, &paused, change(false))).unwrap();
    pass(&mut scene, SECOND);
    scene.check(ROOT, &["[tick from own heartbeat 00000000-t1] look"]);
}

#[test]
fn a_command_sent_again_adds_one_schedule_and_the_number_is_limited() {
    let mut scene = idle();
    let first = schedule(&mut scene, 1, "in 1h", &Zone::default()).unwrap();
    assert_eq!(schedule(&mut scene, 1, "in 1h", &Zone::default()).unwrap(), first);
    for command in 2..=100 {
        schedule(&mut scene, command, "in 1h", &Zone::default()).unwrap();
    }
    assert_eq!(schedule(&mut scene, 101, "in 1h", &Zone::default()).unwrap_err().kind, RefusalKind::Limit);
    pass(&mut scene, DAY);
    assert_eq!((scene.news(ROOT).len(), scene.agent(ROOT).timers().count()), (100, 20));
}

#[test]
fn a_stop_cancels_timers_for_good() {
    let mut scene = Scene::new();
    heartbeat(&mut scene, OWN, "1s", Mode::Steer);
    pass(&mut scene, SECOND);
    scene.control(ROOT, Control::Stop);
    schedule(&mut scene, 1, "in 1s", &Zone::default()).unwrap_err();
    scene.send(USER_OUTBOX, ROOT, "go on");
    let news = scene.news(ROOT).join("\n");
    assert!(news.contains("cancelled all your heartbeats") && !news.contains("[tick"), "{news}");
    assert_eq!(alarm(&scene), None);
    assert!(scene.agent(ROOT).timers().all(|timer| timer.status == TimerStatus::Cancelled));
}

#[test]
fn a_clock_set_back_neither_silences_an_interval_nor_repeats_a_time_of_day() {
    let mut scene = idle();
    // It is 08:00.
    schedule(&mut scene, 1, "0 9 * * *", &Zone::default()).unwrap();
    pass(&mut scene, HOUR);
    scene.answer(ROOT, "ok");
    scene.check(ROOT, &["[tick from user's schedule 00000000-t1] do", "> ok"]);
    heartbeat(&mut scene, OWN, "90m", Mode::Steer);
    set_clock(&mut scene, START);
    pass(&mut scene, HOUR);
    scene.check(ROOT, &[]);
    pass(&mut scene, 30 * MINUTE);
    scene.check(ROOT, &["[tick from own heartbeat 00000000-t2] look"]);
}

#[test]
fn a_clock_that_was_a_year_ahead_leaves_no_schedule_stranded() {
    let mut scene = idle();
    schedule(&mut scene, 1, "0 9 * * *", &Zone::default()).unwrap();
    pass(&mut scene, 365 * DAY);
    scene.answer(ROOT, "ok");
    scene.check(ROOT, &["[tick from user's schedule 00000000-t1, 364 missed] do", "> ok"]);
    set_clock(&mut scene, START);
    assert_eq!(alarm(&scene).unwrap().due, START.plus_millis(HOUR));
}

#[test]
fn a_week_with_random_crashes_drops_and_doubles_no_tick() {
    (0..8).for_each(week);
}

fn week(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut scene = idle();
    scene.limits.context_window = None;
    // The week starts at 08:00 UTC. The clocks skip 02:30 on its second night, and repeat it on its fifth.
    let night = |number: u64| START.0 + number * DAY - 8 * HOUR;
    let changes =
        vec![((night(2) + 2 * HOUR) as i64 / 1_000, 3_600), ((night(5) + 2 * HOUR) as i64 / 1_000, 0)];
    let zone = Zone { name: "test".into(), offset: 0, changes };
    let half_past_two = [150, 120, 90, 90, 90, 150, 150].into_iter().zip(1..);
    let every =
        |millis: u64| (1..=9 * DAY / millis).map(|count| START.0 + count * millis).collect::<Vec<_>>();

    let mut due = BTreeMap::new();
    due.insert(heartbeat(&mut scene, TimerKind::UserHeartbeat, "47m", Mode::Steer), every(47 * MINUTE));
    due.insert(heartbeat(&mut scene, OWN, "13m 7s", Mode::FollowUp), every(13 * MINUTE + 7 * SECOND));
    let schedules = [
        ("0 * * * *", every(HOUR)),
        ("30 2 * * *", half_past_two.map(|(minutes, number)| night(number) + minutes * MINUTE).collect()),
        ("in 50h", vec![START.0 + 50 * HOUR]),
        ("2027-01-21 12:00", vec![night(6) + 12 * HOUR]),
    ];
    for (command, (when, times)) in (1..).zip(schedules) {
        due.insert(schedule(&mut scene, command, when, &zone).unwrap().id, times);
    }

    let (mut crashes, end) = (0, START.plus_millis(7 * DAY));
    while scene.now < end {
        let committed = scene.member(ROOT).journal.len();
        let later = scene.now.plus_millis(random.u64(..20 * MINUTE));
        match random.u8(..4) {
            0 if scene.member(ROOT).request.is_some() => scene.call(ROOT, &["work"]),
            _ if scene.member(ROOT).request.is_some() && random.bool() => scene.answer(ROOT, "ok"),
            _ if scene.member(ROOT).cell.is_some() && random.bool() => scene.finish_cell(ROOT, "done"),
            _ => {
                let on_the_dot = alarm(&scene).map(|alarm| alarm.due).filter(|_| random.bool());
                let now = on_the_dot.map_or(later, |due| due.clamp(scene.now, later));
                set_clock(&mut scene, now.min(end));
            }
        }
        if random.u8(..25) == 0 {
            crashes += 1;
            let member = scene.member(ROOT);
            if random.bool() {
                member.journal.truncate(committed);
                member.agent = replay(ROOT, &member.journal);
            } else {
                assert_eq!(replay(ROOT, &member.journal), member.agent, "seed {seed}");
                member.agent = through_json(&member.agent);
            }
            (member.request, member.cell) = (None, None);
            let outage = if random.u8(..8) == 0 { random.u64(..9 * HOUR) } else { random.u64(..MINUTE) };
            scene.now = scene.now.plus_millis(outage).min(end);
            scene.input(ROOT, Input::Recovered { running: Vec::new(), finished: Vec::new(), adopted: None });
        }
    }
    set_clock(&mut scene, end);
    while !scene.is_settled(ROOT) {
        match scene.member(ROOT).cell {
            Some(_) => scene.finish_cell(ROOT, "done"),
            None => scene.answer(ROOT, "ok"),
        }
    }

    // Each tick that is heard accounts for exactly the times that have passed since the one before.
    let passed = |id: &str, now: Timestamp| due[id].iter().filter(|&&time| time <= now.0).count() as u64;
    let mut heard: BTreeMap<String, u64> = BTreeMap::new();
    for (at, event) in &scene.member(ROOT).journal {
        if let Event::Heard { letter, .. } = event
            && let Sender::Timer(tick) = &letter.from
        {
            let total = heard.entry(tick.id.clone()).or_default();
            *total += 1 + tick.missed;
            assert_eq!((*total, letter.hops), (passed(&tick.id, *at), 0), "seed {seed}: {tick:?} at {at:?}");
        }
    }
    assert_eq!(heard, due.keys().map(|id| (id.clone(), passed(id, end))).collect(), "seed {seed}");
    assert!(crashes > 20, "seed {seed} crashed only {crashes} times");
}

#[test]
fn ticks_wait_while_a_budget_above_is_used_up_and_then_merge() {
    for raised in [Some(1_000_000), None] {
        let (mut scene, child) = Scene::with_child("watcher");
        let family = [ROOT, child];
        for id in family {
            scene.act(id, |step| step.add_heartbeat(OWN, "1m", "look".into(), None, Mode::Steer)).unwrap();
        }
        scene.answer(child, "watching");
        while scene.member(ROOT).request.is_some() {
            scene.answer(ROOT, "ready");
        }
        scene.act(ROOT, |step| step.set_budget(Meter::Tokens, Some(1))).unwrap();
        let tick = |scene: &mut Scene| {
            scene.now = scene.now.plus_millis(MINUTE);
            family.into_iter().for_each(|id| scene.input(id, Input::Tick));
            family.map(|id| scene.member(id).journal.len())
        };
        let records = tick(&mut scene);
        (0..10).for_each(|_| assert_eq!(tick(&mut scene), records));

        scene.act(ROOT, |step| step.set_budget(Meter::Tokens, raised)).unwrap();
        for id in family {
            assert!(scene.member(id).request.is_some());
            assert_eq!(scene.news(id).concat().matches("missed").count(), 1);
        }
    }
}
