//! A `torsion up` cluster that is taken down when it goes out of scope.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, chown, symlink},
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use nix::unistd::Pid;
use tempfile::TempDir;

use crate::{Outcome, User, torsion, wait_for, wait_until};

pub struct Cluster {
    scratch: TempDir,
    /// Who started it.
    pub admin: User,
    /// Who its commands are run as, unless a test says otherwise.
    pub user: User,
}

impl Cluster {
    pub fn up(nodes: u32, slots: u32) -> Self {
        Self::up_as(User::admin(), nodes, slots)
    }

    pub fn up_as(admin: User, nodes: u32, slots: u32) -> Self {
        let cluster = Self::unstarted(admin);
        cluster.start(&format!("--nodes {nodes} --np {slots}"));
        cluster
    }

    /// With this text as its `maui.cfg`, which is also `site.cfg` in the work directory.
    pub fn under(policy: &str, options: &str) -> Self {
        let cluster = Self::unstarted(User::admin());
        cluster.write("site.cfg", policy);
        cluster.start(&format!("--sched-config site.cfg {options}"));
        cluster
    }

    /// Only the directories, and a copy of the binary where every user can reach it.
    pub fn unstarted(admin: User) -> Self {
        let scratch = tempfile::Builder::new().prefix("torsion-test-").tempdir_in("/tmp").unwrap();
        let cluster = Self { scratch, admin, user: User::ann() };
        fs::create_dir(cluster.work()).unwrap();
        for (directory, mode) in [(cluster.scratch.path(), 0o755), (&cluster.work(), 0o1777)] {
            fs::set_permissions(directory, Permissions::from_mode(mode)).unwrap();
        }
        fs::create_dir(cluster.stand_ins()).unwrap();
        symlink("/bin/true", cluster.stand_ins().join("sendmail")).unwrap();
        chown(cluster.scratch.path(), Some(cluster.admin.uid), None).unwrap();
        // By another process: a file open for writing here could be inherited by another test's
        // child, and could not be run until that had let go of it.
        Outcome::of(Command::new("install").arg(torsion()).arg(cluster.binary())).ok();
        cluster
    }

    pub fn start(&self, options: &str) {
        let outcome =
            self.torsion(&format!("up --dir {} --detach {options}", self.dir().display()));
        assert_eq!(outcome.status, 0, "{outcome:?}");
    }

    pub fn down(&self) -> Outcome {
        self.torsion(&format!("down --dir {}", self.dir().display()))
    }

    /// Runs the copied binary as the admin, with nothing of the cluster in its environment.
    pub fn torsion(&self, arguments: &str) -> Outcome {
        let line = format!(
            "PATH={}:$PATH {} {arguments}",
            self.stand_ins().display(),
            self.binary().display()
        );
        Outcome::of(self.admin.command("/bin/sh").args(["-c", &line]).current_dir(self.work()))
    }

    pub fn binary(&self) -> PathBuf {
        self.scratch.path().join("torsion")
    }

    /// First on the daemons' PATH, so that no mail about a test's jobs reaches a real sendmail.
    pub(crate) fn stand_ins(&self) -> PathBuf {
        self.scratch.path().join("stand-ins")
    }

    pub fn dir(&self) -> PathBuf {
        self.scratch.path().join("cluster")
    }

    /// Where commands run, and so where output goes.
    pub fn work(&self) -> PathBuf {
        self.scratch.path().join("work")
    }

    pub fn shell(&self, user: &User, line: &str) -> Command {
        let mut command = user.command("/bin/sh");
        command
            .args(["-c", &format!(". {}/env; {line}", self.dir().display())])
            .current_dir(self.work());
        command
    }

    pub fn sh(&self, line: &str) -> Outcome {
        self.sh_as(&self.user, line)
    }

    pub fn sh_as(&self, user: &User, line: &str) -> Outcome {
        Outcome::of(&mut self.shell(user, line))
    }

