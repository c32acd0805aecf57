//! What a stage is built with, and the blocks that it makes of operators.

use std::any::Any;
use std::sync::Arc;

use concrt_scheduler::ScheduleGroup;
use concrt_scheduler::internal::{Place, TokioContext};

use super::scope::Scope;
use super::stage::{Options, Traits};
use super::venue::Staged;
use crate::api::Inherited;
use crate::budget::{Budget, Charge, Members, Share, Weigh};
use crate::core::{DEFAULT_CAPACITY, Inlet, Name, Outlet, Setup, WhenUnread};
use crate::exec::lanes::{self, CarriedKey, Hints, Order, Spec};
use crate::exec::serial::{self, Begun};
use crate::exec::{BoxOperator, OnError};
use crate::ops::Cutoff;
use crate::profile::Role;
use crate::profile::report::RunId;

pub(super) struct Settings {
    pub(super) name: Arc<str>,
    /// Without it, the stage runs on the scheduler that is current when its block is built.
    group: Option<ScheduleGroup>,
    pub(super) capacity: usize,
    pub(super) on_error: OnError,
    width: usize,
    order: Order,
    hints: Hints,
    charge: Option<(Share, Box<dyn Any + Send>)>,
    pub(super) cutoff: Cutoff,
    role: Option<Role>,
    run: Option<RunId>,
    /// Its block makes nothing until the pacer lets it.
    pub(super) is_controlled: bool,
    /// It is a merge whose sides are to end in gates.
    pub(super) gives_turns: bool,
    /// The user has given it a name or a capacity.
    pub(super) needs_block: bool,
}

impl Settings {
    pub(super) fn new(
        options: Options,
        traits: Traits,
        inherited: &Inherited,
        run: Option<RunId>,
    ) -> Self {
        let (is_controlled, needs_block) =
            (options.pace.is_controlled(), options.are_for_a_block());
        let gives_turns = options.pace.gives_turns;
        let Options { name, capacity, group, skips_errors, is_unordered, hints, cutoff, .. } =
            options;
        let usual = inherited.capacity.unwrap_or(DEFAULT_CAPACITY);
        // A maximum of `usize::MAX` is no wish to do without backpressure.
        let ample = traits.ample_capacity.min(if hints.has_auto_width {
            64 * DEFAULT_CAPACITY
        } else {
            usize::MAX
        });
        Self {
            name: name.into(),
            group: group.or_else(|| inherited.group.clone()),
            capacity: capacity.unwrap_or(usual.max(ample)),
            on_error: match (skips_errors, traits.inputs) {
                (true, 0) => OnError::SkipUnlessPanicked,
                (true, _) => OnError::Skip,
                (false, 1..) if traits.may_skip => inherited.on_error.clone(),
                (false, _) => OnError::Fail,
            },
            order: if is_unordered { Order::Any } else { Order::Input },
            width: traits.width.unwrap_or(1),
            hints,
            charge: None,
            cutoff,
            role: traits.role,
            run,
            is_controlled,
            gives_turns,
            needs_block,
        }
    }

    /// Gives the stage a share of the budget, if it has one.
    pub(super) fn join(
        &mut self,
        charge: Option<(Budget, Box<dyn Any + Send>)>,
        members: &mut Members,
    ) -> Option<Share> {
        self.charge = charge.map(|(budget, weigh)| (members.share(budget), weigh));
        self.charge.as_ref().map(|(share, _)| share.clone())
    }

    /// Those of the first of a keyed stage's two blocks.
    pub(super) fn for_keying(&self) -> Self {
        let (name, group, on_error) =
            (self.name.clone(), self.group.clone(), self.on_error.clone());
        let (role, charge, cutoff) = (Some(Role::Keying), None, Cutoff::default());
        Self { name, group, on_error, role, charge, cutoff, ..*self }
    }

    fn charge<O: 'static>(&self) -> Option<Charge<O>> {
        let (share, weigh) = self.charge.as_ref()?;
        let weigh: &Weigh<O> = weigh.downcast_ref().expect("it weighs what the stage gives");
        Some(Charge { share: share.clone(), weigh: weigh.clone() })
    }

    pub(super) fn spec<I, O: 'static>(&self) -> Spec<I, O> {
        let spec = Spec::new(self.width, self.order, self.on_error.clone(), self.hints);
        Spec { charge: self.charge(), ..spec }
    }

    fn place(&self) -> Place {
        self.group.as_ref().map_or_else(Place::current, Place::of)
    }

    /// The runtime of an async stage. If it was `added_in` none, that is the one in which it is run.
    pub(super) fn tokio(&self, added_in: TokioContext) -> TokioContext {
        self.place().tokio_or(|| added_in.or(TokioContext::current))
    }

    pub(super) fn setup<I>(&self) -> Setup<I> {
        let name = Name::new(Some(self.name.clone()), &"stage");
        Setup {
            when_unread: WhenUnread::Stop,
            role: self.role,
            run: self.run,
            limit: if self.is_controlled { 0 } else { u64::MAX },
            ..Setup::new(name, &self.place(), self.capacity)
        }
    }

    pub(super) fn build_serial<'env, P: Staged<'env>>(
        &self,
        scope: &Scope<'env>,
        operator: P,
        begun: Option<Begun<P::Out>>,
    ) -> (Inlet<P::In>, Outlet<P::Out>) {
        let (operator, on_error) = (scope.lend(operator), self.on_error.clone());
        serial::build_stage(self.setup(), operator, on_error, self.charge(), begun)
    }

    pub(super) fn build_lanes<'env, P: Staged<'env>>(
        &self,
        scope: &Scope<'env>,
        make: impl FnMut() -> P + Send + 'env,
        carried_key: Option<CarriedKey<P::In>>,
        begun: Option<BoxOperator<'env, P::In, P::Out>>,
    ) -> (Inlet<P::In>, Outlet<P::Out>) {
        let (spec, begun) = (self.spec(), begun.map(|begun| Box::new(scope.lend(begun)) as _));
        let order = if carried_key.is_some() { Order::Key } else { spec.order };
        let spec = Spec { order, carried_key, begun, ..spec };
        lanes::build(self.setup(), scope.lend_each(make), spec)
    }
}
