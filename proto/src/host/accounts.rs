//! Users and their groups. A directory service can be slow or hang, so look-ups run on threads of
//! their own and their answers are remembered briefly.

use std::{
    collections::HashMap,
    ffi::CString,
    fmt, io,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use nix::unistd::{Gid, Group, Uid, User, getgrouplist};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

const REMEMBERED_FOR: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Account {
    pub name: String,
    pub uid: u32,
    pub home: PathBuf,
    pub shell: PathBuf,
    pub primary_group: Membership,
    /// All of them, the primary one included.
    pub groups: Vec<Membership>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Membership {
    /// The number, for a group with no name.
    pub name: String,
    pub gid: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Who {
    Uid(u32),
    Name(String),
}

impl fmt::Display for Who {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Uid(uid) => write!(f, "uid {uid}"),
            Self::Name(name) => write!(f, "user {name:?}"),
        }
    }
}

type Answer = Arc<OnceCell<Option<Arc<Account>>>>;

#[derive(Default)]
pub struct Accounts {
    recent: Mutex<HashMap<Who, (Instant, Answer)>>,
}

impl Accounts {
    /// Whether `find` would start no look-up of its own.
    pub fn remembers(&self, who: &Who) -> bool {
        self.recent.lock().get(who).is_some_and(|(asked, _)| asked.elapsed() <= REMEMBERED_FOR)
    }

    /// `None` if there is no such user. Callers who ask at the same time share one look-up.
    pub async fn find(&self, who: Who) -> io::Result<Option<Arc<Account>>> {
        let answer = {
            let mut recent = self.recent.lock();
            // Only when the table would otherwise grow, so that this costs each entry little.
            if recent.len() == recent.capacity() {
                recent.retain(|_, (asked, _)| asked.elapsed() <= REMEMBERED_FOR);
                let kept = recent.len();
                recent.reserve(kept);
            }
            let fresh = || (Instant::now(), Answer::default());
            let entry = recent.entry(who.clone()).or_insert_with(fresh);
            if entry.0.elapsed() > REMEMBERED_FOR {
                *entry = fresh();
            }
            entry.1.clone()
        };
        let look_up = || async { tokio::task::spawn_blocking(move || look_up(&who)).await? };
        answer.get_or_try_init(look_up).await.cloned()
    }
}

pub fn look_up(who: &Who) -> io::Result<Option<Arc<Account>>> {
    let user = match who {
        Who::Uid(uid) => User::from_uid(Uid::from_raw(*uid))?,
        Who::Name(name) => User::from_name(name)?,
    };
    let Some(user) = user else { return Ok(None) };
    let groups = getgrouplist(&CString::new(user.name.as_str())?, user.gid)?;
    Ok(Some(Arc::new(Account {
        primary_group: membership(user.gid)?,
        groups: groups.into_iter().map(membership).collect::<io::Result<_>>()?,
        name: user.name,
        uid: user.uid.as_raw(),
        home: user.dir,
        shell: user.shell,
    })))
}

fn membership(gid: Gid) -> io::Result<Membership> {
    let name = Group::from_gid(gid)?.map_or_else(|| gid.to_string(), |group| group.name);
    Ok(Membership { name, gid: gid.as_raw() })
}
