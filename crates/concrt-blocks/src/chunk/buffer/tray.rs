//! A *tray* is the pair of buffers in which a lane finds its messages and leaves its results. The
//! block can reach both while a call is running.
//!
//! A lane takes many messages at once. If one call turns out slow, the results before it must not
//! wait for it, and in a stage with several lanes nor must the messages behind it. So the lane, the
//! tray's [`TrayWriter`], publishes its progress after each message with one plain store, and the
//! block, its [`TrayReader`], may come for what is finished at any time. With a lock for each
//! result, `pipeline-iter` takes nearly four times as long.
//!
//! # Who owns which slot
//!
//! - The messages before `next` have gone to the writer, and the others belong to the tray. If the
//!   tray *is shared*, both sides move `next` by atomic exchanges, and whoever moves it past a slot
//!   has that message. Otherwise the writer moves it when it has taken its last message.
//! - The results from the buffer's `head` up to the published count belong to the tray. The slots
//!   after those belong to the writer.
//! - The writer works through raw pointers and without the lock. So while it is open, the buffers
//!   are never swapped, shifted or freed, and only the writer itself makes one grow.
//!
//! The `head` of the messages and the `tail` of the results are out of date while the writer is
//! open. Whoever has the lock corrects them from the atomics before using a buffer.

use std::ptr;
use std::sync::Arc;

use concrt_scheduler::internal::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use concrt_scheduler::internal::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use concrt_scheduler::internal::sync::{IS_LOOM, Lock, UnsafeCell};

use super::{Buffer, Element, Type};
use crate::chunk::Chunk;
use crate::chunk::prefetch::prefetch_ahead;

/// The progress holds the count of results in its lower half, and of finished messages above that.
const ONE_MESSAGE: u64 = 1 << 32;
const MOST_RESULTS: usize = (ONE_MESSAGE - 1) as usize;

#[inline]
fn results_in(progress: u64) -> usize {
    (progress % ONE_MESSAGE) as usize
}

/// The padding keeps the trays of two lanes, which each write for every message, on separate cache
/// lines.
#[repr(C)]
struct Tray {
    _before: [u8; 48],
    /// The index of the first message that nobody has taken.
    next: AtomicUsize,
    progress: AtomicU64,
    /// The tray is *cut*: the writer is to stop after its current message.
    is_cut: AtomicBool,
    /// The writer may take the messages before this index without moving `next`. The value is 0 in
    /// a tray that is shared or cut, so that the usual way to the next message has only one test.
    private_end: AtomicUsize,
    is_shared: bool,
    contents: Lock<TrayContents>,
    loom_cells: LoomCells,
}

#[derive(Default)]
struct TrayContents {
    messages: Buffer,
    /// The columns begin at the first result that has not been collected.
    results: Chunk,
    /// How many finished messages the reader has been told of.
    reported: usize,
}

/// Lets a loom model check that a result is written before it is read. Without loom it has no size.
struct LoomCells([UnsafeCell<()>; if IS_LOOM { 8 } else { 0 }]);

// SAFETY: the cells hold no data.
unsafe impl Sync for LoomCells {}

impl LoomCells {
    #[inline]
    fn touch(&self, slots: std::ops::Range<usize>) {
        if IS_LOOM && let Some(cells) = self.0.get(slots) {
            for cell in cells {
                cell.with_mut(|_| ());
            }
        }
    }
}

/// The lane's side of a tray.
pub(crate) struct TrayWriter {
    tray: Arc<Tray>,
    /// The messages' [`Element`] and the operator's, when they were last found to describe one
    /// type. This saves comparing them in each step.
    alike: [&'static Element; 2],
}

/// The block's side of a tray.
pub(crate) struct TrayReader(Arc<Tray>);

/// Makes an empty tray. If it `is_shared`, the reader can take messages back, and each message
/// costs the writer an atomic addition that nobody contends for.
pub(crate) fn tray(is_shared: bool) -> (TrayWriter, TrayReader) {
    let tray = Arc::new(Tray {
        _before: [0; 48],
        next: AtomicUsize::new(0),
        progress: AtomicU64::new(0),
        is_cut: AtomicBool::new(false),
        private_end: AtomicUsize::new(0),
        is_shared,
        contents: Lock::default(),
        loom_cells: LoomCells(std::array::from_fn(|_| UnsafeCell::new(()))),
    });
    (TrayWriter { tray: tray.clone(), alike: [Type::<()>::new().element(); 2] }, TrayReader(tray))
}

impl Tray {
    fn cut(&self) {
        self.is_cut.store(true, Relaxed);
        self.private_end.store(0, Relaxed);
    }

