//! Large allocations: making them cheaply, asking first whether they fit, and reading ahead in them.

use std::alloc::{GlobalAlloc, Layout};
use std::ffi::CStr;
use std::ptr::null_mut;

use redis_module::alloc::RedisAlloc;

use super::Ctx;

/// The server's allocator, which counts the module's memory against `maxmemory`. Unlike the
/// crate's, it gets zeroed memory from `calloc`, so that a large block is not written to up front.
pub struct Allocator;

// SAFETY: `RedisAlloc` rounds a size up in the same way, and frees with the counterpart of `Calloc`.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        unsafe { RedisAlloc.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the API table is filled before the module allocates.
        unsafe { api!(RedisModule_Calloc(1, layout.pad_to_align().size())).cast() }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { RedisAlloc.dealloc(block, layout) }
    }
}

/// Whether a value that has `held` bytes can take `bytes` more: within `maxmemory`, counting what
/// may be evicted for it, or else within the machine's memory. It takes tens of microseconds.
pub fn has_room(ctx: &Ctx, bytes: u64, held: u64) -> bool {
    // SAFETY: the context is live. The report is read and then freed once, with its strings.
    let room = unsafe {
        let report = api!(RedisModule_GetServerInfo(ctx.raw, c"memory".as_ptr()));
        let number = |field: &CStr| {
            api!(RedisModule_ServerInfoGetFieldUnsigned(
                report,
                field.as_ptr(),
                null_mut()
            ))
        };
        let policy = api!(RedisModule_ServerInfoGetFieldC(
            report,
            c"maxmemory_policy".as_ptr()
        ));
        let evicts = !policy.is_null() && CStr::from_ptr(policy) != c"noeviction";
        let used = number(c"used_memory");
        let (limit, taken) = match number(c"maxmemory") {
            0 => (number(c"total_system_memory"), used),
            limit if evicts => (limit, number(c"used_memory_startup") + held),
            limit => (
                limit,
                used.saturating_sub(number(c"mem_not_counted_for_evict")),
            ),
        };
        api!(RedisModule_FreeServerInfo(ctx.raw, report));
        limit.saturating_sub(taken)
    };
    bytes <= room && allocator_grants(bytes)
}

/// The server aborts when an allocation fails, as under `ulimit -v` or strict overcommit, so this
/// tries first. The block is never touched.
fn allocator_grants(bytes: u64) -> bool {
    // SAFETY: the block is freed once, and freeing null does nothing.
    unsafe {
        let block = api!(RedisModule_TryAlloc(bytes as usize));
        api!(RedisModule_Free(block));
        !block.is_null()
    }
}

/// Starts to bring a word into the processor's cache.
#[inline(always)]
pub fn prefetch(word: &u64) {
    let address = std::ptr::from_ref(word);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, and it changes nothing that a program can see.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: every AArch64 has the instruction, and it changes nothing that a program can see.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

/// Runs `work`, whose inlined code then counts and masks bits with one instruction each. Rust's
/// x86-64 target does not assume those instructions, and takes up to a dozen.
#[inline(always)]
pub fn with_bit_instructions(work: impl FnOnce()) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("bmi2") && is_x86_feature_detected!("popcnt") {
        #[target_feature(enable = "bmi2,popcnt")]
        fn run(work: impl FnOnce()) {
            work();
        }
        // SAFETY: the processor has both features.
        return unsafe { run(work) };
    }
    work();
}
