//! What `pbs_ifl.h` and `pbs_error.h` declare.

use std::{
    ffi::{c_char, c_int, c_void},
    mem,
    path::{self, Path, PathBuf},
    ptr::null_mut,
    sync::{
        LazyLock,
        atomic::{AtomicI32, AtomicPtr, Ordering},
    },
};

use nix::libc;
use torsion_client::Client;
use torsion_proto::wire::batch::{
    Object,
    control::{Action, Plain, Rerun, Run},
};

use super::{
    In,
    lists::{self, Attribute, BatchStatus, GivenBack},
};
use crate::batch::{self, Failure, changes, listings, names};

type Text = In<c_char>;
type List = In<Attribute>;

#[unsafe(no_mangle)]
#[allow(non_upper_case_globals)]
pub(super) static pbs_errno: AtomicI32 = AtomicI32::new(0);

#[unsafe(no_mangle)]
#[allow(non_upper_case_globals)]
static pbs_server: AtomicPtr<c_char> = AtomicPtr::new(null_mut());

/// The directory that this library was loaded from.
fn installed() -> Option<&'static Path> {
    static DIRECTORY: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
        // SAFETY: Dl_info is four pointers, and dladdr only fills it in.
        let file = unsafe {
            let mut found: libc::Dl_info = mem::zeroed();
            libc::dladdr(installed as *const c_void, &mut found);
            found.dli_fname
        };
        Some(path::absolute(In(file).path()).ok()?.parent()?.into())
    });
    DIRECTORY.as_deref()
}

fn call<T>(handle: c_int, act: impl FnOnce(&mut Client) -> Result<T, Failure>) -> Result<T, c_int> {
    let outcome = batch::on(handle, act);
    let number = match &outcome {
        Err(Failure::Refused(refusal)) => refusal.code as c_int,
        _ => 0,
    };
    pbs_errno.store(number, Ordering::Relaxed);
    outcome.map_err(|failure| failure.refusal().code as c_int)
}

fn change(handle: c_int, act: impl FnOnce(&mut Client) -> Result<(), Failure>) -> c_int {
    call(handle, act).err().unwrap_or(0)
}

fn control(handle: c_int, job: Text, extension: Text, action: Action) -> c_int {
    change(handle, |client| changes::control(client, &[&job.string()], &extension.string(), action))
}

fn describe(handle: c_int, object: Object, name: &str, wanted: List) -> *mut BatchStatus {
    let wanted = wanted.entries(false);
    lists::statuses(|sink| {
        call(handle, |client| listings::objects(client, object, name, &wanted, sink))
    })
}

