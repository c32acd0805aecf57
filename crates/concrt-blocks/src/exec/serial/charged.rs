//! Charges the results of a serial block's operator, and cuts its run when the budget is spent.

use std::collections::VecDeque;

use concrt_scheduler::Result;
use concrt_scheduler::internal::backports::pop_front_if;
use concrt_scheduler::internal::sync::atomic::Ordering::Relaxed;

use crate::budget::Charge;
use crate::core::Gathers;
use crate::exec::{BoxOperator, Emitter, Event, Input, Operator, Style, Until};

pub(super) struct Charged<I, O> {
    operator: BoxOperator<'static, I, O>,
    charge: Charge<O>,
    /// An operator that gathers may give many results at once, and cannot be cut short. Those for which
    /// there is no room stay gathered here, with their weights in the block.
    withheld: VecDeque<(O, usize)>,
}

impl<I, O> Charged<I, O> {
    pub(super) fn new(operator: BoxOperator<'static, I, O>, charge: Charge<O>) -> Self {
        Self { operator, charge, withheld: VecDeque::new() }
    }

    fn call(&mut self, input: Input<I>, out: &mut Emitter<'_, O>) -> Result<()> {
        let Self { operator, charge, withheld } = self;
        let (gathers, cut) = (operator.style().is_on_demand(), out.cut());
        let (conditions, waker) = (out.conditions, out.waker);
        let mut sink = |result, weight| match gathers {
            true => withheld.push_back((result, weight)),
            false => give(charge, result, weight, out),
        };
        let mut inner = Emitter::new(&mut sink, cut, conditions);
        inner.waker = waker;
        let called = match input {
            Input::Message(message) => operator.on_message(message, &mut inner),
            Input::Event(Event::Resume) if gathers => Ok(()),
            Input::Event(event) => operator.on_event(event, &mut inner),
        };
        let (conditions, requests) = (inner.conditions, inner.requests);
        out.conditions = conditions;
        out.requests.add(requests);

        // What came before a failure has no later chance to leave.
        let may_give = |_: &_| called.is_err() || charge.share.may_give();
        while let Some((result, weight)) = pop_front_if(withheld, may_give) {
            give(charge, result, weight, out);
        }
        if !withheld.is_empty() {
            out.suspend(Until::Room);
        }
        called
    }
}

fn give<O>(charge: &Charge<O>, result: O, weight: usize, out: &mut Emitter<'_, O>) {
    if !charge.add_next(&result) {
        out.cut().store(true, Relaxed);
    }
    out.emit_weighing(result, weight);
}

impl<I, O> Operator for Charged<I, O> {
    type In = I;
    type Out = O;

    fn style(&self) -> Style {
        self.operator.style()
    }

    fn gathers(&self) -> Option<Gathers> {
        self.operator.gathers()
    }

    fn on_message(&mut self, message: I, out: &mut Emitter<'_, O>) -> Result<()> {
        self.call(Input::Message(message), out)
    }

    fn on_event(&mut self, event: Event, out: &mut Emitter<'_, O>) -> Result<()> {
        self.call(Input::Event(event), out)
    }

    fn held(&self) -> usize {
        self.operator.held() + self.withheld.iter().map(|&(_, weight)| weight).sum::<usize>()
    }

    fn has_ready(&self) -> bool {
        self.operator.has_ready()
    }
}
