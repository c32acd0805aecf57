//! A token bucket.
//!
//! A message spends its token when the next stage could start on it. If it left any sooner, a queue
//! could build up behind a pause there, and then be worked off at any speed.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use concrt_scheduler::internal::backports::from_nanos;
use concrt_scheduler::{Context, Result};

use crate::core::LinkDemand;
use crate::exec::{Emitter, Event, Operator, Style};

/// The bucket holds the tokens of this much time.
const SAVED: Duration = Duration::from_millis(100);

pub(crate) struct Throttle<T> {
    waiting: VecDeque<T>,
    /// Credit is counted in units of which a nanosecond brings `count`, so that no rate is rounded.
    count: u128,
    price: u128,
    credit: u128,
    /// When the credit was last worked out. It begins with the first message.
    filled: Option<Instant>,
    awaits_token: bool,
}

impl<T> Throttle<T> {
    pub(crate) fn new(count: u32, per: Duration) -> Self {
        let (waiting, price) = (VecDeque::new(), per.as_nanos());
        Self {
            waiting,
            count: count.into(),
            price,
            credit: price,
            filled: None,
            awaits_token: false,
        }
    }

    fn release(&mut self, out: &mut Emitter<'_, T>) {
        let now = Context::now();
        let earned =
            self.filled.replace(now).map_or(0, |then| (now - then).as_nanos() * self.count);
        self.credit = (self.credit + earned).min(self.price.max(SAVED.as_nanos() * self.count));
        let tokens = (self.credit / self.price).min(self.waiting.len() as u128);
        self.credit -= tokens * self.price;
        self.waiting.drain(..tokens as usize).for_each(|message| out.emit(message));
        self.awaits_token = !self.waiting.is_empty();
        if self.awaits_token {
            let wait = from_nanos((self.price - self.credit).div_ceil(self.count));
            out.set_deadline(now.checked_add(wait.min(Duration::from_secs(u32::MAX.into()))));
        }
    }
}

impl<T> Operator for Throttle<T> {
    type In = T;
    type Out = T;

    fn style(&self) -> Style {
        Style::OnDemand(LinkDemand::StartOrStore)
    }

    #[inline]
    fn on_message(&mut self, message: T, _: &mut Emitter<'_, T>) -> Result<()> {
        self.waiting.push_back(message);
        Ok(())
    }

    fn on_event(&mut self, event: Event, out: &mut Emitter<'_, T>) -> Result<()> {
        match event {
            Event::Demand if self.has_ready() => self.release(out),
            Event::Timer => self.awaits_token = false,
            _ => {}
        }
        Ok(())
    }

    fn held(&self) -> usize {
        self.waiting.len()
    }

    fn has_ready(&self) -> bool {
        !self.waiting.is_empty() && !self.awaits_token
    }
}
