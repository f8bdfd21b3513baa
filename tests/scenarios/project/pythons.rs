//! `%pip` and `--python`: which packages a kernel has.

use super::*;

/// Builds a wheel in the working folder, so that no index is needed.
const MAKE_WHEEL: &str = r"
import zipfile
with zipfile.ZipFile('tiny-1-py3-none-any.whl', 'w') as wheel:
    wheel.writestr('tiny.py', 'WORD = 7')
    wheel.writestr('tiny-1.dist-info/METADATA', 'Metadata-Version: 2.1\nName: tiny\nVersion: 1\n')
    wheel.writestr('tiny-1.dist-info/WHEEL', 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n')
    wheel.writestr('tiny-1.dist-info/RECORD', '')
%pip install -q --no-index tiny-1-py3-none-any.whl
import tiny; print('word', tiny.WORD)";

#[test]
fn pip_serves_one_project_and_works_in_a_sandbox() {
    for sandbox in [&[][..], &["--sandbox"]].into_iter().filter(|options| options.is_empty() || has_sandbox())
    {
        let stage = Stage::new();
        write(stage.root.join("other/file"), "");
        lead(&stage, &[], sandbox);
        stage.exec("lead", MAKE_WHEEL).has("word 7");
        assert_eq!(child_prints(&stage, "kid", "workspace='worktree'", "import tiny; tiny.WORD"), "7");
        stage.ok(&["-p", "--name", "other", "--cwd", "../other", "hello"]);
        stage
            .raised("other", "import tiny")
            .has("ModuleNotFoundError")
            .has("The kernel's Python is not the project's");
        stage.ask("later");
        assert_eq!(stage.run(&["exec", "later", "import tiny"]).code == Some(0), sandbox.is_empty());
    }
}

#[test]
fn the_projects_python_runs_the_family_and_gains_nothing() {
    for sandbox in [&[][..], &["--sandbox"]].into_iter().filter(|options| options.is_empty() || has_sandbox())
    {
        let stage = Stage::new();
        let venv = stage.work.join(".venv");
        let packages = make_venv(&stage, &venv);
        write(stage.work.join(".gitignore"), ".venv\n");
        write(stage.work.join("src/shop.py"), "WHOSE = 'parent'");
        write(packages.join("shop.pth"), stage.work.join("src").to_str().unwrap());
        // IPython has loaded another package of this name.
        write(packages.join("pygments.py"), "WHOSE = 'project'");
        let before = files_under(&venv);
        lead(
            &stage,
            &[("PYTHONDONTWRITEBYTECODE", "1")],
            &[&["--python", ".venv/bin/python"], sandbox].concat(),
        );

        let seen = stage.exec(
            "lead",
            "import sys, shop, pygments; print(sys.prefix, sys.executable, shop.WHOSE, pygments.WHOSE)",
        );
        assert_eq!(seen, format!("{0} {0}/bin/python parent project", venv.display()));
        let own = "edit('src/shop.py', 'parent', 'child'); import shop; print('is', shop.WHOSE)";
        child_prints(&stage, "kid", "workspace='worktree'", own).has("is child");
        std::fs::remove_file(packages.join("pygments.py")).unwrap();
        stage.exec("lead", MAKE_WHEEL).has("word 7");
        assert_eq!(files_under(&venv).len(), before.len() - 1);
    }
}

#[test]
fn a_python_that_is_none_is_refused_by_name() {
    let stage = Stage::new();
    stage.run(&["-p", "--python", "missing/python", "hello"]).fails(2).has("missing/python");
    stage.run(&["-p", "--python", "true", "hello"]).stderr.has("does not run as Python");
    assert_eq!(stage.names(), [""; 0]);
}
