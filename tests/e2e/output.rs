//! Output is whole by the time that a job shows C, or the job says where it is kept.

use torsion_tests::{Cluster, is_root, lacks};

const BOTH: &str = "echo out; echo err >&2";

#[test]
fn output_goes_where_it_was_asked_to() {
    let cluster = Cluster::up(1, 8);
    cluster.sh("mkdir logs; echo 'from an earlier job' >same").ok();
    let jobs = [
        "-j oe",
        "-j eo",
        "-o logs -e logs/",
        "-o '$PBS_JOBNAME.${PBS_QUEUE}' -e /dev/null -N v",
        "-o same -e same",
    ];
    for options in jobs {
        assert_eq!(cluster.finish(&cluster.qsub(options, BOTH)), Some(0));
    }
    let expected = "./STDIN.e1:out\n./STDIN.e1:err\n./STDIN.o0:out\n./STDIN.o0:err\n./logs/STDIN.e2:err\n\
                    ./logs/STDIN.o2:out\n./same:out\n./same:err\n./v.batch:out";
    assert_eq!(cluster.sh("grep '' $(find . -type f | sort)").ok(), expected);
}

#[test]
fn output_can_be_read_while_the_job_runs() {
    let cluster = Cluster::up(1, 1);
    cluster.qsub_gated("", "gate");
    cluster.wait_at("gate");
    assert_eq!(cluster.read("STDIN.o0"), "before\n");
}

#[test]
fn output_for_another_host_is_copied_as_the_owner_before_the_job_shows_complete() {
    let cluster = Cluster::up(1, 2);
    let work = cluster.work().display().to_string();
    let copy = format!(
        "#!/bin/sh\ncd {work}; echo $$ >copy.began; until [ -e copy ]; do sleep 0.02; done; cp \"$1\" \"${{2#far:}}\""
    );
    cluster.write("rcp", copy);
    cluster.configure_node("n1", format!("$rcpcmd {work}/rcp\n$usecp near:/export {work}\n"));

    let job = cluster.qsub(&format!("-o far:{work}/copied -e near:/export/mapped"), BOTH);
    cluster.wait_at("copy");
    assert_ne!(cluster.state(&job), "C");
    assert_eq!(cluster.read("mapped"), "err\n");
    cluster.release("copy");
    assert_eq!(cluster.finish(&job), Some(0));
    assert_eq!(
        cluster.sh("cat copied; stat -c %U copied").ok(),
        format!("out\n{}", cluster.user.name)
    );
    assert_eq!(cluster.admin(&format!("ls {}/n1/spool", cluster.dir().display())).ok(), "");
}

#[test]
fn a_directory_that_the_job_itself_makes_gets_its_output() {
    let cluster = Cluster::up(1, 1);
    let job = cluster.qsub("-o new/out -e new/err", &format!("{BOTH}; mkdir $PBS_O_WORKDIR/new"));
    assert_eq!(cluster.finish(&job), Some(0));
    assert_eq!(cluster.sh("cat new/out new/err").ok(), "out\nerr");

    let job = cluster.qsub(
        "-d . -o later/all -e later/all",
        &format!("mkdir later; echo own >later/all; {BOTH}"),
    );
    assert_eq!(cluster.finish(&job), Some(0));
    assert_eq!(cluster.read("later/all"), "own\nout\nerr\n");
}

#[test]
fn a_dollar_in_the_work_directorys_name_is_not_expanded() {
    let cluster = Cluster::up(1, 1);
    cluster.finish(&cluster.sh("mkdir 'p$USER'; cd 'p$USER'; echo 'echo out' | qsub").ok());
    assert_eq!(cluster.read("p$USER/STDIN.o0"), "out\n");
}

#[test]
fn output_that_cannot_be_delivered_is_kept_and_the_job_says_where() {
    let cluster = Cluster::up(1, 2);
    cluster.sh("mkdir doomed; mkfifo fifo").ok();
    for (options, script, cause) in [
        ("-o nosuch/out", "echo precious", "nosuch/out"),
        ("-o fifo", "echo precious", "work/fifo"),
        (
            "-o doomed/out",
            "rm -r $PBS_O_WORKDIR/doomed; echo precious",
            "deleted while the job ran",
        ),
    ] {
        let job = cluster.qsub(options, script);
        assert_eq!(cluster.finish(&job), Some(0));
        let comment = cluster.attribute(&job, "comment").unwrap();
        assert!(comment.contains(cause), "{comment}");
        assert_eq!(
            cluster.sh(&format!("cat {}", comment.rsplit(' ').next().unwrap())).ok(),
            "precious"
        );
    }
}

#[test]
fn output_is_written_with_the_owners_rights_alone() {
    if lacks("root", is_root()) {
        return;
    }
    let cluster = Cluster::up(1, 1);
    cluster.admin("echo untouched >roots").ok();
    cluster.sh("ln -s roots link").ok();
    let job = cluster.qsub("-o link -e roots", BOTH);
    cluster.finish(&job);
    assert_eq!(cluster.read("roots"), "untouched\n");
    assert!(cluster.attribute(&job, "comment").unwrap().contains("Permission denied"));
}

#[test]
fn output_for_the_null_device_or_an_unspooled_directory_is_never_copied() {
    let cluster = Cluster::up(1, 1);
    let work = cluster.work().display().to_string();
    for (config, options) in [
        ("", "-o /dev/null -e far:/dev/null".into()),
        ("$spool_as_final_name true", format!("-j oe -o far:{work}/final")),
        ("$nospool_dir_list /nosuch,$WORKDIR", format!("-j oe -o far:{work}/listed")),
    ] {
        cluster.configure_node("n1", format!("$rcpcmd /bin/false\n{config}\n"));
        let job = cluster.qsub(&options, BOTH);
        assert_eq!(cluster.finish(&job), Some(0));
        assert!(!cluster.comment(&job).contains("Unable"));
    }
    assert_eq!(cluster.sh("cat *").ok(), "out\nerr\nout\nerr");
    assert_eq!(
        cluster
            .admin(&format!("cd {}/n1; find spool undelivered -type f", cluster.dir().display()))
            .ok(),
        ""
    );
}

#[test]
fn a_spool_that_fills_up_under_a_job_is_named_in_its_comment() {
    if lacks("root", is_root()) {
        return;
    }
    let cluster = Cluster::up(1, 1);
    let spool = cluster.dir().join("n1/spool").display().to_string();
    cluster.kill("n1");
    let mount = format!("mount -t tmpfs -o size=100m,mode=751 spool {spool}");
    cluster.restart_by(&format!("unshare -m sh -c '{mount} && exec \"$0\" \"$@\"'"), "n1");
    let job = cluster.qsub("-o nosuch/out", "head -c 101M /dev/zero");
    assert_eq!(cluster.finish(&job), Some(1));
    let comment = cluster.attribute(&job, "comment").unwrap();
    assert!(comment.contains("spool is full") && comment.contains("it is kept"), "{comment}");
}