    /// Moves the published results to `into`, and returns the count of newly finished messages.
    /// `take` is how to move the values, which may disturb the buffer only if no writer is open.
    #[inline]
    fn collect(
        &self,
        contents: &mut TrayContents,
        into: &mut Chunk,
        take: fn(&mut Buffer, &mut Buffer, usize),
    ) -> usize {
        let progress = self.progress.load(Acquire);
        let Chunk { messages: results, columns } = &mut contents.results;
        results.tail = results_in(progress);
        self.loom_cells.touch(results.head..results.tail);
        into.columns.append(into.messages.len(), columns, results.len());
        take(&mut into.messages, results, results.tail - results.head);

        let finished = (progress / ONE_MESSAGE) as usize;
        finished - std::mem::replace(&mut contents.reported, finished)
    }

    /// Adds all of `more` after the first `count` results, and returns where the slots now are.
    #[cold]
    fn append(
        &self,
        count: usize,
        element: &'static Element,
        more: &mut Chunk,
    ) -> (*mut u8, usize) {
        let Chunk { messages: results, columns } = &mut self.contents.lock().results;
        let added = more.len();
        assert!(((count + added) as u64) < ONE_MESSAGE, "one call has given too many results");
        results.element.assert_is(element);
        more.messages.element.assert_is(element);
        columns.append(count - results.head, &mut more.columns, added);
        // The buffer is filled by hand, because `Buffer::reserve` may shift its values.
        results.grow(count + added);
        let bytes = added * element.size();
        // SAFETY: `more` gives up these values, which are of the right type. The slots exist since
        // the buffer has grown, and come after all results so far, so they are the writer's.
        unsafe { more.messages.slot(more.messages.head).copy_to(results.slot(count), bytes) };
        more.messages.head += added;
        (results.start.as_ptr(), results.capacity.min(MOST_RESULTS))
    }
}

impl Drop for Tray {
    fn drop(&mut self) {
        let TrayContents { messages, results, .. } = &mut *self.contents.lock();
        messages.head = self.next.load(Relaxed).min(messages.tail);
        results.messages.tail = results_in(self.progress.load(Relaxed));
    }
}

impl TrayWriter {
    /// Gives an unloaded tray all of `messages`, and leaves spare memory in their place.
    #[inline]
    pub(crate) fn load(&mut self, messages: &mut Buffer) {
        let contents = &mut *self.tray.contents.lock();
        assert!(contents.messages.tail == 0 && (messages.len() as u64) < ONE_MESSAGE);
        contents.messages.append(messages, messages.len());
        self.tray.next.store(contents.messages.head, Relaxed);
        self.tray.is_cut.store(false, Relaxed);
        self.tray
            .private_end
            .store(if self.tray.is_shared { 0 } else { contents.messages.tail }, Relaxed);
    }

    /// Begins to take messages and give results. There are slots for at least `room` results.
    #[inline]
    pub(crate) fn open<I, O>(
        &mut self,
        (input, output): (Type<I>, Type<O>),
        room: usize,
    ) -> (TrayMessages<'_, I>, ResultSlots<'_, O>) {
        let RawSlots { messages, end, results, limit } =
            self.slots(input.element(), output.element(), room);
        let tray = &*self.tray;
        let index = tray.next.load(Relaxed);
        let progress = tray.progress.load(Relaxed);
        (
            TrayMessages { tray, slots: messages.cast(), index, end },
            ResultSlots { tray, slots: results.cast(), limit, progress, of: output },
        )
    }

