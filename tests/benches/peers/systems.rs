//! How each system is started, and which of its commands do the work.

use std::{
    fs::{self, File},
    os::unix::fs::{PermissionsExt, chown},
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    thread,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use rustix::{
    fs::{IFlags, ioctl_getflags, ioctl_setflags},
    thread::{Gid, Uid, set_thread_gid, set_thread_uid},
};
use torsion_tests::{Cluster, Outcome, User, wait_for, wait_until};

const MAUI_PREEMPTION: &str = "PREEMPTPOLICY SUSPEND\nCLASSWEIGHT 1\n\
    CLASSCFG[urgent] JOBFLAGS=PREEMPTOR PRIORITY=1000\nCLASSCFG[batch] JOBFLAGS=PREEMPTEE\n";
const SLURM_PREEMPTION: &str = "PreemptType=preempt/partition_prio\nPreemptMode=SUSPEND,GANG\n\
    PartitionName=DEFAULT OverSubscribe=FORCE:1\n\
    PartitionName=urgent Nodes=ALL PriorityTier=2 State=UP\n";

#[derive(Debug, Clone, Copy)]
pub struct Size {
    pub nodes: u32,
    /// On each.
    pub slots: u32,
    /// Jobs in the queue `urgent` suspend those in `batch`.
    pub preempts: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum System {
    Torsion,
    Slurm,
    /// `true` stands in for a submit command, and the clients run the scripts themselves.
    None,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shell {
    Direct,
    Login,
}

pub struct Running {
    system: System,
    size: Size,
    shell: Shell,
    /// For the other systems, only its directories are used.
    cluster: Arc<Cluster>,
    /// Slurm's, the controller last.
    daemons: Vec<Child>,
    outputs: AtomicU64,
}

impl System {
    /// Its files last as long as `leftovers`: for minutes after many files are deleted, ext4 can
    /// be slow to make new ones, and the next system would pay for that.
    pub fn start(self, size: Size, shell: Shell, leftovers: &mut Vec<Arc<Cluster>>) -> Running {
        let cluster = Arc::new(Cluster::unstarted(User::admin()));
        move_to_fresh_inodes(&cluster);
        leftovers.push(cluster.clone());
        let mut running = Running {
            system: self,
            size,
            shell,
            cluster,
            daemons: Vec::new(),
            outputs: AtomicU64::new(0),
        };
        let (cluster, progress) = (&running.cluster, running.progress_file());
        cluster.write("job.sh", format!("#!/bin/sh\nprintf x >>{}\n", progress.display()));
        cluster.write("listing", format!("{:79}\n", "job").repeat(20_000));
        cluster.write(&progress, "");
        chown(progress, Some(cluster.user.uid), None).unwrap();
        match self {
            Self::Torsion => {
                let policy = if size.preempts { "--sched-config maui.cfg" } else { "" };
                cluster.write("maui.cfg", MAUI_PREEMPTION);
                cluster.start(&format!("--nodes {} --np {} {policy}", size.nodes, size.slots));
                cluster.qmgr("create queue urgent enabled=true, started=true");
                let config = format!("$source_login_batch {}\n", shell == Shell::Login);
                fs::write(cluster.dir().join("n1/mom_priv/config"), config).unwrap();
            }
            Self::Slurm => running.start_slurm(),
            Self::None => {}
        }
        // So that no system pays for writing out what the last one left.
        nix::unistd::sync();
        running
    }
}

/// ext4 keeps a directory's files near its parent's, and so among whatever was last deleted in
/// `/tmp`. Below a "top" directory, each new one gets a part of the disk that is little used.
fn move_to_fresh_inodes(cluster: &Cluster) {
    let top = File::open(cluster.work().parent().unwrap()).unwrap();
    let _ = ioctl_getflags(&top).and_then(|flags| ioctl_setflags(&top, flags | IFlags::TOPDIR));
    fs::remove_dir(cluster.work()).unwrap();
    fs::create_dir(cluster.work()).unwrap();
    // Not sticky, which would keep the benchmark from opening the user's files.
    fs::set_permissions(cluster.work(), fs::Permissions::from_mode(0o777)).unwrap();
}

impl Running {
    pub fn progress_file(&self) -> PathBuf {
        self.cluster.work().join("progress")
    }

    /// Runs `work` on threads that have become the ordinary user, whose children then need no
    /// fork of their own to change user.
    pub fn as_clients(&self, clients: u64, work: impl Fn() + Sync) {
        thread::scope(|scope| {
            for _ in 0..clients {
                scope.spawn(|| {
                    set_thread_gid(Gid::from_raw(self.cluster.user.gid)).unwrap();
                    set_thread_uid(Uid::from_raw(self.cluster.user.uid)).unwrap();
                    work();
                });
            }
        });
    }

    pub fn submit(&self) {
        self.submit_with(["", ""]);
        if self.system == System::None {
            self.run_script();
        }
    }

    pub fn submit_held(&self) {
        self.submit_with(["-h", "--hold"]);
    }

    pub fn submit_array(&self, tasks: u64) {
        match self.system {
            System::None => self.as_clients(4, || (0..tasks / 4).for_each(|_| self.run_script())),
            _ => self.as_clients(1, || {
                self.submit_with([&format!("-t 1-{tasks}"), &format!("--array=1-{tasks}")])
            }),
        }
    }

    /// A shell command that runs `true` once on each slot of its job.
    pub fn launch_everywhere(&self) -> String {
        match self.system {
            System::Torsion => "pbsdsh true".into(),
            System::Slurm => "srun true".into(),
            System::None => "/bin/true & ".repeat(self.slot_count() as usize) + "wait",
        }
    }

    /// A shell command that runs `job.sh`'s one line `tasks` times, one to a slot at a time.
    pub fn farm(&self, tasks: u64) -> String {
        let task = format!("printf x >>{}\n", self.progress_file().display());
        self.cluster.write("tasks", task.repeat(tasks as usize));
        let each = format!("xargs -a tasks -d '\\n' -n 1 -P {}", self.slot_count());
        match self.system {
            System::Torsion => "pbsdsh --tasks tasks".into(),
            System::Slurm => format!("{each} srun -N 1 -n 1 --exact sh -c"),
            System::None => format!("{each} sh -c"),
        }
    }

    /// Runs a command several times in one job that has the whole cluster, and returns how many
    /// seconds each time took.
    pub fn time_in_job(&self, command: &str, times: u32) -> Vec<f64> {
        let script = format!(
            "#!/bin/bash\ncd {}\nfor _ in $(seq {times}); do\n\
             began=$EPOCHREALTIME; {command} || break; echo $began $EPOCHREALTIME\n\
             done >timing; mv timing timed\n",
            self.cluster.work().display()
        );
        self.cluster.write("timed.sh", script);
        let Size { nodes, slots, .. } = self.size;
        let line = match self.system {
            System::Torsion => format!("qsub -l nodes={nodes}:ppn={slots} timed.sh"),
            System::Slurm => format!("sbatch -N {nodes} --ntasks-per-node {slots} timed.sh"),
            System::None => "bash timed.sh".into(),
        };
        self.as_clients(1, || self.succeed(&line));
        let (timed, began) = (self.cluster.work().join("timed"), Instant::now());
        while !timed.exists() {
            assert!(began.elapsed() < Duration::from_secs(900), "{command} never ended");
            thread::sleep(Duration::from_millis(50));
        }
        let moments = self.cluster.read(&timed);
        fs::remove_file(timed).unwrap();
        let moments = moments.split_whitespace().map(|moment| moment.parse().unwrap());
        let moments: Vec<f64> = moments.collect();
        assert_eq!(moments.len(), 2 * times as usize, "{command} failed");
        moments.chunks(2).map(|pair| pair[1] - pair[0]).collect()
    }

    /// Runs these lines with bash in the work directory. Returns when the command was started, in
    /// seconds since the epoch.
    pub fn submit_to(&self, queue: &str, lines: &str) -> f64 {
        self.cluster.write(
            "lines.sh",
            format!("#!/bin/bash\ncd {}\n{lines}\n", self.cluster.work().display()),
        );
        let submit = if self.system == System::Torsion { "qsub -j oe -q" } else { "sbatch -p" };
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
        self.as_clients(1, || self.succeed(&format!("{submit} {queue} lines.sh")));
        now
    }

    /// Waits for a line of a file to which jobs add `$EPOCHREALTIME`.
    pub fn moment(&self, file: &str, line: usize) -> f64 {
        let path = self.cluster.work().join(file);
        wait_for(file, || fs::read_to_string(&path).ok()?.lines().nth(line)?.parse().ok())
    }

    pub fn delete_all(&self) {
        self.succeed(if self.system == System::Torsion { "qdel all" } else { "scancel -p batch" });
    }

    fn slot_count(&self) -> u32 {
        self.size.nodes * self.size.slots
    }

    /// Returns how many lines were listed.
    pub fn list(&self, jobs: u64) -> u64 {
        let line = match self.system {
            System::Torsion => "qstat".into(),
            System::Slurm => "squeue".into(),
            System::None => format!("head -n {jobs} listing"),
        };
        let listing = self.command(&line).output().unwrap().stdout;
        listing.iter().filter(|&&byte| byte == b'\n').count() as u64
    }

    /// Resident, in KB.
    pub fn server_memory(&self) -> Option<f64> {
        let pid = match self.system {
            System::Torsion => self.cluster.pid_of("server").as_raw() as u32,
            _ => self.daemons.last()?.id(),
        };
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        status
            .lines()
            .find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse().ok())
    }

    fn submit_with(&self, [for_qsub, for_sbatch]: [&str; 2]) {
        let line = match self.system {
            // Slurm joins the two streams by default.
            System::Torsion => format!("qsub -j oe {for_qsub} job.sh"),
            System::Slurm => format!("sbatch {for_sbatch} job.sh"),
            System::None => "true".into(),
        };
        self.succeed(&line);
    }

    fn succeed(&self, line: &str) {
        assert!(self.command(line).stdout(Stdio::null()).status().unwrap().success(), "{line}");
    }

    fn run_script(&self) {
        let output = self
            .cluster
            .work()
            .join(format!("out.{}", self.outputs.fetch_add(1, Ordering::Relaxed)));
        let line = if self.shell == Shell::Login { "sh -lc ./job.sh" } else { "sh job.sh" };
        assert!(
            self.command(line).stdout(File::create(output).unwrap()).status().unwrap().success()
        );
    }

    fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let bin = if self.system == System::Torsion {
            self.cluster.dir().join("bin")
        } else {
            "/usr/bin".into()
        };
        let mut command = Command::new(bin.join(words.next().unwrap()));
        command
            .args(words)
            .current_dir(self.cluster.work())
            .env_clear()
            .envs(self.cluster.user.environment());
        command
            .env("PBS_SERVER_HOME", self.cluster.dir().join("server"))
            .env("SLURM_CONF", self.slurm_conf());
        command
    }

    fn slurm_conf(&self) -> PathBuf {
        self.cluster.binary().with_file_name("slurm.conf")
    }

    fn start_slurm(&mut self) {
        let conf = self.slurm_conf();
        let directory = conf.parent().unwrap().display().to_string();
        let text = include_str!("slurm.conf")
            .replace("@DIR@", &directory)
            .replace("@PREEMPTION@", if self.size.preempts { SLURM_PREEMPTION } else { "" })
            .replace("@SLOTS@", &self.size.slots.to_string())
            .replace("@NODES@", &self.size.nodes.to_string())
            .replace("@LAST_PORT@", &(17000 + self.size.nodes).to_string());
        fs::write(&conf, text).unwrap();
        let shell = |line: &str| {
            let mut command = Command::new("sh");
            command
                .args(["-c", line])
                .current_dir(&directory)
                .env("SLURM_CONF", &conf)
                .stderr(Stdio::null());
            command
        };
        Outcome::of(&mut shell(
            "mkdir state spool && umask 077 && head -c 1024 /dev/urandom >munge.key",
        ))
        .ok();
        let munged = "exec munged --foreground --force --key-file $PWD/munge.key --socket $PWD/munge.sock \
                      --pid-file $PWD/munge.pid --seed-file $PWD/munge.seed";
        self.daemons.push(shell(munged).spawn().unwrap());
        wait_until("munged", || conf.with_file_name("munge.sock").exists());
        let controller = shell("exec slurmctld -D").stdout(Stdio::null()).spawn().unwrap();
        wait_until("slurmctld", || Outcome::of(&mut shell("scontrol ping")).stdout.contains("UP"));
        let slurmd =
            |node| shell(&format!("exec slurmd -D -N n{node}")).stdout(Stdio::null()).spawn();
        self.daemons.extend((1..=self.size.nodes).map(|node| slurmd(node).unwrap()));
        self.daemons.push(controller);
        wait_until("slurmd", || Outcome::of(&mut shell("sinfo -h -o %T")).stdout == "idle\n");
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.system == System::Torsion {
            self.cluster.down();
        }
        if self.system == System::Slurm && !thread::panicking() {
            // A step that loses its daemons lingers, and would disturb the next measurement.
            let busy = || self.command("squeue -h -t running,completing").output().unwrap().stdout;
            wait_until("Slurm's jobs to end", || busy().is_empty());
        }
        for daemon in self.daemons.iter_mut().rev() {
            kill(Pid::from_raw(daemon.id() as i32), Signal::SIGTERM).unwrap();
            daemon.wait().unwrap();
        }
    }
}
