use std::time::Duration;

use troupe_protocol::{AgentId, changes::Stat, workspace::Edit};

use super::*;
use crate::{Checkpoints, Turn};

const AGENT: AgentId = AgentId(1);

impl Scene {
    fn checkpoints(&self) -> Checkpoints {
        Checkpoints::open(&self.object_stores, &self.git, &self.work, None, &self.work.join("sessions"))
            .unwrap()
    }
}

fn turn(checkpoints: &mut Checkpoints, work: impl FnOnce()) -> Edit {
    let from = checkpoints.capture(None).unwrap().commit;
    work();
    Edit { to: checkpoints.capture(Some(&from)).unwrap().commit, from }
}

/// Reverses these turns, which come oldest first.
fn undo(checkpoints: &mut Checkpoints, edits: &[Edit]) -> Result<Edit, Error> {
    let turn = |edit: &Edit| Turn {
        by_others: None,
        from: edit.from.clone(),
        to: Some(edit.to.clone()),
        began: std::time::UNIX_EPOCH,
    };
    let edit = checkpoints.plan(&edits.iter().map(turn).collect::<Vec<_>>(), false)?.edit;
    checkpoints.apply(&edit, AGENT).map(|_| edit)
}

#[test]
fn a_checkpoint_holds_what_git_lists() {
    let scene = Scene::with(&[("tracked.log", "1"), ("deep/a", "2")]);
    let rules = [
        (".gitignore", "\u{feff}*.log\r\n/out/\n!keep.log\n"),
        ("deep/.gitignore", "b\n/c\n{er,out}\n"),
        (".git/info/exclude", "mine\n"),
    ];
    let plain = [
        "x.log",
        "keep.log",
        "out/a",
        "deep/out/a",
        "deep/b",
        "deep/c",
        "deep/er/b",
        "deep/er/c",
        "b",
        "mine",
        "global",
        "größe",
    ];
    rules
        .into_iter()
        .chain(plain.map(|name| (name, "")))
        .for_each(|(name, text)| write(scene.work.join(name), text));
    write(scene.root.join("user/.config/git/ignore"), "global\n");
    repository(&scene.work.join("nested"), &[("inner.log", "3")]);
    std::os::unix::fs::symlink("deep", scene.work.join("link")).unwrap();

    let capture = scene.checkpoints().capture(None).unwrap();
    let store = scene.object_stores.path(&capture.location.store).unwrap();
    let listed = git(&store, &format!("-c core.quotePath=false ls-tree -r --name-only {}", capture.commit));
    assert_eq!(listed.lines().collect::<Vec<_>>(), names(&scene.child()));
    assert_eq!(capture.head, Some(id(&git(&scene.work, "rev-parse HEAD"))));
}

#[test]
fn a_change_to_the_ignore_rules_makes_no_file_look_new_or_deleted() {
    for is_restarted in [false, true] {
        let scene = Scene::with(&[(".gitignore", ".env\ndata/\n")]);
        [".env", "data/set", "notes", "sessions/log"]
            .into_iter()
            .for_each(|name| write(scene.work.join(name), "the user's"));
        let (before, mut checkpoints) = (files(&scene.work), scene.checkpoints());
        let from = checkpoints.capture(None).unwrap().commit;
        write(scene.work.join(".gitignore"), "notes\n");
        write(scene.work.join("sessions/log"), "more");
        git(&scene.work, "add .env");
        if is_restarted {
            checkpoints = scene.checkpoints();
        }
        let edit = Edit { to: checkpoints.capture(Some(&from)).unwrap().commit, from };

        assert_eq!(
            checkpoints.stat(std::slice::from_ref(&edit)).unwrap(),
            Stat { files: 1, added: 1, removed: 2 }
        );
        write(scene.work.join("sessions/log"), "the user's");
        undo(&mut checkpoints, &[edit]).unwrap();
        assert_eq!(files(&scene.work), before);
    }
}

