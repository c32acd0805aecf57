//! A pipeline on its caller, until that no longer pays.
//!
//! The stages' operators form a chain of [links](link), each of which pushes its results to the next. A
//! flag stops them all between two items, and each then holds what it has begun. From there the chain
//! either goes on, or hands the operators to blocks.

mod erased;
mod link;
mod sampler;
mod sink;

use std::cell::{Cell, RefCell};
use std::panic::resume_unwind;
use std::rc::Rc;
use std::sync::Arc;

use concrt_scheduler::Result;
use concrt_scheduler::internal::sync::atomic::{AtomicBool, Ordering::Relaxed};
use concrt_scheduler::internal::{Interrupt, with_activity};

use self::erased::AnyLink;
use self::link::BoxLink;
pub(super) use self::link::Rebuild;
use self::sampler::Sampler;
use self::sink::{Consume, Payload};
use super::assembly::Assembly;
use super::pacing::plan;
use super::settings::Settings;
use super::stage::{Build, Stage};
use super::venue::{Staged, Venue};
use crate::api::Inherited;
use crate::core::{Consumer, Owner, Witness};
use crate::profile::OnCaller;
use crate::profile::report::RunId;

/// A message goes one call deeper with each stage.
const MOST_STAGES: usize = 64;

#[derive(Clone, Copy)]
pub(super) enum Adaptation {
    ByCost,
    /// It moves after so many items, for tests.
    After(u64),
}

/// What keeps these stages from beginning on the caller, if anything does.
pub(super) fn obstacle(stages: &[Stage<'_>]) -> Option<&'static str> {
    let of = |Stage { kind, traits, options, epilogues, observers, build, .. }: &Stage<'_>| {
        match build {
            Build::Blocks(_) => Some(*kind),
            _ if traits.needs_timer => Some(*kind),
            _ if !epilogues.is_empty() => Some(*kind),
            _ if !observers.is_empty() => Some("with_network"),
            _ if options.charge.is_some() => Some("charge"),
            _ if options.hints.is_blocking => Some("blocking"),
            _ => options.misfit,
        }
    };
    stages.iter().find_map(of).or((stages.len() > MOST_STAGES).then_some("over 64 stages"))
}

/// What the links of a chain share.
pub(super) struct Shared {
    /// Every link is to return as soon as it can.
    cut: AtomicBool,
    /// The last link that has failed or wants no more, by its depth, and the outcome for those after it.
    end: RefCell<Option<(usize, Result<()>)>>,
    sampler: Sampler,
    is_moving: Cell<bool>,
    /// It returns to its driver after each sample.
    pauses: bool,
    /// The consumer's.
    panic: Cell<Option<Payload>>,
}

impl Shared {
    #[inline]
    fn is_cut(&self) -> bool {
        self.cut.load(Relaxed)
    }

    #[cold]
    fn end_at(&self, depth: usize, outcome: Result<()>) {
        self.cut.store(true, Relaxed);
        if self.end.borrow().as_ref().is_none_or(|&(other, _)| depth < other) {
            self.end.replace(Some((depth, outcome)));
        }
    }

    /// Counts items that a source or an expansion has made.
    #[inline]
    fn count(&self, items: usize) {
        if self.sampler.count(items) {
            self.sample();
        }
    }

    fn sample(&self) {
        self.is_moving.set(self.sampler.should_move() || self.is_moving.get());
        if let Err(stop) = Interrupt::check() {
            self.end_at(0, Err(stop));
        } else if self.pauses || self.is_moving.get() {
            self.cut.store(true, Relaxed);
        }
    }
}

/// The links that have been made so far, from the consumer backwards.
pub(super) struct Links<'a, 'env> {
    first: Option<AnyLink<'a, 'env>>,
    /// Of the first. That of the consumer is 0.
    depth: usize,
}

impl<'a, 'env: 'a> Links<'a, 'env> {
    pub(super) fn prepend<P>(
        &mut self,
        settings: Settings,
        operator: P,
        rebuild: Rebuild<'env, P::In, P::Out>,
    ) where
        P: Staged<'env>,
    {
        self.depth += 1;
        let next = self.take_first();
        let link = link::of(operator, settings, rebuild, self.depth, next);
        self.first = Some(AnyLink::new(Box::new(link)));
    }

    fn take_first<T: 'static>(&mut self) -> Box<dyn link::Sink<'a, 'env, T> + 'a> {
        self.first.take().expect("there is a consumer").downcast()
    }
}

/// Why [`Chain::advance`] has returned.
pub(super) enum Halt {
    Ended(Result<()>),
    Paused,
    Moving,
}

