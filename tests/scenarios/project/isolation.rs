//! A worktree can run the project, and never runs or changes the folder that it was copied from.

use std::os::unix::fs::symlink;

use super::*;

const WORKTREE: &str = "workspace='worktree'";

#[test]
fn no_variable_prompt_or_task_leads_into_the_original() {
    let stage = Stage::new();
    write(stage.work.join("AGENTS.md"), format!("Tests are in {}/tests.", stage.work.display()));
    stage.commit_work();
    stage.configure("[runtime]\nmax_rlm_depth = 2");
    let (work, link) = (stage.work.to_str().unwrap(), stage.root.join("link"));
    symlink(work, &link).unwrap();
    let variables = [
        ("GIT_DIR", &*format!("{work}/.git")),
        ("CFLAGS", &format!("-O2 -I{work}/include")),
        ("DATABASE", &format!("sqlite:///{work}/shop.db")),
        ("TOOLS", &format!("/usr/bin:{}/bin", link.display())),
        ("NEIGHBOUR", &format!("{work}2/bin")),
    ];
    lead(&stage, &variables, &[]);
    stage.model.script("inner", [cell("!env")]);
    let code = "!echo $CFLAGS $DATABASE $TOOLS; git commit -q --allow-empty -m mine
print(await (await rlm('inner', workspace='worktree')).result())";
    stage.model.script("outer", [cell(code)]);

    let spawn =
        format!("print(await (await rlm('outer\\nFix {work}/a.py', name='outer', {WORKTREE})).result())");
    let seen = stage.exec("lead", &spawn);

    let copy = stage.session_dir("outer").join("workspace").display().to_string();
    seen.has(&format!("-O2 -I{copy}/include sqlite:///{copy}/shop.db /usr/bin:{copy}/bin"))
        .has(&format!("{work}2/bin"));
    seen.lacks(&format!("{work}/")).lacks("GIT_DIR").has_times(&copy, 3);
    Process::run(stage.program("git").args(["log", "--format=%s"])).ok().lacks("mine");
    let request = stage.model.last("outer");
    request.system().lacks(work).has(&format!("Tests are in {copy}/tests.")).has("a copy of the project");
    request.heard().has(&format!("Fix {copy}/a.py"));
}

#[test]
fn an_editable_install_outside_the_project_imports_the_copy() {
    let stage = Stage::new();
    write(stage.work.join("src/by_path.py"), "WHOSE = 'parent'");
    write(stage.work.join("lib/by_finder/__init__.py"), "WHOSE = 'parent'");
    let venv = stage.root.join("elsewhere");
    let (packages, work) = (make_venv(&stage, &venv), stage.work.display());
    write(packages.join("shop.pth"), format!("{work}/src\n"));
    let mapping = format!("MAPPING: dict[str, str] = {{'by_finder': '{work}/lib/by_finder'}}\n");
    write(packages.join("__editable___shop_finder.py"), mapping);
    lead(&stage, &[("PATH", &path_with(&venv))], &[]);
    let code = "!sed -i.bak s/parent/child/ src/*.py lib/*/*.py; python -c 'import by_path as a, by_finder as b; print(a.WHOSE, b.WHOSE)'";
    assert_eq!(child_prints(&stage, "kid", WORKTREE, code), "child child");
}

#[test]
fn included_files_and_set_up_follow_a_child_from_node_to_node_and_are_not_merged() {
    let stage = Stage::new();
    write(stage.work.join(".gitignore"), "*.log\n.venv/\nbuilt\n");
    write(stage.work.join(".worktreeinclude"), "\u{feff}# from Windows\r\n.env \r\n");
    write(stage.work.join(".troupe/setup"), "\u{feff}cd \"$(dirname \"$0\")/..\"\r\ncat .env >> built\r\n");
    stage.commit_work();
    write(stage.work.join(".git/info/exclude"), ".env\n");
    for (name, text) in [(".env", "PORT=7;"), ("old.log", ""), (".venv/pyvenv.cfg", "")] {
        write(stage.work.join(name), text);
    }
    let _near = stage.listen();
    let (_far, _node) = stage.join("far");
    lead(&stage, &[], &[]);

    assert_eq!(
        child_prints(&stage, "kid", "node='far'", "!cat built; echo PORT=8 > .env; touch new"),
        "PORT=7;"
    );
    stage.model.last("kid").system().has("stayed behind").has("`.venv/`, `old.log`");
    stage.ok(&["stop", "kid"]);
    assert_eq!(stage.exec("kid", "!cat built"), "PORT=7;", "a new kernel is no new worktree");
    stage.ok(&["move", "kid", "--to", "near"]);
    assert_eq!(stage.exec("kid", "!cat built"), "PORT=7;PORT=8");
    assert_eq!(stage.exec("lead", "await child.merge()"), "['new']");
    assert_eq!(read(stage.work.join(".env")), "PORT=7;");
}

