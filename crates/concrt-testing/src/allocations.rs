//! A global allocator that counts allocations and live bytes.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static CALLS: AtomicUsize = AtomicUsize::new(0);
static LARGEST: AtomicUsize = AtomicUsize::new(0);
static BYTES: AtomicUsize = AtomicUsize::new(0);

/// The system allocator, with counters. Install it with `#[global_allocator]`.
#[derive(Debug)]
pub struct Counting;

// SAFETY: every call is passed on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        CALLS.fetch_add(1, Relaxed);
        BYTES.fetch_add(layout.size(), Relaxed);
        LARGEST.fetch_max(layout.size(), Relaxed);
        // SAFETY: the caller's promises are the ones that `System` asks for.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: `memory` came from `alloc` above, and so from `System`.
        unsafe { System.dealloc(memory, layout) }
    }
}

/// How many allocations the process has made.
pub fn calls() -> usize {
    CALLS.load(Relaxed)
}

/// How many bytes the process has asked for at once, at most.
pub fn largest() -> usize {
    LARGEST.load(Relaxed)
}

/// How many bytes the process has allocated and not yet freed.
pub fn bytes() -> usize {
    BYTES.load(Relaxed)
}
