//! The exported functions, and all that touches a caller's pointers.
//!
//! Only C can make an `In` or an `Out`, as an argument. Each is NULL or is what the header asks
//! for; that promise is what every `unsafe` here rests on. Nothing unwinds into C: a panic in an
//! `extern "C"` function aborts.

mod batch;
mod leftovers;
mod lists;
mod tm;

use std::{
    ffi::{CStr, c_char, c_int},
    slice,
};

use bytes::Bytes;

use crate::tm::Fault;

#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct In<T>(*const T);

/// A place for results, which lasts until their event is returned or dropped.
#[repr(transparent)]
pub struct Out<T>(*mut T);

// SAFETY: it is the caller's memory, which is not tied to the thread that named it.
unsafe impl<T> Send for Out<T> {}

impl<T: Copy> In<T> {
    fn items(self, count: c_int) -> Result<Vec<T>, Fault> {
        match usize::try_from(count) {
            Ok(0) => Ok(Vec::new()),
            Ok(count) if !self.0.is_null() => {
                // SAFETY: the caller gave `count` as the length of this array.
                Ok(unsafe { slice::from_raw_parts(self.0, count) }.to_vec())
            }
            _ => Err(Fault::BadEnvironment),
        }
    }
}

impl In<c_char> {
    fn text(self) -> Result<Bytes, Fault> {
        // SAFETY: it is a string with a NUL at its end.
        let text = (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) });
        text.map(|text| Bytes::copy_from_slice(text.to_bytes())).ok_or(Fault::BadEnvironment)
    }
}

impl In<In<c_char>> {
    fn texts_until_null(self) -> Vec<Bytes> {
        // SAFETY: the array ends with a NULL, and nothing past that is read.
        let item = |index| unsafe { self.0.add(index).read() };
        (0..).take_while(|_| !self.0.is_null()).map_while(|index| item(index).text().ok()).collect()
    }
}

impl<T> Out<T> {
    fn required(self) -> Result<Self, Fault> {
        if self.0.is_null() { Err(Fault::BadEnvironment) } else { Ok(self) }
    }

    /// NULL means that the caller does not want it.
    pub fn set(&self, value: T) {
        if !self.0.is_null() {
            // SAFETY: it points to room for a `T`.
            unsafe { self.0.write(value) }
        }
    }

    fn with_room_for(self, capacity: c_int) -> Buffer<T> {
        let capacity = if self.0.is_null() { 0 } else { capacity.try_into().unwrap_or(0) };
        Buffer { start: self, capacity }
    }
}

pub struct Buffer<T> {
    start: Out<T>,
    capacity: usize,
}

impl<T: Copy> Buffer<T> {
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// With as many as fit.
    pub fn fill(&self, items: &[T]) {
        for (index, &item) in items.iter().take(self.capacity).enumerate() {
            // SAFETY: the caller gave `capacity` as the length of this array.
            unsafe { self.start.0.add(index).write(item) }
        }
    }
}