pub(super) struct Chain<'a, 'env: 'a> {
    shared: Shared,
    /// The first link that is left, whose input has ended. `None` when all have retired.
    head: Option<BoxLink<'a, 'env>>,
    depth: usize,
    /// How that input has ended.
    input: Result<()>,
    step: Step,
    /// It learns of the blocks that a stage closes when it is dropped.
    witness: Arc<dyn Witness>,
}

/// What the head is to be told next, once it has finished what it has begun.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Close,
    Retire,
}

impl<'a, 'env: 'a> Chain<'a, 'env> {
    /// Begins a run of `stages`, which have no [`obstacle`]. The `consumer` is for reports.
    pub(super) fn begin<T: 'static>(
        mut stages: Vec<Stage<'env>>,
        (adaptation, pauses): (Adaptation, bool),
        (run, witness): (Option<RunId>, Arc<dyn Witness>),
        consumer: Option<Rc<Consumer>>,
        each: impl FnMut(T) -> Result<()> + 'a,
    ) -> Self {
        let inherited = Inherited::default();
        plan(&mut stages, &inherited);
        let can_be_stopped = with_activity(|activity| activity.interrupt().is_some());
        let sink = Consume::new(each, consumer, can_be_stopped == Some(true));
        let mut links = Links { first: Some(AnyLink::new(Box::new(sink))), depth: 0 };
        for Stage { traits, options, build, .. } in stages.into_iter().rev() {
            let Build::Anywhere(build) = build else { unreachable!("it would be an obstacle") };
            build(Settings::new(options, traits, &inherited, run), Venue::Caller(&mut links));
        }
        let (cut, end, is_moving, panic) = Default::default();
        let sampler = Sampler::new(adaptation, links.depth);
        let shared = Shared { cut, end, sampler, is_moving, pauses, panic };
        let mut source = links.take_first();
        match Interrupt::check() {
            // A source gives all its items for one message.
            Ok(()) => source.push((), &shared),
            Err(stop) => shared.end_at(0, Err(stop)),
        }
        Self {
            shared,
            head: Some(source),
            depth: links.depth,
            input: Ok(()),
            step: Step::Close,
            witness,
        }
    }

    pub(super) fn advance(&mut self) -> Halt {
        loop {
            // A stop also ends the waits of a source, which must not pass for the end of its items.
            if let (1.., Err(stop)) = (self.depth, Interrupt::check()) {
                self.shared.end_at(0, Err(stop));
            }
            if let Some((depth, outcome)) = self.shared.end.take() {
                self.input = outcome;
                // Those before it are only discarded, so what goes wrong in them is not reported.
                (depth..self.depth).for_each(|_| _ = self.retire_head());
                self.step = Step::Retire;
            }
            let Some(head) = self.head.as_mut().filter(|_| self.depth > 0) else {
                if let Some(panic) = self.shared.panic.take() {
                    resume_unwind(panic);
                }
                return Halt::Ended(self.input.clone());
            };
            // One that has ended needs no block, and its code is dropped with its own outcome.
            if self.shared.is_moving.get() && self.step == Step::Retire && head.is_through() {
                self.retire_and_close_next();
                continue;
            } else if self.shared.is_moving.get() {
                return Halt::Moving;
            } else if self.shared.cut.swap(false, Relaxed) && self.shared.pauses {
                return Halt::Paused;
            }
            head.resume(&self.shared);
            match self.step {
                _ if self.shared.is_cut() || Interrupt::check().is_err() => {}
                Step::Close => {
                    self.step = Step::Retire;
                    head.close(self.input.is_err(), &self.shared);
                }
                Step::Retire => self.retire_and_close_next(),
            }
        }
    }

    fn retire_and_close_next(&mut self) {
        let dropped = self.retire_head();
        (self.input, self.step) = (self.input.clone().and(dropped), Step::Close);
    }

    /// It fails if a destructor panics.
    fn retire_head(&mut self) -> Result<()> {
        let head = self.head.take().expect("a link is left");
        let outcome;
        (self.head, outcome) = head.retire(Owner {
            failure: self.input.clone().err(),
            witness: Some(self.witness.clone()),
        });
        self.depth = self.depth.saturating_sub(1);
        outcome
    }

    pub(super) fn account(&self) -> OnCaller {
        let moves = (self.shared.is_moving.get() && self.depth > 0).into();
        OnCaller { moves, ..self.shared.sampler.account() }
    }

    /// Has blocks take over where it stands.
    pub(super) fn move_to(mut self, assembly: &mut Assembly<'_, 'env>) {
        assembly.begin_after(self.input.clone());
        while let Some(link) = self.head.take() {
            self.head = link.into_block(assembly);
        }
    }
}

impl<'a, 'env: 'a> Drop for Chain<'a, 'env> {
    fn drop(&mut self) {
        while self.head.is_some() {
            _ = self.retire_head();
        }
    }
}
