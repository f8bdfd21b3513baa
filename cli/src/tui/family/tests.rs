use ratatui::{
    Terminal, backend::TestBackend, buffer::Buffer, crossterm::event::KeyCode, layout::Rect, style::Color,
};
use serde_json::json;
use troupe_protocol::{Timestamp, agent::Status, client::NodeHealth};
use unicode_width::UnicodeWidthStr;

use super::*;
use crate::tui::theme::Theme;

const NOW: Timestamp = Timestamp(90_000);

fn agent(id: u64, parent: Option<u64>, name: &str, node: &str, status: Status, activity: &str) -> AgentInfo {
    serde_json::from_value(json!({
        "id": AgentId(id), "name": name, "parent": parent.map(AgentId), "depth": 0, "node": node,
        "model": "acme/large", "status": status, "kernel": "none", "waiting": 0, "activity": activity,
        "usage": { "input": 1_000 * id, "output": 200, "cost": 0.01 },
        "context": { "tokens": 12_000, "window": 100_000 },
        "settled": !matches!(status, Status::Running | Status::Queued),
        "cwd": "/src/app", "session_dir": "", "created": id, "updated": 30_000,
    }))
    .unwrap()
}

fn node(name: &str, status: NodeHealth) -> NodeInfo {
    let cores = (status != NodeHealth::Down).then_some(8);
    let node = json!({
        "name": name, "status": status, "labels": {}, "voter": true, "current": name == "laptop",
        "agents": 0, "running": 0, "cores": cores,
    });
    serde_json::from_value(node).unwrap()
}

fn family() -> Vec<AgentInfo> {
    let blocked =
        |blocked_reason: &str, agent| AgentInfo { blocked_reason: Some(blocked_reason.into()), ..agent };
    vec![
        AgentInfo {
            settled: false,
            ..agent(1, None, "lead", "laptop", Status::Idle, "waiting for 3 children")
        },
        AgentInfo {
            waiting: 2,
            ..agent(2, Some(1), "调查员", "gpu", Status::Running, "run(\"测试全部用例\")")
        },
        agent(3, Some(2), "e\x1b[2J", "gpu", Status::Failed, "bad\x07\nkey"),
        blocked("retrying in 4s", agent(4, Some(1), "docs", "laptop", Status::Running, "thinking")),
        blocked("waiting for node edge", agent(5, Some(1), "port", "edge", Status::Unreachable, "")),
    ]
}

fn crowd(children: std::ops::Range<u64>) -> Vec<AgentInfo> {
    let child = |id| agent(id, Some(1), &format!("w{id}"), "laptop", Status::Running, "thinking");
    [agent(1, None, "lead", "laptop", Status::Idle, "")].into_iter().chain(children.map(child)).collect()
}

fn tree_of(agents: Vec<AgentInfo>) -> Tree {
    let mut tree = Tree::default();
    tree.update(agents);
    tree
}

fn painted(width: u16, height: u16, paint: impl FnOnce(Rect, &mut Buffer)) -> Buffer {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| paint(frame.area(), frame.buffer_mut())).unwrap();
    terminal.backend().buffer().clone()
}

fn text_of(buffer: &Buffer) -> String {
    let line = |y| {
        let mut line = String::new();
        while line.width() < buffer.area.width.into() {
            line += buffer[(line.width() as u16, y)].symbol();
        }
        format!("\n{}", line.trim_end())
    };
    (0..buffer.area.height).map(line).collect()
}

fn screen(tree: &mut Tree, width: u16, height: u16) -> String {
    text_of(&painted(width, height, |area, buffer| tree.render(area, buffer, &Theme::default(), NOW)))
}

#[track_caller]
fn check(actual: &str, expected: &str) {
    assert!(actual == expected, "the screen is:{actual}\n");
}

/// Returns the last key's action.
fn press(tree: &mut Tree, keys: &str) -> Option<Action> {
    let code = |key| match key {
        '\n' => KeyCode::Enter,
        '\x1b' => KeyCode::Esc,
        '\x08' => KeyCode::Backspace,
        '↑' => KeyCode::Up,
        key => KeyCode::Char(key),
    };
    keys.chars().fold(None, |_, key| tree.on_key(code(key).into()))
}

