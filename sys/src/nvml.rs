//! NVIDIA's management library, loaded at run time so that the binary works without it.

use std::{
    ffi::{CStr, c_int, c_uint, c_void},
    ptr,
};

use nix::libc;

#[derive(Debug)]
pub struct Gpu {
    /// Of `/dev/nvidiaN`, which need not be its index.
    pub minor: u32,
    pub name: String,
    pub uuid: String,
    pub memory: u64,
}

type Device = *mut c_void;
type Plain = unsafe extern "C" fn() -> c_int;
type Count = unsafe extern "C" fn(*mut c_uint) -> c_int;
type Find = unsafe extern "C" fn(c_uint, *mut Device) -> c_int;
type Get<T> = unsafe extern "C" fn(Device, *mut T) -> c_int;
type GetText = unsafe extern "C" fn(Device, *mut u8, c_uint) -> c_int;

/// In the order of their indices, up to the first that does not answer. `None` without a driver.
pub fn gpus() -> Option<Vec<Gpu>> {
    // SAFETY: each symbol is given the type that nvml.h declares for it, and each call gets
    // pointers to locals of the declared size. The library is never unloaded.
    unsafe {
        let library = libc::dlopen(c"libnvidia-ml.so.1".as_ptr(), libc::RTLD_NOW);
        if library.is_null() {
            return None;
        }
        macro_rules! function {
            ($name:literal as $kind:ty) => {
                std::mem::transmute::<*mut c_void, Option<$kind>>(libc::dlsym(
                    library,
                    $name.as_ptr(),
                ))?
            };
        }
        let init = function!(c"nvmlInit_v2" as Plain);
        let shut_down = function!(c"nvmlShutdown" as Plain);
        let get_count = function!(c"nvmlDeviceGetCount_v2" as Count);
        let find = function!(c"nvmlDeviceGetHandleByIndex_v2" as Find);
        let get_minor = function!(c"nvmlDeviceGetMinorNumber" as Get<c_uint>);
        let get_memory = function!(c"nvmlDeviceGetMemoryInfo" as Get<[u64; 3]>);
        let get_name = function!(c"nvmlDeviceGetName" as GetText);
        let get_uuid = function!(c"nvmlDeviceGetUUID" as GetText);
        if init() != 0 {
            return None;
        }
        let mut count = 0;
        get_count(&mut count);
        let gpus = (0..count).map_while(|index| {
            let (mut device, mut minor, mut memory) = (ptr::null_mut(), 0, [0; 3]);
            if find(index, &mut device) != 0 || get_minor(device, &mut minor) != 0 {
                return None;
            }
            get_memory(device, &mut memory);
            let [name, uuid] = [get_name, get_uuid].map(|get| {
                let mut text = [0; 96];
                get(device, text.as_mut_ptr(), text.len() as c_uint);
                CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().into_owned()
            });
            Some(Gpu { minor, name, uuid, memory: memory[0] })
        });
        let gpus = gpus.collect();
        // Or the driver could not be unloaded while the MOM runs.
        shut_down();
        Some(gpus)
    }
}
