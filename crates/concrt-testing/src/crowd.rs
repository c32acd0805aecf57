//! A machine that is shared with others who never sleep.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;

/// Runs `work` beside two spinning threads for each core.
pub fn crowded<R>(work: impl FnOnce() -> R) -> R {
    struct Disperse<'a>(&'a AtomicBool);
    impl Drop for Disperse<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let (size, began, over) =
        (2 * concrt::resource::budget(), AtomicUsize::new(0), AtomicBool::new(false));
    thread::scope(|scope| {
        let _disperse = Disperse(&over);
        for _ in 0..size {
            scope.spawn(|| {
                began.fetch_add(1, Relaxed);
                while !over.load(Relaxed) {
                    std::hint::spin_loop();
                }
            });
        }
        while began.load(Relaxed) < size {
            thread::yield_now();
        }
        work()
    })
}
