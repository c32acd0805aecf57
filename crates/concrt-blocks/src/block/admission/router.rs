//! The hook for a block that has no queue, and puts each message into a block that it picks.
//!
//! A sender enters the picked *target* itself, and waits there if that is full. So one full target
//! holds up nobody else. The crate that implements [`Router`] owns the targets.

use std::sync::Arc;

use concrt_scheduler::Error;
use concrt_scheduler::internal::sync::Lock;
use concrt_scheduler::internal::sync::atomic::Ordering::Relaxed;
use concrt_scheduler::internal::sync::atomic::{AtomicBool, AtomicU64};
use slab::Slab;

use super::Permit;
use super::entry::{Entry, Offer, Refusal};
use super::filter::Tag;
use crate::block::Block;
use crate::block::handles::Inlet;
use crate::block::lock::Locked;
use crate::block::store::Store;
use crate::chunk::{Buffer, Chunk, MessageRef, Single, Slot, Type};

/// Picks the target of each message, on the thread that sends it. Call it under no lock.
pub trait Router: Send + Sync + 'static {
    /// What the block takes.
    type Message: Send + 'static;

    /// Puts a message into its target through `door`, or hands it back.
    ///
    /// # Errors
    /// The target's refusal, or the router's own.
    fn route(&self, message: Self::Message, door: &mut Door<'_>) -> Refused<Self::Message>;

    /// What [`Targets::at`] knows the target of this message by.
    fn locate(&self, message: &Self::Message) -> Option<u64>;

    /// The targets.
    fn targets(&self) -> &dyn Targets;
}

/// The outcome of a send that hands a refused message back.
pub type Refused<T> = Result<(), (T, Refusal)>;

/// The blocks that a [`Router`] picks from. No method runs user code.
pub trait Targets {
    /// The target at a location, for reports only.
    fn at(&self, location: u64) -> Option<Arc<Block>>;

    /// At most so many of the targets, oldest first.
    fn first(&self, most: usize) -> Vec<Arc<Block>>;

    /// How many messages have entered targets since the last call. The block is locked.
    fn take_count(&self) -> usize;

    /// Makes no more targets. It gives what is left of the router if nothing works on any target
    /// now, and otherwise [wakes](Block::wake) the block once that is so.
    fn close(&self) -> Option<Remains>;
}

/// What a [`Router`] that has ended leaves to its block.
pub struct Remains {
    /// The failures of its targets. The first becomes the block's own.
    pub failures: Vec<Error>,
    /// Its functions and keys, to be dropped as a block's are.
    pub values: Vec<Box<dyn Send>>,
}

