//! Seeded nonsense: entries, deltas, keys and sizes in any order.

use fastrand::Rng;
use ratatui::layout::Rect;
use troupe_protocol::agent::Outcome;

use super::*;

#[rustfmt::skip]
const SCRAPS: &[&str] = &[
    "word ", "a", " ", "\n", "\n", "\n\n", "\r", "\r\n", "\t", "世界", "👩‍👩‍👧", "❤️", "🇯🇵", "e\u{301}", "\u{301}", "ｶﾞ", "لا",
    "\u{200b}", "\u{202e}", "\u{2028}", "\x1b[31m", "\0", "\u{9b}", "&#27;", "\n# ", "\n> ", "> > > ", "\n- ", "- - - ",
    "\n999999999. ", "**", "`", "~~", "[a](b)", "![", "<br>", "<div>", "\n---\n", "\n```", "\n```py\n", "\n```rs\n",
    "\n```diff\n", "\n|a|b|\n|-|-:|\n", "|", "f\"{", "}", "\"", "'", "\\", "/*", "*/", "#", "\n--- a\n+++ b\n",
    "\n@@ -1,2 +1,2 @@\n", "\n+",
];

#[rustfmt::skip]
const KEYS: &[KeyCode] = &[
    KeyCode::Up, KeyCode::Up, KeyCode::Down, KeyCode::Left, KeyCode::Right, KeyCode::Enter, KeyCode::Esc,
    KeyCode::PageUp, KeyCode::PageDown, KeyCode::Home, KeyCode::End, KeyCode::Backspace, KeyCode::Char('/'),
    KeyCode::Char('a'), KeyCode::Char('n'), KeyCode::Char('N'), KeyCode::Char('c'), KeyCode::Char('y'),
];

fn text(rng: &mut Rng) -> String {
    let scrap =
        |rng: &mut Rng| SCRAPS[rng.usize(..SCRAPS.len())].repeat(if rng.u8(..) < 2 { 300 } else { 1 });
    (0..rng.usize(..30)).map(|_| scrap(rng)).collect()
}

fn item(rng: &mut Rng) -> Item {
    let call = ["a", "b", "exec-1"][rng.usize(..3)];
    match rng.u8(..8) {
        0 => heard(Sender::User, LetterKind::Task, &text(rng)),
        1 => heard(Sender::Troupe, LetterKind::Mail, &text(rng)),
        2 => reply(&text(rng), &text(rng), &[(call, &text(rng))]),
        3 => result(call, if rng.bool() { CellStatus::Ok } else { CellStatus::Error }, &text(rng)),
        4 => Item::Exec { code: text(rng) },
        5 => Item::TurnEnded { outcome: Outcome::Failed { reason: text(rng) } },
        _ => answer(&text(rng)),
    }
}

fn act(pane: &mut Pane, rng: &mut Rng) {
    let conversation = &mut pane.conversation;
    match rng.u8(..16) {
        0..4 => pane.push([item(rng)]),
        4..6 => {
            let kind = [Delta::Text, Delta::Reasoning, Delta::Output, Delta::Retry][rng.usize(..4)];
            conversation.delta(kind(text(rng)));
        }
        6 => {
            let first = conversation.transcript.earlier().unwrap_or(0);
            conversation.prepend((first.saturating_sub(2)..first).map(|seq| entry(seq, item(rng))).collect());
        }
        7 => conversation.scroll(rng.i32(-30..30)),
        8 => conversation.toggle_details(),
        9 => pane.size = (rng.u16(..70), rng.u16(..20)),
        10 => {
            conversation.start_search();
            conversation.paste(SCRAPS[rng.usize(..SCRAPS.len())]);
        }
        _ => drop(conversation.on_key(KEYS[rng.usize(..KEYS.len())].into())),
    }
}

fn check(pane: &mut Pane, seed: u64) {
    let (width, height) = pane.size;
    let area = Rect::new(2, 1, width, height);
    let mut buffer = Buffer::empty(Rect::new(0, 0, width + 4, height + 2));
    pane.conversation.render(area, &mut buffer, &pane.theme, Timestamp(0));
    for at in buffer.area.positions() {
        let symbol = buffer[at].symbol();
        assert_eq!(row::sanitize(symbol), symbol, "seed {seed}");
        let is_inside =
            area.contains(at) && usize::from(at.x) + row::width(symbol) <= usize::from(area.right());
        assert!(is_inside || buffer[at] == ratatui::buffer::Cell::EMPTY, "seed {seed}: {symbol:?} at {at}");
    }
    // Nor may the edge have cut anything off.
    if width >= 20 && height > 0 {
        for at in pane.conversation.in_view() {
            let row = &pane.conversation.pages.rows(&pane.conversation.transcript.blocks, at)[at.row];
            let mut spans = [&row.lead[..], &row.body].concat();
            row::trim_end(&mut spans);
            assert!(row::spans_width(&spans) < usize::from(width), "seed {seed}, width {width}: {row:?}");
        }
    }
}

#[test]
fn nothing_panics_or_is_drawn_outside_the_pane() {
    for seed in 0..16 {
        let (mut rng, mut pane) = (Rng::with_seed(seed), Pane::new(60, 16));
        pane.theme = Theme::new(seed % 4 > 0);
        for _ in 0..80 {
            act(&mut pane, &mut rng);
            if rng.bool() {
                check(&mut pane, seed);
            }
        }
    }
}
