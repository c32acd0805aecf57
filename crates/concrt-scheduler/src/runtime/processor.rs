//! A virtual processor, and the order in which it takes jobs.
//!
//! It prefers the jobs that are warm in its cache. So that no other starves, it turns to the next
//! source every so many jobs, which bounds the wait behind brief ones, and at the end of each time
//! *slice*, which bounds the wait behind slow ones.

use std::sync::Arc;

use concrt_resource::Cpu;

use super::job::Job;
use super::lending::Layout;
use super::queues::{Group, Ring};
use super::seat::Seat;
use super::{Core, Dispatch};
use crate::backports::pop_front_if;
use crate::policy::Protocol;
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::{Deque, MODEL, Steal};
use crate::time::busy_nanos;
use crate::world;

/// Every so many jobs, one comes from the source whose turn it is, so that none starves.
const FAIR_EVERY: usize = 16;
/// So many brief jobs together are worth another core.
const MOST_KEPT: usize = 8;
/// How many jobs in a row one group gets under [`Protocol::Locality`].
const GROUP_STREAK: usize = 64;
/// How long a slice lasts on the busy clock, which rounds it up to the monitor's next tick.
const SLICE_NANOS: u64 = 2_000_000;
/// Time cuts neither a slice nor a group's streak short of this many jobs.
const FEW: usize = 4;
/// The order in which the sources get their turns.
const SOURCES: [Source; 6] =
    [Source::Own, Source::Injector, Source::Groups, Source::Resumed, Source::Others, Source::Kept];
/// By count, the kept jobs get their turn in [`Processor::take_next`].
const COUNTED_SOURCES: usize = SOURCES.len() - 1;

#[derive(Clone, Copy)]
enum Source {
    Resumed,
    Own,
    Injector,
    Groups,
    Others,
    Kept,
}

/// A permit to compute. Only the thread that owns this value touches it.
#[repr(align(128))]
pub(super) struct Processor {
    pub(super) index: usize,
    pub(super) seat: Arc<Seat>,
    /// The layout as of `epoch`.
    pub(super) layout: Layout,
    pub(super) epoch: Option<usize>,
    /// More were held than that layout allows, so it is to be given up after the running job.
    pub(super) is_surplus: bool,
    deque: Deque<Job>,
    /// Whether the seat may have jobs to run next. The monitor only ever takes them away.
    has_next: bool,
    /// The other listed processors, nearest first, as of so many changes to the list.
    victims: Vec<usize>,
    victims_as_of: Option<usize>,
    picks: usize,
    /// The group that it is serving, and how many more jobs that may have in a row.
    favorite: Option<(Arc<Group>, usize)>,
    slice: Slice,
}

#[derive(Default)]
struct Slice {
    ends: u64,
    first_pick: usize,
    /// The index of the source that is the first to be tried at the end.
    turn: usize,
}

impl Processor {
    pub(super) fn new(index: usize) -> Box<Self> {
        let deque = Deque::new_fifo();
        Box::new(Self {
            index,
            seat: Arc::new(Seat::new(deque.stealer())),
            layout: Layout::default(),
            epoch: None,
            is_surplus: false,
            deque,
            has_next: false,
            victims: Vec::new(),
            victims_as_of: None,
            picks: 0,
            favorite: None,
            slice: Slice::default(),
        })
    }

    pub(super) fn adopt(&mut self, layout: Layout, epoch: usize) {
        (self.layout, self.epoch) = (layout, Some(epoch));
        self.victims_as_of = None;
    }

    /// Whether it knows the layout, and may be held under it.
    #[inline]
    pub(super) fn is_current(&self, core: &Core) -> bool {
        self.epoch == Some(core.epoch.load(Relaxed)) && self.may_be_held()
    }

    #[inline]
    pub(super) fn may_be_held(&self) -> bool {
        self.index < self.layout.limit() && !self.is_surplus
    }

    pub(super) fn node(&self) -> Option<usize> {
        self.layout.cpu(self.index).as_ref().map(Cpu::node)
    }

    pub(super) fn has_own_work(&self) -> bool {
        self.has_next || !self.deque.is_empty()
    }

    /// Whether the running job has turned out slow. Any can, so in a simulation the seed decides.
    #[inline(always)]
    fn is_slow(&self) -> bool {
        self.seat.is_slow() || world::choose(2) == Some(0)
    }

    /// What [`Processor::push`] does in its most common case.
    #[inline(always)]
    pub(super) fn fill_run_next(&mut self, job: impl FnOnce() -> Option<Job>) -> Option<()> {
        (!self.has_next && !self.is_slow()).then(|| {
            self.has_next = true;
            let woken = &mut self.seat.next.lock().woken;
            woken.is_none().then(|| *woken = job())
        })?
    }

