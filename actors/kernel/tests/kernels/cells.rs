//! What a cell can do.

use std::{fs, time::Duration};

use troupe_kernel::{Cell, Command, KernelEvent};
use troupe_protocol::{agent::ContextFormat, conversation::CellStatus, limits::FRAME_BYTES};

use crate::stage::*;

#[tokio::test]
async fn python_runs_as_in_a_notebook() {
    let stage = Stage::new().await;
    let kernel = stage.kernel().await;
    for (code, expected) in [
        ("x = 20", ""),
        ("x + 1\nx * 2", "40"),
        ("_ + 2", "42"),
        ("x;", ""),
        ("", ""),
        ("\u{feff}  y = 1\r\n  y", "1"),
        ("text = '''\n>>> 1\n%x\n'''\ntext", r"'\n>>> 1\n%x\n'"),
        ("import asyncio\nawait asyncio.sleep(0, 'awaited')", "'awaited'"),
        ("asyncio.run(asyncio.sleep(0, 'ran'))", "'ran'"),
        ("task = asyncio.create_task(asyncio.sleep(0, 'later'))", ""),
        ("await task", "'later'"),
        ("asyncio.get_event_loop().close()", ""),
        ("await asyncio.sleep(0, 'new loop')", "'new loop'"),
        ("from __future__ import annotations", ""),
        ("def f(a: Unknown): return a", ""),
        (
            "import multiprocessing\nwith multiprocessing.get_context('fork').Pool(1) as p: print(p.map(f, [3]))",
            "[3]",
        ),
        ("import os\nif pid := os.fork(): os.waitpid(pid, 0)", ""),
        ("exit()", ""),
        ("display(x)", "20"),
        ("%%capture caught\nprint(x)", ""),
        ("caught.stdout", r"'20\n'"),
    ] {
        assert_eq!(stage.ok(&kernel, code).await, expected, "{code}");
    }
    assert_has(&stage.ok(&kernel, "%time x").await, "Wall time");
    assert_has(&stage.ok(&kernel, "len?").await, "Return the number of items");
    assert_has(&read(stage.options.session_dir.join("history.py")), "# %% cell 2\nx + 1\nx * 2\n");
    assert_eq!(fs::read_dir(stage.root.path().join("user")).unwrap().count(), 0);
}

#[tokio::test]
async fn ipython_loads_when_a_cell_needs_it_and_disturbs_nothing() {
    let stage = Stage::new().await;
    for name in ["traitlets", "decorator", "stack_data"] {
        fs::write(stage.work(&format!("{name}.py")), "WHOSE = 'project'").unwrap();
    }
    let is_loaded = "'IPy' 'thon' in sys.modules";
    let mut kernels = Vec::new();
    // The template imports it after its fourth kernel.
    for shared in ["False", "False", "False", "False", "True"] {
        let kernel = stage.kernel().await;
        for (code, expected) in [
            ("import sys; In, Out, tools = 1, 2, 3", ""),
            ("%%bash --out word\necho $0", ""),
            (is_loaded, shared),
            ("!echo {Out} {word.strip()}", "2 bash"),
            (is_loaded, "True"),
            ("In, Out, tools, exit is sys.exit", "(1, 2, 3, True)"),
            ("%reset -f", ""),
            ("tools.__name__", "'troupe_kernel.api.tools'"),
        ] {
            assert_eq!(stage.ok(&kernel, code).await, expected, "{code}");
        }
        kernels.push(kernel);
    }
    assert_eq!(stage.ok(&kernels[0], "import decorator; decorator.WHOSE").await, "'project'");
}

