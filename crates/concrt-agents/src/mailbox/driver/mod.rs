//! The driver, which calls an actor's handler for each message in its mailbox.
//!
//! The driver is both the actor's waker and the job that a worker runs for a *turn*, so an idle
//! actor needs no task and no future. A message leaves the mailbox only when its call begins.
//! Unhandled messages therefore stay there, and others may read the same block.
//!
//! # Why one turn runs at a time, and no wake-up is lost
//!
//! A turn takes the [`DriverCore`] out of the locked state and clears `is_woken`. A wake-up sets
//! `is_woken`, and queues a turn only if the flag was clear and the core is in place. If the core
//! is out, the running turn finds the flag when it puts the core back, and queues the next turn
//! itself. `callback_at` and `is_stopped` are written before a wake-up, so the lock orders them.
//!
//! # Lifetime
//!
//! The core's handler refers to the actor's `Life`, which refers to the driver. This cycle keeps
//! the driver alive until the actor ends, and the last turn drops the core.

mod input;
mod profile;

use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker, ready};

use concrt_blocks::internal::endings::{Side, Tied};
use concrt_blocks::internal::readers::{
    Block, Name, OutputSnapshot, ReaderEvent, ReaderId, ReaderPoller, Watch, prefetch,
    prefetch_block,
};
use concrt_blocks::internal::runtime::activity::{Activity, WaitKind};
use concrt_blocks::internal::runtime::clock::Stopwatch;
use concrt_blocks::internal::runtime::jobs::{Dispatch, Poller, Spawner, Turn, WaitsLeft};
use concrt_blocks::internal::runtime::sync::Lock;
use concrt_blocks::internal::runtime::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use concrt_blocks::internal::support::user_code;
use concrt_blocks::scheduler::Error;
use concrt_blocks::{Inlet, Outlet};

use self::input::Input;
use self::profile::SeparateRow;
use super::handler::{Call, Driver, Handler, Signal};

/// The value of `callback_at` while no callback is requested.
const NO_CALLBACK: u64 = u64::MAX;

/// A driver that has no handler yet. The handler is built second, since it refers to the driver.
pub(crate) struct UnstartedDriver<M> {
    driver: Arc<MailboxDriver<M>>,
    outlet: Outlet<M>,
}

struct MailboxDriver<M> {
    state: Lock<DriverState<M>>,
    /// The lowest position at which the handler has requested a callback.
    callback_at: AtomicU64,
    is_stopped: AtomicBool,
    is_in_call: AtomicBool,
    /// The actor's id among the readers of `last_block`.
    reader_id: ReaderId,
    /// The block that the actor takes its messages from.
    last_block: Arc<Block>,
    /// `None` if the actor uses the profile row of `last_block`, which is then the whole mailbox.
    separate_row: Option<Box<SeparateRow>>,
}

struct DriverState<M> {
    /// `None` before the start, during a turn and after the end.
    core: Option<DriverCore<M>>,
    /// Whether a turn is queued, or the running turn must be followed by another.
    is_woken: bool,
}

/// The state that only a running turn may use.
struct DriverCore<M> {
    /// `None` while a call is being made or polled.
    handler: Option<HandlerState<M>>,
    reader: ReaderPoller<M>,
    /// Set while a callback is held back by a block of the mailbox that may still produce a
    /// message.
    busy_block: Option<Box<Watch>>,
    poller: Poller,
}

enum HandlerState<M> {
    Unstarted(Box<dyn Handler<M>>),
    Idle(Box<dyn Handler<M>>),
    InCall(Call<M>),
}

/// Why a turn has ended.
#[derive(PartialEq, Eq)]
enum TurnEnd {
    /// The handler has no input, or its call is pending.
    Waiting,
    /// The turn has used its share of the worker.
    Yielded,
    ActorEnded,
}

