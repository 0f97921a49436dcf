//! A job gets what it asked for and no more.

use std::{fs, path::Path};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use torsion_proto::host;
use torsion_tests::{Cluster, User, is_installed, is_root, lacks, number_of, wait_until};

/// Holds this many megabytes for a moment, or until its input ends.
const FILL: &str = "fill() { dd if=/dev/zero bs=${1}M count=1 iflag=fullblock 2>/dev/null | ${2:-cat} >/dev/null; }";

fn lacks_controller(name: &str) -> bool {
    let is_there = Path::new("/sys/fs/cgroup").join(name).join("tasks").exists();
    lacks(&format!("root and the {name} controller of cgroups version 1"), is_root() && is_there)
}

#[track_caller]
fn assert_killed(cluster: &Cluster, job: &str, status: i32, why: &str) {
    assert_eq!(cluster.finish(job), Some(status));
    let stderr = cluster.read(format!("STDIN.e{}", number_of(job)));
    let comment = cluster.attribute(job, "comment").unwrap();
    assert!(stderr.contains(why) && comment.contains(why), "{stderr}; {comment}");
}

fn megabytes_used(cluster: &Cluster, job: &str) -> u64 {
    let used = cluster.attribute(job, "resources_used.mem").unwrap();
    used.strip_suffix("kb").unwrap().parse::<u64>().unwrap() >> 10
}

#[test]
fn a_job_over_its_memory_is_ended_and_its_neighbour_and_successor_are_not() {
    if lacks_controller("memory") {
        return;
    }
    let cluster = Cluster::up(2, 2);
    let neighbour = cluster.qsub_gated("-l mem=50mb", "gate");
    let cgroups = fs::read_to_string(format!("/proc/{}/cgroup", cluster.wait_at("gate"))).unwrap();
    let own = cgroups.lines().find_map(|line| line.split_once(":memory:")).unwrap().1;
    let with_swap =
        fs::read_to_string(format!("/sys/fs/cgroup/memory{own}/memory.memsw.limit_in_bytes"));
    assert_eq!(with_swap.unwrap().trim(), (50 << 20).to_string());

    for (limits, why) in [
        ("mem=100mb,vmem=100mb", "killed: mem exceeded limit 100mb"),
        ("pmem=60mb", "pmem exceeded limit 60mb"),
        ("vmem=70mb", "vmem exceeded limit 70mb"),
    ] {
        let job = cluster.qsub(&format!("-l {limits}"), &format!("{FILL}; fill 500; sleep 600"));
        assert_killed(&cluster, &job, -10, why);
    }
    let on_sister = format!("pbsdsh -n 1 sh -c '{FILL}; fill 500'");
    let job = cluster.qsub("-l nodes=2,mem=100mb", &on_sister);
    assert_killed(&cluster, &job, -10, "mem exceeded limit 50mb on node n");

    assert_eq!(cluster.finish(&cluster.qsub("", &format!("{FILL}; fill 150"))), Some(0));
    cluster.release("gate");
    assert_eq!(cluster.finish(&neighbour), Some(3));
}

#[test]
fn peak_memory_is_of_all_processes_without_the_file_cache_or_the_last_job() {
    if lacks_controller("memory") {
        return;
    }
    let cluster = Cluster::up(1, 1);
    let hold = "hold() { head -c1 >$TMPDIR/$$.$(mktemp -u XXXXXX); until [ $(ls $TMPDIR | wc -l) = 2 ] && [ $(cat $TMPDIR/* | wc -c) = 2 ]; do sleep 0.01; done; }";
    let both = cluster.qsub("", &format!("{FILL}; {hold}; fill 60 hold & fill 60 hold; wait"));
    let writer = cluster.qsub("", "head -c 80M /dev/zero >$PBS_O_WORKDIR/large");
    let small = cluster.qsub("", "true");
    cluster.finish(&small);
    let used = [both, writer, small].map(|job| megabytes_used(&cluster, &job));
    assert!((115..150).contains(&used[0]) && used[1] < 30 && used[2] < 30, "{used:?}");
}

#[test]
fn at_the_nodes_ceiling_the_job_that_named_no_memory_is_the_one_to_go() {
    if lacks_controller("memory") {
        return;
    }
    let cluster = Cluster::up(1, 2);
    let total: u64 =
        cluster.admin("awk '/MemTotal/ { print $2 }' /proc/meminfo").ok().parse().unwrap();
    cluster.configure_node("n1", format!("$reserved_memory {}kb\n", total - (200 << 10)));
    let hold = "hold() { head -c1; echo $$ >$PBS_O_WORKDIR/full.began; sleep 600; }";
    let unnamed = cluster.qsub("", &format!("{FILL}; {hold}; fill 80 hold"));
    cluster.wait_at("full");
    let granted = cluster.qsub("-l mem=180mb", &format!("{FILL}; fill 150"));
    assert_eq!(cluster.finish(&granted), Some(0));
    assert_killed(&cluster, &unnamed, -10, "the node ran out of memory");
}