    /// Queues a job, and tells whether a worker should be woken for it.
    #[inline(always)]
    #[must_use]
    pub(super) fn push(&mut self, core: &Core, job: Job, dispatch: Dispatch) -> bool {
        let belongs = job
            .group
            .as_ref()
            .is_none_or(|group| group.node.is_none() || group.node == self.node());
        let stays = match dispatch {
            Dispatch::Next | Dispatch::Keep => true,
            Dispatch::Later => job.group.is_none() && self.has_only_brief_work(core),
            Dispatch::Share => false,
        };
        if !stays || !belongs || self.is_slow() {
            return self.share(core, job, dispatch);
        }
        self.has_next = true;
        let mut next = self.seat.next.lock();
        let displaced = match dispatch {
            Dispatch::Next => next.woken.replace(job).or_else(|| next.later.take()),
            Dispatch::Later => next.later.replace(job),
            _ if next.kept.len() == MOST_KEPT => Some(job),
            _ => {
                next.kept.push_back(job);
                None
            }
        };
        drop(next);
        displaced.map(|job| self.push_back(core, job)).is_some()
    }

    /// Whether a job that went to the back now would have its turn in a moment.
    fn has_only_brief_work(&self, core: &Core) -> bool {
        self.deque.is_empty()
            && !core.queues.has_shared_work()
            && !(self.has_next && self.seat.next.lock().woken.is_some())
    }

    fn share(&self, core: &Core, job: Job, dispatch: Dispatch) -> bool {
        if dispatch == Dispatch::Later && !core.queues.injector.is_empty() {
            core.queues.push(job);
            return true;
        }
        let wake = dispatch != Dispatch::Later || self.has_own_work() || job.group.is_some();
        self.push_back(core, job);
        wake
    }

    pub(super) fn push_back(&self, core: &Core, job: Job) {
        if job.group.is_none() { self.deque.push(job) } else { core.queues.push(job) }
    }

    /// Moves its queue to where any worker finds it.
    pub(super) fn share_all(&self, core: &Core) {
        std::iter::from_fn(|| self.deque.pop()).for_each(|job| core.queues.push(job));
    }

    /// Makes the jobs that were to run next ordinary ones, and tells whether there were any.
    pub(super) fn demote_next(&mut self, core: &Core) -> bool {
        let mut any = false;
        while let Some(job) = self.take_next() {
            self.push_back(core, job);
            any = true;
        }
        any
    }

    #[inline(always)]
    fn take_next(&mut self) -> Option<Job> {
        let mut next = self.has_next.then(|| self.seat.next.lock())?;
        if next.kept.is_empty() {
            self.has_next = false;
            return next.take_long();
        }
        // Two tasks that wake each other would otherwise never let a kept job run.
        // Nor would kept jobs that wake each other let the later one.
        let phase = self.picks % FAIR_EVERY;
        let job = pop_front_if(&mut next.kept, |_| phase == FAIR_EVERY / 2);
        let job =
            job.or_else(|| next.later.take_if(|_| phase == FAIR_EVERY / 4)).or_else(|| next.pop());
        self.has_next = next.woken.is_some() || next.later.is_some() || !next.kept.is_empty();
        job
    }

    /// The job in the run-next slot, if it is the only one that was to run next and no other source has its turn.
    #[inline(always)]
    pub(super) fn pop_woken(&mut self) -> Option<Job> {
        let picks = self.picks.wrapping_add(1);
        if !self.has_next || picks.is_multiple_of(FAIR_EVERY) || self.slice_is_over() {
            return None;
        }
        let mut next = self.seat.next.lock();
        if !next.kept.is_empty() || next.woken.is_none() {
            return None;
        }
        (self.picks, self.has_next) = (picks, false);
        next.woken.take()
    }

    /// The next job that needs no stealing. If it sets `wake`, the caller must wake a worker.
    #[inline(always)]
    pub(super) fn pop(&mut self, core: &Core, wake: &mut bool) -> Option<Job> {
        self.picks = self.picks.wrapping_add(1);
        if self.picks.is_multiple_of(FAIR_EVERY)
            && let Some(job) =
                self.pop_fairly(self.picks / FAIR_EVERY % COUNTED_SOURCES, core, wake)
        {
            return Some(job);
        }
        if self.slice_is_over()
            && let Some(job) = self.end_slice(core, wake)
        {
            return Some(job);
        }
        self.take_next().or_else(|| self.pop_queued(core, wake))
    }

    #[inline]
    pub(super) fn slice_is_over(&self) -> bool {
        !MODEL && busy_nanos() >= self.slice.ends
    }

    fn begin_slice(&mut self) {
        (self.slice.ends, self.slice.first_pick) = (busy_nanos() + SLICE_NANOS, self.picks);
    }

