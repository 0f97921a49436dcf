//! Files that are copied to a job's first node before it, and away after it.

use torsion_tests::{Cluster, wait_until};

/// The host `far` is the directory of that name, reached through `$rcpcmd`; `near` is mapped.
fn cluster() -> (Cluster, String) {
    let cluster = Cluster::up(1, 2);
    let work = cluster.work().display().to_string();
    let copy = format!(
        "#!/bin/sh\nfor word; do shift; case $word in far:*) set -- \"$@\" {work}/far${{word#far:}};;\n\
         *) set -- \"$@\" \"$word\";; esac; done\nexec cp -rp \"$@\""
    );
    cluster.write("rcp", copy);
    let config = format!("$rcpcmd {work}/rcp\n$usecp near:/export {work}/near\n");
    cluster.configure_node("n1", config);
    cluster.sh("mkdir far near node").ok();
    (cluster, work)
}

#[test]
fn files_are_staged_in_and_out_and_then_removed_from_the_node() {
    let (cluster, work) = cluster();
    cluster.sh("echo a >far/a.in; echo b >far/b.in; echo c >'near/c d.in'; echo mine >node/old.in; mkdir far/results").ok();
    let options = format!(
        "-W 'stagein={work}/node@far:/*.in,$TMPDIR@near:/export/c*' \
         -W 'stageout={work}/node/*.out@far:/results,$TMPDIR/tree@near:/export/tree'"
    );
    let script = format!(
        "cd {work}/node; cat a.in b.in $TMPDIR/c* | tee 1.out >2.out; mkdir $TMPDIR/tree; cp 1.out $TMPDIR/tree"
    );
    let job = cluster.qsub(&options, &script);
    assert_eq!((cluster.finish(&job), cluster.read("STDIN.e0").as_str()), (Some(0), ""));
    for file in ["far/results/1.out", "far/results/2.out", "near/tree/1.out"] {
        assert_eq!(cluster.read(file), "a\nb\nc\n");
    }
    assert_eq!(
        cluster.sh("ls node; stat -c %U near/tree").ok(),
        format!("old.in\n{}", cluster.user.name)
    );
}

#[test]
fn a_file_that_is_staged_onto_itself_is_never_removed() {
    let (cluster, work) = cluster();
    cluster.sh("echo in >near/in").ok();
    let options = format!(
        "-W stagein={work}/near/in@near:/export/in -W stageout={work}/near/out@near:/export"
    );
    let job = cluster.qsub(&options, &format!("cp {work}/near/in {work}/near/out"));
    assert_eq!(cluster.finish(&job), Some(0));
    assert_eq!(cluster.sh("cat near/in near/out STDIN.e0").ok(), "in\nin");
}

#[test]
fn a_failed_stage_in_holds_the_job_until_it_is_released() {
    let (cluster, work) = cluster();
    cluster.sh("echo 1 >far/first").ok();
    let options = format!("-W stagein={work}/node/first@far:/first,{work}/node/second@far:/second");
    let job = cluster.qsub(&options, &format!("cat {work}/node/*"));
    cluster.wait_for_state(&job, "H");
    let comment = cluster.attribute(&job, "comment").unwrap();
    assert!(
        comment.contains("Unable to stage in far:/second") && comment.contains("No such file"),
        "{comment}"
    );
    assert_eq!(cluster.sh("ls node").ok(), "");
    cluster.sh(&format!("echo 2 >far/second; qrls {job}")).ok();
    assert_eq!((cluster.finish(&job), cluster.read("STDIN.o0").as_str()), (Some(0), "1\n2\n"));
}

#[test]
fn a_failed_stage_out_keeps_the_files_and_says_where() {
    let (cluster, work) = cluster();
    let config = cluster.dir().join("n1/mom_priv/config");
    cluster.write(&config, cluster.read(&config) + &format!("$tmpdir {work}/node\n"));
    let job = cluster
        .qsub("-W 'stageout=$TMPDIR/result@far:/no/such/place'", "echo precious >$TMPDIR/result");
    assert_eq!(cluster.finish(&job), Some(0));
    let comment = cluster.attribute(&job, "comment").unwrap();
    assert_eq!(cluster.read(comment.rsplit(' ').next().unwrap()), "precious\n");
    assert!(cluster.read("STDIN.e0").contains("Unable to stage out to far:/no/such/place"));
}

#[test]
fn a_rerun_stages_nothing_out_and_adds_to_output_on_another_host() {
    let (cluster, work) = cluster();
    let options = format!("-o far:/out -W stageout={work}/gate.began@far:/began");
    let job = cluster.qsub_gated(&options, "gate");
    cluster.wait_at("gate");
    cluster.admin(&format!("qrerun {job}")).ok();
    wait_until("the second run", || cluster.read("gate.began").lines().count() == 2);
    assert!(!cluster.work().join("far/began").exists());
    cluster.release("gate");
    assert_eq!(cluster.finish(&job), Some(3));
    assert_eq!(cluster.read("far/out"), "before\nbefore\nafter\n");
    assert_eq!(cluster.read("far/began").lines().count(), 2);
}
