//! maui.cfg as people write it.

use std::fs;

use itertools::Itertools;
use torsion_scheduler::config::{self, Severity};

use crate::{
    scenario::{Scenario, policy},
    shared,
};

fn findings(text: &str) -> String {
    config::read("f", text).findings.iter().join("\n")
}

#[test]
fn spacing_case_and_line_ends_do_not_matter() {
    let settings = |text: &str| {
        assert_eq!(findings(text), "", "{text:?}");
        policy(text)
            .settings()
            .map(|(name, value)| format!("{name} {}", value.to_uppercase()))
            .join("\n")
    };
    let plain = settings("BACKFILLPOLICY BESTFIT\nUSERCFG[DEFAULT] MAXJOB=2,4 MAXPROC=8\n");
    assert!(plain.contains("USERCFG[DEFAULT] MAXJOB 2,4") && plain.contains("RESERVATIONDEPTH 1"));
    for text in [
        "\u{feff}backfillpolicy\tBestFit\r\n\r\n  usercfg[default]\tmaxjob=2,4\t maxproc=8 # why\r\n",
        "BACKFILLPOLICY = BESTFIT\rUSERCFG [ DEFAULT ] MAXJOB = 2,4 \\\r MAXPROC=\"8\"",
        "BACKFILLPOLICY[0]\u{a0}BESTFIT\nUSERCFG[DEFAULT] MAXJOB=2,4\nUSERCFG[DEFAULT] MAXPROC=8",
    ] {
        assert_eq!(settings(text), plain);
    }
}

#[test]
fn a_setting_with_no_effect_is_named_with_its_line_and_the_file_loads() {
    for (text, finding) in [
        ("\n# x\nLOGLEVEL 3", "f:3: LOGLEVEL has no effect: it is about Maui's own daemon"),
        ("PREEMPTPOLICY SUSPEND", "f:1: PREEMPTPOLICY has no effect: no QFLAGS or JOBFLAGS makes"),
        (
            "QUEUETIMEWIEGHT 2",
            "f:1: QUEUETIMEWIEGHT has no effect: it is unknown; did you mean QUEUETIMEWEIGHT?",
        ),
        ("USERCFG[ann] PRIORITY=9", "f:1: USERCFG[ann] PRIORITY has no effect: USERWEIGHT is 0"),
        ("FSDECAY 0.5", "f:1: FSDECAY has no effect: FSPOLICY is not set"),
        (
            "RESERVATIONDEPTH 2\nRESERVATIONDEPTH 3",
            "f:1: RESERVATIONDEPTH has no effect: line 2 sets it again",
        ),
        ("USERCFG[ann] MAXJOB=0", "f:1: USERCFG[ann] MAXJOB has no effect: to Maui, 0 means"),
        (
            "MAXJOBPERUSERCOUNT 2\nMAXJOBPERUSERPOLICY OFF",
            "f:1: MAXJOBPERUSERCOUNT has no effect: MAXJOBPERUSERPOLICY is OFF",
        ),
        (
            "SRCFG[a] CLASSLIST=x",
            "f:1: SRCFG[a] CLASSLIST has no effect: the reservation has neither",
        ),
    ] {
        assert!(findings(text).starts_with(finding), "{}", findings(text));
        policy(text);
    }
}

#[test]
fn a_limit_or_rule_that_cannot_be_honoured_is_an_error() {
    for (text, complaint) in [
        ("USERCFG[ann] MAXJBO=4", "did you mean MAXJOB?"),
        ("USERCGF[ann] MAXJOB=4", "did you mean USERCFG?"),
        ("USERCFG[ann] MAXJOB=four", "not a whole number"),
        ("USERCFG[ann] MAXJOB=8,4", "soft limit comes first"),
        ("USERCFG[ann] MAXJOB 4", "NAME=VALUE"),
        ("USERCFG[ann] QLIST=hi MAXJOB 4", "not one name"),
        ("USERCFG[ann,bob] MAXJOB=4", "not one name"),
        ("USERCFG[stu*] MAXJOB=4", "not one name"),
        ("GROUPCFG[a b] MAXJOB=4", "not one name"),
        ("CLASSCFG[a] MAXJOB[USER:ann,bob]=4", "not one name"),
        ("USERCFG MAXJOB=4", "say which one"),
        ("USERCFG[ann] FSTARGET=10^", "cannot be honoured"),
        ("CLASSCFG[a] MINPROC=4", "not supported"),
        ("QOSCFG[a] QFLAGS=NOSUCH", "not one of"),
        ("NODECFG[n1] MAXPEPERJOB=2", "not supported"),
        ("SRCFG[a] HOSTLIST=n( USERLIST=ann", "regular expression"),
        ("SRCFG[a] TASKCOUNT=1 STARTTIME=8:00", "write 8:00:00"),
        ("SRCFG[a] TASKCOUNT=1 DAYS=MON-FRI", "MON,TUE,WED"),
        ("SRHOSTLIST[0] n1", "rule on access"),
        ("AMCFG[bank] TYPE=GOLD", "cannot be honoured"),
        ("NODEACCESSPOLICY[2] SINGLEJOB", "one partition"),
        ("NODESETPOLICY ONEOF", "NODESETLIST"),
        ("FSPOLICY DEDICATEDPS\nFSDECAY nan", "not a number"),
    ] {
        let reading = config::read("f", text);
        let error = reading.findings.iter().find(|finding| finding.severity == Severity::Error);
        assert!(error.is_some_and(|e| e.message.contains(complaint)), "{text}: {}", findings(text));
        assert!(reading.policy.is_none());
    }
}

