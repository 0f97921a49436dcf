//! Symbols without which pbs_python does not load, although its users have no need of them: they
//! serve Torque's old schedulers and its daemons' own logs. The functions fail with `PBSE_NOSUP`.

#![allow(non_upper_case_globals)]

use std::{
    ffi::{c_char, c_int, c_long},
    ptr::null_mut,
    sync::atomic::{AtomicI32, AtomicPtr, AtomicU8, AtomicU64, Ordering},
};

use torsion_proto::Code;

use super::batch::pbs_errno;

#[unsafe(no_mangle)]
static log_buffer: [AtomicU8; 16384] = [const { AtomicU8::new(0) }; _];
#[unsafe(no_mangle)]
static log_event_mask: AtomicPtr<c_long> = AtomicPtr::new(null_mut());
#[unsafe(no_mangle)]
static chk_file_sec_stderr: AtomicI32 = AtomicI32::new(0);
/// Room for a `pthread_mutex_t`, unlocked.
#[unsafe(no_mangle)]
static log_mutex: [AtomicU64; 8] = [const { AtomicU64::new(0) }; _];
#[unsafe(no_mangle)]
static job_log_mutex: [AtomicU64; 8] = [const { AtomicU64::new(0) }; _];

/// C's calling convention lets a function ignore its arguments.
macro_rules! unsupported {
    ($($($name:ident),+ -> $result:ty = $value:expr;)*) => {$($(
        #[unsafe(no_mangle)]
        #[allow(non_snake_case)]
        extern "C" fn $name() -> $result {
            pbs_errno.store(Code::Unsupported as c_int, Ordering::Relaxed);
            $value
        }
    )+)*};
}

unsupported! {
    pbs_rescquery, pbs_rescreserve, pbs_rescrelease, pbs_stagein -> c_int = Code::Unsupported as c_int;
    pbs_gpumode, pbs_submit_hash_ext -> c_int = Code::Unsupported as c_int;
    totpool, usepool, openrm, closerm, downrm, configrm, addreq, allreq, flushreq, activereq -> c_int = -1;
    closerm_err, addreq_err, begin_rm_req, trq_set_preferred_network_interface -> c_int = -1;
    log_init, log_open, log_remove_old, chk_file_sec, setup_env -> c_int = -1;
    log_size -> c_long = -1;
    avail, getreq, getreq_err, trq_get_if_name -> *mut c_char = null_mut();
    fullresp, log_close, log_err, log_event, log_ext, log_record, log_roll -> () = ();
    // The same, as C++ names them.
    _Z8log_initPKcS0_, _Z12chk_file_secPKciiiiPc -> c_int = -1;
    _Z13log_availablei -> bool = false;
    _Z7log_erriPKcS0_, _Z7log_extiPKcS0_i, _Z9log_eventiiPKcS0_, _Z10log_recordiiPKcS0_ -> () = ();
}
