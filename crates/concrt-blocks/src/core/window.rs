//! The way of a stream into and out of a block, past its lock.
//!
//! A sender and a worker that share the lock pass half a dozen cache lines between their cores for
//! each other's every step. So while one more message would change nothing for anyone, a block lends
//! its room to a *send window*, and a buffer lends its messages to a *receive window*. Each window has
//! a lock and a cache line of its own, and is visited from the other side once for a whole run.
//!
//! [`Engine::lock`] closes both windows and takes back what is in them, so the rest of the engine
//! never sees one. The exceptions are here: [`Engine::lock_for_turn`] and [`Engine::lock_for_receive`]
//! leave the send window open if it is in use, and [`Engine::relock`] does not touch it. The commit that
//! follows them queues a turn unless [`Kind::input_can_wait`], so no message is forgotten there.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use concrt_scheduler::Context;
use concrt_scheduler::internal::sync::{CachePadded, Guard, Lock, MODEL};
use concrt_scheduler::internal::{linger, world};

use super::output::this_thread;
use super::prefetch::prefetch_after;
use super::screen::Tags;
use super::{Admitted, Delivery, Engine, Kind, Locked, Queue, Screen, State, Tag, total};

/// So many sends or receives in a row that concern nobody else are taken for a stream.
const STREAK: u8 = if MODEL { 1 } else { 4 };
/// The least time between two visits to the other side. Each stalls both while some cache lines cross.
const PERIOD: Duration = Duration::from_micros(2);

pub(super) struct Windows<I, O> {
    send: CachePadded<Lock<SendWindow<I>>>,
    receive: CachePadded<Lock<ReceiveWindow<O>>>,
}

struct SendWindow<I> {
    /// A message must weigh less than this, so 0 closes it.
    credit: usize,
    /// A push to a `VecDeque` takes twice as long.
    messages: Vec<I>,
    tags: Tags,
    /// The thread that opened it.
    sender: NonZeroUsize,
    /// When the sender may next come for more room, if another thread is making it.
    next_visit: Option<Instant>,
}

struct ReceiveWindow<O> {
    /// Older than all in the block.
    messages: Queue<O>,
    /// How many there were, and their weight.
    lent: (usize, u128),
    /// When a receiver or a turn may next come for more messages, if another thread is sending them.
    next_visit: Option<Instant>,
}

/// What the block knows of its windows.
#[derive(Clone, Copy, Default)]
pub(super) struct WindowState {
    pub(super) is_sending: bool,
    is_receiving: bool,
    pub(super) quiet_sends: u8,
    pub(super) quiet_receives: u8,
}

impl<I, O> Windows<I, O> {
    fn new() -> Box<Self> {
        let (messages, tags) = Default::default();
        let send =
            SendWindow { credit: 0, messages, tags, sender: this_thread(), next_visit: None };
        let receive = ReceiveWindow { messages: Queue::default(), lent: (0, 0), next_visit: None };
        Box::new(Self { send: Lock::new(send).into(), receive: Lock::new(receive).into() })
    }
}

#[cold]
fn await_visit<W>(mut window: Guard<'_, W>, next_visit: fn(&mut W) -> &mut Option<Instant>) {
    let next_visit = next_visit(&mut window).take();
    drop(window);
    next_visit.into_iter().for_each(linger);
}

/// Counts one more, and tells whether they are a stream.
fn extends(streak: &mut u8) -> bool {
    *streak = streak.saturating_add(1);
    *streak >= STREAK
}

impl<K: Kind> Engine<K> {
    /// Admits a message through the send window, or hands it back.
    #[inline(always)]
    pub(super) fn send_through_window(
        &self,
        message: K::In,
        tag: Tag,
        screen: Option<&Screen<K::In>>,
    ) -> Result<(), K::In> {
        let Some(windows) = self.windows.get() else { return Err(message) };
        let mut window = windows.send.lock();
        if tag.weight >= window.credit {
            await_visit(window, |window| &mut window.next_visit);
            return Err(message);
        }
        window.credit -= tag.weight;
        if let Some(screen) = screen {
            window.tags.push(screen, tag);
        }
        window.messages.push(message);
        prefetch_after(window.messages.as_ptr_range().end);
        Ok(())
    }

    /// Takes a message from the receive window. If there is none and it `may_linger`, it lets the next
    /// run gather.
    #[inline(always)]
    pub(super) fn receive_through_window(&self, may_linger: bool) -> Option<K::Out> {
        let windows = self.windows.get().filter(|_| K::DELIVERY == Delivery::Buffered)?;
        let mut window = windows.receive.lock();
        if let Some((message, _)) = window.messages.pop() {
            window.messages.trim();
            return Some(message);
        }
        if may_linger {
            await_visit(window, |window| &mut window.next_visit);
        }
        None
    }

