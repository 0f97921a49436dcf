//! The batch API's strings and linked lists, to and from C. What goes to C is from `malloc`.

use std::{
    alloc::{Layout, handle_alloc_error},
    ffi::{OsStr, c_char, c_int},
    os::unix::ffi::OsStrExt,
    path::PathBuf,
    ptr::null_mut,
};

use nix::libc;
use torsion_proto::sheet::{Line, Sheet};

use super::In;
use crate::batch::{Entry, listings::Sink};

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

/// NULL, or a list that the library has made and that its holder now gives up.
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

/// Not zeroed: glibc's calloc goes past its quickest free lists.
fn block(bytes: usize) -> *mut u8 {
    // SAFETY: malloc asks nothing of its argument.
    let start = unsafe { libc::malloc(bytes) };
    if start.is_null() {
        handle_alloc_error(Layout::new::<u8>());
    }
    start.cast()
}

fn boxed<T>(value: T) -> *mut T {
    let start = block(size_of::<T>()).cast::<T>();
    // SAFETY: it is new, has room for a `T`, and is aligned for any of C's types.
    unsafe { start.write(value) };
    start
}

/// # Safety
/// `start` must have room for the text and one more byte, which nothing else uses.
unsafe fn put_string(start: *mut u8, text: &str) -> *mut c_char {
    // SAFETY: as the caller has promised.
    unsafe {
        start.copy_from_nonoverlapping(text.as_ptr(), text.len());
        start.add(text.len()).write(0);
    }
    start.cast()
}

pub fn string(text: &str) -> *mut c_char {
    // SAFETY: the block is new, and of that size.
    unsafe { put_string(block(text.len() + 1), text) }
}

/// A NULL-ended array with its strings behind it, all for one `free`.
pub fn strings(texts: &[String]) -> *mut *mut c_char {
    let mut offset = (texts.len() + 1) * size_of::<*mut c_char>();
    let start = block(offset + texts.iter().map(|text| text.len() + 1).sum::<usize>());
    let array = start.cast::<*mut c_char>();
    // SAFETY: the block is new, and was sized for these pointers and then these strings.
    unsafe {
        for (index, text) in texts.iter().enumerate() {
            array.add(index).write(put_string(start.add(offset), text));
            offset += text.len() + 1;
        }
        array.add(texts.len()).write(null_mut());
    }
    array
}

/// The list of all that `find` gives its sink; or NULL if it then fails.
pub fn statuses<E>(find: impl FnOnce(Sink) -> Result<(), E>) -> *mut BatchStatus {
    let attribute = |next, line: &Line| {
        boxed(Attribute {
            next,
            name: string(line.name),
            resource: if line.resource.is_empty() { null_mut() } else { string(line.resource) },
            value: string(&line.value),
            operator: 0,
        })
    };
    let mut found = Vec::new();
    let outcome = find(&mut |sheet: Sheet| {
        found.push((string(sheet.name), sheet.lines.iter().rfold(null_mut(), attribute)));
    });
    let list = found.into_iter().rfold(null_mut(), |next, (name, attributes)| {
        boxed(BatchStatus { next, name, attributes, text: null_mut() })
    });
    if outcome.is_err() {
        GivenBack(list).free();
        return null_mut();
    }
    list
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
