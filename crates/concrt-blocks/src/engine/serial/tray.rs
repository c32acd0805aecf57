//! Where a running block puts its results, so that another thread can pick them up.
//!
//! The writer fills slots in order and publishes each with one release store, which is all that a
//! result costs. With a lock for each, `pipeline-iter` takes nearly four times as long.
//!
//! Slots `taken..published` hold values and belong to the reader; the others are empty and belong
//! to the writer. Both counts go back to 0 only in [`Reader::rewind`], which has both sides.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::sync::Arc;

use concrt_scheduler::internal::sync::UnsafeCell;
use concrt_scheduler::internal::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use concrt_scheduler::internal::sync::atomic::{AtomicBool, AtomicUsize};

struct Tray<T> {
    slots: Box<[UnsafeCell<MaybeUninit<T>>]>,
    published: AtomicUsize,
    /// How many inputs of the run have been processed. A function counts only those without a result.
    finished: AtomicUsize,
    /// The run is to end after the current call.
    cut: AtomicBool,
}

// SAFETY: a slot is used by one side at a time, so values only move between threads.
unsafe impl<T: Send> Sync for Tray<T> {}

pub(super) struct Writer<T> {
    tray: Arc<Tray<T>>,
    written: usize,
}

/// Values that it never takes are leaked, not dropped.
pub(super) struct Reader<T> {
    tray: Arc<Tray<T>>,
    taken: usize,
}

pub(super) fn tray<T>(slots: usize) -> (Writer<T>, Reader<T>) {
    let tray = Arc::new(Tray {
        slots: (0..slots).map(|_| UnsafeCell::new(MaybeUninit::uninit())).collect(),
        published: AtomicUsize::new(0),
        finished: AtomicUsize::new(0),
        cut: AtomicBool::new(false),
    });
    (Writer { tray: tray.clone(), written: 0 }, Reader { tray, taken: 0 })
}

impl<T> Writer<T> {
    pub(super) fn slots(&self) -> usize {
        self.tray.slots.len()
    }

    #[inline]
    pub(super) fn pen(&mut self) -> Pen<'_, T> {
        Pen {
            tray: &self.tray,
            slots: &self.tray.slots,
            written: self.written,
            home: &mut self.written,
        }
    }
}

/// A writer's state as local values, which a loop can keep in registers.
pub(super) struct Pen<'a, T> {
    tray: &'a Tray<T>,
    slots: &'a [UnsafeCell<MaybeUninit<T>>],
    written: usize,
    home: &'a mut usize,
}

impl<T> Drop for Pen<'_, T> {
    #[inline]
    fn drop(&mut self) {
        *self.home = self.written;
    }
}

impl<T> Pen<'_, T> {
    #[inline]
    pub(super) fn has_slot(&self) -> bool {
        self.written < self.slots.len()
    }

    /// Publishes `value`, or hands it back if the tray is full.
    #[inline]
    pub(super) fn push(&mut self, value: T) -> Result<(), T> {
        let Some(slot) = self.slots.get(self.written) else { return Err(value) };
        // SAFETY: the slot is not published, so the reader does not touch it, and the pen borrows the
        // only writer. The reader's last use of it came before `rewind`, which borrowed that writer.
        // No pen is ever leaked, since the type does not leave the engine.
        slot.with_mut(|slot| unsafe { slot.write(MaybeUninit::new(value)) });
        self.written += 1;
        self.tray.published.store(self.written, Release);
        Ok(())
    }

    /// Call it after publishing the results of those inputs.
    #[inline]
    pub(super) fn set_finished(&self, inputs: usize) {
        self.tray.finished.store(inputs, Release);
    }

    #[inline]
    pub(super) fn is_cut(&self) -> bool {
        self.tray.cut.load(Relaxed)
    }
}

impl<T> Reader<T> {
    /// Read it before [`Reader::take`], which then has at least the results of those inputs.
    pub(super) fn finished(&self) -> usize {
        self.tray.finished.load(Acquire)
    }

    /// Takes what has been published. What the iterator does not yield is leaked.
    #[inline]
    pub(super) fn take(&mut self) -> impl ExactSizeIterator<Item = T> {
        let published = self.tray.published.load(Acquire);
        let slots = &self.tray.slots[std::mem::replace(&mut self.taken, published)..published];
        // SAFETY: the acquire load saw these slots written, and `taken` has moved past them, so each
        // is read once. The iterator borrows the reader, so no `rewind` lets the writer at them.
        slots.iter().map(|slot| slot.with_mut(|slot| unsafe { slot.read().assume_init() }))
    }

    pub(super) fn cut(&self) {
        self.tray.cut.store(true, Relaxed);
    }

    /// Makes every slot free again.
    ///
    /// # Panics
    /// If `writer` is another tray's, or a value has not been taken.
    pub(super) fn rewind(&mut self, writer: &mut Writer<T>) {
        assert!(Arc::ptr_eq(&self.tray, &writer.tray) && self.taken == writer.written);
        (self.taken, writer.written) = (0, 0);
        self.tray.published.store(0, Relaxed);
    }

    /// Prepares for the next run.
    pub(super) fn begin_run(&mut self) {
        self.tray.finished.store(0, Relaxed);
        self.tray.cut.store(false, Relaxed);
    }
}
