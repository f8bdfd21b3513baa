//! Kernels end, and take their processes with them.

use troupe_kernel::{Command, Kernel, KernelError, KernelEvent};
use troupe_protocol::conversation::CellStatus;

use crate::stage::*;

/// Leaves the kernel in a C call that never lets go of the interpreter. Returns its pid and its child's.
async fn make_busy(stage: &Stage, kernel: &Kernel) -> String {
    let code = "import os, subprocess\nprint(os.getpid(), subprocess.Popen(['sleep', '600']).pid)\nsum(range(10**13))";
    stage.start(kernel, code).await
}

#[tokio::test]
async fn a_death_is_explained_though_a_fork_still_holds_the_channel() {
    let stage = Stage::new().await;
    for (death, cause) in [("os._exit(9)", "exited with status 9"), ("os.kill(os.getpid(), 11)", "signal 11")]
    {
        let kernel = stage.kernel().await;
        let code =
            format!("import os, time\nif not (pid := os.fork()): time.sleep(600)\nprint(pid)\n{death}");
        let result = stage.run(&kernel, &code).await;
        assert_eq!(result.status, CellStatus::Interrupted);
        assert_has(&result.output, "interrupted");
        assert_has(&result.output, cause);
        until_dead(result.output.lines().next().unwrap()).await;
        assert_eq!(next(&kernel).await, KernelEvent::Gone { asleep: false });
    }
}

#[tokio::test]
async fn closing_or_dropping_a_kernel_ends_its_processes() {
    let stage = Stage::new().await;
    let kernel = stage.kernel().await;
    let code = "import subprocess; subprocess.Popen(['sleep', '600'], start_new_session=True).pid";
    let detached = stage.ok(&kernel, code).await;
    let pids = make_busy(&stage, &kernel).await;
    kernel.send(Command::Close);
    assert_has(&finished(&kernel).await.output, "its kernel was closed");
    assert_eq!(next(&kernel).await, KernelEvent::Gone { asleep: false });
    until_dead(&format!("{pids} {detached}")).await;

    let kernel = stage.kernel().await;
    let pids = make_busy(&stage, &kernel).await;
    drop(kernel);
    until_dead(&pids).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_last_handle_takes_even_a_daemon_that_hides() {
    let stage = Stage::new().await;
    let kernel = stage.kernel().await;
    let daemon = stage.ok(&kernel, "%%bash\nenv -i setsid sleep 600 & echo $!").await;
    let pids = format!("{} {daemon} {}", make_busy(&stage, &kernel).await, stage.template.pid());
    drop(stage.template);
    until_dead(&pids).await;
    assert_eq!(finished(&kernel).await.status, CellStatus::Interrupted);
}

#[tokio::test]
async fn a_killed_template_takes_its_kernels() {
    let stage = Stage::apart(&[]).await;
    let kernel = stage.kernel().await;
    let pids = make_busy(&stage, &kernel).await;
    kill(stage.template.pid());
    if cfg!(target_os = "linux") {
        // This blocks the runtime, so it shows that they end even if the node has died too.
        let deadline = std::time::Instant::now() + PATIENCE;
        while pids.split(' ').any(is_alive) {
            assert!(std::time::Instant::now() < deadline);
        }
    }
    stage.template.exited().await;
    until_dead(&pids).await;
    assert_has(&finished(&kernel).await.output, "interrupted");
    assert!(matches!(stage.template.fork(stage.options.clone()).await, Err(KernelError::TemplateGone)));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_killed_template_takes_its_daemons_and_no_others() {
    let (stage, other) = tokio::join!(Stage::apart(&[]), Stage::new());
    let (kernel, other_kernel) = tokio::join!(stage.kernel(), other.kernel());
    let code = "import subprocess; subprocess.Popen(['sleep', '600'], start_new_session=True).pid";
    let (daemon, other_daemon) = tokio::join!(stage.ok(&kernel, code), other.ok(&other_kernel, code));
    kill(stage.template.pid());
    stage.template.exited().await;
    until_dead(&daemon).await;
    assert!(is_alive(&other_daemon));
}

#[tokio::test]
async fn a_hung_template_holds_up_no_close_and_is_killed_at_the_next_fork() {
    let stage = Stage::apart(&[("TROUPE_TEMPLATE_STALL_SECONDS", "3")]).await;
    let kernel = stage.kernel().await;
    let template = stage.template.pid();
    freeze(template).await;
    close(kernel).await;
    let forked = tokio::time::timeout(PATIENCE, stage.template.fork(stage.options.clone())).await.unwrap();
    assert!(matches!(forked, Err(KernelError::TemplateGone)));
    until_dead(&template.to_string()).await;
}

#[tokio::test]
async fn a_cell_that_never_began_has_no_result_and_costs_no_output() {
    let stage = Stage::new().await;
    let kernel = stage.kernel().await;
    stage.ok(&kernel, "!(until [ -e go ]; do sleep 0.02; done; echo late; touch done) &").await;
    std::fs::write(stage.work("go"), "").unwrap();
    until("the job to print", || stage.work("done").exists()).await;
    freeze(kernel.pid()).await;
    kernel.send(Command::Run(stage.cell("1")));
    // This answer shows that the cell has been handed over.
    kernel.send(Command::Sleep);
    assert!(matches!(next(&kernel).await, KernelEvent::StaysAwake { .. }));
    kill(kernel.pid());
    assert_eq!(next(&kernel).await, KernelEvent::Gone { asleep: false });
    assert_has(&stage.ok(&stage.kernel().await, "1").await, "late");
}

#[tokio::test]
async fn many_kernels_start_at_once_and_stop_together() {
    let stage = Stage::new().await;
    let mut forks = tokio::task::JoinSet::new();
    for number in 0..50 {
        let (template, mut options, cell) =
            (stage.template.clone(), stage.options.clone(), stage.cell("x = 6 * 7; x"));
        options.session_dir.push(number.to_string());
        forks.spawn(async move {
            let (kernel, _) = template.fork(options).await.unwrap();
            kernel.send(Command::Run(cell));
            assert_eq!(finished(&kernel).await.output, "42\n");
            kernel
        });
    }
    let kernels = forks.join_all().await;
    stage.template.stop().await;
    for kernel in kernels {
        assert_eq!(next(&kernel).await, KernelEvent::Gone { asleep: false });
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_spare_fork_that_dies_or_is_not_used_does_no_harm() {
    let stage = Stage::new().await;
    let template = stage.template.pid();
    let forks = || {
        let listed = read(format!("/proc/{template}/task/{template}/children"));
        listed.split_whitespace().map(|pid| pid.parse().unwrap()).collect::<Vec<u32>>()
    };
    let kernels = [stage.kernel().await, stage.kernel().await];
    let spare = || forks().into_iter().find(|pid| kernels.iter().all(|kernel| kernel.pid() != *pid));
    until("there is a spare", || spare().is_some()).await;
    spare().into_iter().for_each(kill);

    let third = stage.kernel().await;
    assert_eq!(stage.ok(&third, "6 * 7").await, "42");
    until("there is another", || forks().len() == 4).await;
    until("it has ended", || forks().len() == 3).await;
}
