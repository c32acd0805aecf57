//! Where a serial block's running step puts its results, so that another thread can pick them up.
//!
//! The writer fills slots in order and publishes each with one release store, which is all that a
//! result costs. With a lock for each, `pipeline-iter` takes nearly four times as long.
//!
//! Slots from `taken` up to those published hold values and belong to the reader; the others are
//! empty and belong to the writer. Both counts go back to 0 only in [`Reader::rewind`], which has both sides.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::sync::Arc;

use concrt_scheduler::internal::sync::UnsafeCell;
use concrt_scheduler::internal::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use concrt_scheduler::internal::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

#[repr(C)]
struct Tray<T> {
    slots: Box<[UnsafeCell<MaybeUninit<T>>]>,
    /// One for each slot, or none if every result weighs 1.
    weights: Box<[AtomicUsize]>,
    /// How many slots are published, and in the upper half how many inputs are finished.
    progress: AtomicU64,
    /// The run is to end after the current call.
    cut: AtomicBool,
    /// Keeps the next allocation, which may be another stage's tray, off the line that each result writes.
    _padding: [u8; 55],
}

// SAFETY: a slot is used by one side at a time, so values only move between threads.
unsafe impl<T: Send> Sync for Tray<T> {}

const ONE_INPUT: u64 = 1 << 32;

#[inline]
fn published(progress: u64) -> usize {
    (progress % ONE_INPUT) as usize
}

pub(super) struct Writer<T>(Arc<Tray<T>>);

/// Values that it never takes are leaked, not dropped.
pub(super) struct Reader<T> {
    tray: Arc<Tray<T>>,
    /// The progress when it last took.
    taken: u64,
}

pub(super) fn tray<T>(slots: usize, is_weighted: bool) -> (Writer<T>, Reader<T>) {
    assert!((slots as u64) < ONE_INPUT);
    let tray = Arc::new(Tray {
        slots: (0..slots).map(|_| UnsafeCell::new(MaybeUninit::uninit())).collect(),
        weights: (0..slots).filter(|_| is_weighted).map(|_| AtomicUsize::new(1)).collect(),
        progress: AtomicU64::new(0),
        cut: AtomicBool::new(false),
        _padding: [0; 55],
    });
    (Writer(tray.clone()), Reader { tray, taken: 0 })
}

impl<T> Writer<T> {
    pub(super) fn has(&self, slots: usize, is_weighted: bool) -> bool {
        slots <= self.0.slots.len() && (!is_weighted || slots <= self.0.weights.len())
    }

    /// The free slots, and the flag that cuts the run.
    #[inline]
    pub(super) fn open(&mut self) -> (Slots<'_, T>, &AtomicBool) {
        let Tray { slots, weights, progress, cut, .. } = &*self.0;
        (Slots { slots, weights, shared: progress, progress: progress.load(Relaxed) }, cut)
    }
}

/// A writer's state as plain values, which a loop can keep in registers.
pub(super) struct Slots<'a, T> {
    slots: &'a [UnsafeCell<MaybeUninit<T>>],
    weights: &'a [AtomicUsize],
    shared: &'a AtomicU64,
    progress: u64,
}

impl<T> Slots<'_, T> {
    #[inline]
    pub(super) fn is_weighted(&self) -> bool {
        !self.weights.is_empty()
    }

    /// Publishes `value`, and with it that an input is finished, or hands it back if there is no slot for it.
    #[inline]
    pub(super) fn push(&mut self, value: T, weight: usize, finishes_input: bool) -> Result<(), T> {
        let index = published(self.progress);
        let Some(slot) = self.slots.get(index) else { return Err(value) };
        match self.weights.get(index) {
            Some(column) => column.store(weight, Relaxed),
            None if weight != 1 => return Err(value),
            None => {}
        }
        // SAFETY: the slot is not published, so the reader does not touch it, and `self` borrows the
        // only writer. The reader's last use of it came before `rewind`, which borrowed that writer.
        slot.with_mut(|slot| unsafe { slot.write(MaybeUninit::new(value)) });
        self.advance(1 + u64::from(finishes_input) * ONE_INPUT);
        Ok(())
    }

    #[inline]
    pub(super) fn finish_input(&mut self) {
        self.advance(ONE_INPUT);
    }

    #[inline]
    fn advance(&mut self, by: u64) {
        self.progress += by;
        self.shared.store(self.progress, Release);
    }
}

impl<T> Reader<T> {
    /// Takes what has been published since it last did: the number of finished inputs, and the
    /// results. Their weights, if they have any, replace `weights`. What the iterator does not yield is leaked.
    #[inline]
    pub(super) fn take<'a>(
        &'a mut self,
        weights: &mut Vec<usize>,
    ) -> (usize, impl ExactSizeIterator<Item = T> + use<'a, T>) {
        let progress = self.tray.progress.load(Acquire);
        let before = std::mem::replace(&mut self.taken, progress);
        let range = published(before)..published(progress);
        weights.clear();
        if let Some(column) = self.tray.weights.get(range.clone()) {
            weights.extend(column.iter().map(|weight| weight.load(Relaxed)));
        }
        let read = |slot: &UnsafeCell<MaybeUninit<T>>| {
            // SAFETY: the acquire load saw these slots written, and `taken` has moved past them, so each
            // is read once. The iterator borrows the reader, so no `rewind` lets the writer at them.
            slot.with_mut(|slot| unsafe { slot.read().assume_init() })
        };
        (((progress - before) / ONE_INPUT) as usize, self.tray.slots[range].iter().map(read))
    }

    pub(super) fn cut(&self) {
        self.tray.cut.store(true, Relaxed);
    }

    /// Makes every slot free again, for a new run.
    ///
    /// # Panics
    /// If `writer` is another tray's, or a value has not been taken.
    #[inline]
    pub(super) fn rewind(&mut self, writer: &mut Writer<T>) {
        assert!(
            Arc::ptr_eq(&self.tray, &writer.0) && self.taken == self.tray.progress.load(Relaxed)
        );
        self.taken = 0;
        self.tray.progress.store(0, Relaxed);
        self.tray.cut.store(false, Relaxed);
    }
}
