//! A pipeline's stages before they are blocks.

use std::panic::Location;
use std::sync::Arc;

use concrt_scheduler::ScheduleGroup;
use concrt_scheduler::internal::Place;

use super::assembly::Assembly;
use super::targets::Feed;
use crate::api::Inherited;
use crate::core::{DEFAULT_CAPACITY, Name, Node, Setup, WhenUnread};
use crate::exec::OnError;
use crate::exec::lanes::Order;
use crate::network::Network;
use crate::ops::Cutoff;
use crate::profile::Role;
use crate::profile::report::RunId;

type Build<'env> = dyn FnOnce(Settings, &mut Assembly<'_, 'env>) + Send + 'env;
pub(super) type Observer<'env> = Box<dyn FnOnce(Network) + Send + 'env>;

/// A pipeline is a list of these, in which each comes after those that feed it. The two sides of a
/// merge or zip lie one after the other, so nothing nests and nothing recurses.
pub(super) struct Stage<'env> {
    pub(super) kind: &'static str,
    pub(super) traits: Traits,
    pub(super) options: Options,
    /// The user's block that it needs to find open.
    pub(super) through: Option<Arc<dyn Node>>,
    /// The user's blocks that its results go to.
    pub(super) feeds: Vec<Feed>,
    /// Those of the whole pipeline that were given after it.
    pub(super) observers: Vec<Observer<'env>>,
    pub(super) build: Box<Build<'env>>,
}

/// What a kind of stage is like.
#[derive(Clone, Copy)]
pub(super) struct Traits {
    /// How many stages feed it.
    pub(super) inputs: usize,
    /// For n results it needs at most n messages from each input.
    pub(super) is_one_for_one: bool,
    /// It gives no more results than this.
    pub(super) most: Option<usize>,
    /// It calls the user's function on each message, so that there are errors to skip.
    pub(super) may_skip: bool,
    /// It takes trouble to keep the order.
    pub(super) may_reorder: bool,
    /// The least default capacity.
    pub(super) ample_capacity: usize,
    /// In a profile, unless that follows from the kind of its block.
    pub(super) role: Option<Role>,
}

impl Traits {
    /// Those of a stage with one input, to which nothing else applies.
    pub(super) const PLAIN: Self = Self {
        inputs: 1,
        is_one_for_one: false,
        most: None,
        may_skip: false,
        may_reorder: false,
        ample_capacity: 1,
        role: None,
    };
    pub(super) const PASSING: Self = Self { is_one_for_one: true, ..Self::PLAIN };
    /// A function that gives any number of results.
    pub(super) const CALLING: Self = Self { may_skip: true, ..Self::PLAIN };
    /// A function that gives one result.
    pub(super) const MAPPING: Self = Self { may_skip: true, ..Self::PASSING };

    /// The same in `width` lanes.
    pub(super) fn wide(self, width: usize) -> Self {
        Self { may_reorder: true, ample_capacity: width.saturating_mul(2), ..self }
    }
}

/// What the user has said of one stage.
#[derive(Default)]
pub(super) struct Options {
    pub(super) name: String,
    pub(super) capacity: Option<usize>,
    pub(super) group: Option<ScheduleGroup>,
    pub(super) skips_errors: bool,
    pub(super) is_unordered: bool,
    /// The first modifier that did not fit it.
    pub(super) misfit: Option<&'static str>,
    /// That of a source.
    pub(super) cutoff: Cutoff,
}

/// What a stage is built with.
pub(super) struct Settings {
    pub(super) name: Arc<str>,
    place: Place,
    /// Keeps the scheduler alive until the stage is built.
    _group: Option<ScheduleGroup>,
    pub(super) capacity: usize,
    pub(super) on_error: OnError,
    pub(super) order: Order,
    pub(super) cutoff: Cutoff,
    role: Option<Role>,
    run: Option<RunId>,
}

impl Settings {
    pub(super) fn new(
        options: Options,
        traits: Traits,
        inherited: &Inherited,
        run: Option<RunId>,
    ) -> Self {
        let Options { name, capacity, group, skips_errors, is_unordered, cutoff, .. } = options;
        let group = group.or_else(|| inherited.group.clone());
        let usual = inherited.capacity.unwrap_or(DEFAULT_CAPACITY);
        Self {
            name: name.into(),
            place: group.as_ref().map_or_else(Place::current, Place::of),
            _group: group,
            capacity: capacity.unwrap_or(usual.max(traits.ample_capacity)),
            on_error: match (skips_errors, traits.inputs) {
                (true, 0) => OnError::SkipUnlessPanicked,
                (true, _) => OnError::Skip,
                (false, 1..) if traits.may_skip => inherited.on_error.clone(),
                (false, _) => OnError::Fail,
            },
            order: if is_unordered { Order::Any } else { Order::Input },
            cutoff,
            role: traits.role,
            run,
        }
    }

    pub(super) fn setup<I>(&self) -> Setup<I> {
        Setup {
            name: Name::new(Some(self.name.clone()), &"stage"),
            place: self.place.clone(),
            capacity: self.capacity,
            screen: None,
            when_unread: WhenUnread::Stop,
            ties: Vec::new(),
            role: self.role,
            run: self.run,
        }
    }
}

/// The name of a stage that was given none.
#[track_caller]
pub(super) fn default_name(kind: &str) -> String {
    let site = Location::caller();
    format!("{kind}@{}:{}", site.file(), site.line())
}

impl<'env> Stage<'env> {
    /// `build` takes the outputs of the stage's inputs from the assembly, and leaves its own there.
    #[track_caller]
    pub(super) fn new(
        kind: &'static str,
        traits: Traits,
        build: impl FnOnce(Settings, &mut Assembly<'_, 'env>) + Send + 'env,
    ) -> Self {
        let options = Options { name: default_name(kind), ..Options::default() };
        Self {
            kind,
            traits,
            options,
            through: None,
            feeds: Vec::new(),
            observers: Vec::new(),
            build: Box::new(build),
        }
    }
}

/// Tells each source how many items the stages after it can use at most.
pub(super) fn limit_sources(stages: &mut [Stage<'_>], inherited: &Inherited) {
    let mut wanted = vec![None];
    for Stage { traits, options, .. } in stages.iter_mut().rev() {
        let of_it = wanted.pop().expect("each stage feeds one other");
        let skips = options.skips_errors
            || (traits.may_skip && !matches!(inherited.on_error, OnError::Fail));
        let of_inputs =
            of_it.filter(|_| traits.is_one_for_one && !skips).into_iter().chain(traits.most).min();
        wanted.extend(std::iter::repeat_n(of_inputs, traits.inputs));
        options.cutoff.limit = of_it;
    }
}
