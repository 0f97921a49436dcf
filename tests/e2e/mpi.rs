//! Real MPI launchers, with no flags and no ssh.

use std::{path::Path, process::Command};

use torsion_tests::{Cluster, Outcome, is_installed, lacks};

use crate::{
    tasks::{outcome_of, pids_in, run, submit},
    tm::cluster_with_library,
};

const FILLED: &str = "sum 10 on nodes 0 0 1 1";
/// Hydra looks up the nodes' names, and a test should send nothing off the machine.
const NO_DNS: &str = "RES_OPTIONS=attempts:0";

/// With `./a.out` built by this one of Debian's MPIs.
fn cluster_with_program(mpi: &str) -> Option<Cluster> {
    let compiler = format!("mpicc.{mpi}");
    if lacks(&compiler, is_installed(&compiler)) {
        return None;
    }
    let cluster = cluster_with_library();
    cluster.write("ring.c", include_str!("c/ring.c"));
    cluster.sh(&format!("{compiler} ring.c")).ok();
    Some(cluster)
}

#[test]
fn open_mpi_fills_the_allocation_under_a_bare_mpirun() {
    let Some(cluster) = cluster_with_program("openmpi") else { return };
    let one_each = submit(&cluster, "nodes=2", "mpirun.openmpi ./a.out");
    for (mut outcome, expected) in [
        (outcome_of(&cluster, &one_each), "sum 3 on nodes 0 1"),
        (run(&cluster, "mpirun.openmpi ./a.out"), FILLED),
    ] {
        // A harmless race between mpirun and its child, whatever that runs.
        let errors = outcome.stderr.lines().filter(|line| !line.contains("Warning: setpgid"));
        outcome.stderr = errors.collect();
        assert_eq!(outcome.ok(), expected);
    }
}

#[test]
fn open_mpis_ranks_are_accounted_and_end_with_the_job() {
    let Some(cluster) = cluster_with_program("openmpi") else { return };
    // Stopped, mpirun cannot be the one to end them.
    let script = "mpirun.openmpi ./a.out ranks & echo $! >mpirun; wait";
    let job = submit(&cluster, "nodes=2", script);
    let ranks = pids_in(&cluster, "ranks", 2);
    cluster.sh(&format!("kill -STOP $(cat mpirun); qdel {job}")).ok();
    assert_eq!(cluster.finish(&job), Some(271));
    assert!(!ranks.into_iter().any(Cluster::is_alive));
    let cput = cluster.attribute(&job, "resources_used.cput").unwrap();
    assert!(cput.as_str() >= "00:00:02", "{cput}");
}

#[test]
fn a_job_that_takes_another_jobs_variables_along_has_its_own_host_file() {
    let cluster = Cluster::up(2, 2);
    let show = "echo $OMPI_MCA_orte_default_hostfile";
    let inner =
        run(&cluster, &format!("echo '{show}' | qsub -V -o $PWD/STDIN.o1 -e $PWD/STDIN.e1")).ok();
    assert!(outcome_of(&cluster, &inner).ok().ends_with(&format!("/aux/{inner}")));
    let chosen = cluster.qsub("-v OMPI_MCA_orte_default_hostfile=mine", show);
    assert_eq!(outcome_of(&cluster, &chosen).ok(), "mine");
}

#[test]
fn mpich_fills_the_allocation_under_a_bare_mpirun() {
    let Some(cluster) = cluster_with_program("mpich") else { return };
    assert_eq!(run(&cluster, &format!("{NO_DNS} mpirun.mpich ./a.out")).ok(), FILLED);
}

#[test]
fn hydra_built_with_pbs_launches_through_the_library() {
    let hydra = Path::new(env!("CARGO_TARGET_TMPDIR")).join("hydra/bin");
    if lacks("the hydra that tests/run builds", hydra.join("mpiexec.hydra").exists()) {
        return;
    }
    let Some(cluster) = cluster_with_program("mpich") else { return };
    Outcome::of(Command::new("cp").arg("-r").arg(hydra).arg(cluster.work())).ok();
    // Only the library is left to launch with.
    std::fs::remove_file(cluster.dir().join("bin/pbs_tmrsh")).unwrap();
    // Its proxies get only the variables that the job started with.
    let options = "-d . -l nodes=2:ppn=2 -v LD_LIBRARY_PATH=$(pbs-config --prefix)/lib";
    let job = cluster.qsub(options, &format!("{NO_DNS} $PWD/bin/mpiexec.hydra ./a.out"));
    assert_eq!(outcome_of(&cluster, &job).ok(), FILLED);
}
