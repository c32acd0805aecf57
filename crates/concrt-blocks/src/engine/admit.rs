//! How a message gets into a block.

use concrt_scheduler::internal::catch;
use concrt_scheduler::{Error, Result};

use super::{Core, Filter, InPort, Kind, Locked, Pass, Phase, Queue, Signal, State, Tag, signal};
use crate::Overflow;

type Measure<T, R> = Box<dyn Fn(&T) -> R + Send + Sync>;

/// The user code that looks at a message before it is admitted, on the thread that offers it.
pub(crate) struct Screen<T> {
    pub(crate) filter: Option<Filter<T>>,
    pub(crate) weight: Option<Measure<T, usize>>,
    pub(crate) key: Option<Measure<T, u64>>,
}

impl<T> Default for Screen<T> {
    fn default() -> Self {
        Self { filter: None, weight: None, key: None }
    }
}

impl<T> Screen<T> {
    fn apply(&self, message: &T) -> Option<Tag> {
        self.filter.as_ref().is_none_or(|filter| filter(message)).then(|| Tag {
            weight: self.weight.as_ref().map_or(1, |weight| weight(message)),
            key: self.key.as_ref().map_or(0, |key| key(message)),
        })
    }
}

/// What to do about a full block.
pub(crate) enum Entry<'a> {
    Try,
    Force,
    /// Wait with this pass, which is armed.
    Wait(&'a mut Pass),
}

pub(crate) enum Refusal {
    Full,
    /// The block, or the link, has ended.
    Ended(Error),
}

impl<K: Kind> Core<K> {
    fn check_open(&self, state: &State<K>, link: Option<u64>) -> Result<(), Refusal> {
        let is_linked =
            |id| state.store.wiring.as_ref().is_some_and(|wiring| wiring.inputs.contains(id));
        if state.store.is_open() && link.is_none_or(is_linked) {
            Ok(())
        } else {
            Err(Refusal::Ended(self.end(&state.store)))
        }
    }

    #[inline]
    fn accept(&self, mut state: Locked<'_, K>, message: K::In, tag: Tag) -> u64 {
        let State { kind, store } = &mut *state;
        let number = store.ledger.accepted;
        store.count_input(1, tag.weight as u128);
        kind.accept(message, tag, store);
        if store.gate.has_waiters() || !kind.is_calm(store) {
            self.commit(state);
        }
        number
    }
}

impl<K: Kind> InPort<K::In> for Core<K> {
    fn admit_at_once(&self, message: K::In) -> Result<(), K::In> {
        let state = self.lock();
        if self.screen.is_some() || !state.store.is_open() || !state.store.gate.is_free_for(1) {
            return Err(message);
        }
        self.accept(state, message, Tag::UNIT);
        Ok(())
    }

    fn is_filtered(&self) -> bool {
        self.screen.as_ref().is_some_and(|screen| screen.filter.is_some())
    }

    fn is_screened(&self) -> bool {
        self.screen.is_some()
    }

    fn screen(&self, message: &K::In) -> Result<Option<Tag>> {
        let Some(screen) = &self.screen else { return Ok(Some(Tag::UNIT)) };
        catch(|| screen.apply(message)).map_err(|panic| {
            // What was admitted before this message is still processed.
            let panic = self.blame(panic);
            signal(self, Signal::Fail(Phase::Draining, panic.clone()));
            panic
        })
    }

    fn admit(
        &self,
        message: K::In,
        tag: Tag,
        link: Option<u64>,
        entry: Entry<'_>,
    ) -> Result<u64, (K::In, Refusal)> {
        let mut state = self.lock();
        if let Err(refusal) = self.check_open(&state, link) {
            return Err((message, refusal));
        }
        let gate = &mut state.store.gate;
        let may_enter = match entry {
            Entry::Try => gate.is_free_for(tag.weight),
            Entry::Force => true,
            Entry::Wait(pass) => gate.enter(pass, tag.weight),
        };
        if may_enter {
            return Ok(self.accept(state, message, tag));
        }
        self.commit(state);
        Err((message, Refusal::Full))
    }

    fn admit_run(
        &self,
        run: &mut Queue<K::In>,
        link: u64,
        overflow: Overflow,
        pass: &mut Pass,
    ) -> Result<(), Refusal> {
        let mut state = self.lock();
        self.check_open(&state, Some(link))?;
        let State { kind, store } = &mut *state;
        // A kind may keep less than it is given, so there can be room again after it.
        while !run.is_empty() && store.is_open() {
            let room = match overflow {
                Overflow::Grow => usize::MAX,
                Overflow::Wait if store.gate.enter(pass, 1) => store.gate.room().max(1),
                Overflow::DropNewest if store.gate.is_free_for(1) => store.gate.room(),
                _ => break,
            };
            kind.accept_run(run, room.min(run.len()), store);
        }
        let outcome = match run.is_empty() {
            true => Ok(()),
            false => self.check_open(&state, None).and(Err(Refusal::Full)),
        };
        self.commit(state);
        outcome
    }

    fn probe(&self, pass: &mut Pass) -> usize {
        let store = &mut self.lock().store;
        if store.is_open() { store.gate.probe(pass) } else { 0 }
    }

    fn withdraw(&self, pass: &mut Pass) {
        let mut state = self.lock();
        state.store.gate.leave(pass);
        self.commit(state);
    }
}
