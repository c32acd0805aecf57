//! Keeps a wait where the stall report and the profile find it.

use std::sync::{Arc, Weak};

use concrt_scheduler::internal::world::note_wait;
use concrt_scheduler::internal::{Activity, Awaited, WaitKind, with_activity};

/// Keeps a wait on record with the activity that is in it.
#[derive(Debug, Default)]
pub struct OnRecord(Option<(Weak<dyn Activity>, WaitKind)>);

impl OnRecord {
    /// Records the wait with the current activity, the first time that it is called in one.
    pub fn note(&mut self, kind: WaitKind, awaited: impl Fn() -> Awaited) {
        note_wait(|| {
            let Awaited { verb, object } = awaited();
            Some(format!("{verb} {:?}", object.upgrade()?.name()))
        });
        self.begin(kind, || Some(awaited()));
    }

    /// The same for the profile alone.
    pub(crate) fn note_kind(&mut self, kind: WaitKind) {
        self.begin(kind, || None);
    }

    fn begin(&mut self, kind: WaitKind, awaited: impl FnOnce() -> Option<Awaited>) {
        if self.0.is_none() {
            self.0 = with_activity(|activity| {
                activity.begin_wait(kind, awaited());
                (Arc::downgrade(activity), kind)
            });
        }
    }

    /// Who is waiting.
    pub fn party(&self) -> Option<Weak<dyn Activity>> {
        self.0.as_ref().map(|(activity, _)| activity.clone())
    }
}

impl Drop for OnRecord {
    #[inline]
    fn drop(&mut self) {
        if let Some((activity, kind)) = &self.0
            && let Some(activity) = activity.upgrade()
        {
            activity.end_wait(*kind);
        }
    }
}