impl<M: Send + 'static> UnstartedDriver<M> {
    /// Creates the driver of the actor called `name`, whose turns are queued with `spawner`.
    pub(crate) fn new(
        inlet: &Inlet<M>,
        outlet: &Outlet<M>,
        spawner: &Spawner,
        name: &Name,
    ) -> Self {
        outlet.block().check_world();
        let outlet = outlet.subscribe();
        let first = inlet.block();
        let last = outlet.block().clone();
        let may_share_row = Arc::ptr_eq(first, &last) && last.spawner() == spawner;
        let reader_id = last.add_reader(may_share_row.then_some(name));
        let separate_row = if reader_id.has_row() {
            None
        } else {
            Some(Box::new(SeparateRow::new(first, &last, spawner, name)))
        };
        let driver = MailboxDriver {
            // `start` queues the first turn, so no wake-up before that turn may queue another.
            state: Lock::new(DriverState { core: None, is_woken: true }),
            callback_at: AtomicU64::new(NO_CALLBACK),
            is_stopped: AtomicBool::new(false),
            is_in_call: AtomicBool::new(false),
            reader_id,
            last_block: last,
            separate_row,
        };
        Self { driver: Arc::new(driver), outlet }
    }

    pub(crate) fn driver(&self) -> Arc<dyn Driver> {
        self.driver.clone()
    }

    /// Returns the outlet that the driver reads. It yields each message once, even if the block
    /// copies.
    pub(crate) fn outlet(&self) -> &Outlet<M> {
        &self.outlet
    }

    /// Queues the first call of `handler`, and registers `actor` as the mailbox's receiver.
    pub(crate) fn start(self, actor: Weak<dyn Activity>, handler: Box<dyn Handler<M>>) {
        let Self { driver, outlet } = self;
        if let Some(separate) = &driver.separate_row {
            // An `ask` looks for the actor at the block that it sends to.
            separate.blocks[0].set_receiver(actor.clone());
        }
        driver.last_block.set_receiver(actor);
        let core = DriverCore {
            handler: Some(HandlerState::Unstarted(handler)),
            reader: ReaderPoller::new(outlet),
            busy_block: None,
            poller: Poller::default(),
        };
        driver.state.lock().core = Some(core);
        driver.spawner().queue_turn(driver.clone(), Dispatch::Share);
    }
}

impl<M: Send + 'static> Wake for MailboxDriver<M> {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.mark_woken() {
            self.spawner().queue_turn(self.clone(), Dispatch::Next);
        }
    }
}

impl<M: Send + 'static> Turn for MailboxDriver<M> {
    fn turn(self: Arc<Self>) {
        prefetch_block(&*self.last_block);
        let mut state = self.state.lock();
        let mut core = state.core.take().expect("a turn is queued only while the core is in place");
        state.is_woken = false;
        drop(state);

        let waker = Waker::from(self.clone());
        let end = match &self.separate_row {
            None => self.drive_in_shared_row(&mut core, &waker),
            Some(separate) => self.drive_in_separate_row(&separate.row, &mut core, &waker),
        };
        if end == TurnEnd::ActorEnded {
            self.notify_block(ReaderEvent::Ends);
            return;
        }

        let mut state = self.state.lock();
        state.core = Some(core);
        state.is_woken |= end == TurnEnd::Yielded;
        if state.is_woken {
            drop(state);
            self.spawner().queue_turn(self.clone(), Dispatch::Later);
        }
    }
}

impl<M: Send + 'static> MailboxDriver<M> {
    /// Records a wake-up, and returns whether the caller must queue a turn.
    #[inline]
    fn mark_woken(&self) -> bool {
        let mut state = self.state.lock();
        if let Some(DriverCore { handler: Some(HandlerState::Idle(handler)), .. }) = &state.core {
            prefetch(&**handler);
        }
        let was_woken = std::mem::replace(&mut state.is_woken, true);
        !was_woken && state.core.is_some()
    }

    #[inline]
    fn spawner(&self) -> &Spawner {
        match &self.separate_row {
            Some(separate) => &separate.spawner,
            None => self.last_block.spawner(),
        }
    }

    /// Returns the blocks of the mailbox, from first to last.
    fn blocks(&self) -> &[Arc<Block>] {
        match &self.separate_row {
            Some(separate) => &separate.blocks,
            None => std::slice::from_ref(&self.last_block),
        }
    }

    fn notify_block(&self, event: ReaderEvent) {
        self.last_block.report_reader(self.reader_id, event);
    }

    /// Makes calls until one is pending, the input runs out, the actor ends, or it is time to
    /// yield.
    #[inline]
    fn drive(&self, core: &mut DriverCore<M>, waker: &Waker) -> TurnEnd {
        let DriverCore { handler: handler_state, reader, busy_block, poller } = core;
        let mut waits_left = WaitsLeft::default();
        loop {
            let (mut call, is_sampled) = match handler_state.take().expect("the actor is alive") {
                HandlerState::Idle(handler) => match self.poll_input(reader, busy_block, waker) {
                    Poll::Ready(Input::Message { message, is_sampled }) => {
                        (handler.handle_message(message), is_sampled)
                    }
                    Poll::Ready(Input::Signal(signal)) => {
                        // The actor will be busy, so another reader should get the next wake-up.
                        reader.leave();
                        // The block must learn that the previous message has been handled, which it
                        // otherwise does from the request for the next.
                        self.notify_block(ReaderEvent::Idle);
                        self.notify_shared_row(ReaderEvent::Runs);
                        (handler.handle_signal(signal), false)
                    }
                    Poll::Pending => {
                        *handler_state = Some(HandlerState::Idle(handler));
                        return TurnEnd::Waiting;
                    }
                },
                HandlerState::InCall(call) => {
                    self.notify_shared_row(ReaderEvent::Runs);
                    (call, false)
                }
                HandlerState::Unstarted(handler) => {
                    self.notify_shared_row(ReaderEvent::Runs);
                    (handler.handle_signal(Signal::Start), false)
                }
            };

            self.is_in_call.store(true, Relaxed);
            let stopwatch = if is_sampled { Stopwatch::start() } else { None };
            // This stays `None` if the actor ends, or if the poller abandons the call.
            let mut returned_handler = None;
            let poll_call = |cx: &mut Context<'_>| {
                returned_handler = ready!(call.as_mut().poll(cx));
                Poll::Ready(())
            };
            let is_pending = poller.poll(waker, &mut waits_left, poll_call).is_pending();
            if let Some(usage) = stopwatch.and_then(Stopwatch::stop) {
                self.notify_block(ReaderEvent::Used(usage));
            }
            if is_pending {
                *handler_state = Some(HandlerState::InCall(call));
                self.notify_shared_row(ReaderEvent::Waits);
                return TurnEnd::Waiting;
            }
            // A call that was abandoned at the end of a simulated world still holds user values.
            _ = user_code(|| drop(call));
            self.is_in_call.store(false, Relaxed);

            let Some(handler) = returned_handler else { return TurnEnd::ActorEnded };
            *handler_state = Some(HandlerState::Idle(handler));
            if !waits_left.take_one() {
                self.notify_block(ReaderEvent::Idle);
                return TurnEnd::Yielded;
            }
        }
    }
}

