//! The end of a pipeline, on the thread that runs it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Wake;

use concrt_scheduler::Result;
use concrt_scheduler::internal::Interrupt;

use crate::api::{Receiver, Source, unless_closed};
use crate::core::{Condition, Watch};

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

/// Calls `each` on the results. It takes them `in_runs` only from a block that nobody else reads.
pub(super) fn consume<T: Send + 'static>(
    results: &Receiver<T>,
    in_runs: bool,
    mut each: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let (mut run, limit) = (Vec::new(), if in_runs { usize::MAX } else { 1 });
    // What it has taken is out of reach of a cancellation, so it looks for one before each call.
    let (is_aborted, mut watch) =
        (Arc::new(Flag::default()), Watch::new(results.outlet().port.node(), Condition::Aborted));
    watch.renew(&is_aborted.clone().into());
    while unless_closed(results.receive_many(&mut run, limit))?.is_some() {
        for result in run.drain(..).take_while(|_| !is_aborted.0.load(Relaxed)) {
            Interrupt::check()?;
            each(result)?;
        }
    }
    Ok(())
}
