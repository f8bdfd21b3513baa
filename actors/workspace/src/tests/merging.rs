use std::{os::unix::fs::symlink, thread};

use super::*;
use crate::PATCH_BYTES;

const LINES: &str = "1\n2\n3\n4\n5\n6\n7\n8\n9\n";

#[track_caller]
fn check_conflict(scene: &Scene, child: &Path, expected: &[&str]) {
    write(child.join("harmless"), "x");
    let before = files(&scene.work);
    match scene.merge(child) {
        Err(Error::Conflict(paths)) => assert_eq!(paths, expected),
        other => panic!("no conflict: {other:?}"),
    }
    assert_eq!(files(&scene.work), before);
}

#[test]
fn every_kind_of_change_comes_back_committed_or_not() {
    let tracked = ["edited", "gone/file", "run.sh", "to-folder", "to-file/inner", "to-link"];
    let scene = Scene::with(&tracked.map(|name| (name, name)));
    write(scene.work.join("old-name"), LINES);
    set_mode(scene.work.join("edited"), 0o600);
    let (child, _) = scene.far_child(&scene.capture());
    write(child.join("image.png"), noise("image", 4096));
    fs::rename(child.join("old-name"), child.join("new-name")).unwrap();
    commit(&child, &[("edited", "new\n")]);
    git(&child, "gc -q --prune=now");
    set_mode(child.join("run.sh"), 0o755);
    for folder in ["gone", "to-file"] {
        fs::remove_dir_all(child.join(folder)).unwrap();
    }
    for file in ["to-folder", "to-link"] {
        fs::remove_file(child.join(file)).unwrap();
    }
    write(child.join("to-file"), "file");
    write(child.join("to-folder/inner"), "inner");
    symlink("edited", child.join("to-link")).unwrap();

    let patch = scene.diff(&child);
    for part in ["+new\n", "rename to new-name", "new mode 100755", "b/image.png differ", "deleted file"] {
        assert!(patch.contains(part), "no {part:?} in {patch}");
    }
    assert_eq!(scene.merge(&child).unwrap().len(), 11);

    assert_eq!(files(&scene.work), files(&child));
    assert!(!scene.work.join("gone").exists());
    assert_eq!(scene.work.join("edited").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn both_sides_edits_survive_a_rename_and_a_later_merge_takes_only_what_is_new() {
    let scene = Scene::with(&[("old", LINES)]);
    let child = scene.child();
    fs::remove_file(child.join("old")).unwrap();
    write(child.join("new"), LINES.replace('1', "child"));
    write(scene.work.join("old"), LINES.replace('9', "parent"));

    assert_eq!(scene.merge(&child).unwrap(), ["new", "old"]);
    assert_eq!(read(scene.work.join("new")), LINES.replace('1', "child").replace('9', "parent"));
    assert_eq!(scene.diff(&child), "");

    write(scene.work.join("new"), "rewritten");
    write(child.join("later"), "x");
    assert_eq!(scene.merge(&child).unwrap(), ["later"]);
    assert_eq!(read(scene.work.join("new")), "rewritten");
}

#[test]
fn a_conflict_names_its_paths_changes_nothing_and_can_be_mended() {
    let scene = Scene::with(&[("text", "0\n"), ("binary", "\0"), ("deleted", "0")]);
    let child = scene.child();
    for (side, content) in [(&scene.work, "parent"), (&child, "child")] {
        write(side.join("text"), content);
        write(side.join("untracked"), content);
        write(side.join("binary"), format!("\0{content}"));
    }
    fs::remove_file(scene.work.join("deleted")).unwrap();
    write(child.join("deleted"), "edited");
    write(scene.work.join("both/inner"), "folder");
    write(child.join("both"), "file");

    check_conflict(&scene, &child, &["binary", "both", "deleted", "text", "untracked"]);

    git(&scene.work, "checkout -q .");
    git(&scene.work, "clean -qfd");
    scene.merge(&child).unwrap();
    assert_eq!(files(&scene.work), files(&child));
}

#[test]
fn ignored_files_and_links_in_the_way_are_conflicts() {
    let scene = Scene::with(&[("folder/tracked", "1")]);
    let outside = scene.root.join("outside");
    fs::create_dir(&outside).unwrap();
    write(scene.work.join(".git/info/exclude"), "*.env\nlink");
    write(scene.work.join("key.env"), "mine");
    write(scene.work.join("folder/key.env"), "mine");
    symlink(&outside, scene.work.join("link")).unwrap();
    let child = scene.child();
    fs::remove_dir_all(child.join("folder")).unwrap();
    for name in ["key.env", "folder", "link/deep/file"] {
        write(child.join(name), "theirs");
    }

    check_conflict(&scene, &child, &["folder", "key.env", "link"]);
    assert!(names(&outside).is_empty());
}

#[test]
fn a_file_that_becomes_ignored_is_not_taken_for_deleted() {
    let scene = Scene::with(&[("a", "1")]);
    write(scene.work.join("data.csv"), "1");
    let child = scene.child();
    write(child.join(".gitignore"), "*.csv");
    write(child.join("new.csv"), "ignored");

    assert_eq!(scene.merge(&child).unwrap(), [".gitignore"]);
    write(child.join("data.csv"), "2");
    assert_eq!(scene.merge(&child).unwrap(), ["data.csv"]);
}

#[test]
fn merges_into_one_folder_take_turns() {
    let scene = &Scene::with(&[("shared", LINES)]);
    let children = ["1", "5", "9"].map(|line| {
        let child = scene.child();
        write(child.join("shared"), LINES.replace(line, "edited"));
        child
    });

    thread::scope(|scope| {
        for child in &children {
            scope.spawn(move || scene.merge(child).unwrap());
        }
    });

    assert_eq!(read(scene.work.join("shared")), LINES.replace(['1', '5', '9'], "edited"));
}

#[test]
fn a_write_that_fails_halfway_is_undone() {
    let scene = Scene::with(&[("a", "1"), ("gone", "1")]);
    let (project, child) = (scene.project(&scene.work), scene.child());
    let store = &project.store().repository;
    fs::remove_file(child.join("gone")).unwrap();
    for (name, content) in [("a", "2"), ("b", "2"), ("z", "cannot be written")] {
        write(child.join(name), content);
    }
    let (base, before) = (id(&scene.capture().commit), files(&scene.work));
    let now = id(&scene.project(&child).capture().unwrap().commit);
    // No file system takes such a name, and git finds that out only as it writes.
    let listed = store.run(&["ls-tree", now.as_str()]).text().unwrap();
    let tree = store.run(&["mktree"]).input(listed + &"z".repeat(300) + "\n").text().unwrap();
    let now = store.commit(&tree, None).unwrap();

    let changes = troupe_protocol::workspace::Changes { base, now, folder: String::new(), spawned_in: None };
    project.merge(&changes, troupe_protocol::AgentId(1)).unwrap_err();

    assert_eq!(files(&scene.work), before);
}

#[test]
fn a_long_patch_is_cut_and_says_so() {
    let scene = Scene::with(&[("a", "1")]);
    let child = scene.child();
    write(child.join("a"), "a line of text\n".repeat(400_000));

    let patch = scene.diff(&child);

    assert!(patch.len() < PATCH_BYTES as usize + 100 && patch.ends_with("takes all of it.]\n"));
}

#[test]
fn a_detached_worktree_works_without_its_store() {
    let scene = Scene::with(&[("a", "1")]);
    write(scene.work.join("untracked"), "1");
    let child = scene.child();
    write(child.join("untracked"), "2");
    scene.diff(&child);

    Worktree::open(&scene.git, &child).detach().unwrap();
    let moved = scene.root.join("moved");
    fs::rename(&child, &moved).unwrap();
    fs::remove_dir_all(scene.root.join("near/stores")).unwrap();

    git(&moved, "fsck");
    assert!(scene.diff(&moved).contains("-1"));
    assert_eq!(files(&scene.child_of(&moved)), files(&moved));
    assert_eq!(scene.merge(&moved).unwrap(), ["untracked"]);
}
