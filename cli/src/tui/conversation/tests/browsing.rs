use ratatui::style::Modifier;

use super::*;

fn numbered(range: std::ops::Range<u64>) -> impl Iterator<Item = Item> {
    range.map(|number| answer(&format!("answer {number}")))
}

#[test]
fn the_view_stays_put_until_it_is_back_at_the_end() {
    let mut pane = Pane::new(60, 4);
    pane.push(numbered(0..20));
    pane.shows(" ● answer 18\n\n ● answer 19");
    pane.conversation.scroll(-4);
    pane.shows(" ● answer 16\n\n ● answer 17\n ↓ more below · page down");
    pane.push(numbered(20..21));
    pane.shows(" ● answer 16\n\n ● answer 17\n ↓ new text below · page down");
    pane.conversation.scroll(i32::MAX);
    pane.push(numbered(21..22));
    pane.shows(" ● answer 20\n\n ● answer 21");
}

#[test]
fn an_earlier_page_is_wanted_near_the_top_and_joins_a_cell_to_its_result() {
    let mut pane = Pane::new(60, 5);
    pane.push([result("a", CellStatus::Ok, "")].into_iter().chain(numbered(0..20)));
    pane.draw();
    assert_eq!(pane.conversation.wants_earlier(), None);
    pane.conversation.scroll(i32::MIN);
    pane.draw();
    assert_eq!(pane.conversation.wants_earlier(), Some(101));
    pane.conversation.prepend(vec![entry(100, reply("", "Before", &[("a", "work()")]))]);
    pane.shows(" ▸ ✓ work()  1.2s\n\n ● answer 0\n ↓ more below · page down");
    assert_eq!(pane.conversation.wants_earlier(), Some(100));
    pane.conversation.prepend(Vec::new());
    pane.conversation.scroll(-9);
    pane.shows(" ● Before\n\n ▸ ✓ work()  1.2s\n ↓ more below · page down");
    assert_eq!(pane.conversation.wants_earlier(), None);
}

#[test]
fn blocks_are_selected_expanded_and_copied() {
    let mut pane = Pane::new(60, 10);
    let text = "Run:\n```sh\nls\n```";
    pane.push([reply("", "", &[("a", "work()")]), result("a", CellStatus::Ok, "out"), answer(text)]);
    let copied = |text: &str| Some(Action::Copy(text.into()));
    assert_eq!([pane.types("y"), pane.types("c")], [copied(text), copied("ls\n")]);
    pane.press(KeyCode::Up);
    pane.press(KeyCode::Enter);
    pane.shows(
        "
▌▾ ✓ work()  1.2s · 1 line
▌  │ work()
▌  └ out

 ● Run:

   │ ls

 browse · esc back · ↑↓ move · enter expand · y copy",
    );
    assert_eq!(["y", "c", "a"].map(|key| pane.types(key)), [copied("out"), copied("work()"), copied(text)]);
    assert_eq!(pane.press(KeyCode::Esc), Some(Action::Leave));
}

#[test]
fn a_search_reaches_wrapped_lines_collapsed_cells_and_earlier_pages() {
    let mut pane = Pane::new(30, 6);
    pane.push([reply("", "", &[("a", "work()")]), result("a", CellStatus::Ok, "a RED FOX ran")]);
    pane.push(numbered(0..20).chain([answer("and at the very end a red **fox**")]));
    pane.conversation.start_search();
    pane.types("red fox");
    assert!(pane.screen().ends_with("▌● and at the very end a red\n▌  fox\n search: red fox  · ↑ older"));
    assert!(["red", "fox"].iter().all(|word| pane.cell_at(word).modifier.contains(Modifier::REVERSED)));
    pane.press(KeyCode::Enter);
    pane.types("n");
    assert!(pane.screen().contains("▌  └ a RED FOX ran"));
    pane.types("n");
    assert_eq!(pane.conversation.wants_earlier(), Some(101));
    pane.conversation.prepend(vec![entry(50, answer("the first red fox"))]);
    assert!(pane.screen().contains("▌● the first red fox"));
    pane.types("n");
    pane.conversation.prepend(Vec::new());
    assert!(pane.screen().contains("no older"));
    pane.types("NN");
    assert!(pane.screen().contains("▌  fox"));
}

#[test]
fn only_what_is_in_view_is_laid_out() {
    let mut pane = Pane::new(80, 24);
    pane.push(numbered(0..5_000).chain([answer(&"A paragraph of some words.\n\n".repeat(40_000))]));
    assert!(pane.screen().ends_with("A paragraph of some words."));
    assert!(pane.conversation.pages.cache.len() <= 2);
}