    pub fn admin(&self, line: &str) -> Outcome {
        self.sh_as(&self.admin, line)
    }

    #[track_caller]
    pub fn qmgr(&self, commands: &str) {
        self.admin(&format!("qmgr -c '{commands}'")).ok();
    }

    /// Submits a script on standard input, and returns the job's id.
    #[track_caller]
    pub fn qsub(&self, options: &str, script: &str) -> String {
        self.sh(&format!("qsub {options} <<'END_OF_SCRIPT'\n{script}\nEND_OF_SCRIPT")).ok()
    }

    /// A job that runs until `release` is called with the same word, and then exits with 3.
    #[track_caller]
    pub fn qsub_gated(&self, options: &str, gate: &str) -> String {
        let gate = self.work().join(gate).display().to_string();
        self.qsub(options, &format!("echo before; echo $$ >>{gate}.began\nuntil [ -e {gate} ]; do sleep 0.05; done; echo after; exit 3"))
    }

    pub fn release(&self, gate: &str) {
        self.write(gate, "");
    }

    /// The pid of the first script at this gate, once there is one.
    pub fn wait_at(&self, gate: &str) -> Pid {
        let began = self.work().join(format!("{gate}.began"));
        Pid::from_raw(wait_for("a job to begin", || {
            fs::read_to_string(&began).ok()?.lines().next()?.parse().ok()
        }))
    }

    #[track_caller]
    pub fn attribute(&self, job: &str, name: &str) -> Option<String> {
        let listing = self.admin(&format!("qstat -f -1 '{job}'")).ok();
        listing.lines().find_map(|line| Some(line.strip_prefix(&format!("    {name} = "))?.into()))
    }

    #[track_caller]
    pub fn state(&self, job: &str) -> String {
        self.attribute(job, "job_state").unwrap()
    }

    /// Empty if it has none.
    #[track_caller]
    pub fn comment(&self, job: &str) -> String {
        self.attribute(job, "comment").unwrap_or_default()
    }

    #[track_caller]
    pub fn wait_for_state(&self, job: &str, state: &str) {
        wait_until(&format!("job {job} to show {state}"), || self.state(job) == state);
    }

    /// Waits for the job to show C, and returns its exit status if it has one.
    #[track_caller]
    pub fn finish(&self, job: &str) -> Option<i32> {
        self.wait_for_state(job, "C");
        self.attribute(job, "exit_status").map(|status| status.parse().unwrap())
    }

    #[track_caller]
    pub fn read(&self, file: impl AsRef<Path>) -> String {
        let path = self.work().join(file);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    /// None if the file is not there yet.
    pub fn lines_in(&self, file: &str) -> Vec<String> {
        let text = fs::read_to_string(self.work().join(file)).unwrap_or_default();
        text.lines().map(String::from).collect()
    }

    /// Anyone may read and run the file. Relative paths are in the work directory.
    pub fn write(&self, file: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let (path, draft) = (self.work().join(file), tempfile::NamedTempFile::new().unwrap());
        fs::write(&draft, content).unwrap();
        Outcome::of(Command::new("install").arg(draft.path()).arg(path)).ok();
    }

    /// Replaces the node's `mom_priv/config`.
    pub fn configure_node(&self, node: &str, config: impl AsRef<[u8]>) {
        self.write(self.dir().join(node).join("mom_priv/config"), config);
    }

    /// The accounting log's records, without their times.
    pub fn accounting(&self) -> Vec<String> {
        let log = self
            .admin(&format!("cat {}/server/server_priv/accounting/*", self.dir().display()))
            .ok();
        log.lines().map(|line| line.split_once(';').unwrap().1.into()).collect()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if self.dir().exists() {
            let outcome = self.down();
            if thread::panicking() {
                self.show_logs();
            } else {
                outcome.ok();
            }
        }
    }
}

/// The job's id without the server's name.
pub fn number_of(job: &str) -> &str {
    job.split('.').next().unwrap()
}
