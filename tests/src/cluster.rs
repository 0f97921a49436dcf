//! A `torsion up` cluster that is taken down when it goes out of scope.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, chown, symlink},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tempfile::TempDir;

use crate::{User, torsion, wait_for, wait_until};

pub struct Cluster {
    scratch: TempDir,
    /// Who started it.
    pub admin: User,
    /// Who its commands are run as, unless a test says otherwise.
    pub user: User,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Outcome {
    pub stdout: String,
    pub stderr: String,
    pub status: i32,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command.stdin(Stdio::null()).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            stdout: text(output.stdout),
            stderr: text(output.stderr),
            status: output.status.code().unwrap_or(-1),
        }
    }

    /// The output, less the last line break, of a command that must have gone well.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!((self.status, self.stderr.as_str()), (0, ""), "{self:?}");
        self.stdout.strip_suffix('\n').unwrap_or(&self.stdout).into()
    }

    #[track_caller]
    pub fn fails(self, status: i32, complaint: &str) {
        assert!(
            self.status == status && self.stderr.contains(complaint),
            "wanted {status} and {complaint:?}: {self:?}"
        );
    }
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
    fn stand_ins(&self) -> PathBuf {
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

    /// Waits for the job to show C, and returns its exit status if it has one.
    #[track_caller]
    pub fn finish(&self, job: &str) -> Option<i32> {
        wait_until(&format!("job {job} to end"), || self.state(job) == "C");
        self.attribute(job, "exit_status").map(|status| status.parse().unwrap())
    }

    #[track_caller]
    pub fn read(&self, file: impl AsRef<Path>) -> String {
        let path = self.work().join(file);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    /// Anyone may read and run the file. Relative paths are in the work directory.
    pub fn write(&self, file: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let (path, draft) = (self.work().join(file), tempfile::NamedTempFile::new().unwrap());
        fs::write(&draft, content).unwrap();
        Outcome::of(Command::new("install").arg(draft.path()).arg(path)).ok();
    }

    /// The accounting log's records, without their times.
    pub fn accounting(&self) -> Vec<String> {
        let log = self
            .admin(&format!("cat {}/server/server_priv/accounting/*", self.dir().display()))
            .ok();
        log.lines().map(|line| line.split_once(';').unwrap().1.into()).collect()
    }

    /// `daemon` is `server`, `server2` and so on, or a node's name.
    pub fn pid_of(&self, daemon: &str) -> Pid {
        let lock = if daemon.starts_with("server") {
            "server_priv/server.lock"
        } else {
            "mom_priv/mom.lock"
        };
        let lock = self.dir().join(daemon).join(lock);
        Pid::from_raw(wait_for("a pid", || fs::read_to_string(&lock).ok()?.trim().parse().ok()))
    }

    pub fn kill(&self, daemon: &str) {
        let pid = self.pid_of(daemon);
        kill(pid, Signal::SIGKILL).unwrap();
        wait_until("a daemon to die", || !Self::is_alive(pid));
    }

    /// Starts a daemon again by its documented command, and returns once it has its lock.
    pub fn restart(&self, daemon: &str) {
        self.restart_by("", daemon);
    }

    /// `wrapper` is a command that runs its arguments.
    pub fn restart_by(&self, wrapper: &str, daemon: &str) {
        let (old, home) = (self.pid_of(daemon), self.dir().join(daemon));
        let program = if daemon.starts_with("server") { "pbs_server" } else { "pbs_mom" };
        self.admin(&format!(
            "PATH={}:$PATH; {wrapper} {program} -D -d {home} >/dev/null 2>>{home}/restarts.log &",
            self.stand_ins().display(),
            home = home.display()
        ))
        .ok();
        wait_until("a daemon to start", || self.pid_of(daemon) != old);
    }

    pub fn show_logs(&self) {
        eprintln!(
            "{}",
            self.admin(&format!(
                "cd {}; tail -n 15 */*_logs/* */restarts.log",
                self.dir().display()
            ))
            .stdout
        );
    }

    /// A zombie counts as dead.
    pub fn is_alive(pid: Pid) -> bool {
        fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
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
