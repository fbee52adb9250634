//! Counting the bytes on the heap.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering::Relaxed};

static IS_COUNTING: AtomicBool = AtomicBool::new(false);
static BYTES: AtomicIsize = AtomicIsize::new(0);

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

struct CountingAllocator;

/// Counts a block as glibc lays it out: with its header, and rounded up.
fn record_block(size: usize, sign: isize) {
    if IS_COUNTING.load(Relaxed) {
        BYTES.fetch_add(sign * (size + 8).next_multiple_of(16).max(32) as isize, Relaxed);
    }
}

// SAFETY: every call is passed on to the system's allocator unchanged.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        record_block(layout.size(), 1);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        record_block(layout.size(), -1);
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        record_block(layout.size(), -1);
        record_block(size, 1);
        unsafe { System.realloc(block, layout, size) }
    }
}

/// The growth of the heap since the first call. Counting costs time, so it starts only then.
pub fn get_allocated_bytes() -> f64 {
    IS_COUNTING.store(true, Relaxed);
    BYTES.load(Relaxed) as f64
}
