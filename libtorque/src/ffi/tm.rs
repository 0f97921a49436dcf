//! What `tm.h` declares.

use std::ffi::{c_char, c_int, c_uint, c_void};

use nix::libc;

use super::{Buffer, In, Out};
use crate::tm::{self, Code, Fault, Request, Roots};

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
