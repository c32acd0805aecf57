//! Ends the input early, and normally.

use std::marker::PhantomData;

use concrt_scheduler::Result;

use crate::exec::{Emitter, Operator, Style};

/// Passes on messages while `keep` wants them, and no more than `count`, which is at least 1.
pub(crate) fn take<T>(
    count: Option<usize>,
    keep: impl FnMut(&T) -> bool,
) -> impl Operator<In = T, Out = T> {
    Take { left: count, keep, message: PhantomData }
}

struct Take<T, F> {
    left: Option<usize>,
    keep: F,
    message: PhantomData<fn(T) -> T>,
}

impl<T, F: FnMut(&T) -> bool> Operator for Take<T, F> {
    type In = T;
    type Out = T;

    fn style(&self) -> Style {
        Style::Function
    }

    #[inline]
    fn on_message(&mut self, message: T, out: &mut Emitter<'_, T>) -> Result<()> {
        let is_kept = (self.keep)(&message);
        self.left = self.left.map(|left| left.saturating_sub(1));
        if !is_kept || self.left == Some(0) {
            out.cut_input();
        }
        if is_kept {
            out.emit(message)
        } else {
            out.count_dropped(1)
        }
        Ok(())
    }
}
