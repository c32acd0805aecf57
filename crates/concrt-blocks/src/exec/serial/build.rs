//! What a serial block is made of.

use std::sync::Weak;

use super::charged::Charged;
use super::{Demand, Release, Runner, Serial, Step, Suspension, Timer};
use crate::budget::Charge;
use crate::core::{Engine, Gathers, Inlet, Outlet, Queue, Setup};
use crate::exec::gate::Gate;
use crate::exec::pace::Pace;
use crate::exec::{BoxOperator, OnError, Style, tray};
use crate::profile::Role;

pub(crate) fn build<I: Send + 'static, O: Send + 'static>(
    setup: Setup<I>,
    operator: BoxOperator<'static, I, O>,
    on_error: OnError,
) -> (Inlet<I>, Outlet<O>) {
    build_stage(setup, operator, on_error, None, None)
}

/// What an operator that was called with no block around it brings along.
pub(crate) struct Begun<O> {
    /// Those that have yet to leave.
    pub(crate) results: Queue<O>,
    pub(crate) is_suspended: bool,
}

/// As [`build`], with what only a pipeline's stages have.
pub(crate) fn build_stage<I: Send + 'static, O: Send + 'static>(
    setup: Setup<I>,
    mut operator: BoxOperator<'static, I, O>,
    on_error: OnError,
    charge: Option<Charge<O>>,
    begun: Option<Begun<O>>,
) -> (Inlet<I>, Outlet<O>) {
    let share = charge.as_ref().map(|charge| charge.share.clone());
    if let Some(charge) = charge {
        operator = Box::new(Charged::new(operator, charge));
    }
    let begun = begun.map(|begun| (begun, operator.held()));
    let ((writer, reader), style) = (tray::tray(0, false), operator.style());
    let gathers = operator.gathers();
    let is_weighted = setup.screen.as_ref().is_some_and(|screen| screen.weight.is_some());
    let (run, weights, alarm) = Default::default();
    let mut serial = Serial {
        inbox: Queue::default(),
        runner: Some(Box::new(Runner {
            operator,
            on_error,
            run,
            weights,
            writer,
            alarm,
            waker: None,
            spilled: 0,
        })),
        running: None,
        reader,
        input_weights: Vec::new(),
        result_weights: Vec::new(),
        pace: Pace::new::<I, O>(setup.capacity),
        style,
        role: setup.role.unwrap_or(Role::Serial),
        latest_weight: 1,
        held: 0,
        held_is_load: style.is_on_demand() && !(is_weighted && gathers == Some(Gathers::Batches)),
        gathers,
        release: if gathers == Some(Gathers::Unknown) { Release::Possible } else { Release::Done },
        limit: setup.limit,
        is_polled: false,
        suspension: None,
        is_woken: false,
        demand: match style {
            Style::DELAYING => Demand::Relayed,
            Style::OnDemand(_) => Demand::Awaited,
            _ => Demand::Ignored,
        },
        timer: Timer::Off,
        before_timer: 0,
        latest_step: Step::Run,
        knows_of_close: false,
        gate: None,
        done_with: 0,
    };
    Engine::build(setup, |block: &Weak<Engine<Serial<I, O>>>, store| {
        serial.gate = share.map(|share| Gate::new(share, block.clone(), store));
        if let Some((Begun { mut results, is_suspended }, held)) = begun {
            store.produce(|output| output.append(&mut results));
            serial.set_held(held, store);
            if is_suspended {
                serial.suspension = Some(Suspension::Yielded);
                store.count_accepted(1, 1);
                store.count_next_processed(1, 1);
            }
        }
        serial
    })
}
