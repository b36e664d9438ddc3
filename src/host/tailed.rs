//! A value that keeps a few bytes in its own allocation, which saves a reader one cache miss.

use std::alloc::{Layout, alloc, handle_alloc_error};
use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr::slice_from_raw_parts_mut;

/// A type that the server can hold by its address alone.
pub trait Thin {
    /// # Safety
    /// `address` is that of a live value of this type.
    unsafe fn widen(address: *mut c_void) -> *mut Self;
}

impl<T> Thin for T {
    #[inline]
    unsafe fn widen(address: *mut c_void) -> *mut Self {
        address.cast()
    }
}

/// What follows the head: the bytes themselves, or something that stands in for them.
pub enum Tail<B, S> {
    Bytes(B),
    StandIn(S),
}

/// In `len`, for a stand-in.
const STAND_IN: u8 = u8::MAX;

/// A head and a [`Tail`]. Neither the tail's kind nor its length ever changes.
#[repr(C, align(8))]
pub struct Tailed<H, S> {
    pub head: H,
    len: u8,
    stand_in: PhantomData<S>,
    /// A cell, in case an `S` has one.
    tail: UnsafeCell<[MaybeUninit<u64>]>,
}

impl<H, S> Tailed<H, S> {
    /// The size without the tail.
    pub const FIXED: usize = {
        assert!(align_of::<H>() <= 8 && align_of::<S>() <= 8);
        (size_of::<H>() + 1).next_multiple_of(8)
    };

    #[inline]
    fn words(len: u8) -> usize {
        match len {
            STAND_IN => size_of::<S>().div_ceil(8),
            len => usize::from(len).div_ceil(8),
        }
    }

    #[inline]
    fn at(address: *mut u8, len: u8) -> *mut Self {
        slice_from_raw_parts_mut(address, Self::words(len)) as *mut Self
    }

    /// Panics at 255 bytes or more.
    #[inline(always)]
    pub fn new(head: H, tail: Tail<&[u8], S>) -> Box<Self> {
        let len = match &tail {
            Tail::Bytes(bytes) => {
                assert!(bytes.len() < STAND_IN.into());
                bytes.len() as u8
            }
            Tail::StandIn(_) => STAND_IN,
        };
        // SAFETY: the layout is that of a `Self` with this tail, and so has a size above zero. Each
        // field is written before the box is made, and the tail has room for what `len` says.
        unsafe {
            let layout = Layout::from_size_align_unchecked(Self::FIXED + 8 * Self::words(len), 8);
            let address = alloc(layout);
            if address.is_null() {
                handle_alloc_error(layout);
            }
            let (new, start) = (Self::at(address, len), address.add(Self::FIXED));
            (&raw mut (*new).head).write(head);
            (&raw mut (*new).len).write(len);
            match tail {
                Tail::Bytes([]) => {}
                Tail::Bytes(bytes) => start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()),
                Tail::StandIn(stand_in) => start.cast::<S>().write(stand_in),
            }
            Box::from_raw(new)
        }
    }

    #[inline]
    pub fn tail(&self) -> Tail<&[u8], &S> {
        let start = self.tail.get().cast::<u64>();
        // SAFETY: `new` wrote there what `len` says.
        unsafe {
            match self.len {
                STAND_IN => Tail::StandIn(&*start.cast()),
                len => Tail::Bytes(std::slice::from_raw_parts(start.cast(), len.into())),
            }
        }
    }

    #[inline]
    pub fn tail_mut(&mut self) -> Tail<&mut [u8], &mut S> {
        let start = self.tail.get_mut().as_mut_ptr();
        // SAFETY: `new` wrote there what `len` says.
        unsafe {
            match self.len {
                STAND_IN => Tail::StandIn(&mut *start.cast()),
                len => Tail::Bytes(std::slice::from_raw_parts_mut(start.cast(), len.into())),
            }
        }
    }
}

impl<H, S> Thin for Tailed<H, S> {
    #[inline]
    unsafe fn widen(address: *mut c_void) -> *mut Self {
        let address = address.cast::<u8>();
        // SAFETY: in a C struct, a byte follows the field before it with no gap.
        Self::at(address, unsafe { address.add(size_of::<H>()).read() })
    }
}

impl<H, S> Drop for Tailed<H, S> {
    #[inline]
    fn drop(&mut self) {
        if let Tail::StandIn(stand_in) = self.tail_mut() {
            // SAFETY: the tail's own type drops nothing, so this happens once.
            unsafe { std::ptr::drop_in_place(stand_in) }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::{Tail, Tailed, Thin};

    /// There and back by its address alone, as the server holds it.
    fn handed_over<H, S>(value: Box<Tailed<H, S>>) -> Box<Tailed<H, S>> {
        // SAFETY: the address is that of the box, which is given up here.
        unsafe { Box::from_raw(Tailed::widen(Box::into_raw(value).cast())) }
    }

    #[test]
    fn bytes_of_each_length_come_back() {
        for len in 0..255 {
            let bytes: Vec<u8> = (1..=len).collect();
            let value = handed_over(Tailed::<_, String>::new([7u8; 23], Tail::Bytes(&bytes)));
            assert!(matches!(value.tail(), Tail::Bytes(found) if found == bytes));
            let size = 24 + bytes.len().next_multiple_of(8);
            assert_eq!((value.head, size_of_val(&*value)), ([7; 23], size));
        }
    }

    #[test]
    fn the_head_and_a_stand_in_are_dropped_once() {
        let shared = Rc::new(5);
        let value = handed_over(Tailed::new(shared.clone(), Tail::StandIn(shared.clone())));
        assert!(matches!(value.tail(), Tail::StandIn(found) if **found == 5));
        assert_eq!((Rc::strong_count(&shared), size_of_val(&*value)), (3, 24));
        drop(value);
        assert_eq!(Rc::strong_count(&shared), 1);
    }
}
