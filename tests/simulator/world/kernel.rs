//! A kernel: it starts when needed, runs cells in order, and sometimes fails to start or dies.

use std::{collections::VecDeque, mem};

use troupe_core::Input;
use troupe_protocol::{
    AgentId,
    conversation::{CellResult, CellStatus, Restored},
};

use super::{SimEvent, World, worker::Job, workload::Call};
use crate::fixtures::result;

const KEPT_RESULTS: usize = 4;

#[derive(Default)]
pub(super) struct Kernel {
    live: bool,
    restore_wanted: bool,
    /// The first is running, if the kernel is live.
    cells: VecDeque<u64>,
    /// The running cell waits for its agent's children.
    collecting: bool,
    interrupted: bool,
    finished: VecDeque<(u64, CellResult)>,
    saved_through: u64,
    timer: Option<u64>,
}

impl Kernel {
    pub(super) fn is_live(&self) -> bool {
        self.live
    }

    pub(super) fn report(&self) -> Input {
        Input::Recovered {
            running: self.cells.clone().into(),
            finished: self.finished.clone().into(),
            adopted: None,
        }
    }

    pub(super) fn lose_with_its_node(&mut self) {
        *self = Self { saved_through: self.saved_through, ..Self::default() };
    }
}

impl World {
    pub(super) fn queue_cell(&mut self, id: AgentId, cell: u64) {
        self.kernel(id).cells.push_back(cell);
        self.keep_kernel_going(id);
    }

    pub(super) fn restore_kernel(&mut self, id: AgentId) {
        self.kernel(id).restore_wanted = true;
        self.keep_kernel_going(id);
    }

    pub(super) fn interrupt_cells(&mut self, id: AgentId) {
        let kernel = self.kernel(id);
        kernel.restore_wanted = false;
        kernel.interrupted = kernel.live && !kernel.cells.is_empty();
        for cell in kernel.cells.split_off(usize::from(kernel.interrupted)) {
            let result = result(CellStatus::Interrupted, "not run");
            self.submit(id, Job::Input(Input::CellFinished { cell, result }));
        }
    }

    pub(super) fn close_kernel(&mut self, id: AgentId) {
        self.interrupt_cells(id);
        self.finish_cell(id, CellStatus::Interrupted);
        self.kernel(id).live = false;
        self.poke(id);
    }

    pub(super) fn let_kernel_sleep(&mut self, id: AgentId) {
        let sim_agent = self.sim_agent(id);
        sim_agent.kernel.live &= sim_agent.agent.needs_kernel() || !sim_agent.kernel.cells.is_empty();
    }

    pub(super) fn run_kernel(&mut self, id: AgentId, timer: u64) {
        let kernel = self.kernel(id);
        if kernel.timer.take_if(|due| *due == timer).is_none() {
            return;
        }
        match (kernel.live, kernel.restore_wanted, kernel.cells.is_empty()) {
            (_, false, true) => return,
            (false, ..) => self.start_kernel(id),
            (true, true, _) => {
                kernel.restore_wanted = false;
                self.submit(id, Job::Input(Input::KernelReady));
            }
            (true, false, false) => self.run_next_line(id),
        }
        self.keep_kernel_going(id);
    }

    fn start_kernel(&mut self, id: AgentId) {
        let fails = self.fault(30);
        let kernel = self.kernel(id);
        let input = if fails {
            kernel.restore_wanted = false;
            Input::KernelFailed { cells: mem::take(&mut kernel.cells).into(), reason: "no Python".into() }
        } else {
            kernel.live = true;
            Input::KernelStarted(Restored { through_cell: kernel.saved_through, ..Restored::default() })
        };
        self.submit(id, Job::Input(input));
    }

    fn run_next_line(&mut self, id: AgentId) {
        if self.kernel(id).interrupted {
            return self.finish_cell(id, CellStatus::Interrupted);
        }
        if self.kernel(id).collecting {
            let agent = &self.sim_agents[&id].agent;
            if agent.children().iter().all(|child| agent.child_outcome(child).is_some()) {
                self.kernel(id).collecting = false;
                self.submit(id, Job::Call(Call::Collect));
            }
            return;
        }
        match self.rng.u8(..100) {
            0..2 => {
                self.kernel(id).live = false;
                self.finish_cell(id, CellStatus::Interrupted);
            }
            2..7 => self.kernel(id).collecting = true,
            7..32 => self.finish_cell(id, CellStatus::Ok),
            _ => self.call_the_host(id),
        }
    }

    fn finish_cell(&mut self, id: AgentId, status: CellStatus) {
        let kernel = self.kernel(id);
        let Some(cell) = kernel.cells.pop_front() else { return };
        (kernel.collecting, kernel.interrupted) = (false, false);
        if kernel.live {
            kernel.saved_through = cell;
        }
        if kernel.finished.len() == KEPT_RESULTS {
            kernel.finished.pop_front();
        }
        let result = result(status, "output");
        kernel.finished.push_back((cell, result.clone()));
        self.submit(id, Job::Input(Input::CellFinished { cell, result }));
    }

    fn keep_kernel_going(&mut self, id: AgentId) {
        let timer = self.next_serial();
        if *self.kernel(id).timer.get_or_insert(timer) == timer {
            self.within(30, SimEvent::Kernel { agent: id, timer });
        }
    }

    fn kernel(&mut self, id: AgentId) -> &mut Kernel {
        &mut self.sim_agent(id).kernel
    }
}
