//! A buffer that calls an actor's handler in its own turns.
//!
//! A message leaves the queue only when its call begins. So what is not handled stays there, and others
//! may read the buffer too.

use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use concrt_scheduler::internal::{
    Activity, Dispatch, Place, Poller, WaitKind, WaitsLeft, busy_clock,
};

use super::buffer::Buffer;
use crate::core::{
    ActorProgress, Engine, Locked, Name, Node, Signal, State, Status, Store, Tied, prefetch,
    sends_to, signal, user_code,
};
use crate::exec::{Cue, Handler, Handling, Host, Meter};
use crate::profile::{Occupancy, Reading, Role, report};

pub(crate) type Mailbox<T> = Engine<Buffer<T>>;

const NO_RECALL: u64 = u64::MAX;
const NO_MESSAGE: u64 = u64::MAX;

/// The mailbox's side of its actor.
pub(super) struct Reader<T: Send + 'static> {
    slot: Slot<T>,
    recall: u64,
    /// How many messages it has taken.
    position: u64,
    /// The number of the message that the running call is for.
    in_hand: u64,
    /// How many more it has handled.
    triggered: u64,
    has_started: bool,
    is_stopped: bool,
    /// Since the latest poll began.
    is_woken: bool,
    name: Name,
    /// It is [`read`], which is thereby compiled only for the messages of actors.
    pub(super) read: Read<T>,
}

type Read<T> = for<'a> fn(&'a Arc<Mailbox<T>>, Locked<'a, Buffer<T>>) -> Locked<'a, Buffer<T>>;

enum Slot<T> {
    /// The handler has yet to be given.
    Reserved,
    Present(Runner<T>),
    /// A turn has had the runner since this time on the busy clock.
    Polling(Duration),
    Ended,
}

struct Runner<T> {
    code: Code<T>,
    /// It is the block itself, which thereby lives until its actor ends.
    waker: Waker,
    poller: Poller,
}

enum Code<T> {
    Idle(Box<dyn Handler<T>>),
    Pending(Handling<T>),
}

/// Makes `block` the mailbox of the actor with this `name`, if it is a buffer at `place` and has none.
pub(crate) fn reserve<T: Send + 'static>(
    block: Arc<dyn Node>,
    place: &Place,
    name: &Name,
) -> Option<Arc<Mailbox<T>>> {
    let block = (block.place() == place).then_some(block)?.into_any()?;
    let (block, name) = (block.downcast::<Mailbox<T>>().ok()?, name.clone());
    let mut state = block.lock();
    if state.kind.reader.is_some() || !state.store.life.is_open() {
        return None;
    }
    let (position, triggered, has_started, is_stopped, is_woken) = Default::default();
    let (slot, recall) = (Slot::Reserved, NO_RECALL);
    state.kind.reader = Some(Reader {
        slot,
        recall,
        position,
        in_hand: NO_MESSAGE,
        triggered,
        has_started,
        is_stopped,
        is_woken,
        name,
        read,
    });
    drop(state);
    report::made(&block, Role::Actor, None);
    Some(block)
}

impl<T: Send + 'static> Mailbox<T> {
    /// Gives a reserved mailbox its handler.
    pub(crate) fn start(self: &Arc<Self>, handler: Box<dyn Handler<T>>) {
        let (code, waker) = (Code::Idle(handler), Waker::from(self.clone()));
        let mut state = self.lock();
        state.kind.reader().slot = Slot::Present(Runner { code, waker, poller: Poller::default() });
        self.commit_as(state, Dispatch::Share);
    }

    fn change(&self, change: impl FnOnce(&mut Reader<T>)) {
        let mut state = self.lock();
        change(state.kind.reader());
        self.commit(state);
    }
}

impl<T: Send + 'static> Buffer<T> {
    #[inline]
    pub(super) fn reader(&mut self) -> &mut Reader<T> {
        self.reader.as_mut().expect("it has an actor")
    }
}