    /// Iterates over the messages until the tray is cut, and leaves them where they are.
    #[inline]
    pub(crate) fn peek<T: 'static>(&mut self, of: Type<T>) -> impl Iterator<Item = &T> {
        let tray = &*self.tray;
        assert!(!tray.is_shared && tray.next.load(Relaxed) == tray.contents.lock().messages.head);
        let messages = ptr::from_ref(tray.contents.lock().messages.as_slice(of));
        // SAFETY: these slots hold messages that nobody has taken. In a tray that is not shared
        // only the writer can take or move them, and that is borrowed.
        unsafe { &*messages }.iter().take_while(|_| !tray.is_cut.load(Relaxed))
    }

    fn slots(
        &mut self,
        input: &'static Element,
        output: &'static Element,
        room: usize,
    ) -> RawSlots {
        let contents = &mut *self.tray.contents.lock();
        let messages = &mut contents.messages;
        let results = &mut contents.results.messages;
        if messages.tail > 0
            && !(ptr::eq(self.alike[0], messages.element) && ptr::eq(self.alike[1], input))
        {
            messages.element.assert_is(input);
            self.alike = [messages.element, input];
        }
        let is_ready = room <= results.capacity && ptr::eq(results.element, output);
        if !is_ready && self.tray.progress.load(Relaxed) == 0 {
            results.reserve(output, room);
        }
        results.expect(output);
        RawSlots {
            messages: messages.start.as_ptr(),
            end: messages.tail,
            results: results.start.as_ptr(),
            limit: results.capacity.min(MOST_RESULTS),
        }
    }

    /// Frees the memory of a tray that has been unloaded.
    pub(crate) fn free_memory(&mut self) {
        assert!(self.tray.progress.load(Relaxed) == 0 && self.tray.next.load(Relaxed) == 0);
        let TrayContents { messages, results, .. } = &mut *self.tray.contents.lock();
        if messages.is_empty() {
            *messages = Buffer::default();
            *results = Chunk::default();
        }
    }

    /// Empties the tray. The results go to the back of `results`, and the messages that nobody has
    /// taken to `untaken`. Returns the count of finished messages that the reader has not
    /// collected.
    #[inline]
    pub(crate) fn unload(&mut self, results: &mut Chunk, untaken: &mut Buffer) -> usize {
        let tray = &*self.tray;
        let contents = &mut *tray.contents.lock();
        let finished = tray.collect(contents, results, Buffer::append);
        let messages = &mut contents.messages;
        messages.head = tray.next.load(Relaxed).min(messages.tail);
        untaken.append(messages, messages.len());
        contents.reported = 0;
        tray.next.store(0, Relaxed);
        tray.private_end.store(0, Relaxed);
        tray.progress.store(0, Relaxed);
        finished
    }
}

/// Where a tray's messages and results lie.
struct RawSlots {
    messages: *mut u8,
    end: usize,
    results: *mut u8,
    limit: usize,
}

impl TrayReader {
    /// Has the writer stop after its current message.
    pub(crate) fn cut(&self) {
        self.0.cut();
    }

    /// Moves the messages that the writer has not begun to `untaken`, if the tray is shared.
    pub(crate) fn take_back(&self, untaken: &mut Buffer) {
        if self.0.is_shared {
            let messages = &mut self.0.contents.lock().messages;
            messages.head = self.0.next.swap(messages.tail, AcqRel).min(messages.tail);
            untaken.copy_from(messages, messages.len());
        }
    }

    /// Moves the results so far to `into`, and returns the count of newly finished messages.
    pub(crate) fn collect(&self, into: &mut Chunk) -> usize {
        self.0.collect(&mut self.0.contents.lock(), into, Buffer::copy_from)
    }
}

/// The messages of an open tray. Its fields are plain values, which a loop keeps in registers.
///
/// The value must not be leaked, since its drop tells the tray which messages have gone.
pub(crate) struct TrayMessages<'a, T> {
    tray: &'a Tray,
    slots: *const T,
    index: usize,
    end: usize,
}

