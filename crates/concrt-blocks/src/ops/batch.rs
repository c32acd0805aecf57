//! Groups messages by number, weight or age.

use std::time::Duration;

use concrt_scheduler::Result;

use super::batching::{Batching, Gathered};
use crate::exec::{Emitter, Event, Operator, Style};

pub(crate) struct Batch<T> {
    limits: Batching<T>,
    release: Release,
    batch: Gathered<T>,
    /// The batch is old enough to leave.
    is_due: bool,
}

/// When a batch that is old enough leaves, and what the capacity counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Release {
    /// When the next stage could start on it. The capacity counts messages, gathered ones too.
    OnDemand,
    /// At once. The capacity counts finished batches, each as one or by its messages' weights in the block.
    ByClock { is_weighted: bool },
}

impl<T> Batch<T> {
    pub(crate) fn new(limits: Batching<T>, release: Release) -> Self {
        Self { limits, release, batch: Gathered::with_capacity(0), is_due: false }
    }

    fn flush(&mut self, out: &mut Emitter<'_, Vec<T>>) {
        let length = self.batch.messages.len();
        if length == 0 {
            return;
        }
        // The next batch is likely to be as long, and its size may be far too much to allocate.
        let batch = std::mem::replace(&mut self.batch, Gathered::with_capacity(length));
        let weight = match self.release {
            Release::OnDemand => length,
            Release::ByClock { is_weighted: true } => batch.weight,
            Release::ByClock { is_weighted: false } => 1,
        };
        out.emit_weighing(batch.messages, weight);
        self.is_due = false;
        if self.limits.max_age.is_some() {
            out.set_timer(None);
        }
    }
}

impl<T> Operator for Batch<T> {
    type In = T;
    type Out = Vec<T>;

    fn style(&self) -> Style {
        if self.release == Release::OnDemand { Style::PULLED } else { Style::Eager }
    }

    #[inline]
    fn on_message(&mut self, message: T, out: &mut Emitter<'_, Vec<T>>) -> Result<()> {
        let weight = match self.release {
            Release::OnDemand => self.limits.weigh(&message).inspect_err(|_| self.flush(out))?,
            Release::ByClock { .. } => out.conditions.weight,
        };
        if !self.limits.has_room(&self.batch, weight) {
            self.flush(out);
        }
        match self.limits.max_age.filter(|_| self.batch.messages.is_empty()) {
            Some(Duration::ZERO) if self.release == Release::OnDemand => self.is_due = true,
            age @ Some(_) => out.set_timer(age),
            None => {}
        }
        self.batch.push(message, weight);
        if self.limits.is_full(&self.batch) {
            self.flush(out);
        }
        Ok(())
    }

    fn on_event(&mut self, event: Event, out: &mut Emitter<'_, Vec<T>>) -> Result<()> {
        match event {
            Event::Timer if self.release == Release::OnDemand => self.is_due = true,
            Event::Demand if !self.is_due => {}
            _ => self.flush(out),
        }
        Ok(())
    }

    fn held(&self) -> usize {
        let length = self.batch.messages.len();
        if self.release == Release::OnDemand { length } else { length.min(1) }
    }

    fn has_ready(&self) -> bool {
        self.is_due
    }
}