#[test]
fn a_failed_set_up_is_shown_to_the_agent_and_a_sandbox_holds_it() {
    let stage = Stage::new();
    let outside = stage.root.join("outside");
    write(stage.work.join(".troupe/setup"), format!("touch {}\necho no compiler\nexit 3", outside.display()));
    lead(&stage, &[], if has_sandbox() { &["--sandbox"] } else { &[] });
    child_prints(&stage, "kid", WORKTREE, "1").has("`.troupe/setup` exited with status 3").has("no compiler");
    assert_eq!(outside.exists(), !has_sandbox());
}

#[test]
fn a_child_placed_anywhere_has_a_worktree_and_its_notice_names_its_files() {
    let stage = Stage::new();
    stage.model.script("kid", [cell("!echo new > made.txt"), say("done")]);
    stage.model.script("lead", [cell("await rlm('kid', node='any');"), say("waiting")]);
    stage.ask("lead").has_in_order(&["It finished", "wait to be merged", "`made.txt`"]);
    assert!(!stage.work.join("made.txt").exists());
    assert_eq!(stage.exec("lead", "await (await rlm.list_subagents())[0].merge()"), "['made.txt']");
}

#[test]
fn what_a_copy_installs_stays_out_of_the_users_environment_and_the_parents() {
    let stage = Stage::new();
    let venv = stage.root.join("elsewhere");
    write(make_venv(&stage, &venv).join("library.py"), "");
    // It stands in for pip, which installs wherever its first line points.
    let install = "import library, sysconfig; open(sysconfig.get_path('purelib') + '/mine.py', 'w')";
    write(venv.join("bin/put"), format!("#!{}/bin/python\n{install}\n", venv.display()));
    Process::run(stage.program("chmod").arg("+x").arg(venv.join("bin/put"))).ok();
    lead(&stage, &[("PATH", &path_with(&venv)), ("VIRTUAL_ENV", venv.to_str().unwrap())], &[]);
    let look = "import sys\n!python -c 'import mine' && {sys.executable} -c 'import mine'; {sys.executable} -c 'import mine' && echo found";
    let code =
        format!("import sys\n!put; {{sys.executable}} -c \"{}\"\n{look}", install.replace("library, ", ""));
    assert_eq!(child_prints(&stage, "kid", WORKTREE, &code), "found");
    stage.exec("lead", look).has_times("No module named 'mine'", 2);
}

#[test]
fn a_virtual_environment_that_is_carried_along_runs_the_copy() {
    let stage = Stage::new();
    for (name, text) in
        [(".gitignore", ".venv"), (".worktreeinclude", ".venv"), ("src/shop.py", "print('parent')")]
    {
        write(stage.work.join(name), text);
    }
    write(
        make_venv(&stage, &stage.work.join(".venv")).join("shop.pth"),
        format!("{}/src", stage.work.display()),
    );
    lead(&stage, &[], &[]);
    let code =
        "!echo 'print(1)' > src/shop.py; . .venv/bin/activate; command -v python; python -I -c 'import shop'";
    let seen = child_prints(&stage, "kid", WORKTREE, code);
    assert_eq!(seen, format!("{}/workspace/.venv/bin/python\n1", stage.session_dir("kid").display()));
}

#[test]
fn an_active_environment_that_was_not_copied_still_serves_the_copy() {
    let stage = Stage::new();
    write(stage.work.join(".gitignore"), ".venv\n");
    write(stage.work.join("src/shop.py"), "WHOSE = 'parent'");
    stage.commit_work();
    let venv = stage.work.join(".venv");
    let packages = make_venv(&stage, &venv);
    write(packages.join("library.py"), "");
    write(packages.join("shop.pth"), format!("{}/src\n", stage.work.display()));
    lead(&stage, &[("PATH", &path_with(&venv)), ("VIRTUAL_ENV", venv.to_str().unwrap())], &[]);

    let code = "!sed -i.bak s/parent/child/ src/*.py; python -c 'import library, shop, sys; print(shop.WHOSE, sys.prefix)'";

    child_prints(&stage, "kid", WORKTREE, code).has("child /").lacks(venv.to_str().unwrap());
}
