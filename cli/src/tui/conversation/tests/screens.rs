use ratatui::style::Color;
use troupe_protocol::{
    agent::Outcome,
    compaction::Compacted,
    timers::{Tick, TimerKind},
};

use super::*;

const MARKDOWN: &str = "## Plan\n\nRead **all** of `main.rs` and [the guide](https://example.com/guide), then:\n\n\
    1. first\n   - nested, and long enough that it has to wrap at sixty columns\n2. [x] second\n\n> quoted\n\n\
    | name | count |\n|---|--:|\n| 世界 | 7 |\n\n```python\ndef f():\n\treturn 'a'\n```\n";
const DIFF: &str = "edited\n--- a.py\n+++ a.py\n@@ -1,2 +1,2 @@\n keep\n-old\n+new\n- a list\n";

#[test]
fn markdown_reads_well_with_and_without_colour() {
    let mut pane = Pane::new(60, 24);
    pane.push([answer(MARKDOWN)]);
    assert_eq!(pane.cell_at("def").fg, pane.theme.keyword.fg.unwrap());
    pane.theme = Theme::new(false);
    assert!(pane.draw().content.iter().all(|cell| (cell.fg, cell.bg) == (Color::Reset, Color::Reset)));
    pane.shows(
        "
 ● ## Plan

   Read all of `main.rs` and the guide
   (https://example.com/guide), then:

   1. first
      - nested, and long enough that it has to wrap at sixty
        columns
   2. [x] second

   ▎ quoted

   name │ count
   ─────┼──────
   世界 │     7

   │ def f():
   │     return 'a'",
    );
}

#[test]
fn each_kind_of_block_has_its_own_mark() {
    let mut pane = Pane::new(60, 30);
    let tick = Tick { id: "t1".into(), timer: TimerKind::Schedule, label: None, missed: 0 };
    let compacted = Compacted {
        summary: "So far.".into(),
        fallback: None,
        tokens_before: 9_000,
        tokens_after: 900,
        warning: None,
    };
    pane.push([
        heard(Sender::User, LetterKind::Task, "Mend it"),
        reply("**Looking** first\n\nMore.", "On it.", &[("a", "import os\nos.stat('x')")]),
        result("a", CellStatus::Error, "Traceback\nOSError: no x\n"),
        heard(Sender::Troupe, LetterKind::Mail, "Hello"),
        heard(Sender::Troupe, LetterKind::Notice, "A child ended"),
        heard(Sender::Timer(tick), LetterKind::Tick, "Check"),
        Item::Compacted(compacted),
        Item::TurnEnded { outcome: Outcome::Failed { reason: "No key".into() } },
    ]);
    pane.conversation.notice("Copied");
    pane.conversation.error("No such command");
    pane.shows(
        "
 ❯ Mend it

 ∴ thought: Looking first

 ● On it.

 ▸ ✗ os.stat('x') …  failed · 1.2s · 2 lines
   └ OSError: no x

 ◆ mail from troupe
 ┃ Hello

 ◇ notice from troupe
 ┃ A child ended

 ◷ tick from user's schedule t1
 ┃ Check

 ≡ compacted from 9.0k to 900 tokens

 ✗ turn failed after 7.0s
   No key

 · Copied

 ! No such command",
    );
}

#[test]
fn a_running_cell_shows_its_clock_and_last_lines() {
    let mut pane = Pane::new(60, 12);
    pane.push([reply("", "", &[("a", "build()"), ("b", "test()")])]);
    for text in ["1\n2\n3\n4\n5\r", "\n10%\r", "55%", "\r90%\r"] {
        pane.conversation.delta(Delta::Output(text.into()));
    }
    pane.draw();
    pane.seq += 65;
    pane.shows(
        "
 ▸ ◌ build()  running 1m 5s
   └ 2
     3
     4
     5
     90%

 ▸ ○ test()  waiting",
    );
    pane.push([result("a", CellStatus::Ok, "10%\r100%\n")]);
    pane.shows(" ▸ ✓ build()  1.2s · 1 line\n\n ▸ ◌ test()  running 0s");
    pane.push([Item::TurnEnded { outcome: Outcome::Stopped }]);
    pane.conversation.toggle_details();
    pane.shows(
        "
 ▾ ✓ build()  1.2s · 1 line
   │ build()
   └ 100%

 ▾ ? test()  no result
   │ test()

 ■ stopped",
    );
}

#[test]
fn a_diff_and_a_users_output_show_without_expanding() {
    let mut pane = Pane::new(60, 14);
    pane.push([reply("", "", &[("a", "edit()")]), result("a", CellStatus::Ok, DIFF)]);
    pane.push([Item::Exec { code: "2 + 2".into() }, result("exec-2", CellStatus::Ok, "4")]);
    pane.shows(
        "
 ▸ ✓ edit()  1.2s · 8 lines
   └ --- a.py
     +++ a.py
     @@ -1,2 +1,2 @@
      keep
     -old
     +new

 ▸ ✓ you: 2 + 2  1.2s · 1 line
   └ 4",
    );
    assert_eq!([pane.cell_at("-old").fg, pane.cell_at("+new").fg], [Color::Red, Color::Green]);
}

#[test]
fn a_retry_voids_the_draft_and_the_reply_replaces_it() {
    let mut pane = Pane::new(60, 8);
    pane.conversation.delta(Delta::Reasoning("Hm".into()));
    pane.shows(" ∴ thinking\n ┊ Hm");
    pane.conversation.delta(Delta::Text("Wrong".into()));
    pane.shows(" ∴ thought: Hm\n\n ● Wrong");
    pane.conversation.delta(Delta::Retry("overloaded".into()));
    pane.shows("");
    pane.conversation.delta(Delta::Text("Rig".into()));
    pane.push([heard(Sender::User, LetterKind::Task, "Go"), answer("Right")]);
    pane.conversation.push(entry(pane.seq, answer("Right")));
    pane.shows(" ❯ Go\n\n ● Right");
}

#[test]
fn output_that_comes_again_after_a_gap_shows_once() {
    let mut pane = Pane::new(60, 8);
    pane.push([reply("", "", &[("a", "work()")])]);
    for delta in [Delta::Output("1\n".into()), Delta::Retry(String::new()), Delta::Output("1\n2\n".into())] {
        pane.conversation.delta(delta);
    }
    pane.shows(" ▸ ◌ work()  running 0s\n   └ 1\n     2");
}

#[test]
fn controls_are_spelled_and_graphemes_stay_whole() {
    let mut pane = Pane::new(20, 12);
    pane.push([answer("\x1b[2J&#27;\n\u{202e}\u{200f}\na世界世界世界世界👩‍👩‍👧e\u{301}\na\tb")]);
    pane.shows(" ● \\u001b[2J\\u001b\n   \\u202e\\u200f\n   a世界世界世界世界\n   👩‍👩‍👧e\u{301}\n   a       b");
}

#[test]
fn a_table_wraps_and_then_becomes_lists() {
    let mut pane = Pane::new(28, 8);
    pane.push([answer("| key | meaning |\n|-|-|\n| enter | sends the message at once |")]);
    pane.shows(
        "
 ● key   │ meaning
   ──────┼──────────────────
   enter │ sends the message
         │ at once",
    );
    pane.size.0 = 18;
    pane.shows(" ● key: enter\n   meaning: sends\n   the message at\n   once");
}

#[test]
fn a_long_reply_looks_the_same_streamed_as_laid_out_whole() {
    let code: String = (0..600).map(|line| format!("x = {line}\n\n")).collect();
    let list: String = (1..600).map(|item| format!("{item}. item\n")).collect();
    let text = format!("{}```\n{code}```\n\n{list}\nEnd.", MARKDOWN.repeat(12));
    let mut pane = Pane::new(60, 4);
    pane.theme = Theme::new(false);
    for characters in text.chars().collect::<Vec<_>>().chunks(211) {
        pane.conversation.delta(Delta::Text(characters.iter().collect()));
        pane.draw();
    }
    pane.size.1 = 3_000;
    let whole = markdown::rows(&text, pane.theme.text, &pane.theme, 57);
    let line =
        |row: &row::Row| row.lead.iter().chain(&row.body).map(|span| &*span.content).collect::<String>();
    let screen = pane.screen();
    let streamed = screen.lines().map(|line| line.chars().skip(3).collect::<String>());
    for (number, (streamed, whole)) in streamed.zip(whole.iter().map(line)).enumerate() {
        assert_eq!(streamed, whole.trim_end(), "row {number}");
    }
    assert_eq!(screen.lines().count(), whole.len());
}

#[test]
fn a_cell_is_named_for_what_it_does() {
    for (code, gist) in [
        ("%%bash\nmake test", "$ make test"),
        ("%%bash\ncd web\nmake", "$ cd web …"),
        ("%%time\nwork()", "%%time work()"),
        ("from a import (\n  b,\n)\nwork()", "work() …"),
        ("import os", "import os"),
    ] {
        let mut pane = Pane::new(60, 8);
        pane.push([reply("", "", &[("a", code)])]);
        pane.shows(&format!(" ▸ ◌ {gist}  running 0s"));
    }
}

#[test]
fn no_time_is_shown_that_was_not_spent() {
    let mut pane = Pane::new(60, 12);
    let lost = CellResult { status: CellStatus::Interrupted, output: String::new(), millis: 0 };
    pane.conversation.prepend(Vec::new());
    pane.push([
        heard(Sender::Troupe, LetterKind::Note, "Forked"),
        heard(Sender::User, LetterKind::Mail, "Go"),
        reply("", "", &[("a", "work()")]),
        Item::Result { call_id: "a".into(), result: lost },
        Item::TurnEnded { outcome: troupe_protocol::agent::Outcome::Stopped },
    ]);
    let screen = pane.screen();
    assert!(screen.ends_with(" ▸ ■ work()  interrupted\n\n ■ stopped after 3.0s"), "{screen}");
}

#[test]
fn the_answer_in_a_childs_notice_is_markdown() {
    let (id, relation) = (troupe_protocol::AgentId(1), troupe_protocol::mail::Relation::Child);
    let mut pane = Pane::new(60, 8);
    pane.push([heard(
        Sender::Agent { id, name: "kid".into(), relation },
        LetterKind::Notice,
        "It finished:\n**3**",
    )]);
    pane.shows(" ◇ notice from child kid\n ┃ It finished:\n ┃ 3");
}
