use std::{os::unix::fs::symlink, thread};

use troupe_protocol::{changes::OnConflict, workspace::Wanted};

use super::*;
use crate::PATCH_BYTES;

const LINES: &str = "1\n2\n3\n4\n5\n6\n7\n8\n9\n";

#[track_caller]
fn check_conflict(scene: &Scene, child: &Path, expected: &[&str]) {
    write(child.join("harmless"), "x");
    let before = files(&scene.work);
    match scene.merge(child) {
        Err(Error::Conflict(paths) | Error::InTheWay(paths)) => assert_eq!(paths, expected),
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
    project.merge(&changes, OnConflict::Refuse, troupe_protocol::AgentId(1)).unwrap_err();

    assert_eq!(files(&scene.work), before);
}

#[test]
fn a_long_patch_is_cut_and_says_so() {
    let scene = Scene::with(&[("a", "1")]);
    let child = scene.child();
    write(child.join("a"), "a line of text\n".repeat(400_000));

    let diff = Worktree::open(&scene.git, &child).diff().unwrap();

    assert_eq!((diff.patch.len() as u64, diff.truncated, diff.stat().added), (PATCH_BYTES, true, 400_000));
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

#[test]
fn a_merge_can_take_a_part_and_then_the_rest_with_both_sides_of_each_conflict() {
    let scene = Scene::with(&[("log", "old\n"), ("picture", "\0old"), ("sub/gone", "x"), ("sub/kept", "y")]);
    let child = scene.child();
    fs::remove_file(child.join("sub/gone")).unwrap();
    write(child.join("subway"), "z");
    for (top, side) in [(&child, "child"), (&scene.work, "parent")] {
        write(top.join("log"), format!("{side}\n"));
        write(top.join("picture"), format!("\0{side}"));
    }
    let merge = |paths: &[&str], conflicts| {
        let paths = paths.iter().map(|path| path.to_string()).collect();
        scene.merge_with(&scene.work, &child, MergeOptions { paths, conflicts })
    };

    for unchanged in ["sub/kept", "../log", "/log", "*"] {
        assert!(matches!(merge(&["sub", unchanged], OnConflict::Refuse), Err(Error::Unchanged(_))));
    }
    assert_eq!(merge(&["./sub/"], OnConflict::Refuse).unwrap().paths, ["sub/gone"]);
    let rest = merge(&[], OnConflict::Markers).unwrap();
    assert_eq!(
        (rest.paths.join(" "), rest.conflicts.join(" ")),
        ("log picture~THEIRS subway".into(), "log picture".into())
    );
    assert_eq!(read(scene.work.join("log")), "<<<<<<< OURS\nparent\n=======\nchild\n>>>>>>> THEIRS\n");
    assert_eq!(
        ["picture", "picture~THEIRS"].map(|name| read(scene.work.join(name))),
        ["\0parent", "\0child"]
    );
    assert_eq!(scene.diff(&child), "");
}

#[test]
fn a_branch_has_the_agents_commits_and_the_rest_without_the_users_uncommitted_work() {
    let scene = Scene::with(&[(".gitattributes", "*.txt text\n"), ("a", "1"), ("dirty", "1"), ("gone", "1")]);
    write(scene.work.join("dirty"), "2");
    write(scene.work.join("untracked"), "2");
    let spec = scene.capture();
    let (child, _) = scene.far_child(&spec);
    write(child.join("a"), "2");
    git(&child, "commit -qm own a");
    write(child.join("new.txt"), "x\r\n");
    fs::remove_file(child.join("gone")).unwrap();
    let (worktree, project, before) =
        (Worktree::open(&scene.git, &child), scene.project(&scene.work), files(&scene.work));

    let changes = worktree.branch(spec.head.as_deref().map(id).as_ref(), "rest").unwrap();
    let pack = scene.object_stores.scratch().unwrap();
    worktree
        .export(
            &Wanted { commits: vec![changes.now.clone()], have: vec![changes.base], shallow: Vec::new() },
            &pack,
        )
        .unwrap();
    project.check_branch("topic").unwrap();
    assert_eq!(project.add_branch("topic", &changes.now, &pack).unwrap(), 2);

    assert_eq!(
        git(&scene.work, "log --format=%s --name-status HEAD..topic"),
        "rest\n\nD\tgone\nA\tnew.txt\nown\n\nM\ta"
    );
    assert_eq!(git(&scene.work, "cat-file -s topic:new.txt"), "2");
    assert_eq!(
        (files(&scene.work), git(&scene.work, "status --short")),
        (before, " M dirty\n?? untracked".into())
    );
    assert!(matches!(project.check_branch("topic"), Err(Error::BranchExists(_))));
    assert!(["-f", "a b", "a..b", ""].iter().all(|name| project.check_branch(name).is_err()));
}

#[test]
fn an_included_file_stays_out_of_a_merge_when_its_rule_is_gone() {
    let scene = Scene::with(&[(".gitignore", ".env\n"), (".worktreeinclude", ".env\n")]);
    write(scene.work.join(".env"), "secret");
    let child = scene.child();
    commit(&child, &[(".gitignore", "other\n")]);
    assert_eq!(git(&child, "show --format= --name-only"), ".gitignore");
    assert_eq!(scene.merge(&child).unwrap(), [".gitignore"]);
}

#[test]
fn a_change_inside_a_submodule_makes_no_branch() {
    let scene = Scene::with(&[("a", "1")]);
    repository(&scene.work.join("sub"), &[("s", "1")]);
    commit(&scene.work, &[]);
    let child = scene.child();
    write(child.join("sub/s"), "2");
    let head = id(&git(&scene.work, "rev-parse HEAD"));
    assert!(matches!(
        Worktree::open(&scene.git, &child).branch(Some(&head), "rest"),
        Err(Error::InSubmodule(_))
    ));
}
