//! The running task, seen from inside.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use crate::activity::{flush_activity, with_innermost};
use crate::event::Listener;
use crate::sync::local;
use crate::time::{self, Alarm};
use crate::wait::{Operation, Timeout, unless_canceled, wait_for};
use crate::{Event, Result, Wait, runtime, simulation};

local! {
    /// The thread's context, with the number of the job that it belongs to. Each job gets a new
    /// one, so that a late `unblock` cannot reach the next.
    pub(crate) static CURRENT: RefCell<Option<(Option<u64>, Context)>> = RefCell::new(None);
}

/// The context in which code runs: a task on a worker, or any other thread. It is the means to
/// cooperate with the scheduler, and to build new ways of waiting.
///
/// ```
/// use concrt_scheduler::Context;
///
/// let me = Context::current();
/// std::thread::spawn(move || me.unblock());
/// Context::block()?;
/// # Ok::<(), concrt_scheduler::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Context {
    id: u64,
    unblocked: Event,
}

impl Context {
    /// The context of the calling code. An async task has a new one each time it is polled.
    #[doc(alias = "CurrentContext")]
    pub fn current() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let new = || Self { id: NEXT_ID.fetch_add(1, Relaxed), unblocked: Event::new() };
        let job = runtime::job_number();
        let current = CURRENT.try_with(|current| {
            let mut current = current.borrow_mut();
            current.take_if(|(owner, _)| *owner != job);
            current.get_or_insert_with(|| (job, new())).1.clone()
        });
        current.unwrap_or_else(|_| new())
    }

    /// A number that no other context of this process has.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Waits until the current context is unblocked. That may have happened already.
    ///
    /// # Errors
    /// The errors of [`Wait::block`].
    pub fn block() -> Result<()> {
        let context = Self::current();
        wait_for(Unblocked(Listener::new(&context.unblocked))).block()?;
        context.unblocked.reset();
        Ok(())
    }

    /// Ends this context's current [`block`](Self::block), or its next. Calls do not add up.
    pub fn unblock(&self) {
        self.unblocked.set();
    }

    /// Lets other work of the scheduler run first, if there is any and a thread to run it.
    ///
    /// If there is none, it offers the core to other threads. While those keep the core for whole
    /// time slices it does that only rarely, so the call stays cheap on a busy machine.
    #[doc(alias = "Yield")]
    pub fn yield_now() {
        simulation::checkpoint();
        flush_activity();
        runtime::yield_processor();
    }

    /// Sends an async task to the back of its queue.
    pub fn yield_async() -> Wait<'static, ()> {
        wait_for(Yield { yielded: false })
    }

    /// Waits for at least `duration`, while the virtual processor does other work.
    ///
    /// # Errors
    /// `Canceled` in an agent that was asked to stop, and those of [`Wait::block`].
    #[doc(alias = "wait")]
    pub fn sleep(duration: Duration) -> Result<()> {
        Self::sleep_async(duration).block()
    }

    /// The future form of [`sleep`](Self::sleep). The time counts from this call.
    pub fn sleep_async(duration: Duration) -> Wait<'static, ()> {
        wait_for(Sleep(Alarm::new(time::now().checked_add(duration))))
    }

    /// The time on the clock that concrt's timers, sleeps and deadlines go by. In a simulation it
    /// is virtual, which `Instant::now` and `elapsed` never are.
    ///
    /// ```
    /// use std::time::Duration;
    /// use concrt_scheduler::{Context, Event};
    ///
    /// let deadline = Context::now() + Duration::from_millis(1);
    /// assert!(Event::new().wait_async().deadline(deadline).block().is_err());
    /// assert!(Context::now() >= deadline);
    /// ```
    #[inline]
    pub fn now() -> Instant {
        simulation::quiet_checkpoint();
        time::now()
    }

    /// Gives any future a time limit, which counts from this call. It works on any executor.
    ///
    /// A future that is ready wins even if the time is up, and one that runs out of time is dropped
    /// at once. For a single concrt wait prefer [`Wait::timeout`], whose error says what is stuck.
    ///
    /// ```
    /// use std::time::Duration;
    /// use concrt_scheduler::{Context, ErrorKind, block_on};
    ///
    /// let limit = Duration::from_millis(1);
    /// assert_eq!(block_on(Context::timeout(limit, async { 7 }))?, 7);
    /// let never = Context::timeout(limit, std::future::pending::<()>());
    /// assert_eq!(block_on(never).unwrap_err().kind(), ErrorKind::TimedOut);
    /// # Ok::<(), concrt_scheduler::Error>(())
    /// ```
    ///
    /// # Errors
    /// `TimedOut`, and under [`block_on`](crate::block_on) those of [`Wait::block`].
    pub fn timeout<F: Future>(
        limit: Duration,
        future: F,
    ) -> impl Future<Output = Result<F::Output>> {
        Timeout::new(limit, future)
    }

    /// Runs a call that blocks in a way the scheduler cannot see, such as a read or a foreign lock,
    /// while another thread uses the virtual processor. At the thread limit it just runs the call.
    pub fn oversubscribe<R>(call: impl FnOnce() -> R) -> R {
        flush_activity();
        let _lent = runtime::lend_processor();
        call()
    }

    /// Whether the agent, block or task group that runs this code no longer wants its result.
    #[doc(alias = "is_current_task_group_canceling")]
    pub fn is_canceling() -> bool {
        simulation::checkpoint();
        with_innermost(|activity| activity.is_canceling()).unwrap_or(false)
    }

    /// Awaits `future`, but gives up as soon as [`is_canceling`](Self::is_canceling) is true. Use
    /// it in a block's function for a wait that might never end once the block is canceled.
    ///
    /// ```
    /// use concrt_scheduler::{Context, block_on};
    ///
    /// assert_eq!(block_on(Context::unless_canceled(async { 7 }))?, 7);
    /// # Ok::<(), concrt_scheduler::Error>(())
    /// ```
    ///
    /// # Errors
    /// `Canceled`, unless the future is ready.
    pub async fn unless_canceled<F: Future>(future: F) -> Result<F::Output> {
        unless_canceled(future).await
    }
}

/// The wait of [`Context::block`]. Unlike an event's own wait, it is not interrupted.
struct Unblocked<'a>(Listener<&'a Event>);

impl Operation for Unblocked<'_> {
    type Output = ();

    fn poll(&mut self, waker: &Waker) -> Poll<Result<()>> {
        self.0.poll_set(waker).map(Ok)
    }

    fn describe(&self) -> Option<String> {
        Some("in `Context::block`".into())
    }
}

struct Yield {
    yielded: bool,
}

impl Operation for Yield {
    type Output = ();

    fn poll(&mut self, waker: &Waker) -> Poll<Result<()>> {
        if std::mem::replace(&mut self.yielded, true) {
            return Poll::Ready(Ok(()));
        }
        waker.wake_by_ref();
        Poll::Pending
    }

    fn describe(&self) -> Option<String> {
        Some("for its turn, after a yield".into())
    }
}

struct Sleep(Alarm);

impl Operation for Sleep {
    type Output = ();

    fn poll(&mut self, waker: &Waker) -> Poll<Result<()>> {
        self.0.poll(waker)
    }

    fn describe(&self) -> Option<String> {
        Some("in a sleep".into())
    }

    fn is_interruptible(&self) -> bool {
        true
    }
}
