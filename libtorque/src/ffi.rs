//! The exported functions, and all that touches a caller's pointers.
//!
//! Only C can make an `In` or an `Out`, as an argument. Each is NULL or is what the header asks
//! for; that promise is what every `unsafe` here rests on. Nothing unwinds into C: a panic in an
//! `extern "C"` function aborts.

mod batch;
mod leftovers;
mod lists;

use std::{
    ffi::{CStr, c_char, c_int, c_uint, c_void},
    slice,
};

use bytes::Bytes;
use nix::libc;

use crate::tm::{self, Code, Fault, Request, Roots};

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

/// A copy for the caller to `free`.
fn allocated(items: &[c_int]) -> Result<*mut c_int, Fault> {
    // SAFETY: calloc asks nothing of its arguments.
    let start = unsafe { libc::calloc(items.len().max(1), size_of::<c_int>()) }.cast::<c_int>();
    let copy = Out(start).required().map_err(|_| Fault::System)?;
    Buffer { start: copy, capacity: items.len() }.fill(items);
    Ok(start)
}

fn request(event: Out<c_int>, make: impl FnOnce() -> Result<Request, Fault>) -> Code {
    tm::with_session(|session| {
        let event = event.required()?;
        session.request(make()?).map(|number| event.set(number))
    })
}

#[unsafe(no_mangle)]
extern "C" fn tm_init(_unused: In<c_void>, roots: Out<Roots>) -> Code {
    tm::code(tm::init().map(|found| roots.set(found)))
}

#[unsafe(no_mangle)]
extern "C" fn tm_finalize() -> Code {
    tm::code(tm::finalize())
}

#[unsafe(no_mangle)]
extern "C" fn tm_nodeinfo(list: Out<*mut c_int>, count: Out<c_int>) -> Code {
    tm::with_session(|session| {
        list.required()?.set(allocated(&Vec::from_iter(0..session.slot_count()))?);
        count.set(session.slot_count());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn tm_poll(wanted: c_int, event: Out<c_int>, wait: c_int, outcome: Out<Code>) -> Code {
    tm::with_session(|session| session.poll(wanted, &event.required()?, wait != 0, &outcome))
}

#[unsafe(no_mangle)]
extern "C" fn tm_spawn(
    argc: c_int,
    argv: In<In<c_char>>,
    envp: In<In<c_char>>,
    slot: c_int,
    task: Out<c_uint>,
    event: Out<c_int>,
) -> Code {
    request(event, || {
        let words = argv.items(argc).unwrap_or_default().into_iter();
        let arguments = words.map_while(|word| word.text().ok()).collect();
        Ok(Request::Spawn { arguments, environment: envp.texts_until_null(), slot, task })
    })
}

#[unsafe(no_mangle)]
extern "C" fn tm_kill(task: c_uint, signal: c_int, event: Out<c_int>) -> Code {
    request(event, || Ok(Request::Kill { task, signal }))
}

#[unsafe(no_mangle)]
extern "C" fn tm_obit(task: c_uint, status: Out<c_int>, event: Out<c_int>) -> Code {
    request(event, || Ok(Request::Obituary { task, status }))
}

#[unsafe(no_mangle)]
extern "C" fn tm_taskinfo(
    slot: c_int,
    tasks: Out<c_uint>,
    capacity: c_int,
    count: Out<c_int>,
    event: Out<c_int>,
) -> Code {
    request(event, || Ok(Request::Tasks { slot, tasks: tasks.with_room_for(capacity), count }))
}

#[unsafe(no_mangle)]
extern "C" fn tm_atnode(task: c_uint, slot: Out<c_int>) -> Code {
    tm::with_session(|session| session.slot_of(task).map(|found| slot.set(found)))
}

#[unsafe(no_mangle)]
extern "C" fn tm_rescinfo(slot: c_int, text: Out<u8>, capacity: c_int, event: Out<c_int>) -> Code {
    request(event, || Ok(Request::Resources { slot, text: text.with_room_for(capacity) }))
}

#[unsafe(no_mangle)]
extern "C" fn tm_publish(name: In<c_char>, data: In<u8>, length: c_int, event: Out<c_int>) -> Code {
    request(event, || Ok(Request::Publish { name: name.text()?, data: data.items(length)?.into() }))
}

#[unsafe(no_mangle)]
extern "C" fn tm_subscribe(
    task: c_uint,
    name: In<c_char>,
    data: Out<u8>,
    capacity: c_int,
    length: Out<c_int>,
    event: Out<c_int>,
) -> Code {
    let data = data.with_room_for(capacity);
    request(event, || Ok(Request::Subscribe { task, name: name.text()?, data, length }))
}

#[unsafe(no_mangle)]
extern "C" fn tm_adopt(job: In<c_char>, kind: c_int, process: libc::pid_t) -> Code {
    tm::code(job.text().and_then(|job| tm::adopt(&job, kind, process)))
}

macro_rules! unimplemented_in_torque {
    ($($name:ident($($parameter:ty),*);)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($(_: $parameter),*) -> Code {
            tm::code(Err(Fault::NotImplemented))
        }
    )*};
}

unimplemented_in_torque! {
    tm_notify(c_int);
    tm_alloc(In<c_char>, Out<c_int>);
    tm_dealloc(c_int, Out<c_int>);
    tm_create_event(Out<c_int>);
    tm_destroy_event(Out<c_int>);
    tm_register(In<c_void>, Out<c_int>);
}
