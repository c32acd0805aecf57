//! A worker thread's life: wait for a processor, run jobs while there are any, give it back.

pub(super) mod here;
mod threads;

use std::sync::Arc;
use std::time::Duration;

pub(super) use threads::Threads;

use super::job::{Job, Work};
use super::parker::{Gift, Parker};
use super::processor::pop_ring;
use super::{Core, patience};
use crate::census::must_be_seen;
use crate::error::catch;
use crate::world::{self, afresh};

/// How long a surplus thread stays, in case another wait needs it.
const SPARE_LIFETIME: Duration = Duration::from_secs(1);

struct Shift {
    core: Arc<Core>,
    parker: Arc<Parker>,
}

impl Shift {
    fn run(self) {
        let _employed = here::employ(self.core.clone());
        let mut idle: Option<patience::Spin> = None;
        while let Some(gift) = self.await_gift() {
            idle.take().into_iter().for_each(patience::Spin::learn);
            self.core.reclaim_cores();
            let searching = match gift {
                Gift::Search(processor) => {
                    here::seat(processor);
                    true
                }
                Gift::Run(processor, job) => {
                    here::seat(processor);
                    if !self.execute_all(job) {
                        continue;
                    }
                    false
                }
                Gift::Resume(_) => unreachable!("a spare thread is in no task"),
                Gift::Dismissal => return,
            };
            idle = self.work(searching);
        }
    }

    /// `None` means that the thread has retired.
    fn await_gift(&self) -> Option<Gift> {
        let mut timeout = self.core.has_surplus().then_some(SPARE_LIFETIME);
        loop {
            match self.parker.await_gift(timeout.take()) {
                None if self.core.try_retire(&self.parker) => return None,
                None => {}
                gift => return gift,
            }
        }
    }

    /// Runs jobs until the processor is given up. Returns the wait for work, if that goes on.
    fn work(&self, mut searching: bool) -> Option<patience::Spin> {
        let core = &self.core;
        loop {
            if !here::follow_layout(core) {
                core.rest(&self.parker, here::unseat(core), searching);
                return None;
            }
            let mut job = self.find();
            if job.is_none() {
                if !std::mem::replace(&mut searching, true) {
                    core.sleep.begin_search();
                }
                let spin = patience::spin(|| {
                    job = self.find();
                    // Two searchers find whatever more could, and leave the cores to others.
                    job.is_some() || core.sleep.searchers() > 2
                });
                if job.is_none() {
                    core.rest(&self.parker, here::unseat(core), true);
                    return Some(spin);
                }
                spin.learn();
            }
            if std::mem::take(&mut searching) {
                core.sleep.end_search();
                core.look_again();
            }
            if !self.execute_all(job?) {
                return None;
            }
        }
    }

    #[inline]
    fn find(&self) -> Option<Job> {
        let (core, mut wake) = (&self.core, false);
        let job = here::with_processor(|processor| {
            processor.pop(core, &mut wake).or_else(|| processor.steal(core, &mut wake))
        });
        let job = job.or_else(|| self.find_on_other_nodes(&mut wake));
        if wake {
            core.notify();
        }
        job
    }

    /// Serves a group that is placed elsewhere, from a processor on its node if one is free.
    fn find_on_other_nodes(&self, wake: &mut bool) -> Option<Job> {
        self.core.queues.rings.iter().filter(|ring| !ring.is_empty()).find_map(|ring| {
            let job = pop_ring(ring, wake)?;
            if let Some(node) = ring.node {
                here::move_to(&self.core, node);
            }
            Some(job)
        })
    }

    /// Runs a job and those at hand after it, and tells whether the thread still has a processor.
    fn execute_all(&self, first: Job) -> bool {
        let mut next = Some(here::begin(first));
        while let Some(work) = next {
            if !self.execute(work) {
                return false;
            }
            // A loop of its own keeps these jobs in registers.
            while let Some(work) = here::begin_woken(&self.core) {
                if !self.execute(work) {
                    return false;
                }
            }
            let mut wake = false;
            next = here::begin_next(&self.core, &mut wake);
            if wake {
                self.core.notify();
            }
        }
        true
    }

    #[inline(always)]
    fn execute(&self, work: Work) -> bool {
        match work {
            Work::Call(task) => _ = afresh(|| catch(task).inspect_err(must_be_seen)),
            Work::Poll(task) => _ = afresh(|| catch(|| _ = task.run())),
            Work::Turn(turn) => _ = afresh(|| catch(|| turn.turn())),
            Work::Resume(waiter) => {
                self.core.make_way(&self.parker, here::unseat(&self.core), waiter);
                return false;
            }
        }
        world::step();
        true
    }
}