fn server_in_list(position: usize) -> *const c_char {
    let servers = names::servers(installed());
    names::kept(servers.split(',').nth(position).unwrap_or_default().trim()).as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn pbs_connect(server: Text) -> c_int {
    pbs_errno.store(0, Ordering::Relaxed);
    match batch::connect(&server.string(), installed()) {
        Ok((handle, name)) => {
            pbs_server.store(names::kept(&name).as_ptr().cast_mut(), Ordering::Release);
            handle
        }
        Err(code) => -(code as c_int),
    }
}

// It leaves pbs_errno alone, which Open OnDemand reads only afterwards.
#[unsafe(no_mangle)]
extern "C" fn pbs_disconnect(handle: c_int) -> c_int {
    batch::disconnect(handle);
    0
}

#[unsafe(no_mangle)]
extern "C" fn pbs_query_max_connections() -> c_int {
    batch::MOST_CONNECTIONS
}

#[unsafe(no_mangle)]
extern "C" fn pbs_default() -> *const c_char {
    server_in_list(0)
}

#[unsafe(no_mangle)]
extern "C" fn pbs_fbserver() -> *const c_char {
    server_in_list(1)
}

#[unsafe(no_mangle)]
extern "C" fn pbs_get_server_list() -> *const c_char {
    names::kept(&names::servers(installed())).as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn pbs_geterrmsg(handle: c_int) -> *mut c_char {
    batch::complaint(handle).map_or(null_mut(), |text| lists::string(&text))
}

#[unsafe(no_mangle)]
extern "C" fn pbs_strerror(number: c_int) -> *const c_char {
    names::of_error(number).as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn pbse_to_txt(number: c_int) -> *const c_char {
    pbs_strerror(number)
}

#[unsafe(no_mangle)]
extern "C" fn pbs_submit(
    handle: c_int,
    attributes: List,
    script: Text,
    queue: Text,
    _: Text,
) -> *mut c_char {
    let (attributes, script, queue) = (attributes.entries(true), script.path(), queue.string());
    call(handle, |client| changes::submit(client, &attributes, &script, &queue))
        .map_or(null_mut(), |id| lists::string(&id))
}

#[unsafe(no_mangle)]
extern "C" fn pbs_statjob(
    handle: c_int,
    id: Text,
    wanted: List,
    extension: Text,
) -> *mut BatchStatus {
    let (id, wanted, extension) = (id.string(), wanted.entries(false), extension.string());
    lists::statuses(|sink| {
        call(handle, |client| listings::jobs(client, &id, &wanted, &extension, sink))
    })
}

#[unsafe(no_mangle)]
extern "C" fn pbs_statnode(handle: c_int, name: Text, wanted: List, _: Text) -> *mut BatchStatus {
    describe(handle, Object::Node, &name.string(), wanted)
}

#[unsafe(no_mangle)]
extern "C" fn pbs_statque(handle: c_int, name: Text, wanted: List, _: Text) -> *mut BatchStatus {
    describe(handle, Object::Queue, &name.string(), wanted)
}

#[unsafe(no_mangle)]
extern "C" fn pbs_statserver(handle: c_int, wanted: List, _: Text) -> *mut BatchStatus {
    describe(handle, Object::Server, "", wanted)
}

#[unsafe(no_mangle)]
extern "C" fn pbs_selstat(handle: c_int, criteria: List, extension: Text) -> *mut BatchStatus {
    let (criteria, extension) = (criteria.entries(true), extension.string());
    lists::statuses(|sink| {
        call(handle, |client| listings::selected(client, &criteria, &extension, sink))
    })
}

#[unsafe(no_mangle)]
extern "C" fn pbs_selectjob(handle: c_int, criteria: List, extension: Text) -> *mut *mut c_char {
    let (criteria, extension) = (criteria.entries(true), extension.string());
    call(handle, |client| listings::selected_ids(client, &criteria, &extension))
        .map_or(null_mut(), |ids| lists::strings(&ids))
}

#[unsafe(no_mangle)]
extern "C" fn pbs_locjob(handle: c_int, job: Text, _: Text) -> *mut c_char {
    call(handle, |client| listings::locate(client, &job.string()))
        .map_or(null_mut(), |server| lists::string(&server))
}

#[unsafe(no_mangle)]
extern "C" fn pbs_statfree(statuses: GivenBack) {
    statuses.free();
}

#[unsafe(no_mangle)]
extern "C" fn pbs_deljob(handle: c_int, job: Text, extension: Text) -> c_int {
    change(handle, |client| changes::delete(client, &job.string(), &extension.string()))
}

#[unsafe(no_mangle)]
extern "C" fn pbs_holdjob(handle: c_int, job: Text, types: Text, extension: Text) -> c_int {
    control(handle, job, extension, Action::Hold(changes::holds(types.string())))
}

#[unsafe(no_mangle)]
extern "C" fn pbs_rlsjob(handle: c_int, job: Text, types: Text, extension: Text) -> c_int {
    control(handle, job, extension, Action::Release(changes::holds(types.string())))
}

#[unsafe(no_mangle)]
extern "C" fn pbs_alterjob(handle: c_int, job: Text, attributes: List, extension: Text) -> c_int {
    change(handle, |client| {
        let action = Action::Alter(changes::alteration(&attributes.entries(true))?);
        changes::control(client, &[&job.string()], &extension.string(), action)
    })
}

#[unsafe(no_mangle)]
extern "C" fn pbs_alterjob_async(
    handle: c_int,
    job: Text,
    attributes: List,
    extension: Text,
) -> c_int {
    pbs_alterjob(handle, job, attributes, extension)
}

#[unsafe(no_mangle)]
extern "C" fn pbs_sigjob(handle: c_int, job: Text, signal: Text, extension: Text) -> c_int {
    control(handle, job, extension, Action::Signal(signal.string()))
}

#[unsafe(no_mangle)]
extern "C" fn pbs_sigjobasync(handle: c_int, job: Text, signal: Text, extension: Text) -> c_int {
    pbs_sigjob(handle, job, signal, extension)
}

#[unsafe(no_mangle)]
extern "C" fn pbs_runjob(handle: c_int, job: Text, hosts: Text, extension: Text) -> c_int {
    control(handle, job, extension, Action::Run(Run { hosts: hosts.string() }))
}

#[unsafe(no_mangle)]
extern "C" fn pbs_asyrunjob(handle: c_int, job: Text, hosts: Text, extension: Text) -> c_int {
    pbs_runjob(handle, job, hosts, extension)
}

#[unsafe(no_mangle)]
extern "C" fn pbs_rerunjob(handle: c_int, job: Text, extension: Text) -> c_int {
    let force = extension.string() == "force";
    control(handle, job, extension, Action::Rerun(Rerun { force }))
}

#[unsafe(no_mangle)]
extern "C" fn pbs_checkpointjob(handle: c_int, job: Text, extension: Text) -> c_int {
    control(handle, job, extension, Action::Checkpoint(Plain {}))
}

#[unsafe(no_mangle)]
extern "C" fn pbs_msgjob(
    handle: c_int,
    job: Text,
    files: c_int,
    text: Text,
    extension: Text,
) -> c_int {
    control(handle, job, extension, changes::remark(files, text.string()))
}

#[unsafe(no_mangle)]
extern "C" fn pbs_movejob(handle: c_int, job: Text, destination: Text, _: Text) -> c_int {
    change(handle, |client| changes::relocate(client, &job.string(), &destination.string()))
}

#[unsafe(no_mangle)]
extern "C" fn pbs_orderjob(handle: c_int, first: Text, second: Text, _: Text) -> c_int {
    let (first, second) = (first.string(), second.string());
    change(handle, |client| {
        changes::control(client, &[&first, &second], "", Action::Swap(Plain {}))
    })
}

#[unsafe(no_mangle)]
extern "C" fn pbs_manager(
    handle: c_int,
    command: c_int,
    object: c_int,
    name: Text,
    attributes: List,
    _: Text,
) -> c_int {
    let (name, attributes) = (name.string(), attributes.entries(true));
    change(handle, |client| changes::manage(client, command, object, &name, &attributes))
}

#[unsafe(no_mangle)]
extern "C" fn pbs_terminate(handle: c_int, manner: c_int, _: Text) -> c_int {
    change(handle, |client| changes::terminate(client, manner))
}
