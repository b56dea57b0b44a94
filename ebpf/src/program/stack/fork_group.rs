//! Finds a process's fork group, and the interpreter that it has.
//!
//! Each exec opens the executable anew, and a fork shares that open file. So processes that have
//! the same one stem from the same exec, whatever their addresses are.

use profd_ebpf::records::Incarnation;
use profd_runtimes::{interpreter::Interpreter, mix};

use crate::{
    maps::{INTERPRETERS, repeat, settings},
    task::{self, Task, read},
};

/// A longer chain of forks only counts as several fork groups.
const MAX_GENERATIONS: u32 = 8;

/// Goes from a process up through its ancestors, for as long as they are of its fork group.
#[repr(C)]
pub(crate) struct Search {
    /// A thread of the next process.
    thread: u64,
    executable: u64,
    /// A fork keeps it, so all of the fork group have the same.
    exec_count: u64,
    /// Made of the identity of the oldest member so far.
    fork_group: u64,
    /// Not 0 once `interpreter` is that of a member.
    is_found: u64,
    interpreter: Interpreter,
}

impl Search {
    /// `None` if neither the task's process nor an ancestor in its fork group has an entry.
    #[inline]
    pub(crate) fn find(&mut self, task: Task, exec_count: u64) -> Option<(u64, &Interpreter)> {
        self.thread = task.as_ptr() as u64;
        (self.executable, self.exec_count) = (executable(self.thread), exec_count);
        self.is_found = 0;
        repeat(MAX_GENERATIONS, step, &mut &mut *self);
        (self.is_found != 0).then_some((self.fork_group, &self.interpreter))
    }

    /// `None` after the oldest member.
    #[inline]
    fn visit(&mut self) -> Option<()> {
        let offsets = &settings().offsets;
        let leader = read(self.thread, offsets.task_group_leader);
        let pid = task::pid_of(leader)?;
        let start_time = read(leader, offsets.task_start_time);
        self.fork_group = [start_time, pid.into(), self.exec_count].into_iter().fold(0, mix);
        if self.is_found == 0
            && let Some(entry) = INTERPRETERS.get_ptr(pid)
        {
            // SAFETY: map memory stays valid while the program runs.
            let entry = unsafe { &*entry };
            if entry.holds_for(Incarnation { start_time, exec_count: self.exec_count }) {
                (self.interpreter, self.is_found) = (entry.interpreter, 1);
            }
        }
        self.thread = read(leader, offsets.task_real_parent);
        (self.executable != 0 && executable(self.thread) == self.executable).then_some(())
    }
}

#[allow(clippy::mut_mut, reason = "the context of a loop has to be on the stack")]
extern "C" fn step(_: u64, search: &mut &mut Search) -> u64 {
    u64::from(search.visit().is_none())
}

/// The kernel's `struct file`, or 0 for a thread without memory.
#[inline]
fn executable(thread: u64) -> u64 {
    let offsets = &settings().offsets;
    let memory: u64 = read(thread, offsets.task_mm);
    if memory == 0 { 0 } else { read(memory, offsets.mm_exe_file) }
}