#[test]
fn an_ignored_file_that_becomes_tracked_is_captured_though_the_rest_is_unchanged() {
    let scene = Scene::with(&[(".gitignore", "data/\n")]);
    write(scene.work.join("data/set"), "one\n");
    // Files that have only just changed are never taken for unchanged.
    let age = || std::thread::sleep(Duration::from_millis(50));
    let mut checkpoints = scene.checkpoints();
    age();
    let idle = turn(&mut checkpoints, || ());
    assert_eq!(idle.from, idle.to);
    git(&scene.work, "add --force data/set");
    age();
    let edit = turn(&mut checkpoints, || write(scene.work.join("data/set"), "two\n"));
    assert_eq!(checkpoints.stat(&[edit]).unwrap(), Stat { files: 1, added: 1, removed: 1 });
}

#[test]
fn a_diff_of_several_turns_leaves_out_what_came_between() {
    let (scene, lines) = (Scene::plain(), "1\n2\n3\n4\n5\n6\n7\n8\n9\n10\n11\n12\n");
    let replace = |old, new| write(scene.work.join("a"), read(scene.work.join("a")).replace(old, new));
    write(scene.work.join("a"), lines);
    let mut checkpoints = scene.checkpoints();
    let first = turn(&mut checkpoints, || replace("3\n", "draft\n"));
    replace("9\n", "user\n");
    let second = turn(&mut checkpoints, || replace("draft", "final"));
    let diff = checkpoints.diff(&[first.clone(), second.clone()]).unwrap();
    assert!(diff.patch.contains("-3\n+final\n"), "{}", diff.patch);
    assert!(!diff.patch.contains("user") && !diff.patch.contains("draft"), "{}", diff.patch);

    let third = turn(&mut checkpoints, || replace("user", "agent"));
    let diff = checkpoints.diff(&[first, second, third]).unwrap();
    assert!(diff.patch.contains("-user\n+agent\n") && !diff.patch.contains("+user"), "{}", diff.patch);
    assert_eq!(diff.stat(), Stat { files: 1, added: 2, removed: 2 });
}

#[test]
fn pruning_frees_the_checkpoints_that_no_agent_needs() {
    let scene = Scene::plain();
    let mut checkpoints = scene.checkpoints();
    let edits: Vec<Edit> = ["a", "b", "c"]
        .map(|seed| turn(&mut checkpoints, || write(scene.work.join("f"), noise(seed, 1 << 16))))
        .into();
    checkpoints.retain(AGENT, &[edits[2].from.clone(), edits[2].to.clone()]).unwrap();
    checkpoints.retain(AgentId(2), &[edits[0].to.clone()]).unwrap();
    scene.object_stores.prune(&scene.git, Duration::ZERO, |agent| agent == AGENT).unwrap();

    let objects = files(&scene.object_stores.path(&checkpoints.location().store).unwrap().join("objects"));
    assert_eq!(objects.values().filter(|(_, bytes)| bytes.len() > 1 << 15).count(), 2);
    assert!(matches!(checkpoints.diff(&edits), Err(Error::NoCheckpoint)));
    undo(&mut checkpoints, &edits[2..]).unwrap();
    let again = turn(&mut checkpoints, || write(scene.work.join("f"), noise("a", 1 << 16)));
    assert_eq!(checkpoints.stat(&[again]).unwrap().files, 1);
}

/// Every line is unique, and says who wrote it.
fn edit_at_random(rng: &mut fastrand::Rng, work: &Path, author: &str) {
    let [path, other] =
        [(); 2].map(|()| work.join(rng.choice(["a", "b", "dir/c", "dir/d", "ignored"]).unwrap()));
    let mut lines: Vec<String> =
        fs::read_to_string(&path).unwrap_or_default().lines().map(|line| format!("{line}\n")).collect();
    let (place, new) = (rng.usize(..=lines.len()), format!("{author} {}\n", rng.u64(..)));
    // No undo can bring back what an agent takes from an ignored file, and it says so.
    match rng.u8(..10) {
        _ if author == "agent" && [&path, &other].iter().any(|path| path.ends_with("ignored")) => return,
        0 => return drop(fs::remove_file(path)),
        1 if !other.exists() => return drop(fs::rename(path, other)),
        2 | 3 if place < lines.len() => lines[place] = new,
        4 if place < lines.len() => drop(lines.remove(place)),
        _ => lines.insert(place, new),
    }
    write(path, lines.concat());
}

