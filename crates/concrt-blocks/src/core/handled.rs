//! How far the actors that read a block have come, for those who wait until its messages are handled.
//!
//! Results are numbered from 0 in the order in which they leave the block. One is *handled* when it
//! has left, and no actor has it in hand any more.

use concrt_scheduler::internal::error;
use concrt_scheduler::{Error, ErrorKind, Result};
use slab::Slab;

use super::{Engine, Kind, Phase, State};

#[derive(Clone, Copy, Default)]
pub(crate) struct ActorProgress {
    /// No result before this number is in its call. It stays if the actor ends in that call.
    pub(crate) in_hand: Option<u64>,
    pub(crate) has_ended: bool,
}

impl ActorProgress {
    fn has_one_before(self, count: u64) -> bool {
        self.in_hand.is_some_and(|number| number < count)
    }
}

/// What the host of an actor tells the block that it reads.
pub(crate) enum ActorNews {
    /// An actor that runs in a task of its own will read it. The answer is that actor's index.
    Begins,
    /// The actor with this index is about to take a result.
    Takes(usize),
    /// It has none in hand.
    Rests(usize),
    Ends(usize),
    /// An actor of either kind is about to end with this failure.
    Fails(Error),
}

/// What a block knows of its actors, apart from the progress of one that runs in its own turns.
#[derive(Default)]
pub(super) struct Actors {
    in_tasks: Slab<ActorProgress>,
    failure: Option<Error>,
}

impl Actors {
    /// `gone` results have left the block. Gives the index of the actor, and a failure that is not the first.
    pub(super) fn learn(&mut self, news: ActorNews, gone: u64) -> (usize, Option<Error>) {
        match news {
            ActorNews::Begins => return (self.in_tasks.insert(ActorProgress::default()), None),
            ActorNews::Takes(index) => self.in_tasks[index].in_hand = Some(gone),
            ActorNews::Rests(index) => self.in_tasks[index].in_hand = None,
            ActorNews::Ends(index) => self.in_tasks[index].has_ended = true,
            ActorNews::Fails(later) if self.failure.is_some() => return (0, Some(later)),
            ActorNews::Fails(first) => self.failure = Some(first),
        }
        (0, None)
    }
}

impl<K: Kind> State<K> {
    pub(super) fn actors(&self) -> impl Iterator<Item = ActorProgress> {
        let in_tasks = self.store.waiting.actors().into_iter().flat_map(|it| &it.in_tasks);
        self.kind.status(&self.store).actor.into_iter().chain(in_tasks.map(|(_, &actor)| actor))
    }

    /// Whether the first `count` results are handled, or never will be.
    pub(super) fn has_handled(&self, count: u64) -> bool {
        let (status, accounts) = (self.kind.status(&self.store), &self.store.accounts);
        let has_none_left = accounts.held() == status.kept as u64 && status.withheld == 0;
        let have_left = accounts.gone() >= count || has_none_left;
        self.actors().all(|actor| actor.has_ended || (have_left && !actor.has_one_before(count)))
    }
}

impl<K: Kind> Engine<K> {
    /// Call it once [`State::has_handled`] holds.
    ///
    /// # Errors
    /// Why an actor has failed on one of the first `count` results, or never got it.
    pub(super) fn outcome_of_handling(&self, state: &State<K>, count: u64) -> Result<()> {
        let (status, store) = (state.kind.status(&state.store), &state.store);
        let count = count.min(store.accounts.produced() + status.withheld as u64);
        let is_discarded = store.life.phase() >= Phase::Aborted;
        let taken = if is_discarded { store.accounts.delivered() } else { store.accounts.gone() };
        let is_cut_short = state.actors().any(|actor| actor.has_one_before(count));
        if taken + status.kept as u64 >= count && !is_cut_short {
            return Ok(());
        }
        let unhandled = || {
            let cause = "its actor has ended, and left messages unhandled";
            error(ErrorKind::InvalidState, Some(self.name.get()), cause)
        };
        Err(state.actor_failure().or(store.life.cause()).cloned().unwrap_or_else(unhandled))
    }
}

impl<K: Kind> State<K> {
    pub(super) fn actor_failure(&self) -> Option<&Error> {
        self.store.waiting.actors()?.failure.as_ref()
    }
}