#[tokio::test]
async fn errors_are_short_and_leave_the_kernel_alive() {
    let stage = Stage::new().await;
    let kernel = stage.kernel().await;
    stage.ok(&kernel, "def divide():\n    return 1 / 0").await;
    let traceback = stage.error(&kernel, "print('so far', end=''); divide()").await;
    assert!(traceback.starts_with("so far\nTraceback"), "{traceback}");
    assert_has(&traceback, "\"<cell 1>\", line 2, in divide\n    return 1 / 0");
    for (code, expected) in [
        ("def (", "SyntaxError"),
        ("x = '\0'", "null bytes"),
        ("%nonsense", "UsageError"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
        ("import asyncio; await asyncio.sleep(0); divide()", "ZeroDivisionError"),
        ("await asyncio.sleep(0); exit(2)", "SystemExit: 2"),
        ("def a(): b()\ndef b(): a()\na()", "more frames"),
        ("input()", "EOFError"),
        ("import getpass; getpass.getpass()", "EOFError"),
        ("open('/dev/tty')", "OSError"),
        ("import os; os.close(1); os.close(2); divide()", "ZeroDivisionError"),
    ] {
        let output = stage.error(&kernel, code).await;
        assert_has(&output, expected);
        assert!(!output.contains("troupe_kernel") && output.len() < 2000, "{output}");
    }
    assert_has(&stage.error(&kernel, &"#".repeat(FRAME_BYTES)).await, "past the limit");
    stage.ok(&kernel, "divide;").await;
}

#[tokio::test]
async fn shell_commands_see_the_project_and_never_wait_for_a_person() {
    let mut stage = Stage::new().await;
    stage.set("ONLY_HERE", "yes");
    stage.set("EDITOR", "vi");
    stage.options.environment.0.remove("HOME");
    fs::create_dir(stage.work("sub")).unwrap();
    let kernel = stage.kernel().await;
    let path = stage.options.environment.get("PATH").unwrap();
    assert_eq!(stage.ok(&kernel, "%%bash\necho $ONLY_HERE $HOME $PATH").await, format!("yes {path}"));
    for (code, expected) in [
        ("word = 'two'\n!echo one {word}", "one two"),
        ("lines = !printf 'a\\nb\\n'; sleep 600 &\nlines", "['a', 'b']"),
        ("# why\n\n%%bash\necho after a comment", "after a comment"),
        ("!exit 3", "[exit status 3]"),
        ("%%bash --out caught --no-raise-error -s first\necho $1; false", ""),
        ("caught", r"'first\n'"),
        ("%%bash\nsleep 600 &\necho returned", "returned"),
        (
            "%%bash\nread line || echo no input\n$EDITOR f || echo no editor\necho p | $PAGER",
            "no input\nno editor\np",
        ),
        (&format!("%%bash\n# {}\necho long", "x".repeat(200_000)), "long"),
    ] {
        assert_eq!(stage.ok(&kernel, code).await, expected);
    }
    let failed = stage.error(&kernel, "%%bash\necho out; echo err >&2; exit 7").await;
    assert_eq!(failed, "out\nerr\nCommandError: bash exited with status 7\n");
    stage.ok(&kernel, "%cd sub").await;
    assert!(stage.ok(&kernel, "!pwd").await.ends_with("/work/sub"));
    assert!(stage.ok(&kernel, "pwd").await.ends_with("/work/sub'"));
    assert_has(&stage.ok(&kernel, "%pip --version").await, "pip ");
}

#[tokio::test]
async fn the_projects_modules_import_and_shadow_nothing() {
    let stage = Stage::new().await;
    for name in ["json", "rlm", "fractions", "cloudpickle"] {
        fs::write(stage.work(&format!("{name}.py")), "raise SystemExit('shadowed')").unwrap();
    }
    fs::write(stage.work("mine.py"), "value = 7").unwrap();
    let kernel = stage.kernel().await;
    let code = "import json, fractions, mine\njson.dumps([mine.value, callable(rlm)])";
    assert_eq!(stage.ok(&kernel, code).await, "'[7, true]'");
}

#[tokio::test]
async fn kernels_share_no_state() {
    let mut stage = Stage::new().await;
    stage.options.snapshots = None;
    let (first, second) = tokio::join!(stage.kernel(), stage.kernel());
    let draw = "import random; random.random()";
    assert_ne!(stage.ok(&first, draw).await, stage.ok(&second, draw).await);
    stage.ok(&first, "mine = 1").await;
    assert_has(&stage.error(&second, "mine").await, "NameError");
}

#[tokio::test]
async fn a_vanished_folder_is_a_clear_error() {
    let stage = Stage::new().await;
    fs::remove_dir(&stage.options.cwd).unwrap();
    let error = stage.template.fork(stage.options.clone()).await.unwrap_err().to_string();
    assert_has(&error, "/work cannot be entered");
}

#[tokio::test]
async fn a_text_context_is_read_as_people_save_it() {
    let mut stage = Stage::new().await;
    stage.options.snapshots = None;
    stage.options.context = Some((stage.work("context"), ContextFormat::Text));
    assert_has(&stage.fork().await.1.remarks[0], "`context` could not be loaded");
    for (bytes, expected) in [
        (&b"\xef\xbb\xbfh\xc3\xa9\r\n"[..], r"'hé\r\n'"),
        (b"\xff\xfeh\0\xe9\0", "'hé'"),
        (b"\xfe\xff\0h\0\xe9", "'hé'"),
        (b"h\xe9", "'h\u{fffd}'"),
    ] {
        fs::write(stage.work("context"), bytes).unwrap();
        assert_eq!(stage.ok(&stage.kernel().await, "context").await, expected);
    }
}

#[tokio::test]
async fn an_interrupt_ends_the_cell_and_keeps_the_variables() {
    let stage = Stage::new().await;
    let kernel = stage.kernel().await;
    stage.ok(&kernel, "import asyncio, time\nkept = 1\nasync def hog(): print('in'); time.sleep(600)").await;
    for code in [
        "print('in'); time.sleep(600)",
        "print('in')\nwhile True: pass",
        "print('in'); await asyncio.sleep(600)",
        "await hog()",
        "await asyncio.wait([asyncio.create_task(hog()), asyncio.Future()])",
        "asyncio.run(hog())",
    ] {
        stage.start(&kernel, code).await;
        kernel.send(Command::Interrupt);
        let result = finished(&kernel).await;
        assert_eq!(result.status, CellStatus::Interrupted);
        assert_has(&result.output, "interrupted. Its variables are kept");
    }
    stage.ok(&kernel, "async def mute(): open('hogging', 'w').close(); time.sleep(600)").await;
    stage.ok(&kernel, "task = asyncio.create_task(mute())").await;
    until("a task to hog the loop", || stage.work("hogging").exists()).await;
    kernel.send(Command::Run(stage.cell("time.sleep(600)")));
    // The first interrupt may come before the kernel knows that a cell waits.
    let result = loop {
        kernel.send(Command::Interrupt);
        if let Ok(result) = tokio::time::timeout(Duration::from_millis(100), finished(&kernel)).await {
            break result;
        }
    };
    assert_has(&result.output, "Its variables are kept");
    kernel.send(Command::Run(Cell { timeout: Duration::from_millis(50), ..stage.cell("time.sleep(600)") }));
    assert_has(&finished(&kernel).await.output, "interrupted at its timeout of 0.05 s");
    assert_eq!(stage.ok(&kernel, "kept").await, "1");
}

#[tokio::test]
async fn an_interrupt_that_races_a_cell_hits_that_cell_or_none() {
    let stage = Stage::new().await;
    let kernel = stage.kernel().await;
    stage.ok(&kernel, "import asyncio, time").await;
    for code in ["time.sleep(600)", "await asyncio.sleep(600)", "1", "await asyncio.sleep(0)"].repeat(25) {
        kernel.send(Command::Run(stage.cell(code)));
        kernel.send(Command::Interrupt);
        assert_ne!(finished(&kernel).await.status, CellStatus::Error);
        kernel.send(Command::Interrupt);
        assert_eq!(stage.ok(&kernel, "await asyncio.sleep(0, 2)").await, "2");
    }
}

#[tokio::test]
async fn an_interrupt_that_does_not_wake_python_still_ends_the_cell() {
    let stage = Stage::new().await;
    let kernel = stage.kernel().await;
    // The read goes on after the signal, as one does that began just after it.
    let code =
        "import os, signal\nsignal.siginterrupt(signal.SIGINT, False)\nprint('x')\nos.read(os.pipe()[0], 1)";
    stage.start(&kernel, code).await;
    kernel.send(Command::Interrupt);
    assert_has(&finished(&kernel).await.output, "variables are kept");
}

#[tokio::test]
async fn an_interrupted_shell_cell_ends_its_own_processes_only() {
    let stage = Stage::new().await;
    let kernel = stage.kernel().await;
    let server = stage.ok(&kernel, "%%bash\ntrap '' INT; sleep 600 & echo $!").await;
    let pids = stage.start(&kernel, "%%bash\ntrap '' INT; sleep 600 & echo $$ $!; wait").await;
    kernel.send(Command::Interrupt);
    assert_has(&finished(&kernel).await.output, "variables are kept");
    until_dead(&pids).await;
    assert!(is_alive(&server));
}

#[tokio::test]
async fn a_cell_that_ignores_the_interrupt_costs_its_kernel_but_no_variable() {
    let stage = Stage::new().await;
    let kernel = stage.kernel().await;
    stage.ok(&kernel, "kept = 41").await;
    let code = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); print('in'); sum(range(10**13))";
    stage.start(&kernel, code).await;
    kernel.send(Command::Interrupt);
    let result = finished(&kernel).await;
    assert_eq!(result.status, CellStatus::Interrupted);
    assert_has(&result.output, "in\nThe cell was interrupted. It did not stop within 3 s");
    assert_eq!(next(&kernel).await, KernelEvent::Gone { asleep: false });
    assert_eq!(stage.ok(&stage.kernel().await, "kept + 1").await, "42");
}

#[tokio::test]
async fn asyncio_is_imported_by_the_first_cell_that_needs_it() {
    let stage = Stage::new().await;
    let kernel = stage.kernel().await;
    assert_eq!(stage.ok(&kernel, "import sys; 'asyncio' in sys.modules").await, "False");
    let library = "import importlib; library = importlib.import_module('async' + 'io')";
    stage.ok(&kernel, &format!("{library}\ntask = library.create_task(library.sleep(0, 'ran'))")).await;
    assert_eq!(stage.ok(&kernel, "await task").await, "'ran'");
}

#[tokio::test]
async fn the_template_imports_asyncio_once_a_kernel_has_needed_it() {
    let (stage, mut kernels) = (Stage::new().await, Vec::new());
    let has_it = "import sys; 'asyncio' in sys.modules";
    for _ in 0..4 {
        kernels.push(stage.kernel().await);
    }
    assert_eq!(stage.ok(&kernels[3], has_it).await, "False");

    stage.ok(&kernels[0], "async def nothing(): pass\nawait nothing()").await;
    // The first two may have been forked before that import.
    for _ in 0..3 {
        kernels.push(stage.kernel().await);
    }
    assert_eq!(stage.ok(&kernels[6], has_it).await, "True");
}
