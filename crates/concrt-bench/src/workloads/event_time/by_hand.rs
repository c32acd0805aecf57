//! Windows as one would write them for sums alone, with times in milliseconds. They give their
//! results in no order.

use std::collections::VecDeque;

use foldhash::HashMap;

/// A key, the end of its window and its sum.
pub type Sum = (u64, i64, u64);

pub trait Windows: 'static {
    fn add(&mut self, key: u64, time: i64, value: u64);

    /// Gives the windows that end no later than `watermark`, or some of them at a later call.
    fn close(&mut self, watermark: i64, emit: impl FnMut(Sum));
}

/// Tumbling windows of `LENGTH`.
#[derive(Default)]
pub struct Tumbling<const LENGTH: i64> {
    /// The number of the first of the `open` windows.
    first: i64,
    open: VecDeque<HashMap<u64, u64>>,
    spare: Option<HashMap<u64, u64>>,
}

impl<const LENGTH: i64> Tumbling<LENGTH> {
    /// `time` must be before every event.
    pub fn beginning_at(time: i64) -> Self {
        Self { first: time / LENGTH, ..Self::default() }
    }
}

impl<const LENGTH: i64> Windows for Tumbling<LENGTH> {
    #[inline]
    fn add(&mut self, key: u64, time: i64, value: u64) {
        let index = (time / LENGTH - self.first) as usize;
        while self.open.len() <= index {
            self.open.push_back(self.spare.take().unwrap_or_default());
        }
        *self.open[index].entry(key).or_default() += value;
    }

    fn close(&mut self, watermark: i64, mut emit: impl FnMut(Sum)) {
        while self.first < watermark / LENGTH
            && let Some(mut sums) = self.open.pop_front()
        {
            self.first += 1;
            sums.drain().for_each(|(key, sum)| emit((key, self.first * LENGTH, sum)));
            self.spare = Some(sums);
        }
    }
}

/// Sliding windows of `PANES` steps. A running total takes each pane away again when it has passed,
/// which works only because sums can be subtracted. Every value must be above 0.
#[derive(Default)]
pub struct Sliding<const STEP: i64, const PANES: usize> {
    panes: Tumbling<STEP>,
    closed: VecDeque<Vec<(u64, u64)>>,
    totals: HashMap<u64, u64>,
}

impl<const STEP: i64, const PANES: usize> Sliding<STEP, PANES> {
    pub fn beginning_at(time: i64) -> Self {
        Self { panes: Tumbling::beginning_at(time), ..Self::default() }
    }
}

impl<const STEP: i64, const PANES: usize> Windows for Sliding<STEP, PANES> {
    #[inline]
    fn add(&mut self, key: u64, time: i64, value: u64) {
        self.panes.add(key, time, value);
    }

    fn close(&mut self, watermark: i64, mut emit: impl FnMut(Sum)) {
        let Self { panes, closed, totals } = self;
        while panes.first < watermark / STEP && !(panes.open.is_empty() && totals.is_empty()) {
            let end = (panes.first + 1) * STEP;
            let mut pane = Vec::new();
            panes.close(end, |(key, _, sum)| pane.push((key, sum)));
            panes.first = end / STEP;
            pane.iter().for_each(|&(key, sum)| *totals.entry(key).or_default() += sum);
            closed.push_back(pane);
            if closed.len() > PANES {
                for (key, sum) in closed.pop_front().into_iter().flatten() {
                    totals.entry(key).and_modify(|total| *total -= sum);
                }
            }
            totals.retain(|_, total| *total > 0);
            totals.iter().for_each(|(&key, &total)| emit((key, end, total)));
        }
    }
}

/// Sessions, which are closed by a look at every key whenever half a `GAP` has passed.
#[derive(Default)]
pub struct Sessions<const GAP: i64> {
    /// Each session's start, end and sum.
    open: HashMap<u64, Vec<(i64, i64, u64)>>,
    closed_until: i64,
}

impl<const GAP: i64> Windows for Sessions<GAP> {
    #[inline]
    fn add(&mut self, key: u64, time: i64, value: u64) {
        let sessions = self.open.entry(key).or_default();
        if let Some((start, end, sum)) = sessions.last_mut()
            && (*start..*end).contains(&time)
        {
            *end = (*end).max(time + GAP);
            *sum += value;
            return;
        }
        let mut new = (time, time + GAP, value);
        for (start, end, sum) in sessions.extract_if(.., |s| s.0 < time + GAP && time < s.1) {
            new = (new.0.min(start), new.1.max(end), new.2 + sum);
        }
        sessions.insert(sessions.partition_point(|session| session.0 < new.0), new);
    }

    fn close(&mut self, watermark: i64, mut emit: impl FnMut(Sum)) {
        if watermark - GAP / 2 < self.closed_until {
            return;
        }
        self.closed_until = watermark;
        self.open.retain(|&key, sessions| {
            let ended = sessions.extract_if(.., |session| session.1 <= watermark);
            ended.for_each(|(_, end, sum)| emit((key, end, sum)));
            !sessions.is_empty()
        });
    }
}