/// A [`Router`] for messages of any type.
trait AnyRouter: Send + Sync {
    fn route_one(&self, message: &mut dyn Slot, door: &mut Door<'_>) -> Result<(), Refusal>;
    fn route_first(&self, messages: &mut Buffer, door: &mut Door<'_>) -> Result<(), Refusal>;
    fn locate(&self, message: MessageRef<'_>) -> Option<u64>;
    fn targets(&self) -> &dyn Targets;
}

impl<R: Router> AnyRouter for R {
    fn route_one(&self, message: &mut dyn Slot, door: &mut Door<'_>) -> Result<(), Refusal> {
        let slot = message.as_option().get(Type::new());
        self.route(slot.take().expect("the slot is full"), door).map_err(|(message, refusal)| {
            *slot = Some(message);
            refusal
        })
    }

    fn route_first(&self, messages: &mut Buffer, door: &mut Door<'_>) -> Result<(), Refusal> {
        let first = messages.pop(Type::new()).expect("there is a message");
        self.route(first, door).map_err(|(message, refusal)| {
            messages.push_front(Type::new(), message);
            refusal
        })
    }

    fn locate(&self, message: MessageRef<'_>) -> Option<u64> {
        Router::locate(self, message.get(Type::new()))
    }

    fn targets(&self) -> &dyn Targets {
        Router::targets(self)
    }
}

/// A block's side of its router.
pub(crate) struct RouterPort {
    router: Box<dyn AnyRouter>,
    /// The targets at which permits wait.
    detours: Lock<Slab<Arc<Block>>>,
    /// A copy of what the block's state says, so that senders do not meet at its lock.
    is_closed: AtomicBool,
    /// It rises when an input ends. While it stands, a link need not ask whether it has ended.
    lost_inputs: AtomicU64,
}

/// The way of one message into its target.
pub struct Door<'a> {
    block: &'a Block,
    port: &'a RouterPort,
    entry: Entry<'a>,
}

impl Door<'_> {
    /// The router's own block.
    pub fn block(&self) -> &Block {
        self.block
    }

    /// Fails if the router's block takes no more input.
    ///
    /// # Errors
    /// The reason for that.
    #[inline]
    pub fn check_open(&self) -> Result<(), Refusal> {
        if self.port.is_closed.load(Relaxed) {
            return Err(Refusal::Final(self.block.end(&self.block.lock().store)));
        }
        Ok(())
    }

    /// Sends `message` to `target` in the way that the sender has asked for.
    ///
    /// # Errors
    /// The target's refusal. If it is full, the sender may now be waiting there.
    #[inline]
    pub fn enter<T: Send + 'static>(&mut self, target: &Arc<Block>, message: T) -> Refused<T> {
        let mut slot = Single { of: Type::new(), message: Some(message) };
        let entered = self.enter_any(target, &mut slot);
        entered.map_err(|refusal| (slot.message.expect("a refused message stays"), refusal))
    }

    fn enter_any(&mut self, target: &Arc<Block>, message: &mut dyn Slot) -> Result<(), Refusal> {
        let permit = match &mut self.entry {
            Entry::IfFree => return target.admit(message, Tag::UNIT, Entry::IfFree).map(drop),
            Entry::Force => return target.admit(message, Tag::UNIT, Entry::Force).map(drop),
            Entry::Wait { permit, .. } => permit,
        };
        if self.port.detour(permit).is_some_and(|earlier| !Arc::ptr_eq(&earlier, target)) {
            self.port.leave_detour(permit);
        }
        let admitted = target.admit(message, Tag::UNIT, Entry::Wait { permit, receipt: false });
        match admitted {
            Err(Refusal::Full(_)) if permit.detour.is_none() => {
                permit.detour = Some(self.port.detours.lock().insert(target.clone()) as u32);
            }
            Err(Refusal::Full(_)) => {}
            _ => self.port.leave_detour(permit),
        }
        admitted.map(|number| self.note_entry(target, number))
    }

    /// Notes that the message is the one with this `number` in `target`, for a sender who will ask
    /// what became of it. [`Door::enter`] does this by itself.
    pub fn note_entry(&self, target: &Arc<Block>, number: u64) {
        if let Entry::Wait { permit, .. } = &self.entry
            && let Some(entered) = &permit.entered
        {
            entered.add(target.clone(), number);
        }
    }

    /// Ends a wait at a target, unless the message is still to enter there.
    fn finish(mut self, outcome: Result<(), Refusal>) -> Result<(), Refusal> {
        if let Entry::Wait { permit, .. } = &mut self.entry
            && !matches!(outcome, Err(Refusal::Full(_)))
        {
            self.port.leave_detour(permit);
        }
        outcome
    }
}

impl RouterPort {
    pub(crate) fn new(router: impl Router) -> Self {
        Self {
            router: Box::new(router),
            detours: Lock::default(),
            is_closed: AtomicBool::new(false),
            lost_inputs: AtomicU64::new(0),
        }
    }

    pub(crate) fn targets(&self) -> &dyn Targets {
        self.router.targets()
    }

