//! A block as a stage of the profile. Each commit tells its ledger what its lanes are doing.

use std::num::NonZeroU32;
use std::sync::Arc;

use concrt_scheduler::internal::sync::MODEL;
use concrt_scheduler::internal::{Usage, with_activity};

use super::{Claimant, Engine, Kind, Node, State, Store};
use crate::profile::{Ledger, Metered, Occupancy, Reading, report};

/// Made at the first message, so that an idle mailbox stays small.
#[derive(Default)]
pub(crate) struct Metering(Option<Box<Begun>>);

/// Each commit reads the first two and the start of the ledger.
#[repr(C)]
struct Begun {
    /// The reports have yet to hear of its first message.
    is_new: bool,
    /// If there is a timeline, the [`scale`] of the depths that it shows.
    traced_scale: Option<NonZeroU32>,
    ledger: Ledger,
}

/// It changes when a queue doubles or halves.
fn scale<T>(Store { accounts, .. }: &Store<T>) -> NonZeroU32 {
    NonZeroU32::MIN | accounts.pending().leading_zeros() << 9 | accounts.held().leading_zeros() << 1
}

impl Metering {
    /// Whether a message calls for a commit, so that metering begins.
    #[inline]
    pub(super) fn is_due(&self) -> bool {
        self.0.is_none() && !MODEL
    }

    #[inline]
    pub(crate) fn ledger(&mut self) -> Option<&mut Ledger> {
        self.0.as_mut().map(|begun| &mut begun.ledger)
    }

    /// The ledger, unless the reports may have to hear of a change.
    #[inline]
    pub(super) fn unreported_ledger(&mut self) -> Option<&mut Ledger> {
        let begun =
            self.0.as_mut().filter(|begun| !begun.is_new && begun.traced_scale.is_none())?;
        Some(&mut begun.ledger)
    }

    /// Whether the run that is about to begin is to have its CPU time measured.
    #[inline]
    pub(crate) fn take_sample(&mut self) -> bool {
        self.ledger().is_some_and(Ledger::take_sample)
    }

    #[inline]
    pub(crate) fn add_sample(&mut self, usage: Option<Usage>) {
        usage.zip(self.ledger()).into_iter().for_each(|(usage, ledger)| ledger.add_sample(usage));
    }

    #[inline]
    pub(crate) fn prefetch(&self) {
        self.0.iter().for_each(|begun| super::prefetch(&**begun));
    }

    #[inline]
    pub(super) fn is_calling(&self) -> bool {
        self.0.as_ref().is_some_and(|begun| begun.ledger.is_calling())
    }

    #[cold]
    fn begin(&mut self) {
        let (ledger, is_new) = (Ledger::new(), report::awaits_beginnings());
        let traced_scale = report::is_tracing().then_some(NonZeroU32::MAX);
        self.0 = Some(Box::new(Begun { ledger, is_new, traced_scale }));
    }
}

impl<T: Send + 'static> Store<T> {
    /// It has one from its first message on.
    #[inline]
    pub(crate) fn ledger(&mut self) -> Option<&mut Ledger> {
        if self.metering.is_due() && self.accounts.accepted() > 0 && !self.life.is_spent() {
            self.metering.begin();
        }
        self.metering.ledger()
    }

    /// For work that comes by another way than a message.
    pub(crate) fn begin_metering(&mut self) {
        if self.metering.is_due() && !self.life.is_spent() {
            self.metering.begin();
        }
    }

    #[inline]
    pub(crate) fn note_occupancy(&mut self, occupancy: Occupancy) {
        self.ledger().into_iter().for_each(|ledger| ledger.set(occupancy));
    }

    /// Counts messages for the running agent, if that may be tied to the block.
    #[inline]
    pub(super) fn count_for_agent(&self, sent: usize, received: usize) {
        #[cold]
        fn count(sent: usize, received: usize) {
            with_activity(|activity| activity.count_messages(sent, received));
        }
        if self.has_agents {
            count(sent, received);
        }
    }

    /// Whether filters or clones are looking at its output.
    #[inline]
    pub(crate) fn is_routing(&self) -> bool {
        self.output.claimant() == Some(Claimant::UserCode)
    }

    /// Whether it would take no more input.
    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.admission.has_waiters() || self.admission.room() == 0
    }

    /// Whether results that nobody takes would keep its input out, or itself from ending.
    #[inline]
    pub(crate) fn needs_takers(&self) -> bool {
        self.is_full() || (!self.life.is_open() && self.accounts.pending() == 0)
    }

    /// That of a block with one lane and no call. It is `idle` unless it has a turn to take.
    #[inline]
    pub(crate) fn occupancy(&self, idle: impl FnOnce() -> Occupancy) -> Occupancy {
        match () {
            () if self.is_routing() => Occupancy::Calling,
            () if self.is_scheduled => Occupancy::Runnable,
            () => idle(),
        }
    }

    /// The same without a turn, where it `holds` results or does not.
    #[inline]
    pub(crate) fn idle(&self, holds: bool) -> Occupancy {
        if holds && self.needs_takers() { Occupancy::Blocked } else { Occupancy::Starved }
    }
}

impl<K: Kind> State<K> {
    #[inline]
    pub(super) fn meter(&mut self) {
        self.kind.meter(&mut self.store);
    }

    /// Whether [`Engine::report_news`] has any.
    #[inline]
    pub(super) fn has_news(&self) -> bool {
        self.store.metering.0.as_ref().is_some_and(|begun| {
            begun.is_new || begun.traced_scale.is_some_and(|traced| traced != scale(&self.store))
        })
    }
}

impl<K: Kind> Engine<K> {
    #[cold]
    pub(super) fn report_news(&self) {
        let mut state = self.lock();
        let now = scale(&state.store);
        let Some(begun) = &mut state.store.metering.0 else { return };
        let is_new = std::mem::take(&mut begun.is_new);
        begun.traced_scale = begun.traced_scale.and(Some(now));
        drop(state);
        if is_new {
            report::began(self.arc());
        }
        report::trace_depths(self);
    }

    /// Stops the ledger of a block that has nothing left to do. The reports hear of that when the
    /// garbage is dropped, which is before any wait for the block returns.
    pub(super) fn spend(&self, store: &mut Store<K::Out>) {
        if store.life.spend() {
            store.metering.ledger().into_iter().for_each(Ledger::close);
            store.garbage.add_all(report::awaits_ends().then(|| EndNotice(self.node())));
        }
    }
}

struct EndNotice(Arc<dyn Node>);

impl Drop for EndNotice {
    fn drop(&mut self) {
        report::ended(&*self.0);
    }
}

impl<K: Kind> Metered for Engine<K> {
    fn read(&self) -> Reading {
        let (name, mut state) = (self.name.get(), self.lock_for_reading());
        let State { kind, store } = &mut *state;
        let mut reading =
            Reading::new(self, (name, &self.place), kind.role(), store.metering.ledger());
        reading.counts = store.accounts.counts();
        let shown = store.accounts.with_withheld(kind.status(store).withheld);
        reading.depths = [shown.pending(), shown.held()];
        kind.amend(&mut reading);
        reading.has_ended = store.life.is_spent();
        reading
    }
}