#[test]
fn without_root_memory_is_sampled_and_the_node_says_what_it_cannot_do() {
    if lacks("root", is_root()) {
        return;
    }
    let cluster = Cluster::up_as(User::ann(), 1, 1);
    let job = cluster.qsub("-l mem=30mb", &format!("{FILL}; fill 80 'sleep 600'"));
    assert_killed(&cluster, &job, -10, "mem exceeded limit 30mb");
    let log = cluster.read(cluster.dir().join("n1/mom_logs/mom.log"));
    assert_eq!(log.matches("checked only by sampling").count(), 1, "{log}");
}

#[test]
fn cpu_time_is_limited_for_the_job_and_for_each_process() {
    let cluster = Cluster::up(2, 1);
    for node in ["n1", "n2"] {
        cluster.configure_node(node, "$cputmult 5\n");
    }
    let spin = "sh -c 'while :; do :; done'";
    assert_killed(&cluster, &cluster.qsub("-l pcput=1", spin), -12, "killed: pcput ");
    let job = cluster.qsub("-l nodes=2,cput=1", &format!("pbsdsh -n 1 {spin}"));
    assert_killed(&cluster, &job, -12, "killed: cput ");
}

#[test]
fn limits_on_each_process_are_set_unless_the_node_ignores_them() {
    let cluster = Cluster::up(1, 1);
    let limits = |options: &str| {
        let job = cluster.qsub(
            &format!("-o out -l {options}"),
            "#!/bin/bash\necho $(ulimit -Hv) $(ulimit -Hf) $(nice)",
        );
        assert_eq!(cluster.finish(&job), Some(0));
        cluster.read("out")
    };
    assert_eq!(limits("pvmem=1gb,file=1mb,nice=19"), "1048576 1024 19\n");
    let usual = limits("nice=0");
    assert_eq!(limits("nice=-5"), usual);
    let job = cluster.qsub("-l file=1mb", "head -c 2M /dev/zero >$TMPDIR/large");
    assert_killed(&cluster, &job, 153, "reached its file limit of 1mb");

    cluster.configure_node(
        "n1",
        "$ignvmem true\n$ignmem true\n$ignwalltime true\n$wallmult 1000000\n",
    );
    assert_eq!(limits("pvmem=1kb,mem=1kb,walltime=1"), usual);
}

#[test]
fn the_number_of_processes_is_limited() {
    if lacks_controller("pids") {
        return;
    }
    let cluster = Cluster::up(1, 1);
    cluster.configure_node("n1", "$job_max_processes 20\n");
    let job = cluster.qsub("", "#!/bin/sh\nfor each in $(seq 50); do sleep 600 & done");
    assert_killed(&cluster, &job, 2, "reached its limit of 20 processes");
    let job = cluster.qsub("-e next", "true");
    assert_eq!((cluster.finish(&job), cluster.read("next").as_str()), (Some(0), ""));
}

#[test]
fn jobs_are_bound_to_cores_of_their_own() {
    if lacks_controller("cpuset")
        || lacks("two cores", std::thread::available_parallelism().unwrap().get() > 1)
    {
        return;
    }
    let cluster = Cluster::up(1, 2);
    let allowed = |pid: Pid| {
        cluster.admin(&format!("awk '/Cpus_allowed_list/ {{ print $2 }}' /proc/{pid}/status")).ok()
    };
    let run = |gates: [&str; 2]| {
        let jobs = gates.map(|gate| cluster.qsub_gated("", gate));
        let cpus = gates.map(|gate| allowed(cluster.wait_at(gate)));
        gates.iter().for_each(|gate| cluster.release(gate));
        jobs.iter().for_each(|job| assert_eq!(cluster.finish(job), Some(3)));
        cpus
    };
    let all = allowed(cluster.pid_of("n1"));
    cluster.configure_node("n1", "$bind_cores true\n");
    let [first, second] = run(["a", "b"]);
    assert!(first != second && first != all && second != all, "{first} {second}");
    cluster.configure_node("n1", "");
    assert_eq!(run(["c", "d"]), [all.clone(), all]);
}

#[test]
fn each_task_is_told_the_gpus_of_its_own_node() {
    let cluster = Cluster::up(2, 2);
    cluster.qmgr("set node n1 gpus = 2");
    cluster.qmgr("set node n2 gpus = 2");
    cluster.qsub_gated("-l nodes=n1:gpus=1", "gate");
    cluster.wait_at("gate");
    let show = "sh -c 'echo \"[${CUDA_VISIBLE_DEVICES-unset}]\"'";
    let options = "-o out -v CUDA_VISIBLE_DEVICES=7 -l nodes=";
    cluster.finish(&cluster.qsub(
        &format!("{options}n1:gpus=1+n2:gpus=1"),
        &format!("pbsdsh -s {show}; cat $PBS_GPUFILE"),
    ));
    assert_eq!(cluster.read("out"), "[1]\n[0]\nn1-gpu1\nn2-gpu0\n");
    cluster.finish(&cluster.qsub(&format!("{options}n2"), show));
    assert_eq!(cluster.read("out"), "[]\n");
}

