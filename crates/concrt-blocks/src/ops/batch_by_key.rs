//! A batch for each key.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::time::Instant;

use concrt_scheduler::{Context, Result};
use foldhash::quality::RandomState;

use super::batching::{Batching, Gathered};
use crate::block::{Gathers, user_code};
use crate::stage::{Emitter, Event, Operator, Style};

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
        Self {
            limits,
            capacity,
            key,
            batches: BTreeMap::new(),
            numbers: HashMap::default(),
            next_number: 0,
            gathered: 0,
            timed: None,
        }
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

    /// Hashing its key may panic, which must not lose the batch. So that comes first.
    fn flush(&mut self, number: u64, out: &mut Emitter<'_, (K, Vec<T>)>) {
        self.numbers.remove(&self.batches[&number].key);
        if self.numbers.capacity() > 8 * self.numbers.len().max(16) {
            self.numbers.shrink_to(2 * self.numbers.len());
        }
        let open = self.batches.remove(&number).expect("it is open");
        self.give(open, out);
    }

    /// As [`flush`](Self::flush), after the older batches that are past their age.
    fn flush_in_turn(&mut self, number: u64, out: &mut Emitter<'_, (K, Vec<T>)>) {
        while let Some((overdue, true)) = self.timed.filter(|&(oldest, _)| oldest != number) {
            self.flush(overdue, out);
            self.time(out);
        }
        self.flush(number, out);
        self.time(out);
    }

    /// It calls no method of a key.
    fn flush_all(&mut self, out: &mut Emitter<'_, (K, Vec<T>)>) {
        while let Some((_, open)) = self.batches.pop_first() {
            self.give(open, out);
        }
        self.numbers = HashMap::default();
    }

    fn give(&mut self, Open { key, batch, .. }: Open<K, T>, out: &mut Emitter<'_, (K, Vec<T>)>) {
        let length = batch.messages.len();
        self.gathered -= length;
        out.emit_weighing((key, batch.messages), length);
    }

    fn gather(&mut self, message: T, out: &mut Emitter<'_, (K, Vec<T>)>) -> Result<()> {
        let (key, weight) = ((self.key)(&message), self.limits.weigh(&message)?);
        let number = match self.numbers.get(&key).copied() {
            Some(number) if self.limits.has_room(&self.batches[&number].batch, weight) => number,
            Some(full) => {
                self.flush_in_turn(full, out);
                self.open(key)
            }
            None => self.open(key),
        };
        let batch = &mut self.batches.get_mut(&number).expect("it is open").batch;
        batch.push(message, weight);
        self.gathered += 1;
        if self.limits.is_full(batch) {
            self.flush_in_turn(number, out);
        } else if self.gathered >= self.capacity {
            self.flush(self.oldest().expect("one is open"), out);
        }
        self.time(out);
        Ok(())
    }

    /// Runs code that calls the user's, and gives what is gathered before a failure of that.
    fn or_flush_all(
        &mut self,
        out: &mut Emitter<'_, (K, Vec<T>)>,
        code: impl FnOnce(&mut Self, &mut Emitter<'_, (K, Vec<T>)>) -> Result<()>,
    ) -> Result<()> {
        user_code(|| code(self, out)).and_then(|it| it).inspect_err(|_| self.flush_all(out))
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

impl<K: Hash + Eq + Clone + Send + 'static, T: Send + 'static, F: Fn(&T) -> K> Operator
    for BatchByKey<K, T, F>
{
    type In = T;
    type Out = (K, Vec<T>);

    const STYLE: Style = Style::PULLED;
    const GATHERS: Option<Gathers> = Some(Gathers::Batches);

    fn on_message(&mut self, message: T, out: &mut Emitter<'_, (K, Vec<T>)>) -> Result<()> {
        self.or_flush_all(out, |this, out| this.gather(message, out))
    }

    fn on_event(&mut self, event: Event, out: &mut Emitter<'_, (K, Vec<T>)>) -> Result<()> {
        self.or_flush_all(out, |this, out| {
            match (event, this.timed) {
                (Event::Timer, Some((number, _))) => this.timed = Some((number, true)),
                (Event::Demand, Some((number, true))) => this.flush(number, out),
                (Event::Close | Event::Release, _) => this.flush_all(out),
                _ => {}
            }
            this.time(out);
            Ok(())
        })
    }

    fn held(&self) -> usize {
        self.gathered
    }

    fn has_ready(&self) -> bool {
        self.timed.is_some_and(|(_, has_rung)| has_rung)
    }
}
