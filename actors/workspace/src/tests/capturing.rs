use std::os::unix::fs::symlink;

use super::*;
use crate::TREE_BYTES;

#[test]
fn a_worktree_has_the_users_head_and_uncommitted_files_but_no_ignored_ones() {
    let scene = Scene::with(&[("app.py", "one\n"), ("old", "x"), (".gitignore", "*.env\n")]);
    let work = &scene.work;
    write(scene.root.join("user/.gitconfig"), "[core]\nexcludesFile = ~/ignored");
    write(scene.root.join("user/ignored"), "*.swp");
    write(work.join(".git/info/exclude"), "notes");
    for name in ["app.py", "new/ü \"\n.txt", "-dash", "key.env", "forced.env", "app.swp", "notes"] {
        write(work.join(name), "two\n");
    }
    git(work, "add -f forced.env");
    fs::remove_file(work.join("old")).unwrap();
    symlink("app.py", work.join("link")).unwrap();
    set_mode(work.join("-dash"), 0o755);

    let child = scene.child();

    let mut expected = files(work);
    expected.retain(|name, _| !["key.env", "app.swp", "notes"].contains(&name.as_str()));
    assert_eq!(files(&child), expected);
    assert_eq!(git(&child, "rev-parse HEAD"), git(work, "rev-parse HEAD"));
    assert_eq!(git(&child, "status --short --untracked-files=no"), " M app.py\n D old");
    assert_eq!(scene.diff(&child), "");
    assert_eq!(files(&scene.child_of(&child)), expected);
}

#[test]
fn the_users_repository_is_only_read_and_nothing_is_converted() {
    let scene = Scene::with(&[("a.txt", "one\n")]);
    let (work, ran) = (&scene.work, scene.root.join("ran"));
    write(work.join("a.txt"), "stashed");
    git(work, "stash -q");
    write(work.join(".gitattributes"), "* text=auto eol=crlf filter=spy ident\n");
    write(work.join("a.txt"), "$Id: x $\r\nmixed\nends\r\n");
    let spy = work.join(".git/hooks/post-index-change");
    write(spy.clone(), format!("#!/bin/sh\ntouch {}\n", ran.display()));
    set_mode(spy.clone(), 0o755);
    let settings = format!(
        "[core]\nautocrlf = true\nfsmonitor = {0}\n[filter \"spy\"]\nclean = {0}\nsmudge = {0}\n\
         [commit]\ngpgSign = true\n[diff]\nnoprefix = true\nexternal = {0}\n[color]\nui = always\n",
        spy.display()
    );
    write(scene.root.join("user/.gitconfig"), &settings);
    write(work.join(".git/config"), read(work.join(".git/config")) + &settings);
    let before = files(&work.join(".git"));

    let child = scene.child();
    assert_eq!(files(&child), files(work));
    write(child.join("b.txt"), "also\r\nmixed\n");
    assert!(scene.diff(&child).contains("+++ b/b.txt\n"));
    scene.merge(&child).unwrap();

    assert_eq!(files(work), files(&child));
    assert_eq!((files(&work.join(".git")), ran.exists()), (before, false));
}

#[test]
fn a_broken_global_configuration_is_passed_over() {
    let scene = Scene::with(&[("a", "1")]);
    write(scene.root.join("user/.gitconfig"), "[[[");
    assert_eq!(names(&scene.child()), ["a"]);
}

#[test]
fn each_capture_sees_the_folder_as_it_is_now() {
    let scene = Scene::with(&[("a", "1"), ("b/c", "2"), ("d/e", "3")]);
    let work = &scene.work;
    write(work.join("draft"), "x");
    assert_eq!(scene.capture(), scene.capture());

    write(work.join(".gitignore"), "draft\nsecret");
    fs::remove_file(work.join("a")).unwrap();
    write(work.join("a/inner"), "now a folder");
    write(work.join("a/secret"), "x");
    fs::rename(work.join("b"), scene.root.join("outside")).unwrap();
    symlink(scene.root.join("outside"), work.join("b")).unwrap();
    write(work.join("d/e"), "4");

    let child = scene.child();
    assert_eq!(names(&child), [".gitignore", "a/inner", "b", "d/e"]);
    assert_eq!(read(child.join("d/e")), "4");
}

#[test]
fn a_folder_needs_no_repository_no_commit_and_no_file() {
    let scene = Scene::plain();
    assert!(names(&scene.child()).is_empty());

    write(scene.work.join(".gitignore"), "build/");
    write(scene.work.join("build/out"), "x");
    let child = scene.child();
    assert_eq!(names(&child), [".gitignore"]);
    write(child.join("made"), "x");
    assert_eq!(git(&child, "status --short"), "?? made");
    assert_eq!(scene.merge(&child).unwrap(), ["made"]);
    assert!(!scene.work.join(".git").exists());

    git(&scene.work, "init -q");
    assert_eq!(scene.capture().head, None);
    assert_eq!(names(&scene.child()), [".gitignore", "made"]);
    // The repository does not look after a folder that it ignores.
    assert_eq!(names(&scene.child_of(&scene.work.join("build"))), ["out"]);
}

#[test]
fn a_subfolder_gets_the_whole_repository_and_its_own_paths_back() {
    let scene = Scene::with(&[("top", "1")]);
    let cwd = scene.work.join("deep/empty");
    fs::create_dir_all(&cwd).unwrap();

    let child = scene.child_of(&cwd);
    fs::write(child.join("deep/empty/here"), "x").unwrap();
    write(child.join("top"), "2");

    assert!(matches!(scene.merge(&child), Err(Error::Misaligned { .. })));
    assert_eq!(scene.merge_into(&cwd, &child).unwrap(), ["here", "../../top"]);
    fs::remove_file(child.join("deep/empty/here")).unwrap();
    scene.merge_into(&cwd, &child).unwrap();
    assert!(cwd.is_dir());
}