    /// Takes a job from the next source that has one, unless too few have run for that.
    #[cold]
    fn end_slice(&mut self, core: &Core, wake: &mut bool) -> Option<Job> {
        let has_just_begun = |(group, left): &(Arc<Group>, usize)| {
            GROUP_STREAK - left < FEW && !group.jobs.is_empty()
        };
        if self.picks.wrapping_sub(self.slice.first_pick) < FEW
            || self.favorite.as_ref().is_some_and(has_just_begun)
        {
            return None;
        }
        self.begin_slice();
        self.favorite = None;
        (0..SOURCES.len()).find_map(|_| {
            let turn = self.slice.turn;
            self.slice.turn = (turn + 1) % SOURCES.len();
            self.pop_fairly(turn, core, wake)
        })
    }

    fn pop_fairly(&mut self, source: usize, core: &Core, wake: &mut bool) -> Option<Job> {
        let job = self.take_from(SOURCES[source], core, wake)?;
        let displaced = self.seat.next.lock().take_long();
        *wake |= displaced.map(|job| self.push_back(core, job)).is_some();
        Some(job)
    }

    fn pop_queued(&mut self, core: &Core, wake: &mut bool) -> Option<Job> {
        use Source::{Groups, Injector, Own, Resumed};
        let groups_first = match core.policy.protocol() {
            Protocol::Locality => self.favorite.is_some(),
            Protocol::ForwardProgress => self.picks.is_multiple_of(2),
        };
        let order = if groups_first {
            [Resumed, Groups, Own, Injector]
        } else {
            [Resumed, Own, Injector, Groups]
        };
        let job = order.into_iter().find_map(|source| self.take_from(source, core, wake));
        if job.is_none() {
            self.begin_slice();
        }
        job
    }

    #[inline]
    fn take_from(&mut self, source: Source, core: &Core, wake: &mut bool) -> Option<Job> {
        let queues = &core.queues;
        match source {
            Source::Resumed if queues.resumed.is_empty() => None,
            Source::Resumed => queues.resumed.pop().map(Job::from),
            Source::Own => self.deque.pop(),
            Source::Injector if queues.injector.is_empty() => None,
            Source::Injector => {
                self.take_batch(|deque| queues.injector.steal_batch_and_pop(deque), wake)
            }
            Source::Kept => self.seat.next.lock().kept.pop_front(),
            Source::Groups => self.pop_group(core, wake),
            Source::Others => self.steal(core, wake).or_else(|| {
                // A node that has a processor to spare will serve its own groups.
                let rings = queues.rings.iter().filter(|_| !core.sleep.has_vacancy());
                rings.into_iter().find_map(|ring| pop_ring(ring, wake))
            }),
        }
    }

    fn pop_group(&mut self, core: &Core, wake: &mut bool) -> Option<Job> {
        if let Some((group, left @ 1..)) = &mut self.favorite
            && let Some(job) = group.jobs.pop()
        {
            *left -= 1;
            return Some(job);
        }
        self.favorite = None;
        let near =
            |ring: &&Ring| !ring.is_empty() && (ring.node.is_none() || ring.node == self.node());
        let mut rings = core.queues.rings.iter().filter(near);
        // There are at most two. Either may come first, so that neither starves.
        let ring = if (self.picks / 2).count_ones().is_multiple_of(2) {
            rings.next()
        } else {
            rings.next_back()
        };
        let job = pop_ring(ring?, wake)?;
        if core.policy.protocol() == Protocol::Locality {
            self.favorite = job.group.clone().map(|group| (group, GROUP_STREAK - 1));
        }
        Some(job)
    }

    /// Takes half the jobs of the nearest processor that has any.
    pub(super) fn steal(&mut self, core: &Core, wake: &mut bool) -> Option<Job> {
        let (seats, changes) = (&core.queues.seats, core.queues.seats.changes());
        if self.victims_as_of.replace(changes) != Some(changes) {
            self.victims = self.layout.nearest_first(self.index, seats.listed());
        }
        let stealers = self.victims.iter().map(|&victim| &seats.get(victim).stealer);
        let mut stealers = stealers.filter(|stealer| !stealer.is_empty());
        stealers
            .find_map(|stealer| self.take_batch(|deque| stealer.steal_batch_and_pop(deque), wake))
    }

    /// A batch is in no queue while it moves, so others may have missed what is left of it.
    fn take_batch(
        &self,
        steal: impl Fn(&Deque<Job>) -> Steal<Job>,
        wake: &mut bool,
    ) -> Option<Job> {
        let job = std::iter::repeat_with(|| steal(&self.deque))
            .find(|steal| !steal.is_retry())?
            .success()?;
        *wake |= !self.deque.is_empty();
        Some(job)
    }
}

pub(super) fn pop_ring(ring: &Ring, wake: &mut bool) -> Option<Job> {
    let job = ring.pop()?;
    *wake |= !ring.is_empty();
    Some(job)
}
