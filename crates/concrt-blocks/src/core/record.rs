//! Keeps a wait where the stall report finds it.

use std::sync::{Arc, Weak};

use concrt_scheduler::internal::world::note_wait;
use concrt_scheduler::internal::{Activity, Awaited, with_activity};

/// Keeps a wait on record with the activity that is in it.
#[derive(Debug, Default)]
pub struct OnRecord(Option<Weak<dyn Activity>>);

impl OnRecord {
    /// Records the wait with the current activity, the first time that it is called in one.
    pub fn note(&mut self, awaited: impl Fn() -> Awaited) {
        note_wait(|| {
            let Awaited { verb, object } = awaited();
            Some(format!("{verb} {:?}", object.upgrade()?.name()))
        });
        if self.0.is_none() {
            self.0 = with_activity(|activity| {
                activity.set_awaited(Some(awaited()));
                Arc::downgrade(activity)
            });
        }
    }

    /// Who is waiting.
    pub fn party(&self) -> Option<Weak<dyn Activity>> {
        self.0.clone()
    }
}

impl Drop for OnRecord {
    #[inline]
    fn drop(&mut self) {
        if let Some(activity) = self.0.as_ref().and_then(Weak::upgrade) {
            activity.set_awaited(None);
        }
    }
}