impl<T: Send + 'static> Reader<T> {
    #[inline]
    pub(super) fn has_work(&self, store: &Store<T>) -> bool {
        match &self.slot {
            Slot::Present(Runner { code: Code::Idle(_), .. }) => {
                store.output.takeable() > 0
                    || !self.has_started
                    || self.is_stopped
                    || self.is_recall_due(store)
                    || store.has_ended()
            }
            Slot::Present(_) => self.is_woken,
            _ => false,
        }
    }

    /// The messages before its position may have gone to a link or another reader.
    #[inline]
    fn is_recall_due(&self, Store { output, .. }: &Store<T>) -> bool {
        let has_no_mail =
            || output.takeable() == 0 && !output.is_claimed() && !output.is_routing_due();
        self.recall != NO_RECALL && (self.recall <= self.position || has_no_mail())
    }

    /// What comes before the next message.
    #[inline]
    fn next_cue(&mut self, block: &Mailbox<T>, store: &mut Store<T>) -> Option<Cue> {
        Some(if !std::mem::replace(&mut self.has_started, true) {
            Cue::Start
        } else if self.is_stopped {
            Cue::Stop
        } else if store.has_ended() {
            Cue::end(block.end(store))
        } else if self.is_recall_due(store) {
            store.begin_metering();
            Cue::Recall(std::mem::replace(&mut self.recall, NO_RECALL).max(self.position))
        } else {
            return None;
        })
    }

    /// For what a call will need.
    #[inline]
    pub(super) fn prefetch(&self, store: &Store<T>) {
        if let Slot::Present(Runner { code: Code::Idle(handler), .. }) = &self.slot {
            store.metering.prefetch();
            prefetch(&**handler);
        }
    }

    pub(super) fn wake(&mut self) {
        self.is_woken = true;
    }

    pub(super) fn status(&self) -> Status {
        let busy_since = if let Slot::Polling(since) = self.slot { Some(since) } else { None };
        let in_hand = Some(self.in_hand).filter(|&number| number != NO_MESSAGE);
        let actor = ActorProgress { in_hand, has_ended: matches!(self.slot, Slot::Ended) };
        Status { busy_since, actor: Some(actor), ..Status::default() }
    }

    /// Its row is the actor's.
    pub(super) fn amend(&self, reading: &mut Reading) {
        (reading.name, reading.counts.processed) =
            (self.name.get().clone(), self.position + self.triggered);
    }

    /// `None` before its start and after its end.
    #[inline(always)]
    pub(super) fn occupancy(&self, store: &Store<T>) -> Option<Occupancy> {
        let is_called_for = || self.recall != NO_RECALL || self.is_stopped || !self.has_started;
        Some(match &self.slot {
            Slot::Polling(_) => Occupancy::Calling,
            Slot::Present(Runner { code, .. }) => match code {
                Code::Idle(_) if store.output.is_empty() && !is_called_for() => Occupancy::Starved,
                Code::Pending(_) if !self.is_woken => Occupancy::Awaiting,
                _ => Occupancy::Runnable,
            },
            Slot::Reserved | Slot::Ended => return None,
        })
    }

    pub(super) fn meter(&self, store: &mut Store<T>) {
        let occupancy = match self.occupancy(store) {
            Some(busy @ (Occupancy::Calling | Occupancy::Awaiting)) => busy,
            _ => store.occupancy(|| Occupancy::Starved),
        };
        if let Some(ledger) = store.ledger() {
            ledger.set_sparsely(occupancy);
        }
    }
}

