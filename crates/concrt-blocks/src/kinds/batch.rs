//! Groups messages by number or by age.

use std::time::Duration;

use concrt_scheduler::BoxError;

use crate::{Behavior, Emitter};

pub(crate) struct Batch<T> {
    size: usize,
    max_age: Option<Duration>,
    messages: Vec<T>,
    /// The weight of `messages`, if the block counts by weight.
    weight: Option<usize>,
}

impl<T> Batch<T> {
    pub(crate) fn new(size: usize, max_age: Option<Duration>, weighed: bool) -> Self {
        Self { size, max_age, messages: Vec::new(), weight: weighed.then_some(0) }
    }

    fn flush(&mut self, out: &mut Emitter<'_, Vec<T>>) -> Result<(), BoxError> {
        if !self.messages.is_empty() {
            // The next batch is likely to be as long, and `size` may be far too much to allocate.
            let next = Vec::with_capacity(self.messages.len());
            let weight = self.weight.as_mut().map_or(1, std::mem::take);
            out.emit_weighing(std::mem::replace(&mut self.messages, next), weight);
            if self.max_age.is_some() {
                out.set_timer(None);
            }
        }
        Ok(())
    }
}

impl<T: Send + 'static> Behavior for Batch<T> {
    type In = T;
    type Out = Vec<T>;

    fn on_message(&mut self, message: T, out: &mut Emitter<'_, Vec<T>>) -> Result<(), BoxError> {
        if self.messages.is_empty() && self.max_age.is_some() {
            out.set_timer(self.max_age);
        }
        self.messages.push(message);
        self.weight = self.weight.map(|weight| weight.saturating_add(out.weight));
        if self.messages.len() < self.size { Ok(()) } else { self.flush(out) }
    }

    fn on_timer(&mut self, out: &mut Emitter<'_, Vec<T>>) -> Result<(), BoxError> {
        self.flush(out)
    }

    fn on_close(&mut self, out: &mut Emitter<'_, Vec<T>>) -> Result<(), BoxError> {
        self.flush(out)
    }
}
