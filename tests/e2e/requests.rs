//! What `-l` can ask for, and what is refused.

use torsion_tests::Cluster;

#[test]
fn a_request_that_can_never_run_is_refused_with_the_reason_and_leaves_no_job() {
    let cluster = Cluster::up(2, 8);
    for (options, status, reason) in [
        ("-l nodes=3", 190, "needs 3 nodes with 1 core each, found 2"),
        ("-l nodes=1:ppn=9", 190, "needs 1 node with 9 cores, found 0"),
        ("-l nodes=2:ppn=8+1:ppn=1", 190, "3 different nodes"),
        ("-l nodes=1:nosuch", 190, "property nosuch"),
        ("-l nodes=1:gpus=1", 190, "1 GPU"),
        ("-l procs=17", 190, "needs 17 cores, found 16"),
        ("-l procs=17-20", 190, "needs 17 cores, found 16"),
        ("-l mem=900tb", 190, "900tb of memory"),
        ("-l procs=2,pmem=900tb", 190, "900tb of memory each"),
        ("-l nodes=0", 27, "from 1 up"),
        ("-l nodes=1:ppn=4:mem=2gb", 27, "put a comma before mem=2gb"),
        ("-l procs=9-3", 168, "backwards"),
        ("-l mem=1.5gb", 168, "Resource_List.mem"),
        ("-l walltime=abc", 168, "Resource_List.walltime"),
        ("-l walltime=600,nodes=1,ppn=2", 189, "ppn belongs inside nodes"),
        ("-l ppn=2,nodes=1,walltime=600", 189, "ppn belongs inside nodes"),
        ("-l select=1:ppn=4", 168, "write ncpus=4"),
        ("-l select=5:ncpus=4", 190, "needs 5 chunks with 4 cores each, found 4"),
        ("-l select=3,place=scatter", 190, "needs 3 nodes"),
        ("-l select=1:model=nosuch", 190, "property nosuch"),
        ("-l select=1:scratch=1gb", 168, "is not known here"),
        ("-l bogus=1", 189, "(Unknown resource type  Resource_List.bogus)"),
        ("-W bogus=1", 154, "Undefined attribute"),
        ("-W euser=root", 155, "read only"),
        ("-t 5-1", 235, "Bad Job Array Request"),
        ("-q nosuch", 172, "(Unknown queue MSG=requested queue not found)"),
        ("-u somebody", 177, "cannot run a job as somebody"),
        ("-W group_list=nosuch", 199, "not a member of group nosuch"),
    ] {
        cluster.sh(&format!("echo true | qsub {options}")).fails(status, reason);
    }
    assert_ne!(cluster.sh("echo true | qsub -l nodes=2,procs=2").status, 0);
    assert_eq!(cluster.admin("qstat").ok(), "");
    assert!(cluster.qsub("", "true").starts_with("0."));
}

#[test]
fn hosts_properties_and_gpus_decide_the_nodes() {
    let cluster = Cluster::up(3, 4);
    cluster.qmgr("set node n2 properties = fast; set node n3 gpus = 2");
    let exec_host = |request| {
        let job = cluster.qsub(&format!("-l {request}"), "true");
        cluster.finish(&job);
        cluster.attribute(&job, "exec_host").unwrap()
    };
    assert_eq!(exec_host("nodes=n3:ppn=2+N1"), "n3/0-1+n1/0");
    assert_eq!(exec_host("nodes=1:fast:ppn=4+2"), "n2/0-3+n1/0+n3/0");
    assert_eq!(exec_host("procs=6"), "n1/0-3+n2/0-1");

    let first = cluster.qsub_gated("-l nodes=1:gpus=1", "gpu");
    let second =
        cluster.qsub("-l nodes=1:gpus=1 -o gpus", "echo $CUDA_VISIBLE_DEVICES; cat $PBS_GPUFILE");
    cluster.finish(&second);
    assert_eq!(cluster.attribute(&first, "exec_gpus").unwrap(), "n3-gpu/0");
    assert_eq!(cluster.read("gpus"), "1\nn3-gpu1\n");
    assert_eq!(cluster.state(&cluster.qsub("-l nodes=1:gpus=2", "true")), "Q");
}

#[test]
fn memory_that_one_job_has_is_not_given_to_another() {
    let cluster = Cluster::up(1, 8);
    let kilobytes: u64 =
        cluster.sh("awk '/^MemTotal/ { print $2 }' /proc/meminfo").ok().parse().unwrap();
    let most = format!("-l mem={}kb", kilobytes * 2 / 3);
    cluster.qsub_gated(&most, "first");
    let second = cluster.qsub(&most, "true");
    assert!(cluster.attribute(&second, "comment").unwrap().contains("of memory, found 0 free"));
    cluster.release("first");
    assert_eq!(cluster.finish(&second), Some(0));
}

#[test]
fn chunks_get_their_cores_memory_ranks_and_threads() {
    let cluster = Cluster::up(2, 8);
    let options = "-l select=3:ncpus=4:mpiprocs=2:ompthreads=2:mem=100mb -o seen";
    let job = cluster.qsub(options, "echo $PBS_NP $NCPUS $OMP_NUM_THREADS $(cat $PBS_NODEFILE)");
    assert_eq!(cluster.finish(&job), Some(0));
    assert_eq!(cluster.attribute(&job, "exec_host").unwrap(), "n1/0-7+n2/0-3");
    assert_eq!(cluster.attribute(&job, "Resource_List.mem").unwrap(), "300mb");
    assert_eq!(cluster.read("seen"), "12 2 2 n1 n1 n1 n1 n2 n2\n");
}