#[test]
fn submodules_and_nested_repositories_come_as_plain_files() {
    let scene = Scene::with(&[("a", "1")]);
    let work = &scene.work;
    repository(&scene.root.join("library"), &[("code", "1"), (".gitignore", "junk")]);
    git(work, "submodule --quiet add ../library vendor");
    git(work, "commit -qm vendor");
    write(work.join("vendor/junk"), "x");
    repository(&work.join("nested"), &[("code", "1")]);

    let child = scene.child();
    assert_eq!(names(&child), [".gitmodules", "a", "nested/code", "vendor/.gitignore", "vendor/code"]);
    assert_eq!(scene.diff(&child), "");
    write(child.join("vendor/code"), "2");
    write(child.join("vendor/more"), "2");
    write(child.join("nested/code"), "2");

    assert_eq!(scene.merge(&child).unwrap(), ["nested/code", "vendor/code", "vendor/more"]);
    assert_eq!(git(&work.join("vendor"), "status --short"), " M code\n?? more");
}

#[test]
fn linked_worktrees_shallow_clones_and_sha256_work_on_another_node() {
    let scene = Scene::with(&[("a", "1")]);
    commit(&scene.work, &[("a", "2")]);
    commit(&scene.work, &[("a", "3")]);
    git(&scene.work, "worktree add -q --detach ../linked HEAD~2");
    git(&scene.root, &format!("clone -q --depth 2 file://{} shallow", scene.work.display()));
    git(&scene.root, "init -q --object-format=sha256 long");
    commit(&scene.root.join("long"), &[("a", "4")]);

    for (folder, content, commits) in [("linked", "1", "1"), ("shallow", "3", "2"), ("long", "4", "1")] {
        let cwd = scene.root.join(folder);
        let (child, _) = scene.far_child(&scene.project(&cwd).capture().unwrap());
        assert_eq!((&*read(child.join("a")), &*git(&child, "rev-list --count HEAD")), (content, commits));
        git(&child, "fsck");
        write(child.join("a"), "5");
        assert_eq!(scene.merge_into(&cwd, &child).unwrap(), ["a"]);
    }
}

#[test]
fn a_history_past_the_limit_is_left_behind() {
    let scene = Scene::with(&[("a", "1")]);
    commit(&scene.work, &[("a", "2")]);

    let (child, _) = scene.far_child(&scene.project(&scene.work).capture_with_history(0).unwrap());

    assert_eq!(git(&child, "rev-list HEAD"), git(&scene.work, "rev-parse HEAD"));
    assert_eq!(git(&child, "status --short"), "");
}

#[test]
fn the_nodes_home_and_other_worktrees_are_never_taken() {
    let scene = Scene::plain();
    write(scene.root.join("near/node.json"), "key");
    write(scene.work.join("a"), "1");
    scene.child();
    assert_eq!(names(&scene.child_of(&scene.root)), ["work/a"]);
}

#[test]
fn a_folder_past_the_limit_is_refused_before_anything_is_copied() {
    let scene = Scene::with(&[("a", "1")]);
    fs::File::create(scene.work.join("disk.img")).unwrap().set_len(TREE_BYTES).unwrap();
    let project = scene.project(&scene.work);

    let refusal = project.capture().unwrap_err().to_string();

    assert!(refusal.contains("limit of 1 GiB") && refusal.contains("disk.img"), "{refusal}");
    assert!(names(&project.store().repository.path.join("objects")).is_empty());
}

#[test]
fn a_missing_or_old_git_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let environment = Environment::from_iter([("PATH", folder.path().to_str().unwrap())]);
    assert!(matches!(Git::find(&environment), Err(Error::NoGit(_))));

    // Written by another process: a script that this one holds open while it forks cannot be run.
    let write = "printf '#!/bin/sh\\necho git version 2.34.1\\n' > git; chmod +x git";
    Command::new("sh").args(["-c", write]).current_dir(folder.path()).status().unwrap();
    let refusal = Git::find(&environment).unwrap_err().to_string();
    assert!(refusal.contains("2.38") && refusal.contains("2.34.1"), "{refusal}");
}

#[test]
fn a_fingerprint_changes_with_all_that_a_command_can_see() {
    let scene = Scene::with(&[("app.py", "one\n"), (".gitignore", ".env\nvenv/\n")]);
    let (work, program) = (&scene.work, Git::find(&Default::default()).unwrap());
    let object_stores = ObjectStores::new(&scene.root.join("user"));
    fs::create_dir_all(scene.root.join("user")).unwrap();
    let take = || crate::fingerprint(&object_stores, Some(&program), work, Path::new("none")).unwrap();
    let mut seen = vec![take()];
    write(work.join("app.py"), "one\n");
    assert_eq!(take(), seen[0]);

    let changes: [&dyn Fn(); 9] = [
        &|| write(work.join(".env"), "PORT=1"),
        &|| write(work.join("venv/lib/package.py"), "old"),
        &|| write(work.join("venv/lib/package.py"), "newer"),
        &|| write(work.join("app.py"), "two\n"),
        &|| drop(git(work, "add app.py")),
        &|| commit(work, &[]),
        &|| set_mode(work.join("app.py"), 0o755),
        &|| fs::create_dir(work.join("empty")).unwrap(),
        &|| fs::remove_file(work.join("app.py")).unwrap(),
    ];
    for change in changes {
        change();
        assert!(!seen.contains(&take()), "change {}", seen.len());
        seen.push(take());
        assert_eq!(seen.last(), Some(&take()));
    }
}
