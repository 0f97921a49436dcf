//! The C library, through programs that are built against what `torsion up` installs.

use std::process::{Child, Command};

use torsion_tests::{Cluster, Outcome, User, is_root, lacks, torsion, wait_until};

use crate::tasks::{outcome_of, run, submit};

/// Two nodes of two slots, started from a binary with the library beside it.
pub fn cluster_with_library() -> Cluster {
    let cluster = Cluster::unstarted(User::admin());
    let [built, beside] = [torsion(), &cluster.binary()].map(|b| b.with_file_name("libtorque.so"));
    Outcome::of(Command::new("install").arg(built).arg(beside)).ok();
    cluster.start("--nodes 2 --np 2");
    cluster
}

fn cluster_with_program() -> Cluster {
    let cluster = cluster_with_library();
    cluster.write("tm_calls.c", include_str!("c/tm_calls.c"));
    let build = "cc -Wall -Wextra -Werror $(pbs-config --cflags) tm_calls.c $(pbs-config --libs)";
    cluster.sh(&format!("{build} -o tm_calls")).ok();
    cluster
}

/// A process outside any job.
struct Bystander(Child);

impl Bystander {
    fn of(user: &User) -> Self {
        Self(user.command("sleep").arg("1000").spawn().unwrap())
    }

    fn is_alive(&mut self) -> bool {
        self.0.try_wait().unwrap().is_none()
    }
}

impl Drop for Bystander {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn every_tm_function_does_what_the_header_says() {
    let cluster = cluster_with_program();
    let expected = Outcome {
        stdout: "me=1 parent=0 nnodes=4 ntasks=0 taskpoolid=-1\n".into(),
        stderr: "PBS: /nosuch: No such file or directory\n".into(),
        status: 0,
    };
    assert_eq!(run(&cluster, "$PWD/tm_calls"), expected);
    assert_eq!(cluster.sh("./tm_calls init").ok(), "17005");
    // MPICH gives every rank the first node's.
    assert_eq!(run(&cluster, "PBS_JOBCOOKIE=other ./tm_calls init").ok(), "0");
    assert!(cluster.sh("ldd tm_calls").ok().contains("libtorque.so.2 => "));
}

#[test]
fn a_spawn_that_is_never_polled_for_outlasts_moms_that_are_down() {
    let cluster = cluster_with_program();
    let reach = |step: &str| wait_until(step, || cluster.work().join(step).exists());
    let job = submit(&cluster, "nodes=n1:ppn=2+n2:ppn=2", "./tm_calls launch");
    reach("joined");
    ["n1", "n2"].into_iter().for_each(|node| cluster.kill(node));
    cluster.release("gate");
    cluster.restart("n1");
    reach("asked");
    cluster.restart("n2");
    assert_eq!(outcome_of(&cluster, &job).ok(), "");
}

#[test]
fn a_process_that_its_owner_has_adopted_from_outside_ends_with_the_job() {
    let cluster = cluster_with_program();
    let mut process = Bystander::of(&cluster.user);
    let job = cluster.qsub_gated("-l nodes=n1", "gate");
    cluster.wait_at("gate");
    let (socket, pid) = (cluster.dir().join("n1/mom.sock"), process.0.id());
    let adopt = |job: &str| {
        cluster.sh(&format!("PBS_MOMSOCKET={} ./tm_calls adopt {job} {pid}", socket.display())).ok()
    };
    assert_eq!([adopt("99"), adopt("0")], ["17006", "0"]);
    assert!(process.is_alive());
    cluster.release("gate");
    cluster.finish(&job);
    wait_until("the adopted process to end", || !process.is_alive());
}

#[test]
fn a_job_cannot_adopt_another_users_process() {
    if lacks("root", is_root()) {
        return;
    }
    let cluster = cluster_with_program();
    let mut bobs = Bystander::of(&User::bob());
    let job = submit(&cluster, "nodes=1", &format!("./tm_calls adopt $PBS_JOBID {}", bobs.0.id()));
    assert_eq!(outcome_of(&cluster, &job).ok(), "17008");
    assert!(bobs.is_alive());
}

#[test]
fn pbs_config_says_what_a_lone_binary_lacks() {
    let cluster = Cluster::up(1, 1);
    let directory = cluster.dir().display().to_string();
    assert_eq!(cluster.sh("pbs-config --prefix").ok(), directory);
    assert_eq!(cluster.sh("pbs-config --cflags").ok(), format!("-I{directory}/include"));
    assert_eq!(cluster.sh("pbs-config --version").ok(), "6.1.3");
    cluster.sh("pbs-config --libs").fails(1, "lib has no libtorque.so; `cargo build --release`");
}