fn users_lines(work: &Path) -> Vec<String> {
    let text: String =
        files(work).into_values().map(|(_, bytes)| String::from_utf8(bytes).unwrap()).collect();
    text.lines().filter(|line| line.starts_with("user")).map(str::to_owned).collect()
}

#[test]
fn no_run_of_edits_undos_and_redos_loses_a_byte_of_the_users() {
    let (mut made, mut refused) = (0, 0);
    for seed in 0..8 {
        let (scene, mut rng) = (Scene::plain(), fastrand::Rng::with_seed(seed));
        let work = &scene.work;
        write(work.join(".gitignore"), "ignored\n");
        for name in ["a", "dir/c"] {
            write(work.join(name), (0..12).map(|_| format!("user {}\n", rng.u64(..))).collect::<String>());
        }
        let mut checkpoints = scene.checkpoints();
        // Each turn, with the user's lines that it removed. Each undo, with its turns and the files before it.
        let mut turns: Vec<(Edit, Vec<String>)> = Vec::new();
        let mut undos = Vec::new();
        for step in 0..24 {
            let (before, lines) = (files(work), users_lines(work));
            let lost = || {
                let now = users_lines(work);
                lines.iter().filter(|line| !now.contains(line)).cloned().collect::<Vec<_>>()
            };
            let result = match rng.u8(..8) {
                0 | 1 => {
                    edit_at_random(&mut rng, work, "user");
                    continue;
                }
                2..=4 => {
                    let edit = turn(&mut checkpoints, || {
                        (0..2).for_each(|_| edit_at_random(&mut rng, work, "agent"))
                    });
                    turns.push((edit, lost()));
                    undos.clear();
                    continue;
                }
                5 | 6 if !turns.is_empty() => {
                    let first = turns.len().saturating_sub(rng.usize(1..=3));
                    let edits: Vec<Edit> = turns[first..].iter().map(|(edit, _)| edit.clone()).collect();
                    undo(&mut checkpoints, &edits).map(|edit| {
                        assert_eq!(lost(), [""; 0], "seed {seed}, step {step}");
                        let (undone, now) = (turns.split_off(first), users_lines(work));
                        let mut removed = undone.iter().flat_map(|(_, removed)| removed);
                        assert!(removed.all(|line| now.contains(line)), "seed {seed}, step {step}");
                        undos.push((edit, undone, before.clone(), files(work)));
                    })
                }
                _ => {
                    let Some((edit, ..)) = undos.last() else { continue };
                    undo(&mut checkpoints, &[Edit::clone(edit)]).map(|_| {
                        let (_, redone, before_undo, after_undo) = undos.pop().unwrap();
                        let by_agent =
                            |line: &String| redone.iter().any(|(_, removed)| removed.contains(line));
                        assert!(lost().iter().all(by_agent), "seed {seed}, step {step}");
                        assert!(
                            before != after_undo || files(work) == before_undo,
                            "seed {seed}, step {step}"
                        );
                        turns.extend(redone);
                    })
                }
            };
            match result {
                Ok(()) => made += 1,
                Err(Error::Conflict(_) | Error::InTheWay(_)) => {
                    assert_eq!(files(work), before, "seed {seed}, step {step}");
                    refused += 1;
                }
                Err(error) => panic!("seed {seed}, step {step}: {error}"),
            }
        }
    }
    assert!(made > 20 && refused > 0, "{made} made, {refused} refused");
}
