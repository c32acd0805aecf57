//! A buffer that calls an actor's handler in its own turns.
//!
//! A message leaves the queue only when its call begins. So what is not handled stays there, and others
//! may read the buffer too.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use concrt_scheduler::ErrorKind;
use concrt_scheduler::internal::{
    Activity, Dispatch, Place, Poller, WaitKind, WaitsLeft, busy_clock,
};

use super::buffer::Buffer;
use crate::core::{
    Engine, Locked, Name, Node, Signal, State, Status, Store, Tied, sends_to, signal, user_code,
};
use crate::exec::{Cue, Handler, Handling, Host, Meter};
use crate::profile::{Occupancy, Reading, Role, report};

pub(crate) type Mailbox<T> = Engine<Buffer<T>>;

const NO_RECALL: u64 = u64::MAX;

/// The mailbox's side of its actor.
pub(super) struct Reader<T> {
    slot: Slot<T>,
    recall: u64,
    messages: u64,
    has_started: bool,
    is_stopped: bool,
    /// Since the latest poll began.
    is_woken: bool,
    name: Name,
}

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
    let (messages, has_started, is_stopped, is_woken) = Default::default();
    let (slot, recall) = (Slot::Reserved, NO_RECALL);
    state.kind.reader =
        Some(Reader { slot, recall, messages, has_started, is_stopped, is_woken, name });
    drop(state);
    report::made(&block, Role::Actor, None);
    Some(block)
}

impl<T: Send + 'static> Mailbox<T> {
    /// Gives a reserved mailbox its handler.
    pub(crate) fn start(self: &Arc<Self>, handler: Box<dyn Handler<T>>) {
        let (code, waker) = (Code::Idle(handler), Waker::from(self.clone()));
        let mut state = self.lock();
        state.reader().slot = Slot::Present(Runner { code, waker, poller: Poller::default() });
        self.commit_as(state, Dispatch::Share);
    }

    fn change(&self, change: impl FnOnce(&mut Reader<T>)) {
        let mut state = self.lock();
        change(state.reader());
        self.commit(state);
    }
}

impl<T: Send + 'static> State<Buffer<T>> {
    #[inline]
    fn reader(&mut self) -> &mut Reader<T> {
        self.kind.reader.as_mut().expect("it has an actor")
    }
}

/// How many messages have left the queue.
#[inline]
fn position<T>(store: &Store<T>) -> u64 {
    store.accounts.produced() - store.accounts.held()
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

    /// Messages that wait for a link are not the actor's, and hold up no recall.
    #[inline]
    fn is_recall_due(&self, store: &Store<T>) -> bool {
        let has_no_mail = || store.output.takeable() == 0 && !store.output.is_claimed();
        self.recall != NO_RECALL && (self.recall <= position(store) || has_no_mail())
    }

    /// Call it only if an idle handler has work.
    #[inline]
    fn next_cue(&mut self, block: &Mailbox<T>, store: &mut Store<T>) -> Cue<T> {
        if !std::mem::replace(&mut self.has_started, true) {
            Cue::Start
        } else if self.is_stopped {
            Cue::Stop
        } else if store.has_ended() {
            let end = block.end(store);
            Cue::End((end.kind() != ErrorKind::Closed).then(|| Box::new(end)))
        } else if self.is_recall_due(store) {
            store.begin_metering();
            Cue::Recall(std::mem::replace(&mut self.recall, NO_RECALL).max(position(store)))
        } else {
            self.messages += 1;
            Cue::Message(store.take().expect("nothing else is left to be its work"))
        }
    }

    pub(super) fn wake(&mut self) {
        self.is_woken = true;
    }

    pub(super) fn status(&self) -> Status {
        let busy_since = if let Slot::Polling(since) = self.slot { Some(since) } else { None };
        Status { busy_since, has_actor: !matches!(self.slot, Slot::Ended), ..Status::default() }
    }

    /// Its row is the actor's.
    pub(super) fn amend(&self, reading: &mut Reading) {
        (reading.name, reading.counts.processed) = (self.name.get().clone(), self.messages);
    }

    #[inline]
    pub(super) fn meter(&self, store: &mut Store<T>) {
        let occupancy = match &self.slot {
            Slot::Polling(_) => Occupancy::Calling,
            Slot::Present(Runner { code: Code::Pending(_), .. }) if !self.is_woken => {
                Occupancy::Awaiting
            }
            _ => store.occupancy(|| Occupancy::Starved),
        };
        store.ledger().into_iter().for_each(|ledger| ledger.set_sparsely(occupancy));
    }
}

/// Makes calls until one is pending, there is no more work, or it is time for others.
#[inline]
pub(super) fn read<'a, T: Send + 'static>(
    block: &'a Arc<Mailbox<T>>,
    mut state: Locked<'a, Buffer<T>>,
) -> Locked<'a, Buffer<T>> {
    let mut waits = WaitsLeft::default();
    loop {
        let State { kind, store } = &mut *state;
        let reader = kind.reader.as_mut().expect("only an actor gives it work");
        let slot = std::mem::replace(&mut reader.slot, Slot::Polling(busy_clock()));
        let Slot::Present(Runner { code, waker, mut poller }) = slot else {
            unreachable!("it has work only while the runner is in")
        };
        let cue = matches!(code, Code::Idle(_)).then(|| reader.next_cue(block, store));
        reader.is_woken = false;
        let meter = Meter::of_one_call(store.metering.take_sample());
        block.commit(state);

        let mut call = match (code, cue) {
            (Code::Idle(handler), Some(cue)) => handler.call(cue),
            (Code::Pending(call), _) => call,
            (Code::Idle(_), None) => unreachable!("an idle handler is given a cue"),
        };
        let (poll, cost) =
            meter.run(block, block, || poller.poll(call.as_mut(), &waker, &mut waits));
        let (code, has_returned) = match poll {
            Poll::Pending => (Some(Code::Pending(call)), false),
            Poll::Ready(outcome) => {
                // Only at the end of a simulated world is there anything left in it.
                _ = user_code(|| drop(call));
                (outcome.ok().flatten().map(Code::Idle), true)
            }
        };
        let slot = code.map_or(Slot::Ended, |code| Slot::Present(Runner { code, waker, poller }));

        state = block.lock();
        state.reader().slot = slot;
        state.store.metering.add_sample(cost.usage);
        let State { kind, store } = &*state;
        let has_more = kind.reader.as_ref().is_some_and(|reader| reader.has_work(store));
        if !(has_returned && has_more && waits.take_one()) {
            return state;
        }
    }
}

impl<T: Send + 'static> Host for Mailbox<T> {
    fn position(&self) -> u64 {
        self.lock().store.accounts.produced()
    }

    fn recall(&self, position: u64) {
        self.change(|reader| reader.recall = reader.recall.min(position));
    }

    fn stop(&self) {
        self.change(|reader| (reader.is_stopped, reader.is_woken) = (true, true));
    }

    fn close(&self) {
        signal(self, Signal::Close);
    }

    fn wake(&self) {
        self.change(Reader::wake);
    }

    fn is_in_call(&self) -> bool {
        matches!(
            self.lock().reader().slot,
            Slot::Polling(_) | Slot::Present(Runner { code: Code::Pending(_), .. })
        )
    }

    fn count(&self, messages: usize, errors: usize) {
        let mut state = self.lock();
        state.reader().messages += messages as u64;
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
