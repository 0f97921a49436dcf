//! The batch API's strings and linked lists, to and from C. What goes to C is from `malloc`.

use std::{
    alloc::{Layout, handle_alloc_error},
    ffi::{OsStr, c_char, c_int},
    os::unix::ffi::OsStrExt,
    path::PathBuf,
    ptr::null_mut,
};

use nix::libc;
use torsion_proto::wire::batch::{Field, Status};

use super::In;
use crate::batch::Entry;

/// Both `struct attrl` and `struct attropl`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Attribute {
    next: *mut Attribute,
    name: *mut c_char,
    resource: *mut c_char,
    value: *mut c_char,
    operator: c_int,
}

#[repr(C)]
pub struct BatchStatus {
    next: *mut BatchStatus,
    name: *mut c_char,
    attributes: *mut Attribute,
    text: *mut c_char,
}

/// Only C can make one: NULL, or a list that the library gave it and that it now gives up.
#[repr(transparent)]
pub struct GivenBack(*mut BatchStatus);

impl In<c_char> {
    pub(super) fn string(self) -> String {
        String::from_utf8_lossy(&self.text().unwrap_or_default()).into_owned()
    }

    pub(super) fn path(self) -> PathBuf {
        OsStr::from_bytes(&self.text().unwrap_or_default()).into()
    }
}

impl In<Attribute> {
    /// With the values only if the call has a use for them: else they may be left unset.
    pub(super) fn entries(self, has_values: bool) -> Vec<Entry> {
        let (mut entries, mut next) = (Vec::new(), self.0);
        // SAFETY: each link of the caller's list is NULL or points to a whole element.
        while let Some(element) = unsafe { next.as_ref() } {
            let value = has_values.then(|| In(element.value).text().ok()).flatten();
            entries.push(Entry {
                name: In(element.name).string(),
                resource: In(element.resource).string(),
                value: value.unwrap_or_default().into(),
                operator: if has_values { element.operator } else { 0 },
            });
            next = element.next;
        }
        // pbs_python's empty list is one blank element.
        entries.retain(|entry| !entry.name.is_empty());
        entries
    }
}

fn zeroed(bytes: usize) -> *mut u8 {
    // SAFETY: calloc asks nothing of its arguments.
    let start = unsafe { libc::calloc(bytes, 1) };
    if start.is_null() {
        handle_alloc_error(Layout::new::<u8>());
    }
    start.cast()
}

fn boxed<T>(value: T) -> *mut T {
    let start = zeroed(size_of::<T>()).cast::<T>();
    // SAFETY: it is new, has room for a `T`, and is aligned for any of C's types.
    unsafe { start.write(value) };
    start
}

pub fn string(text: &str) -> *mut c_char {
    let start = zeroed(text.len() + 1);
    // SAFETY: it is new, with room for the text before its last zero.
    unsafe { start.copy_from_nonoverlapping(text.as_ptr(), text.len()) };
    start.cast()
}

/// A NULL-ended array with its strings behind it, all for one `free`.
pub fn strings(texts: &[String]) -> *mut *mut c_char {
    let mut offset = (texts.len() + 1) * size_of::<*mut c_char>();
    let start = zeroed(offset + texts.iter().map(|text| text.len() + 1).sum::<usize>());
    let array = start.cast::<*mut c_char>();
    for (index, text) in texts.iter().enumerate() {
        // SAFETY: the block is new, and was sized for these pointers and then these strings.
        unsafe {
            start.add(offset).copy_from_nonoverlapping(text.as_ptr(), text.len());
            array.add(index).write(start.add(offset).cast());
        }
        offset += text.len() + 1;
    }
    array
}

pub fn statuses(statuses: Vec<Status>) -> *mut BatchStatus {
    let attribute = |next, field: &Field| {
        boxed(Attribute {
            next,
            name: string(&field.name),
            resource: if field.resource.is_empty() { null_mut() } else { string(&field.resource) },
            value: string(&field.value),
            operator: 0,
        })
    };
    statuses.into_iter().rfold(null_mut(), |next, status| {
        let attributes = status.fields.iter().rfold(null_mut(), attribute);
        boxed(BatchStatus { next, name: string(&status.name), attributes, text: null_mut() })
    })
}

impl GivenBack {
    pub fn free(self) {
        let mut status = self.0;
        // SAFETY: every element and string of the list is NULL or a block of its own from malloc,
        // which nothing else uses any more. Each element is copied before it is freed.
        unsafe {
            while !status.is_null() {
                let BatchStatus { next, name, mut attributes, text } = status.read();
                while !attributes.is_null() {
                    let Attribute { next, name, resource, value, .. } = attributes.read();
                    for block in [name, resource, value, attributes.cast()] {
                        libc::free(block.cast());
                    }
                    attributes = next;
                }
                for block in [name, text, status.cast()] {
                    libc::free(block.cast());
                }
                status = next;
            }
        }
    }
}
