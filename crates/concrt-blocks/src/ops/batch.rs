//! Groups messages by number or by age.

use std::time::Duration;

use concrt_scheduler::Result;

use crate::exec::{Emitter, Event, Operator, Style};

pub(crate) struct Batch<T> {
    size: usize,
    max_age: Option<Duration>,
    messages: Vec<T>,
    /// The weight of `messages`, if the block counts by weight.
    weight: Option<usize>,
}

impl<T> Batch<T> {
    pub(crate) fn new(size: usize, max_age: Option<Duration>, is_weighted: bool) -> Self {
        Self { size, max_age, messages: Vec::new(), weight: is_weighted.then_some(0) }
    }

    fn flush(&mut self, out: &mut Emitter<'_, Vec<T>>) {
        if !self.messages.is_empty() {
            // The next batch is likely to be as long, and `size` may be far too much to allocate.
            let next = Vec::with_capacity(self.messages.len());
            let weight = self.weight.as_mut().map_or(1, std::mem::take);
            out.emit_weighing(std::mem::replace(&mut self.messages, next), weight);
            if self.max_age.is_some() {
                out.set_timer(None);
            }
        }
    }
}

impl<T: Send> Operator for Batch<T> {
    type In = T;
    type Out = Vec<T>;

    fn style(&self) -> Style {
        Style::Eager
    }

    #[inline]
    fn on_message(&mut self, message: T, out: &mut Emitter<'_, Vec<T>>) -> Result<()> {
        if self.messages.is_empty() && self.max_age.is_some() {
            out.set_timer(self.max_age);
        }
        self.messages.push(message);
        self.weight = self.weight.map(|weight| weight.saturating_add(out.conditions.weight));
        if self.messages.len() >= self.size {
            self.flush(out);
        }
        Ok(())
    }

    fn on_event(&mut self, _: Event, out: &mut Emitter<'_, Vec<T>>) -> Result<()> {
        self.flush(out);
        Ok(())
    }

    fn held(&self) -> usize {
        usize::from(!self.messages.is_empty())
    }
}
