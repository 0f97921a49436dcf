//! `qsub -m` and `-M`, with a sendmail that only writes down what it is given.

use std::fs;

use torsion_tests::{Cluster, is_root, lacks, wait_until};

fn cluster_with_sendmail(first: &str) -> Cluster {
    let cluster = Cluster::up(1, 4);
    let work = cluster.work().display().to_string();
    let script = format!("#!/bin/sh\n{first}\n{{ echo \"ARGS: $*\"; cat; }} >>{work}/mailbox\n");
    cluster.write("sendmail", script);
    cluster.qmgr(&format!("set server sendmail_path = {work}/sendmail"));
    cluster
}

/// All that has been sent. Letters go in order, so one more marks the end.
fn letters(cluster: &Cluster) -> Vec<String> {
    cluster.qsub("-m b -M last@localhost", "true");
    let path = cluster.work().join("mailbox");
    let read = || fs::read_to_string(&path).unwrap_or_default();
    wait_until("the last letter", || read().contains("To: last@localhost"));
    let mut letters: Vec<String> = read().split("ARGS: ").skip(1).map(Into::into).collect();
    fs::remove_file(&path).unwrap();
    letters.pop();
    letters
}

#[test]
fn mail_has_torques_form_and_is_not_sent_again_after_a_restart() {
    let cluster = cluster_with_sendmail("");
    let job = cluster.qsub("-m be -M ann@example.org,bob -o out -e err", "exit 3");
    cluster.finish(&job);
    let (host, work) = (cluster.attribute(&job, "submit_host").unwrap(), cluster.work());
    let head = format!(
        "-f adm ann@example.org bob@{host}\nTo: ann@example.org,bob@{host}\nSubject: PBS JOB {job}\n\
         Precedence: bulk\n\nPBS Job Id: {job}\nJob Name:   STDIN\nExec host:  n1/0\n"
    );
    let tail =
        format!("Error_Path: {host}:{0}/err\nOutput_Path: {host}:{0}/out\n\n", work.display());
    let [begun, ended] = &letters(&cluster)[..] else { panic!("not two letters") };
    assert_eq!(*begun, format!("{head}Begun execution\n{tail}"));
    assert!(
        ended.starts_with(&format!(
            "{head}Execution terminated\nExit_status=3\nresources_used.cput="
        ))
    );
    assert!(ended.ends_with(&tail));

    cluster.finish("1");
    cluster.kill("server");
    cluster.restart("server");
    assert_eq!(letters(&cluster), [""; 0]);
}

#[test]
fn each_mail_point_picks_its_own_occasions() {
    if lacks("root", is_root()) {
        return;
    }
    let cluster = cluster_with_sendmail("");
    cluster.qmgr("set server mail_subject_fmt = \"%j is %r\"");
    for (options, script) in [
        ("-N quiet", "false"),
        ("-N fine -m f", "true"),
        ("-N failed -m f", "false"),
        ("-N lost -W depend=afterok:0", "true"),
        ("-N none -m n -W depend=afterok:0", "true"),
        ("-N late -l walltime=1", "sleep 100"),
    ] {
        cluster.finish(&cluster.qsub(options, script));
    }
    cluster.sh("qdel $(qsub -h -N own </dev/null)").ok();
    let held =
        ["-N forced -m n", "-N never -m p"].map(|name| cluster.qsub(&format!("-h {name}"), "true"));
    cluster.admin(&format!("qdel -m 'disk full' {}", held.join(" "))).ok();
    let letters = letters(&cluster);
    let subjects: Vec<_> =
        letters.iter().map(|letter| &letter.lines().nth(2).unwrap()[9..]).collect();
    assert_eq!(
        subjects,
        ["failed is exiting", "lost is aborting", "late is aborting", "forced is being deleted"]
    );
    assert!(letters[3].contains(": disk full\n"), "{letters:?}");
}

#[test]
fn a_users_text_never_becomes_an_option_or_a_header() {
    let cluster = cluster_with_sendmail("");
    for bad in ["-oQ/tmp", "|id", "/tmp/file", "a\nBcc:b@localhost"] {
        let outcome = cluster.sh(&format!("qsub -M '{bad}' </dev/null"));
        assert!(outcome.status != 0 && outcome.stdout.is_empty(), "{outcome:?}");
    }
    cluster.qmgr("set server mail_from = pbs@localhost, mail_domain = example.org");
    cluster.qmgr("set server mail_subject_fmt = \"%j %w\", mail_body_fmt = \"%j in %q\"");
    cluster.write("job", "true");
    cluster.finish(&cluster.sh("d='a\nBcc: b'; mkdir \"$d\"; cd \"$d\"; qsub -m b -M 'a;b,$(id),$USER@localhost' -N '$(id);%i' -o /dev/null -j oe ../job").ok());
    let (to, work) = (format!("{}@example.org", cluster.user.name), cluster.work());
    let subject = format!("$(id);%i {}/a Bcc: b", work.display());
    assert_eq!(
        letters(&cluster),
        [format!(
            "-f pbs@localhost {to}\nTo: {to}\nSubject: {subject}\nPrecedence: bulk\n\n$(id);%i in batch\n\n"
        )]
    );
}

#[test]
fn a_sendmail_that_hangs_holds_up_no_job() {
    let cluster = cluster_with_sendmail("until [ -e \"${0%/*}/gate\" ]; do sleep 0.05; done");
    cluster.finish(&cluster.qsub("-m be -t 1-5", "true"));
    cluster.release("gate");
    assert_eq!(letters(&cluster).len(), 10);
}
