//! The step in which a function gets one message, as in a round trip or a trickle.
//!
//! No result can wait behind its call, so it needs no run, no tray and no watching. That saves over a third of a hop.

use std::sync::Arc;

use concrt_scheduler::internal::busy_clock;
use concrt_scheduler::internal::sync::atomic::AtomicBool;

use super::{Running, Serial, Step};
use crate::core::{Engine, Locked, State};
use crate::exec::call::Meter;
use crate::exec::emitter::{Conditions, Requests};
use crate::exec::{Emitter, Style};
use crate::profile::Occupancy;

impl<I, O> Serial<I, O> {
    #[inline]
    pub(super) fn is_lone(&self, step: Step) -> bool {
        step == Step::Run
            && self.inbox.len() == 1
            && self.style == Style::Function
            && self.gate.is_none()
    }
}

impl<I: Send + 'static, O: Send + 'static> Engine<Serial<I, O>> {
    #[inline(always)]
    pub(super) fn lone_step<'a>(
        self: &'a Arc<Self>,
        mut state: Locked<'a, Serial<I, O>>,
    ) -> Locked<'a, Serial<I, O>> {
        let State { kind, store } = &mut *state;
        let mut runner = kind.runner.take().expect("a step is chosen only while the runner is in");
        let (message, weight) = kind.inbox.pop().expect("it has one");
        kind.inbox.trim();
        kind.running = Some(Running { since: busy_clock(), counted: 0, given: 0 });
        store.note_occupancy(Occupancy::Calling);
        let (is_unread, is_failing) = (store.is_unread(), store.life.cause().is_some());
        self.unlock_for_step(state);

        let (mut message, mut result, mut failure) = (Some(message), None, None);
        let (mut sink, cut) =
            (|given, weight| result = Some((given, weight)), AtomicBool::new(false));
        let conditions = Conditions { weight, room: 0, is_unread, is_failing };
        let mut out = Emitter::new(&mut sink, &cut, conditions);
        Meter::run_one(self, None::<fn(_)>, &mut || {
            let (operator, message) = (&mut runner.operator, message.take().expect("it runs once"));
            if let Err(failed) =
                runner.on_error.call(&**self, || operator.on_message(message, &mut out))
            {
                failure = Some(failed.settle(&**self));
            }
        });
        let Requests { dropped, cut_input, close, suspend, timer } = out.requests;
        debug_assert!(!close && suspend.is_none() && timer.is_none(), "no function asks for these");

        let mut state = if cut_input || failure.is_some() { self.lock() } else { self.relock() };
        let State { kind, store } = &mut *state;
        if let Some((result, weight)) = result {
            store.produce(|output| output.push(result, weight));
        }
        store.count_next_processed(1, weight as u128);
        store.accounts.lose(dropped);
        (kind.runner, kind.running, kind.latest_step) = (Some(runner), None, Step::Run);
        kind.release_charges(0, store);
        if cut_input {
            store.cut_input(&mut kind.inbox);
        }
        if let Some(fatal) = failure {
            store.accounts.count_errors(1);
            fatal.into_iter().for_each(|error| store.fail_at_latest(error));
        }
        state
    }
}