    pub(super) fn admit(
        &self,
        block: &Block,
        message: &mut dyn Slot,
        entry: Entry<'_>,
    ) -> Result<(), Refusal> {
        let mut door = Door { block, port: self, entry };
        let outcome = self.router.route_one(message, &mut door);
        door.finish(outcome)
    }

    /// Routes the messages of `chunk` one by one, for as long as it `may_go_on`.
    pub(super) fn admit_each(
        &self,
        block: &Block,
        chunk: &mut Chunk,
        offer: &mut Offer,
        force: bool,
        mut may_go_on: impl FnMut() -> bool,
    ) -> Result<(), Refusal> {
        // The count of lost inputs at which the offer's link was last found not to have ended.
        let mut checked = None;
        while !chunk.is_empty() && may_go_on() {
            let lost_inputs = self.lost_inputs.load(Relaxed);
            if offer.link.is_some() && checked.replace(lost_inputs) != Some(lost_inputs) {
                block.check_open(&block.lock().store, offer.link)?;
            }
            let mut door = Door { block, port: self, entry: offer.entry(force) };
            let outcome = self.router.route_first(&mut chunk.messages, &mut door);
            door.finish(outcome)?;
            drop(chunk.columns.remove(1));
        }
        Ok(())
    }

    /// The target at which `permit` waits.
    #[inline]
    pub(super) fn detour(&self, permit: &Permit) -> Option<Arc<Block>> {
        permit.detour.map(|index| self.detours.lock()[index as usize].clone())
    }

    #[inline]
    pub(super) fn leave_detour(&self, permit: &mut Permit) {
        if let Some(index) = permit.detour.take() {
            let target = self.detours.lock().remove(index as usize);
            target.withdraw(permit);
        }
    }

    /// At most so many of the targets that the block may be waiting for. While the block is open,
    /// only a full target can hold anybody up.
    pub(crate) fn holding_up(&self, most: usize) -> Vec<Arc<Block>> {
        if self.is_closed.load(Relaxed) {
            return self.targets().first(most);
        }
        self.detours.lock().iter().take(most).map(|(_, target)| target.clone()).collect()
    }
}

impl Block {
    /// Tells a router that an input has ended, or that the block takes none.
    pub(crate) fn note_lost_input(&self, store: &Store) {
        if let Some(port) = self.router() {
            port.is_closed.store(!store.life.is_open(), Relaxed);
            port.lost_inputs.fetch_add(1, Relaxed);
        }
    }

    /// Locks the block with its accounts up to date. A routed message counts as processed once it
    /// is in its target.
    pub(crate) fn lock_for_reading(&self) -> Locked<'_> {
        let mut state = self.lock();
        if let Some(port) = self.router() {
            let count = port.targets().take_count();
            state.store.count_accepted(count, 0);
            state.store.count_next_processed(count, 0);
        }
        state
    }
}

/// Who gets a message that is sent to a block: that block, or the target that its router picks.
pub struct Addressee<'a> {
    block: &'a Arc<Block>,
    location: Option<u64>,
}

impl<'a> Addressee<'a> {
    /// For a `message` that is yet to be sent.
    pub fn of<T>(inlet: &'a Inlet<T>, message: &T) -> Self {
        let block = inlet.block();
        let location = block.router().and_then(|port| port.router.locate(inlet.of.erase(message)));
        Self { block, location }
    }

    /// Whether a router picks the block, which may so change.
    pub fn is_routed(&self) -> bool {
        self.location.is_some()
    }

    /// The block as it is now.
    pub fn block(&self) -> Arc<Block> {
        let target = self.location.zip(self.block.router());
        let target = target.and_then(|(location, port)| port.targets().at(location));
        target.unwrap_or_else(|| self.block.clone())
    }

    /// Why the block that is sent to has failed, if it has.
    pub fn failure(&self) -> Option<Error> {
        let parts = self.block.parts();
        [self.block].into_iter().chain(&parts).find_map(|block| block.inspect(0).cause)
    }
}