#[test]
fn a_family_at_sixty_columns() {
    check(
        &screen(&mut tree_of(family()), 60, 15),
        r#"
Family  5 agents · 1 unreachable · 16.0k tokens · $0.0500
✗ edge    down     1 agent · 1 unreachable
● gpu     up       2 agents · 1 failed · 1 running
● laptop  up       2 agents · 1 held up

  AGENT            NODE   TOKENS    COST ACTIVITY
› · lead           laptop   1.2k $0.0100 waiting for 3 chil…
  ├ ⠋ 调查员       gpu      2.2k $0.0100 [2 waiting] run("…
  │ └ ✗ e\u001b[2J gpu      3.2k $0.0100 bad\u0007 key
  ├ ! docs         laptop   4.2k $0.0100 retrying in 4s
  └ ? port         edge     5.2k $0.0100 waiting for node e…
────────────────────────────────────────────────────────────
lead@laptop · idle · acme/large · 00000000
waiting for 3 children
enter open  m message  b broadcast  s stop  ←→ fold  q leave"#,
    );
}

#[test]
fn a_wide_cluster_shows_every_node_and_leaves_out_stopped_families() {
    let mut tree = Tree::of_cluster();
    let health = [
        ("edge", NodeHealth::Down),
        ("gpu", NodeHealth::Up),
        ("laptop", NodeHealth::Up),
        ("old", NodeHealth::Draining),
    ];
    let nodes = health.map(|(name, health)| node(name, health)).to_vec();
    tree.apply(ClusterChange {
        first: true,
        agents: family(),
        deleted: vec![],
        shelved: 0,
        nodes: nodes.clone(),
    });
    let agents = vec![agent(9, None, "retired", "old", Status::Stopped, "")];
    tree.apply(ClusterChange { first: false, agents, deleted: vec![AgentId(3)], shelved: 0, nodes });
    check(
        &screen(&mut tree, 200, 16),
        r#"
Cluster  4 agents · 1 unreachable · 1 held up · 1 running · 12.8k tokens · $0.0400
✗ edge    down     ░░░         1 agent · 1 unreachable
● gpu     up       ███         1 agent · 1 running · 8 cores
● laptop  up       ░░░░░       2 agents · 1 held up · 8 cores · this node
◐ old     draining             0 agents · 8 cores

  AGENT       NODE    STATUS       MODEL       CONTEXT  TOKENS     COST   ACTIVE  ACTIVITY
› · lead      laptop  idle         acme/large      12%    1.2k  $0.0100   1m ago  waiting for 3 children
  ├ ⠋ 调查员  gpu     running      acme/large      12%    2.2k  $0.0100   1m ago  [2 waiting] run("测试全部用例")
  ├ ! docs    laptop  held up      acme/large      12%    4.2k  $0.0100   1m ago  retrying in 4s
  └ ? port    edge    unreachable  acme/large      12%    5.2k  $0.0100   1m ago  waiting for node edge

──────────────────────────────────────────────────────────────────────────────────────────────────────────────────────────────────────────────────────────────────────────────────── a shows 1 stopped ─
lead@laptop · idle · acme/large · 00000000 · context 12.0k of 100.0k · family 12.8k tokens · /src/app
waiting for 3 children
enter open  m message  b broadcast  s stop  / filter  i interrupt  ←→ fold  n next problem  q leave"#,
    );
    press(&mut tree, "a");
    assert!(screen(&mut tree, 200, 16).contains("■ retired"));
}

#[test]
fn the_strip_keeps_those_in_trouble_and_at_work() {
    let tree = tree_of(family());
    assert_eq!([tree.strip_height(9), tree.strip_height(3), tree_of(crowd(0..0)).strip_height(9)], [4, 3, 0]);
    let strip = painted(60, 4, |area, buffer| tree.render_strip(area, buffer, &Theme::default(), NOW));
    check(
        &text_of(&strip),
        r#"
5 agents · 1 unreachable · 1 failed · 16.0k tokens · $0.0500
⠋ 调查员  gpu     [2 waiting] run("测试全部用例")
! docs    laptop  retrying in 4s
? port    edge    waiting for node edge"#,
    );
}

#[test]
fn a_folded_row_speaks_for_its_family_and_a_filter_sees_into_it() {
    let mut tree = tree_of(family());
    press(&mut tree, "h");
    check(
        &screen(&mut tree, 90, 6),
        r#"
Family  5 agents · 1 unreachable · 1 failed · 1 held up · 16.0k tokens · $0.0500

  AGENT      NODE    STATUS   TOKENS     COST  ACTIVITY
› · +4 lead  laptop  idle      16.0k  $0.0500  1 unreachable · 1 failed · 1 held up · 1 r…
──────────────────────────────────────────────────────────────────────────────────────────
enter open  m message  b broadcast  s stop  / filter  i interrupt  ←→ fold  q leave"#,
    );
    assert_eq!(press(&mut tree, "/@GPU failedx\x08\n\n"), Some(Action::Open(AgentId(3))));
    assert!(!screen(&mut tree, 90, 20).contains("docs"));
    assert_eq!(press(&mut tree, "\x1b\n"), Some(Action::Open(AgentId(3))));
    assert_eq!(press(&mut tree, "n\n"), Some(Action::Open(AgentId(4))));
    assert_eq!(press(&mut tree, "\x1b"), Some(Action::Leave));
}

#[test]
fn the_selection_keeps_its_agent_and_its_line_among_five_hundred() {
    let mut tree = Tree::default();
    tree.select(AgentId(300));
    tree.update(crowd(100..600));
    screen(&mut tree, 60, 20);
    press(&mut tree, "kkk");
    let selected =
        |tree: &mut Tree| screen(tree, 60, 20).lines().position(|line| line.starts_with("› ├ ⠋ w297"));
    let line = selected(&mut tree).unwrap();
    for children in [2..600, 250..600] {
        tree.update(crowd(children));
        assert_eq!(selected(&mut tree), Some(line));
    }
}

#[test]
fn a_stop_needs_a_yes_and_a_prompt_keeps_its_agent() {
    let mut tree = tree_of(family());
    assert_eq!(press(&mut tree, "js"), None);
    assert!(screen(&mut tree, 60, 15).ends_with("Stop 调查员 and 1 below it? y/n"));
    assert_eq!(press(&mut tree, "\n"), None);
    assert_eq!(press(&mut tree, "sy"), Some(Action::Stop(AgentId(2))));
    assert_eq!(press(&mut tree, "i"), Some(Action::Interrupt(AgentId(2))));

    press(&mut tree, "mquit ");
    tree.on_paste("a\r\nb");
    tree.update(crowd(7..9));
    assert_eq!(
        press(&mut tree, "\n"),
        Some(Action::Message { to: AgentId(2), text: "quit a\nb".into(), all: false })
    );
    assert_eq!(
        press(&mut tree, "gb↑\n"),
        Some(Action::Message { to: AgentId(1), text: "quit a\nb".into(), all: true })
    );
    assert_eq!(press(&mut tree, "m \n"), None);
}

#[test]
fn any_size_and_depth_is_drawn_with_no_colour_and_no_escape_code() {
    let chain = (6..200)
        .map(|id| agent(id, Some(id - 1), "👩‍👩‍👧界", &format!("n{id}"), Status::Running, "\x1b]0;x\x07"));
    for mut tree in [tree_of(family().into_iter().chain(chain).collect()), Tree::of_cluster()] {
        for (width, height, keys) in
            [(0, 0, "G"), (1, 1, "m界"), (7, 3, "\x1bg"), (33, 40, "nh"), (200, 60, "l")]
        {
            press(&mut tree, keys);
            let theme = Theme::new(false);
            let full = painted(width, height, |area, buffer| tree.render(area, buffer, &theme, NOW));
            let strip = painted(width, height, |area, buffer| tree.render_strip(area, buffer, &theme, NOW));
            for cell in full.content.iter().chain(&strip.content) {
                assert!(cell.fg == Color::Reset && !cell.symbol().contains(char::is_control), "{cell:?}");
            }
        }
    }
}