#[test]
fn other_jobs_gpus_are_closed_off_under_either_version_of_cgroups() {
    if lacks_controller("devices") {
        return;
    }
    // Without the controller of version 1, the node falls back on a BPF program.
    let hidden = "unshare -m sh -c 'umount /sys/fs/cgroup/devices && exec \"$0\" \"$@\"'";
    for wrapper in ["", hidden] {
        let cluster = Cluster::up(1, 2);
        // Stand-ins: the numbers of /dev/zero and /dev/full.
        cluster.admin("mknod -m 666 gpu0 c 1 5; mknod -m 666 gpu1 c 1 7").ok();
        cluster.configure_node(
            "n1",
            format!("$gpu_devices {0}/gpu0 {0}/gpu1\n", cluster.work().display()),
        );
        cluster.kill("n1");
        cluster.restart_by(wrapper, "n1");
        cluster.qmgr("set node n1 gpus = 2");
        let look = |gpus: &str| {
            let script = "echo $CUDA_VISIBLE_DEVICES: $(for it in zero full null; do head -c0 /dev/$it 2>&- && echo $it; done)";
            cluster.finish(&cluster.qsub(&format!("-o out -l nodes=1{gpus}"), script));
            cluster.read("out")
        };
        assert_eq!(look(":gpus=1"), "0: zero null\n");
        assert_eq!(look(":gpus=2"), "0,1: zero full null\n");
        assert_eq!(look(""), ": null\n");
        cluster.qsub_gated("-l nodes=1:gpus=1", "gate");
        cluster.wait_at("gate");
        assert_eq!(look(":gpus=1"), "0: full null\n");
    }
}

#[test]
fn gpus_are_found_through_nvml() {
    if lacks("a C compiler", is_installed("cc")) {
        return;
    }
    let cluster = Cluster::up(1, 1);
    cluster.write("nvml.c", include_str!("c/nvml.c"));
    cluster.admin("cc -shared -fPIC -o libnvidia-ml.so.1 nvml.c").ok();
    cluster.kill("n1");
    cluster.restart_by(&format!("env LD_LIBRARY_PATH={}", cluster.work().display()), "n1");
    let status = "gpu[1]=gpu_id=GPU-1;gpu_product_name=Stand-in;gpu_memory_total=2048 MB";
    wait_until("the GPUs to be listed", || cluster.admin("pbsnodes n1").ok().contains(status));
}

#[test]
fn shared_memory_is_removed_when_its_owners_last_job_ends_or_loses_its_shepherd() {
    if lacks("root and ipcmk", is_root() && is_installed("ipcmk")) {
        return;
    }
    // An owner with no process anywhere else, which other tests' users cannot promise.
    let mut cluster = Cluster::up(1, 2);
    let name = format!("shm{}", std::process::id());
    cluster.admin(&format!("useradd --no-create-home --home-dir / --shell /bin/sh {name}")).ok();
    cluster.user = User::from(nix::unistd::User::from_name(&name).unwrap().unwrap());
    let leave = format!("mkdir /dev/shm/{name}; touch /dev/shm/{name}/it; ipcmk -M 1M -S 1 -Q");
    let count = || cluster.admin(&format!("(ls /dev/shm; ipcs) | grep -c -w {name}")).stdout;
    let mut left = Vec::new();

    let gated = "until [ -e $PBS_O_WORKDIR/first ]; do sleep 0.05; done";
    let first = cluster.qsub("", &format!("{leave}; {gated}"));
    wait_until("the objects to be made", || count() == "4\n");
    let made = host::now();
    wait_until("them to be older than any new job", || host::now() > made + 1);
    let second = cluster.qsub_gated("", "second");
    cluster.wait_at("second");
    for (gate, job) in [("first", first), ("second", second)] {
        cluster.release(gate);
        cluster.finish(&job);
        left.push(count());
    }

    let tell = "awk '{print $4}' /proc/$PPID/stat >$PBS_O_WORKDIR/shepherd.began";
    let job = cluster.qsub("-S /bin/bash", &format!("#!/bin/sh\n{leave}; {tell}; sleep 600"));
    kill(cluster.wait_at("shepherd"), Signal::SIGKILL).unwrap();
    cluster.finish(&job);
    left.push(count());
    cluster.admin(&format!("userdel {name}"));
    assert_eq!(left, ["4\n", "0\n", "0\n"]);
}

