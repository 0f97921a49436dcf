//! Workflow tools: three real ones, and what the others pass to qsub.

use std::{
    fs,
    path::{Path, PathBuf},
};

use torsion_tests::{Cluster, is_root, lacks, shared};

/// Where `tests/install-clients` puts them.
fn tools() -> PathBuf {
    match is_root() {
        true => "/opt/torsion-test-clients".into(),
        false => Path::new(env!("CARGO_TARGET_TMPDIR")).join("clients"),
    }
}

fn drive(tool: &str) {
    let drivers = shared("clients");
    if lacks("the drivers in ../shared/clients", drivers.exists())
        || lacks("the tools that tests/run installs", tools().join("requirements.txt").exists())
    {
        return;
    }
    let cluster = Cluster::up(1, 4);
    cluster.write("drive.py", fs::read(drivers.join(format!("drive_{tool}.py"))).unwrap());
    let python = tools().join("bin/python");
    let outcome = cluster.sh(&format!("mkdir run; cd run; {} $OLDPWD/drive.py", python.display()));
    assert!(outcome.status == 0, "{}{}", outcome.stdout, outcome.stderr);
    assert!(outcome.stdout.ends_with(": ok\n"), "{outcome:?}");
}

#[test]
fn dask_jobqueue_computes_and_cancels() {
    drive("dask");
}

#[test]
fn parsl_runs_a_block_and_cancels_it() {
    drive("parsl");
}

#[test]
fn snakemake_runs_a_workflow_and_sees_a_rule_fail() {
    drive("snakemake");
}

/// The tool, its command line, its directives, what its job prints, and where.
const SUBMISSIONS: &[[&str; 5]] = &[
    [
        "dask-jobqueue",
        "qsub job.sh",
        "-N dask-worker|-q batch|-A lab|-l select=1:ncpus=2:mem=95MB|-l walltime=00:30:00|-e logs/|-o logs/",
        "2 dask-worker",
        "logs/dask-worker.oNUMBER",
    ],
    [
        "Parsl",
        "qsub -q batch -A lab job.sh",
        "-S /bin/bash|-N parsl.HighThroughputExecutor.block-0.1798883943.25|-m n|-l walltime=00:10:00|-l nodes=2:ppn=1|-o parsl.out|-e parsl.err",
        "2 parsl.HighThroughputExecutor.block-0.1798883943.25",
        "parsl.out",
    ],
    [
        "Snakemake's profile",
        "qsub -l nodes=1:ppn=2,mem=100mb,walltime=60 -W depend=afterok:0:1 -a 0001010000 -b 5 -c none -C '#PBS' -f -j oe -m n -p 5 -u $LOGNAME -V -w . -o smk.out -e smk.err job.sh",
        "",
        "2 job.sh",
        "smk.out",
    ],
    [
        "Toil",
        "qsub -S /bin/sh -V -N toil_job_1 -v A=1,B=2 -l mem=104857K,nodes=1:ppn=1 job.sh",
        "-o toil.${PBS_JOBID}.out|-e toil.${PBS_JOBID}.err",
        "1 toil_job_1 1",
        "toil.ID.out",
    ],
    [
        "pysqa",
        "qsub job.sh",
        "-l ncpus=2|-N pysqa|-l mem=1GB|-l walltime=3600|-l wd|-W depend=afterok:0:1",
        "2 pysqa here",
        "pysqa.oNUMBER",
    ],
    [
        "AiiDA",
        "qsub 'job.sh'",
        "-r n|-m n|-N aiida-7|-V|-o _scheduler-stdout.txt|-e _scheduler-stderr.txt|-j oe|-q batch|-A lab|-p 0|-M a@example.org|-l nodes=1:ppn=2,walltime=01:00:00,mem=262144kb",
        "2 aiida-7",
        "_scheduler-stdout.txt",
    ],
    [
        "Nextflow",
        "qsub -N 'nf-align_1' job.sh",
        "-N nf-align_1|-o .command.log|-j oe|-q batch|-l nodes=1:ppn=2|-l walltime=01:00:00|-l mem=1gb",
        "2 nf-align_1",
        ".command.log",
    ],
    [
        "batchtools",
        "qsub job.sh",
        "-N bt|-t 1-3|-o bt.log|-j oe|-l walltime=60,nodes=1:ppn=1:fast,vmem=900M",
        "1 bt-3",
        "bt.log-3",
    ],
    [
        "clustermq",
        "sed 1d job.sh | qsub",
        "-N cmq|-q batch|-j oe|-o cmq.log|-l nodes=2:ppn=2,walltime=00:10:00",
        "4 cmq",
        "cmq.log",
    ],
    [
        "Open OnDemand",
        "A=7 PBS_DEFAULT=SERVER qsub -F 'a b' -r y -M a@example.org -m n -N sys/dashboard/jupyter -S /bin/bash -o ood.log -j oe -q batch -p 0 -A lab -d . -a 200102030405.06 -v A,HOME -W depend=after:0 -W depend=afterany:1 -l walltime=00:05:00 -l procs=3 <job.sh",
        "",
        "3 sys/dashboard/jupyter 7 here",
        "ood.log",
    ],
    [
        "Galaxy",
        "qsub job.sh",
        "-o g.o|-e g.e|-N g1_cat1_user_example_org",
        "1 g1_cat1_user_example_org",
        "g.o",
    ],
    [
        "batchspawner",
        "A=9 qsub <job.sh",
        "-q batch@SERVER|-l walltime=00:05:00|-l nodes=1:ppn=2|-l mem=100mb|-N jupyterhub-singleuser|-v A,PATH|",
        "2 jupyterhub-singleuser 9",
        "jupyterhub-singleuser.oNUMBER",
    ],
];

#[test]
fn what_each_tool_passes_to_qsub_runs_as_it_means() {
    let cluster = Cluster::up(2, 4);
    cluster.qmgr("set node n1 properties = fast");
    cluster.sh("mkdir logs").ok();
    let server = cluster.sh("qstat -B -f | sed -n 's/^Server: //p'").ok();
    let submit = |&[tool, command, directives, printed, file]: &[&'static str; 5]| {
        let directives: String = directives.split('|').map(|d| format!("\n#PBS {d}\n")).collect();
        let body = "echo ${OMP_NUM_THREADS:-$PBS_NP} $PBS_JOBNAME $A $([ $PWD = $PBS_O_WORKDIR ] && echo here)";
        let script = format!("#!/usr/bin/env bash\n{directives}{body}\n");
        cluster.write("job.sh", script.replace("SERVER", &server));
        let outcome = cluster.sh(&command.replace("SERVER", &server));
        let id = outcome.stdout.trim().to_owned();
        let number = id.split(['.', '[']).next().unwrap();
        assert_eq!(outcome.ok().replace("[]", ""), format!("{number}.{server}"), "{tool}");
        (tool, printed, file.replace("NUMBER", number).replace("ID", &id), id)
    };
    for (tool, printed, file, id) in SUBMISSIONS.iter().map(submit).collect::<Vec<_>>() {
        cluster.finish(&id);
        assert_eq!(cluster.read(file).trim(), printed, "{tool}");
    }
}