#[test]
fn no_text_makes_the_reader_or_the_scheduler_panic() {
    let names = "USERCFG[ann] CLASSCFG[batch] QOSCFG[DEFAULT] NODECFG[n1] NODECFG[GLOBAL] SRCFG[s] SYSCFG FSINTERVAL \
                 FSDEPTH RESERVATIONDEPTH[0] XFACTORWEIGHT SMAXJOBPERUSERCOUNT BFCHUNKDURATION USERCFG[ é";
    let keys = "MAXPS= MAXIJOB= MAXPROC[ OMAXJOB= FSTARGET= PRIORITY= PRIORITYF= GRES=x: TASKCOUNT= STARTTIME= \
                ENDTIME= DEPTH= RESOURCES=PROCS: TIMELIMIT= HOSTLIST= PLIST= QLIST= \\";
    let values = "0 1 -1 1,2 4294967295 18446744073709551615 1e15 -1e15 nan 7:00:00:00 * & ] é ALL";
    let mut random = fastrand::Rng::with_seed(1);
    let mut pick = |words: &'static str| random.choice(words.split(' ').collect_vec()).unwrap();
    let mut loaded = 0;
    for _ in 0..3000 {
        let lines = (0..30).map(|_| {
            let name = pick(names);
            format!("{name} {}{}", if name.contains("CFG") { pick(keys) } else { "" }, pick(values))
        });
        let sound = lines
            .filter(|line| !line.contains('\\') && config::read("f", line).policy.is_some())
            .join("\n");
        let Some(policy) = config::read("f", &format!("FSPOLICY ON\n{sound}")).policy else {
            continue;
        };
        let mut cluster = Scenario::under(2, policy);
        let number = cluster.qsub_array("ann", "procs=3,walltime=4294967295", "1-9");
        cluster.qsub("nodes=2:ppn=8,gres=x");
        cluster.scheduler.plan(1_800_000_000);
        cluster.scheduler.why_waiting(number, 1_800_000_000);
        assert!(cluster.scheduler.waiting_jobs(0).iter().all(|job| job.priority.is_finite()));
        loaded += 1;
    }
    assert!(loaded > 1000);
}

#[test]
fn real_sites_files_load() {
    let (Some(corpus), Some(stories)) = (shared("corpus/maui"), shared("stories")) else { return };
    let files = [corpus, stories].into_iter().flat_map(|folder| fs::read_dir(folder).unwrap());
    let files = files
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|e| e == "cfg"));
    let policies = files.map(|path| policy(&fs::read_to_string(path).unwrap())).collect_vec();
    assert!(policies.len() >= 9);
}

#[test]
fn under_a_real_sites_file_a_request_starts_whole_or_not_at_all() {
    let Some(path) = shared("stories/fairshare-site.cfg") else { return };
    let site = policy(&fs::read_to_string(path).unwrap());
    for cores in 1..=8 {
        let mut cluster = Scenario::under(2, site.clone());
        cluster.qsub(&format!("nodes=1:ppn=8+1:ppn={cores}"));
        assert_eq!(cluster.schedule(), format!("1 on n1:8+n2:{cores}"));
    }
    let mut cluster = Scenario::under(8, site);
    cluster.qsub("procs=11,walltime=1000");
    let exact = cluster.qsub("procs=60,pmem=700mb,walltime=100");
    cluster.qsub("procs=50-60,pmem=700mb,walltime=100");
    let started = cluster
        .scheduler
        .plan(0)
        .iter()
        .map(|s| (s.job().number, s.placement().unwrap().cores()))
        .collect_vec();
    assert_eq!((started, cluster.showstart(exact)), (vec![(1, 11), (3, 53)], Some(1000)));
}

#[test]
fn a_rule_that_binds_less_than_it_seems_to_draws_a_remark() {
    for (text, remark, cure) in [
        ("USERCFG[bob] PLIST=small", "PLIST has no effect: it only adds", "&"),
        ("USERCFG[bob] PLIST=small", "in SYSCFG PLIST=", "\nSYSCFG PLIST="),
        ("USERCFG[bob] QDEF=hgh", "QDEF: there is no QOSCFG[hgh]", "\nQOSCFG[hgh] MAXJOB=1"),
        ("QOSCFG[high] MAXJOB=1", "no QLIST or QDEF names high", "\nSYSCFG QLIST=high"),
        ("ACCOUNTCFG[proj] MAXJOB=1", "MAXJOB: a user with no ALIST", "\nSYSCFG ALIST="),
    ] {
        assert!(findings(text).contains(remark), "{text}: {}", findings(text));
        assert_eq!(findings(&format!("{text}{cure}")), "");
    }
}

#[test]
fn max_dot_proc_limits_one_job() {
    let cluster = Scenario::new(1, "CLASSCFG[batch] MAX.PROC=4");
    assert_eq!(cluster.refusal("ann", "procs=4"), "");
    assert_eq!(
        cluster.refusal("ann", "procs=5"),
        "CLASSCFG[batch] MAX.PROC allows 4 cores for one job"
    );
}

#[test]
fn admin_hosts_are_named_one_by_one() {
    let text = "ADMINHOSTS login1 ALL\nADMINHOST login2";
    assert_eq!(policy(text).admin_hosts(), ["login1", "login2"]);
    assert!(findings(text).contains("ALL admits no host"), "{}", findings(text));
}
