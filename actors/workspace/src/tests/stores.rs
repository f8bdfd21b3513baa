use std::{os::unix::fs::symlink, time::Duration};

use troupe_protocol::AgentId;

use super::*;

#[test]
fn only_what_the_other_node_lacks_is_sent() {
    let scene = Scene::with(&[("a", "1")]);
    write(scene.work.join("tracked"), noise("tracked", 100_000));
    commit(&scene.work, &[]);
    write(scene.work.join("untracked"), noise("untracked", 100_000));

    let first = scene.far_child(&scene.capture()).1;
    let again = scene.far_child(&scene.capture()).1;
    commit(&scene.work, &[("a", "2")]);
    write(scene.work.join("a"), "3");
    let (child, later) = scene.far_child(&scene.capture());

    assert!((200_000..205_000).contains(&first) && again == 0 && later < 2_000, "{first} {again} {later}");
    assert_eq!(files(&child), files(&scene.work));
    assert_eq!(git(&child, "log --format=%H"), git(&scene.work, "log --format=%H"));
}

#[test]
fn a_pack_with_a_path_that_leaves_the_worktree_is_refused() {
    let scene = Scene::with(&[("a", "1")]);
    let spec = scene.capture();
    let near = scene.project(&scene.work).store().clone();
    let far =
        ObjectStores::new(&scene.root.join("far")).store(&scene.git, &spec.store, &id(&spec.commit)).unwrap();
    let inner = git(&scene.work, "rev-parse HEAD^{tree}");

    for name in ["..", ".git", ".GIT"] {
        let tree = near.repository.run(&["mktree"]).input(format!("040000 tree {inner}\t{name}\n"));
        let commits = [near.repository.commit(&tree.text().unwrap(), None).unwrap()];
        near.keep(&commits[0]).unwrap();
        let (wanted, pack) = (far.lacks(&commits).unwrap(), scene.object_stores.scratch().unwrap());
        near.export(&wanted, &pack).unwrap();

        assert!(far.import(&wanted, &pack).unwrap_err().to_string().contains("fsck"), "{name}");
        assert!(far.lacks(&commits).is_some());
    }
}

#[test]
fn a_pack_that_is_cut_short_or_newer_or_for_another_commit_is_refused() {
    let scene = Scene::with(&[("a", "1")]);
    let spec = scene.capture();
    let (near, commits) = (scene.project(&scene.work).store().clone(), [id(&spec.commit)]);
    let far = ObjectStores::new(&scene.root.join("far")).store(&scene.git, &spec.store, &commits[0]).unwrap();
    let (wanted, pack) = (far.lacks(&commits).unwrap(), scene.object_stores.scratch().unwrap());
    near.export(&wanted, &pack).unwrap();
    let whole = fs::read(&pack).unwrap();

    fs::write(&pack, &whole[..whole.len() - 30]).unwrap();
    far.import(&wanted, &pack).unwrap_err();
    fs::write(&pack, "troupe pack 2\n\n").unwrap();
    assert!(matches!(far.import(&wanted, &pack), Err(Error::UnknownPack)));
    fs::write(&pack, whole).unwrap();
    far.import(&far.lacks(&[id(&"a".repeat(40))]).unwrap(), &pack).unwrap_err();

    far.import(&wanted, &pack).unwrap();
    assert_eq!(far.lacks(&commits), None);
}

#[test]
fn names_in_a_spec_cannot_leave_the_worktree_or_the_store() {
    let scene = Scene::with(&[("a", "1")]);
    symlink(scene.root.join("user"), scene.work.join("link")).unwrap();
    let spec = scene.capture();
    let in_folder = |folder: &str| WorktreeSpec { folder: folder.to_owned(), ..spec.clone() };

    for bad in [
        in_folder("../up"),
        in_folder(scene.root.join("absolute").to_str().unwrap()),
        in_folder(".git/hooks"),
        in_folder("link/below"),
        WorktreeSpec { store: "../../up".to_owned(), ..spec.clone() },
        WorktreeSpec { commit: "--help".to_owned(), ..spec.clone() },
        WorktreeSpec { head: Some("HEAD".to_owned()), ..spec.clone() },
    ] {
        assert!(matches!(scene.check_out(&scene.object_stores, &bad), Err(Error::Invalid { .. })), "{bad:?}");
    }

    let folders = fs::read_dir(&scene.root).unwrap().flatten().filter(|entry| entry.path().is_dir());
    assert_eq!((folders.count(), fs::read_dir(scene.root.join("user")).unwrap().count()), (4, 0));
}

#[test]
fn a_checkout_starts_over_after_a_crash_and_never_repeats() {
    let scene = Scene::with(&[("a", "1")]);
    let (spec, top) = (scene.capture(), scene.root.join("workspace"));
    write(scene.root.join("workspace.partial/half"), "x");

    Worktree::check_out(&scene.object_stores, &scene.git, &spec, &top).unwrap();
    write(top.join("a"), "2");
    Worktree::check_out(&scene.object_stores, &scene.git, &spec, &top).unwrap();

    assert_eq!((names(&top), read(top.join("a"))), (vec!["a".to_owned()], "2".to_owned()));
}

#[test]
fn a_store_goes_once_it_is_idle_and_its_agents_are_gone() {
    let scene = Scene::with(&[("a", "1")]);
    let spec = scene.capture();
    let survives = |idle, agent_exists| {
        scene.object_stores.sweep(idle, |agent| agent == AgentId(7) && agent_exists).unwrap();
        scene.check_out(&scene.object_stores, &spec).is_ok()
    };
    scene.object_stores.claim(&spec.store, AgentId(7)).unwrap();

    assert!(survives(Duration::ZERO, true));
    assert!(survives(Duration::from_secs(3600), false));
    assert!(!survives(Duration::ZERO, false));
}
