//! What a block of lanes is made of.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Weak;

use super::backlog::{Backlog, CarriedKey};
use super::lane::Lane;
use super::local::Tasks;
use super::reorder::Reorder;
use super::tuning::{Hints, Tuning};
use super::{Lanes, NumberMap, Serve};
use crate::budget::Charge;
use crate::core::{Engine, Inlet, Node, Outlet, Setup};
use crate::exec::gate::Gate;
use crate::exec::pace::Pace;
use crate::exec::{OnError, Style};
use crate::profile::Role;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    /// Results leave in the order of their inputs.
    Input,
    /// Results leave as they are finished.
    Any,
    /// Messages of one key run one after another, and results leave as they are finished.
    Key,
}

pub(crate) type BoxServe<'env, I, O> = Box<dyn Serve<I, O> + Send + 'env>;

/// Makes the operator of a lane, at most `width` times unless that is over 1024. It runs under the
/// block's lock, so it must leave all user code to the operator.
pub(crate) type Factory<'env, I, O> = Box<dyn FnMut() -> BoxServe<'env, I, O> + Send + 'env>;

pub(crate) struct Spec<I, O> {
    pub(crate) width: usize,
    pub(crate) order: Order,
    pub(crate) on_error: OnError,
    pub(crate) hints: Hints,
    /// For functions in [`Order::Key`] whose messages carry their keys.
    pub(crate) carried_key: Option<CarriedKey<I>>,
    /// For a block whose messages have no weights.
    pub(crate) charge: Option<Charge<O>>,
    /// The operator of a first lane, which has suspended for room with no block around it.
    pub(crate) begun: Option<BoxServe<'static, I, O>>,
}

impl<I, O> Spec<I, O> {
    pub(crate) fn new(width: usize, order: Order, on_error: OnError, hints: Hints) -> Self {
        Self { width, order, on_error, hints, carried_key: None, charge: None, begun: None }
    }
}

/// What lanes and runs are made from.
pub(super) struct Source<I, O> {
    pub(super) factory: Factory<'static, I, O>,
    pub(super) on_error: OnError,
    pub(super) charge: Option<Charge<O>>,
}

pub(crate) fn build<I: Send + 'static, O: Send + 'static>(
    setup: Setup<I>,
    factory: Factory<'static, I, O>,
    spec: Spec<I, O>,
) -> (Inlet<I>, Outlet<O>) {
    build_with(setup, factory, spec, None)
}

pub(super) fn build_with<I: Send + 'static, O: Send + 'static>(
    setup: Setup<I>,
    mut factory: Factory<'static, I, O>,
    Spec { width, order, on_error, hints, carried_key, charge, begun }: Spec<I, O>,
    tasks: Option<Tasks<I, O>>,
) -> (Inlet<I>, Outlet<O>) {
    let (has_begun, first) = (begun.is_some(), begun.unwrap_or_else(&mut factory));
    let style = first.style();
    debug_assert!(!style.is_on_demand());
    let (role, tuning) =
        (setup.role.unwrap_or(Role::Parallel), Tuning::new(width, style, hints, &setup.place));
    let pace = Pace::new::<I, O>(if style == Style::Async {
        setup.capacity
    } else {
        setup.capacity / tuning.width()
    });
    Engine::build(setup, |block: &Weak<Engine<Lanes<I, O>>>, store| {
        let block: Weak<dyn Node> = block.clone();
        let (lane, mut idle, mut stalled) = (Lane::new(first, &block), Vec::new(), Vec::new());
        if has_begun {
            store.count_accepted(1, 1);
            stalled.push(lane);
        } else {
            idle.push(lane);
        }
        Lanes {
            backlog: Backlog::new(order == Order::Key, carried_key),
            reorder: (order == Order::Input).then(Reorder::new),
            gate: charge.as_ref().map(|charge| Gate::new(charge.share.clone(), block, store)),
            source: Some(Source { factory, on_error, charge }),
            unmade: width - 1,
            idle,
            parked: NumberMap::default(),
            woken: VecDeque::new(),
            stalled,
            running: BTreeMap::new(),
            spare_runs: Vec::new(),
            next_run: 0,
            first_unflushed: 0,
            run_ahead: None,
            begins_in_order: hints.begins_in_order,
            failed_before: None,
            doomed_from: u64::MAX,
            finished_at_once: 0,
            tasks,
            width,
            style,
            role,
            pace,
            tuning,
        }
    })
}