    /// Call it after a send that needed no commit.
    #[inline]
    pub(super) fn offer_send_window(&self, State { kind, store }: &mut State<K>) {
        if kind.input_can_wait(store)
            && !store.has_agents
            && extends(&mut store.windows.quiet_sends)
        {
            self.open_send_window(store.admission.credit());
            store.windows.is_sending = true;
        }
    }

    #[inline(never)]
    fn open_send_window(&self, credit: usize) {
        let mut window = self.windows.get_or_init(Windows::new).send.lock();
        (window.credit, window.sender) = (credit, this_thread());
    }

    /// Call it after a receive of one message. It tells whether that needs no commit.
    #[inline]
    pub(super) fn offer_receive_window(&self, State { kind, store }: &mut State<K>) -> bool {
        let is_unobserved = kind.only_holds()
            && store.life.is_open()
            && !store.has_agents
            && !store.admission.has_waiters()
            && !store.waiting.observes_receives()
            && store.output.is_plain();
        let opens =
            is_unobserved && !store.output.is_empty() && extends(&mut store.windows.quiet_receives);
        if opens {
            kind.meter(store);
            let mut window = self.windows.get_or_init(Windows::new).receive.lock();
            store.output.lend(&mut window.messages);
            window.lent = (window.messages.len(), window.messages.weight());
            store.windows.is_receiving = true;
        }
        opens
    }

    /// Locks the block, with everything that has been sent to it and received from it in its state.
    #[inline]
    pub(crate) fn lock(&self) -> Locked<'_, K> {
        let mut state = self.relock();
        if state.store.windows.is_sending | state.store.windows.is_receiving {
            self.visit_windows(&mut state, false);
        }
        state
    }

    /// As [`Engine::lock`]. If a plain queue's send window has messages, the receiver is sure to get one
    /// and need not wait, so the window stays open.
    #[inline]
    pub(super) fn lock_for_receive(&self) -> Locked<'_, K> {
        let mut state = self.relock();
        if state.store.windows.is_sending | state.store.windows.is_receiving {
            let is_sure = state.kind.only_holds() && state.store.output.is_plain();
            self.visit_windows(&mut state, is_sure);
        }
        state
    }

    /// As [`Engine::lock`], but a send window that has messages stays open. A turn that is only for
    /// those lets a run gather first.
    #[inline]
    pub(super) fn lock_for_turn(&self) -> Locked<'_, K> {
        let state = self.relock();
        if state.store.windows.is_sending | state.store.windows.is_receiving {
            return self.renew_for_turn(state);
        }
        state
    }

    #[inline(never)]
    fn renew_for_turn<'a>(&'a self, mut state: Locked<'a, K>) -> Locked<'a, K> {
        let State { kind, store } = &*state;
        if !kind.has_work(store)
            && !store.output.is_routing_due()
            && let Some(next_visit) = { self.windows().receive.lock().next_visit.take() }
        {
            drop(state);
            linger(next_visit);
            state = self.relock();
        }
        self.visit_windows(&mut state, true);
        state
    }

    /// Locks the block again after user code, and leaves the windows as they are. The caller must
    /// commit, and may neither close the block nor fail it.
    #[inline]
    pub(crate) fn relock(&self) -> Locked<'_, K> {
        Locked::new(&self.state)
    }

    fn windows(&self) -> &Windows<K::In, K::Out> {
        self.windows.get().expect("one is open")
    }

    /// Takes back what is in the windows. With `renews`, a send window that was in use stays open.
    #[inline(never)]
    pub(super) fn visit_windows(&self, State { kind, store }: &mut State<K>, renews: bool) {
        if std::mem::take(&mut store.windows.is_receiving) {
            let mut window = self.windows().receive.lock();
            let ((count, weight), left) = (window.lent, &mut window.messages);
            store.count_delivered(count - left.len(), weight - left.weight());
            store.output.take_back(left);
            window.next_visit = None;
        }
        if !std::mem::take(&mut store.windows.is_sending) {
            return;
        }
        debug_assert!(store.life.is_open());
        let next_visit = (renews && !MODEL && !world::is_inside()).then(|| Context::now() + PERIOD);
        let mut window = self.windows().send.lock();
        let SendWindow { messages, tags: Tags { weights, keys }, .. } = &mut *window;
        let count = messages.len();
        if count > 0 {
            let weight = if weights.is_empty() { count as u128 } else { total(weights) };
            store.count_accepted(count, weight);
            let mut run = Queue::from(std::mem::take(messages));
            kind.accept_run(Admitted { run: &mut run, count, weights, keys }, store);
            run.trim();
            *messages = run.take_all().into();
            window.tags.clear();
        }
        store.windows.is_sending = renews && count > 0;
        let next_visit =
            next_visit.filter(|_| store.windows.is_sending && window.sender != this_thread());
        let credit = store.windows.is_sending.then(|| store.admission.credit());
        (window.credit, window.next_visit) = (credit.unwrap_or(0), next_visit);
        drop(window);
        if next_visit.is_some() {
            self.windows().receive.lock().next_visit = next_visit;
        }
    }
}