/// As it would be by a hung file system, or by its owner's SIGSTOP.
#[test]
fn a_job_that_is_held_up_before_its_program_runs_still_meets_its_walltime() {
    let unified = Path::new("/sys/fs/cgroup/unified").exists();
    if lacks_controller("memory") || lacks("the hybrid layout of cgroups", unified) {
        return;
    }
    let cluster = Cluster::up(1, 1);
    cluster.finish(&cluster.qsub("-o cgroups", "cat /proc/self/cgroup"));
    let cgroups = cluster.read("cgroups");
    let used = cgroups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap();
    let used = Path::new("/sys/fs/cgroup/unified").join(used);
    // The next job gets that job's shepherd, or the spare one.
    let shepherds = cluster.dir().join("n1/mom_priv/shepherds");
    wait_until("both shepherds' cgroups to freeze", || {
        let files = fs::read_dir(&shepherds).unwrap().map(|file| file.unwrap().file_name());
        let ids = files.filter_map(|name| Some(name.to_str()?.strip_suffix(".run")?.to_owned()));
        let freezers = ids.map(|id| used.with_file_name(format!("torsion.{id}/cgroup.freeze")));
        freezers.filter(|freezer| fs::write(freezer, "1").is_ok()).count() >= 2
    });
    let job = cluster.qsub("-l walltime=1 -K 0", "touch $PBS_O_WORKDIR/ran");
    assert_eq!(cluster.finish(&job), Some(-11));
}

#[test]
fn a_small_job_is_not_charged_its_shepherds_memory_nor_passes_on_its_oom_score() {
    if lacks_controller("memory") {
        return;
    }
    let cluster = Cluster::up(1, 1);
    cluster.configure_node("n1", "$source_login_batch false\n");
    let scores = "#!/bin/sh\nread own </proc/$$/oom_score_adj; read its </proc/$PPID/oom_score_adj\n\
                  echo $own $its; exit\n";
    // The shepherd holds it more than once.
    cluster.write("large.sh", scores.to_owned() + &"# padding\n".repeat(400_000));
    let job = cluster.sh("qsub -o out large.sh").ok();
    assert_eq!(cluster.finish(&job), Some(0));
    let ours = fs::read_to_string("/proc/self/oom_score_adj").unwrap();
    assert_eq!(cluster.read("out"), format!("1000 {ours}"));
    let used = cluster.attribute(&job, "resources_used.mem").unwrap();
    assert!(used.trim_end_matches("kb").parse::<u32>().unwrap() < 4000, "{used}");
}

#[test]
fn a_comma_in_one_resource_does_not_raise_another() {
    let cluster = Cluster::up(1, 1);
    cluster.qmgr("set queue batch resources_max.file = 1mb");
    let options = "-o out -l \"file=1mb,other='x,file=1tb'\"";
    cluster.finish(&cluster.qsub(options, "#!/bin/bash\nulimit -Hf"));
    assert_eq!(cluster.read("out"), "1024\n");
}

#[test]
fn a_job_with_too_little_memory_to_start_still_gets_the_output_that_says_so() {
    if lacks_controller("memory") {
        return;
    }
    let cluster = Cluster::up(1, 1);
    let work = cluster.work().display().to_string();
    cluster.write("rcp", "#!/bin/sh\ncp \"$1\" \"${2#far:}\"");
    cluster.configure_node("n1", format!("$rcpcmd {work}/rcp\n"));
    let job = cluster.qsub(&format!("-l mem=8 -e far:{work}/STDIN.e0"), "true");
    assert_killed(&cluster, &job, -10, "mem exceeded limit");
}

#[test]
fn a_suspended_job_stays_so_when_its_lease_runs_out_and_is_renewed() {
    let cluster = Cluster::up(1, 2);
    cluster.qmgr("set server node_timeout = 2");
    let [suspended, witness] = ["a", "b"]
        .map(|gate| cluster.qsub_gated(&format!("-o {gate}.out -W on_node_failure=requeue"), gate));
    let [_, pid] = ["a", "b"].map(|gate| cluster.wait_at(gate));
    cluster.admin(&format!("qsig -s suspend {suspended}")).ok();
    cluster.wait_for_state(&suspended, "S");
    cluster.release("a");
    cluster.kill("server");
    wait_until("the lease to run out", || {
        let read = |file| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
        read("stat").contains(") T ")
            || read("wchan").contains("freezer")
            || read("wchan") == "get_signal"
    });
    cluster.restart("server");
    cluster.release("b");
    assert_eq!(cluster.finish(&witness), Some(3));
    assert_eq!([cluster.state(&suspended), cluster.read("a.out")], ["S", "before\n"]);
    cluster.admin(&format!("qsig -s resume {suspended}")).ok();
    assert_eq!(cluster.finish(&suspended), Some(3));
}