impl<M: Send + 'static> Driver for MailboxDriver<M> {
    fn position_after_ready_mail(&self) -> u64 {
        let OutputSnapshot { taken, held, keeps, .. } = OutputSnapshot::of(&self.last_block);
        // A value that stays in the block when it is read is no backlog to work through.
        if keeps { taken } else { taken + held }
    }

    fn position_after_all_mail(&self) -> u64 {
        // The blocks are read in order, so a message in transit is counted twice, not missed.
        let mut position = 0;
        let (_, earlier_blocks) = self.blocks().split_last().expect("a mailbox has a block");
        for block in earlier_blocks {
            let OutputSnapshot { held, coming, .. } = OutputSnapshot::of(block);
            position += held + coming;
        }
        let OutputSnapshot { taken, held, coming, .. } = OutputSnapshot::of(&self.last_block);
        // Unlike a plain buffer, a block such as `debounce` may hold a message that is not counted.
        let uncounted = u64::from(self.separate_row.is_some());
        position + taken + held + coming + uncounted
    }

    fn request_callback(self: Arc<Self>, position: u64) {
        self.callback_at.fetch_min(position, Relaxed);
        self.wake();
    }

    fn wake_up(self: Arc<Self>) {
        self.wake();
    }

    fn stop(self: Arc<Self>) {
        self.is_stopped.store(true, Relaxed);
        self.wake();
    }

    fn close_mailbox(&self) {
        self.blocks()[0].close();
    }

    fn report_failure(&self, failure: Error) {
        self.notify_block(ReaderEvent::Fails(failure));
    }

    fn is_in_call(&self) -> bool {
        self.is_in_call.load(Relaxed)
    }

    fn count_triggered_message(&self) {
        match &self.separate_row {
            Some(separate) => separate.row.count_messages(0, 1),
            None => self.notify_block(ReaderEvent::Counts { handled: 1, errors: 0 }),
        }
    }

    fn count_crash(&self) {
        self.notify_shared_row(ReaderEvent::Counts { handled: 0, errors: 1 });
    }

    fn begin_wait(&self, kind: WaitKind) {
        // In an actor's row, waiting to receive means being idle, which a running call is not.
        if kind == WaitKind::Receive {
            return;
        }
        match &self.separate_row {
            Some(separate) => separate.row.begin_wait(kind),
            None => self.notify_block(ReaderEvent::Sends(true)),
        }
    }

    fn end_wait(&self, kind: WaitKind) {
        if kind == WaitKind::Receive {
            return;
        }
        match &self.separate_row {
            Some(separate) => separate.row.end_wait(kind),
            None => self.notify_block(ReaderEvent::Sends(false)),
        }
    }

    fn profile_tie(&self, tied: &Tied) {
        let (side, block) = tied.block();
        match &self.separate_row {
            Some(separate) => separate.row.attach(side, block),
            None if side == Side::Sender => self.last_block.sends_to(block),
            None => {}
        }
    }

    fn mailbox_activities(&self) -> Vec<Arc<dyn Activity>> {
        self.blocks().iter().map(|block| block.clone() as _).collect()
    }
}
