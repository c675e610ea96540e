//! A session with a shell command.

use std::{io, process::Stdio};

use futures_util::StreamExt;
use hashfirst::{Limits, transport::FrameWriter};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};
use tokio::process::Child;

use crate::{address::Connection, banner, system};

/// The command lives as long as the session's stream.
pub fn exec(script: &str, limits: &Limits) -> io::Result<Connection> {
    let mut family =
        Family(system::shell(script).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?);
    let (input, output) = family.0.stdin.take().zip(family.0.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
    let frames = banner::checked_frames(output, limits.clone()).inspect(move |_| {
        let _alive = &family;
    });
    Ok((Box::pin(FrameWriter::new(input, limits)), Box::pin(frames)))
}

/// Dropping it ends the shell and all that descends from it. A process group would be simpler, but would
/// keep ssh from asking for a password at the terminal.
struct Family(Child);

impl Drop for Family {
    fn drop(&mut self) {
        let mut system = System::new();
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, ProcessRefreshKind::nothing().without_tasks());
        // The shell has not been reaped, so its id is still its own. Parents go first, or they would start their next command.
        let mut pending = Vec::from_iter(self.0.id().and_then(|id| system.process(Pid::from_u32(id))));
        while let Some(parent) = pending.pop() {
            parent.kill();
            // Windows keeps the id of a parent that has ended, which a later process may have taken.
            pending.extend(
                system
                    .processes()
                    .values()
                    .filter(|child| child.parent() == Some(parent.pid()) && child.start_time() >= parent.start_time()),
            );
        }
    }
}
