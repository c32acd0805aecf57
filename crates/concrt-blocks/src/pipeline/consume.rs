//! The end of a pipeline, on the thread that runs it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Wake, Waker};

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
    // What it has taken is out of reach of a cancellation or a stop, so they raise a flag. The next
    // receive then gives the error.
    let is_over = Arc::new(Flag::default());
    let waker = Waker::from(is_over.clone());
    let (mut aborted, mut interrupt) =
        (Watch::new(results.outlet().port.node(), Condition::Aborted), Interrupt::default());
    _ = interrupt.guard(&waker, || aborted.poll(&waker));
    while unless_closed(results.receive_many(&mut run, limit))?.is_some() {
        run.drain(..).take_while(|_| !is_over.0.load(Relaxed)).try_for_each(&mut each)?;
    }
    Ok(())
}
