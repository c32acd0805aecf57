//! A batch for each key.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::time::Instant;

use concrt_scheduler::{Context, Result};
use foldhash::quality::RandomState;

use super::batching::{Batching, Gathered};
use super::table::shrink;
use crate::core::user_code;
use crate::exec::{Emitter, Event, Operator, Style};

pub(crate) struct BatchByKey<K, T, F> {
    limits: Batching<T>,
    capacity: usize,
    key: F,
    /// By their numbers, and so from the oldest.
    batches: BTreeMap<u64, Open<K, T>>,
    numbers: HashMap<K, u64, RandomState>,
    next_number: u64,
    /// How many messages the batches have.
    gathered: usize,
    /// The batch for whose age the timer was last set, and whether that has rung.
    timed: Option<(u64, bool)>,
}

struct Open<K, T> {
    key: K,
    batch: Gathered<T>,
    due: Option<Instant>,
}

impl<K: Hash + Eq + Clone, T, F: Fn(&T) -> K> BatchByKey<K, T, F> {
    pub(crate) fn new(limits: Batching<T>, capacity: usize, key: F) -> Self {
        let (batches, numbers) = Default::default();
        Self { limits, capacity, key, batches, numbers, next_number: 0, gathered: 0, timed: None }
    }

    fn open(&mut self, key: K) -> u64 {
        let number = self.next_number;
        self.next_number += 1;
        self.numbers.insert(key.clone(), number);
        let due = self.limits.max_age.and_then(|age| Context::now().checked_add(age));
        self.batches.insert(number, Open { key, batch: Gathered::with_capacity(1), due });
        number
    }

    fn oldest(&self) -> Option<u64> {
        self.batches.keys().next().copied()
    }

    fn flush(&mut self, number: u64, out: &mut Emitter<'_, (K, Vec<T>)>) {
        let Open { key, batch, .. } = self.batches.remove(&number).expect("it is open");
        self.numbers.remove(&key);
        shrink(&mut self.numbers);
        let length = batch.messages.len();
        self.gathered -= length;
        out.emit_weighing((key, batch.messages), length);
    }

    fn flush_all(&mut self, out: &mut Emitter<'_, (K, Vec<T>)>) {
        while let Some(number) = self.oldest() {
            self.flush(number, out);
        }
    }

    /// Keeps the timer on the oldest batch.
    fn time(&mut self, out: &mut Emitter<'_, (K, Vec<T>)>) {
        if self.limits.max_age.is_some() && self.timed.map(|(number, _)| number) != self.oldest() {
            let oldest = self.batches.first_key_value();
            let due = oldest.and_then(|(_, open)| open.due);
            let has_rung = due.is_some_and(|due| due <= Context::now());
            self.timed = oldest.map(|(&number, _)| (number, has_rung));
            out.set_deadline(due.filter(|_| !has_rung));
        }
    }
}

impl<K: Hash + Eq + Clone, T, F: Fn(&T) -> K> Operator for BatchByKey<K, T, F> {
    type In = T;
    type Out = (K, Vec<T>);

    fn style(&self) -> Style {
        Style::PULLED
    }

    fn on_message(&mut self, message: T, out: &mut Emitter<'_, (K, Vec<T>)>) -> Result<()> {
        let (key, weight) = user_code(|| (self.key)(&message))
            .and_then(|key| Ok((key, self.limits.weigh(&message)?)))
            .inspect_err(|_| self.flush_all(out))?;
        let number = match self.numbers.get(&key).copied() {
            Some(number) if self.limits.has_room(&self.batches[&number].batch, weight) => number,
            other => {
                other.into_iter().for_each(|full| self.flush(full, out));
                self.open(key)
            }
        };
        let batch = &mut self.batches.get_mut(&number).expect("it is open").batch;
        batch.push(message, weight);
        self.gathered += 1;
        if self.limits.is_full(batch) {
            self.flush(number, out);
        } else if self.gathered >= self.capacity {
            self.flush(self.oldest().expect("one is open"), out);
        }
        self.time(out);
        Ok(())
    }

    fn on_event(&mut self, event: Event, out: &mut Emitter<'_, (K, Vec<T>)>) -> Result<()> {
        match (event, self.timed) {
            (Event::Timer, Some((number, _))) => self.timed = Some((number, true)),
            (Event::Demand, Some((number, true))) => self.flush(number, out),
            (Event::Close, _) => self.flush_all(out),
            _ => {}
        }
        self.time(out);
        Ok(())
    }

    fn held(&self) -> usize {
        self.gathered
    }

    fn has_ready(&self) -> bool {
        self.timed.is_some_and(|(_, has_rung)| has_rung)
    }
}
