//! Who lives in a simulated world, and what they wait for. A failure is reported from this, and at
//! the world's end everyone in it is evicted. It keeps nobody alive, and outside a world it is empty.

mod panics;
mod report;
mod waits;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

#[cfg(feature = "sim")]
pub(crate) use panics::unseen_panic;
pub use panics::{mark_seen, must_be_seen};
pub use report::Report;
pub use waits::note_wait;
pub(crate) use waits::{InWorld, Waiting};

use crate::world;

/// Something that would keep threads or messages after its world has ended.
pub trait Resident: Send + Sync {
    /// Tells its code that the world has ended. All are told before any is evicted, since that drops
    /// values whose destructors may wait for the others.
    fn notify(&self) {}

    /// Makes it end.
    fn evict(self: Arc<Self>) {}

    /// Adds what it knows to the report of a world that is stuck.
    fn report(self: Arc<Self>, report: &mut Report);
}

#[derive(Default)]
struct Census(Mutex<Residents>);

#[derive(Default)]
struct Residents {
    /// Oldest first.
    list: Vec<Weak<dyn Resident>>,
    /// By address, which the `Weak` keeps from being used again.
    ranks: HashMap<usize, usize>,
    ever_enrolled: usize,
    /// So many at the front of the list.
    evicted: usize,
}

/// It takes no step, and `edit` must not either.
#[inline(always)]
fn with_residents<R>(edit: impl FnOnce(&mut Residents) -> R) -> Option<R> {
    world::with_me(|me| {
        let census = me.world().local::<Census>();
        edit(&mut world::lock(&census.0))
    })
}

/// Lists `resident` in the calling thread's world, if it is in one.
#[inline(always)]
pub fn enrol<R: Resident + 'static>(resident: &Arc<R>) {
    with_residents(|residents| residents.add(Arc::downgrade(resident) as _));
    // One that comes after the end may never come to rest by itself.
    world::with_me(|me| me.world().has_ended().then(|| me.world().ring_body()));
}

/// What to sort by in place of `address`. In a world it is the age of the resident there.
#[inline(always)]
pub fn rank(address: usize) -> usize {
    with_residents(|residents| residents.ranks.get(&address).copied()).flatten().unwrap_or(address)
}

impl Residents {
    fn add(&mut self, resident: Weak<dyn Resident>) {
        if self.list.len() == self.list.capacity() && self.evicted == 0 {
            let gone = self.list.extract_if(.., |resident| resident.strong_count() == 0);
            gone.for_each(|resident| _ = self.ranks.remove(&resident.as_ptr().addr()));
            self.list.reserve(self.list.len());
        }
        self.ranks.insert(resident.as_ptr().addr(), self.ever_enrolled);
        self.ever_enrolled += 1;
        self.list.push(resident);
    }
}

/// Those who have not been evicted yet. They count as evicted from now on.
pub(crate) fn take_residents() -> Vec<Weak<dyn Resident>> {
    let take = |Residents { list, evicted, .. }: &mut Residents| {
        list[std::mem::replace(evicted, list.len())..].to_vec()
    };
    with_residents(take).unwrap_or_default()
}