impl<T> Iterator for TrayMessages<'_, T> {
    type Item = T;

    #[inline(always)]
    fn next(&mut self) -> Option<T> {
        if self.index >= self.tray.private_end.load(Relaxed) {
            if !self.tray.is_shared || self.tray.is_cut.load(Relaxed) {
                return None;
            }
            // The release lets a reader that takes the rest see that the earlier ones are finished.
            self.index = self.tray.next.fetch_add(1, AcqRel);
            if self.index >= self.end {
                return None;
            }
        }
        self.index += 1;
        // SAFETY: the slot held a message of type `T` when the tray was loaded, and this writer has
        // moved past it. The buffer stays in place while the writer is borrowed.
        Some(unsafe { self.slots.add(self.index - 1).read() })
    }
}

impl<T> Drop for TrayMessages<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if !self.tray.is_shared {
            self.tray.next.store(self.index, Relaxed);
        }
    }
}

/// The slots for the results of an open tray. Results that are never published are leaked.
pub(crate) struct ResultSlots<'a, T> {
    tray: &'a Tray,
    slots: *mut T,
    /// There is no slot at this index or after it.
    limit: usize,
    progress: u64,
    of: Type<T>,
}

impl<'a, T> ResultSlots<'a, T> {
    #[inline]
    pub(crate) fn of(&self) -> Type<T> {
        self.of
    }

    /// Has the writer stop after its current message.
    pub(crate) fn cut(&self) {
        self.tray.cut();
    }

    #[inline]
    pub(crate) fn is_cut(&self) -> bool {
        self.tray.is_cut.load(Relaxed)
    }

    /// Lets `change` work on a copy, and then takes over the copy's state. A loop that passed on a
    /// reference to the original could not keep that in registers.
    #[inline(always)]
    pub(crate) fn with_copy(&mut self, change: impl FnOnce(&mut Self)) {
        let mut copy = Self { ..*self };
        change(&mut copy);
        self.slots = copy.slots;
        self.limit = copy.limit;
        self.progress = copy.progress;
    }

    #[inline]
    pub(crate) fn has_slot(&self) -> bool {
        results_in(self.progress) < self.limit
    }

    /// Makes [`ResultSlots::has_slot`] return `false` until the next [`ResultSlots::append`], which
    /// sends each result down the slow path.
    #[inline]
    pub(crate) fn close_slots(&mut self) {
        self.limit = 0;
    }

    /// Adds a result, which is not published yet.
    ///
    /// # Panics
    /// If there is no slot for it.
    #[inline]
    pub(crate) fn push(&mut self, result: T) {
        assert!(self.has_slot());
        let index = results_in(self.progress);
        self.tray.loom_cells.touch(index..index + 1);
        // SAFETY: the slot exists and is for a `T`. It is not published, so it is the writer's.
        unsafe { self.slots.add(index).write(result) };
        prefetch_ahead(self.slots, index, self.limit);
        self.progress += 1;
    }

    /// Adds all of `more` with its columns, and makes slots as needed. The results are not
    /// published yet.
    #[inline]
    pub(crate) fn append(&mut self, more: &mut Chunk) {
        let added = more.len() as u64;
        if added > 0 {
            let (slots, limit) =
                self.tray.append(results_in(self.progress), self.of.element(), more);
            self.slots = slots.cast();
            self.limit = limit;
            self.progress += added;
        }
    }

    /// Lets the reader have the results so far.
    #[inline]
    pub(crate) fn publish(&mut self) {
        self.tray.progress.store(self.progress, Release);
    }

    /// Publishes the results so far, and that one more message is finished.
    #[inline]
    pub(crate) fn finish_message(&mut self) {
        self.progress += ONE_MESSAGE;
        self.publish();
    }

    /// How many messages are finished, which is the position of the current one in the tray.
    #[inline]
    pub(crate) fn position(&self) -> usize {
        (self.progress / ONE_MESSAGE) as usize
    }
}