/// Makes calls until one is pending, there is no more work, or it is time for others.
fn read<'a, T: Send + 'static>(
    block: &'a Arc<Mailbox<T>>,
    mut state: Locked<'a, Buffer<T>>,
) -> Locked<'a, Buffer<T>> {
    let mut waits = WaitsLeft::default();
    state.kind.reader.iter().for_each(|reader| reader.prefetch(&state.store));
    loop {
        let sample = |usage| block.lock().store.metering.add_sample(usage);
        let sample = state.store.metering.take_sample().then_some(sample);
        let (mut call, waker, mut poller) = begin_poll(block, state);
        let mut handler = None;
        let mut poll = |cx: &mut Context<'_>| call.as_mut().poll(cx).map(|idle| handler = idle);
        let mut has_returned = || poller.poll(&waker, &mut waits, &mut poll).is_ready();
        if !Meter::run_one(block, sample, &mut has_returned) {
            return put_back(block, Runner { code: Code::Pending(call), waker, poller });
        }
        // Only at the end of a simulated world is there anything left in it.
        _ = user_code(|| drop(call));
        let Some(handler) = handler else {
            drop(waker);
            state = block.lock();
            state.kind.reader().slot = Slot::Ended;
            return state;
        };
        state = put_back(block, Runner { code: Code::Idle(handler), waker, poller });
        let State { kind, store } = &mut *state;
        kind.reader().in_hand = NO_MESSAGE;
        if !(kind.reader().has_work(store) && waits.take_one()) {
            return state;
        }
    }
}

#[inline(always)]
fn put_back<T: Send + 'static>(block: &Mailbox<T>, runner: Runner<T>) -> Locked<'_, Buffer<T>> {
    let mut state = block.lock();
    let slot = &mut state.kind.reader().slot;
    assert!(
        matches!(slot, Slot::Polling(_)),
        "only the turn that took the runner changes the slot"
    );
    *slot = Slot::Present(runner);
    state
}

/// Takes the runner out, unlocks, and gives the call that is to be polled.
#[inline(always)]
fn begin_poll<T: Send + 'static>(
    block: &Mailbox<T>,
    mut state: Locked<'_, Buffer<T>>,
) -> (Handling<T>, Waker, Poller) {
    let State { kind, store } = &mut *state;
    let reader = kind.reader();
    let slot = std::mem::replace(&mut reader.slot, Slot::Polling(busy_clock()));
    let Slot::Present(Runner { code, waker, poller }) = slot else {
        unreachable!("it has work only while the runner is in")
    };
    reader.is_woken = false;
    let call = match code {
        Code::Pending(call) => {
            block.commit_lightly(state, Dispatch::Next);
            call
        }
        Code::Idle(handler) => match reader.next_cue(block, store) {
            Some(cue) => {
                block.commit_lightly(state, Dispatch::Next);
                handler.follow(cue)
            }
            None => {
                reader.position += 1;
                reader.in_hand = store.accounts.gone();
                let message = store.take().expect("nothing else is left to be its work");
                block.commit_lightly(state, Dispatch::Next);
                handler.handle(message)
            }
        },
    };
    (call, waker, poller)
}

impl<T: Send + 'static> Host for Mailbox<T> {
    fn position(&self, _: bool) -> u64 {
        let State { kind, store } = &mut *self.lock();
        kind.reader().position + store.accounts.held()
    }

    fn recall(&self, position: u64) {
        self.change(|reader| reader.recall = reader.recall.min(position));
    }

    fn stop(&self) {
        self.change(|reader| reader.is_stopped = true);
    }

    fn close(&self) {
        signal(self, Signal::Close);
    }

    fn wake(&self) {
        self.change(Reader::wake);
    }

    fn is_in_call(&self) -> bool {
        matches!(
            self.lock().kind.reader().slot,
            Slot::Polling(_) | Slot::Present(Runner { code: Code::Pending(_), .. })
        )
    }

    fn count(&self, messages: usize, errors: usize) {
        let mut state = self.lock();
        state.kind.reader().triggered += messages as u64;
        state.store.accounts.count_errors(errors);
    }

    fn note_wait(&self, kind: WaitKind, begins: bool) {
        if kind != WaitKind::Receive {
            self.lock().store.metering.ledger().into_iter().for_each(|it| it.count_send(begins));
        }
    }

    fn introduce(&self, tied: &Tied) {
        tied.target().inspect(|target| sends_to(&self.node(), target));
    }

    fn blocks(&self) -> Vec<Arc<dyn Activity>> {
        vec![self.arc()]
    }
}
