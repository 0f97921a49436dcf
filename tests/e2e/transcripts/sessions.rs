//! Which transcripts were recorded on one cluster, and what happened between their commands.

use super::recording::output_of;

pub struct Session {
    /// maui.cfg.
    pub policy: String,
    /// As root, before the first command.
    pub setup: String,
    pub transcripts: Transcripts,
}

/// Each is for the next command that starts with the words beside it.
#[derive(Clone, Copy)]
pub enum Cue {
    /// Nothing: it only leads up to the next cue's command.
    Pass,
    /// First, as root.
    Before(&'static str),
    /// With each first text replaced by the second.
    Edit(&'static [(&'static str, &'static str)]),
    /// It only shows a file that the recording used. This line gets that file as `$shown`.
    Provide(&'static str),
    Skip(&'static str),
}
use Cue::*;

/// Transcripts that are not replayed at all.
pub const SKIPPED: &[(&str, &str)] = &[
    ("libtorque", "its C programs were not recorded"),
    ("failure-sister-f", "it watches for minutes how a dead node goes unnoticed"),
    ("failure-sister-plain", "it watches for minutes how a dead node goes unnoticed"),
];

/// Commands that are skipped wherever they come.
pub const SKIPPED_COMMANDS: &[(&str, &str)] = &[(
    "^(checkjob [0-9]{1,2}( |$)|checkjob -v|checknode n[12]|showbf -S|showq -r|diagnose|showstats|showconfig)",
    OWN_LAYOUT,
)];

const OWN_LAYOUT: &str = "this report has lines of its own here";

/// Where the recording had no scheduler, a reservation that admits no job stands in.
const NO_SCHEDULER: &str = "setres -n nobody -d 1000:00:00 ALL";

pub fn all() -> Vec<Session> {
    let policy = output_of("maui-admin", "cat /var/spool/maui/maui.cfg");
    let site = output_of("qmgr", "qmgr -c 'print server'");
    let is_later = |line: &str| {
        ["next_job_number", "query_other", "create queue batch"]
            .iter()
            .any(|word| line.contains(word))
    };
    let site: Vec<_> = site.lines().filter(|line| !is_later(line)).collect();
    let site = format!(
        "qmgr <<END\n{}\nset node n1 properties = fast,bigmem
         set node n1 mom_service_port = 30001, mom_manager_port = 30002
         set node n2 mom_service_port = 30003, mom_manager_port = 30004\nEND\n{NO_SCHEDULER}",
        site.join("\n")
    );
    let suspending = "PREEMPTPOLICY SUSPEND\nQOSWEIGHT 1\nCREDWEIGHT 1
        QOSCFG[hi] PRIORITY=1000 QFLAGS=PREEMPTOR\nQOSCFG[low] PRIORITY=1 QFLAGS=PREEMPTEE
        CLASSCFG[short] QDEF=hi\nCLASSCFG[batch] QDEF=low";
    let short = "qmgr -c 'create queue short queue_type = e, enabled = true, started = true'";
    let session = |policy: &str, setup: &str, transcripts| Session {
        policy: policy.into(),
        setup: setup.into(),
        transcripts,
    };
    vec![
        session("", &format!("{NO_SCHEDULER}; qmgr -c 'set server log_events = 2047'"), ENDINGS),
        session("", &site, COMMANDS),
        session(&policy, "", MAUI),
        session("", "", PARTS),
        session("", "", PROCS),
        session(suspending, short, SUSPENSION),
    ]
}

pub type Transcripts = &'static [(&'static str, &'static [(&'static str, Cue)])];

#[rustfmt::skip]
const ENDINGS: Transcripts = &[
    ("job-environment", &[
        ("cat env.sh", Provide("echo -n \"$shown\" >alice/env.sh")),
        ("qstat -f 0", Before("run 0")),
        ("ls arr", Before("run 1[3]")),
        ("ls p.", Before("run 2; (await 'qrun 3') >/dev/null 2>&1 &")),
        ("(sleep 7", Edit(&[
            ("sleep 7", "until grep -qs ':~. ' seen; do sleep 0.02; done"),
            ("sleep 4", "until grep -qs completed seen; do sleep 0.02; done"),
            ("| tr", "| tee seen | tr"),
        ])),
        ("qstat -f 3", Before("is C 3")),
    ]),
    ("pbsdsh", &[
        ("cat task.sh", Provide("
            echo \"$shown\" | head -2 >alice/task.sh; chmod +x alice/task.sh
            echo \"$shown\" | tail -n +3 | sed 's/sleep 1;//' >alice/dsh.sh")),
        ("qstat -f 4", Before("run 4")),
    ]),
    ("exit-status", &[
        ("qstat -f 5", Before("run 5")),
        ("qstat -f 6", Before("run 6")),
        ("qstat -f 7", Before("run 7")),
        ("qstat -f 8", Before("run 8")),
        ("qstat -f 9", Before("run 9")),
        ("qstat -f 10", Before("run 10")),
        ("qstat -f 11", Before("run 11")),
        ("qdel 12", Before("qrun 12; await 'pgrep -u alice --ns $$ --nslist uts -fx \"sleep 300\"'")),
        ("qstat -f 12", Before("is C 12")),
        ("qdel 13", Before("qrun 13; await 'pgrep -u alice --ns $$ --nslist uts -fx \"sleep 1\"'")),
        ("qstat -f 13", Before("is C 13")),
        ("qstat -f 15", Before("run 15")),
        ("ls /var/spool/torque/undelivered", Edit(&[("torque", "n?")])),
        ("qrerun 16", Before("working 16")),
        ("qstat -f 16", Before("is Q 16; await 'qrun 16'; await 'qstat -f 16 | grep -q session_id'")),
    ]),
    ("dependencies", &[
        ("echo 'sleep 2", Edit(&[("sleep 2; ", "")])),
        ("qrun 17", Before("is C 16")),
        ("qstat -f -1 17", Before("is C 17")),
        ("qsub -W depend=after:17.head", Before("run 22")),
        ("qrun '31[1]'", Pass),
        ("qstat -f 32", Before("is C 31[1]")),
        ("qrun '31[2]'", Pass),
        ("qstat -f 32", Before("is C 31[2]")),
        ("qrun 34", Pass),
        ("qstat -f 33", Before("is C 34")),
    ]),
    ("prologue-epilogue", &[
        ("cat /home/hook", Provide("
            echo -n \"$shown\" >hook; install -m 666 /dev/null hooks.log
            for node in n1 n2; do
                for name in {pro,epi}logue{,.user,.parallel} epilogue.precancel; do
                    install hook /var/spool/$node/mom_priv/$name
                done
            done")),
        ("qstat -f 35", Before("run 35; await '[ $(grep -c env: hooks.log) = 6 ]'")),
        ("qrun 36", Before("for node in n1 n2; do printf '#!/bin/sh\\nexit 1\\n' >/var/spool/$node/mom_priv/prologue; done")),
        ("qstat -f 36", Before("is C 36")),
        ("qrun 37", Before("sed -i s/1/2/ /var/spool/n{1,2}/mom_priv/prologue")),
        ("qstat -f 37", Before("is Q 37")),
        ("qdel 38", Before("
            for node in n1 n2; do
                install hook /var/spool/$node/mom_priv/prologue
                rm /var/spool/$node/mom_priv/{pro,epi}logue.{user,parallel}
            done
            : >hooks.log; working 38")),
        ("qstat -f 38", Before("is C 38")),
    ]),
    ("accounting", &[
        ("cut -d", Skip("it counts jobs that the recording does not show")),
    ]),
];

#[rustfmt::skip]
const COMMANDS: Transcripts = &[
    ("qstat", &[
        ("qsub -N running", Before("is C 0")),
        ("qrun 2", ON_N1),
        ("qsig -s suspend", Before("await 'qstat -f 2 | grep -q session_id'")),
        ("qrun '6[1]'", ON_N1),
        ("qstat", Before("is S 2; for job in 1 6[1]; do await \"qstat -f $job | grep -q session_id\"; done")),
    ]),
    ("qstat-queues-server", &[]),
    ("pbsnodes", &[]),
    ("momctl", &[
        ("momctl -h n1 -p 30002 -d 0", Skip(OWN_LAYOUT)),
        ("momctl -h n1 -p 30002 -d 3", Skip(OWN_LAYOUT)),
    ]),
    ("qstat-full", &[]),
    ("job-control", &[
        ("qsig -s resume 2", Pass),
        ("qstat 1 2", Before("is R 2")),
        ("qstat -f 2", Before("is C 2")),
        ("qstat -f 3 | grep -E 'job_state|exec", Before("is Q 3")),
        ("qstat -f 1 | grep -E 'job_state|exit", Before("is C 1")),
        ("qdel '6[]'", Pass),
        ("qstat -t", Before("is C 6[]")),
        ("qstat", Before("is C '4 9'")),
    ]),
    ("qsub", &[
        ("qsub sleep.sh", Before("clear")),
        ("cat dir.sh", Provide("echo -n \"$shown\" >alice/dir.sh")),
    ]),
    ("submit-filter", &[
        ("cat /var/spool/torque/torque.cfg", Provide("echo -n \"$shown\" >/var/spool/torque/torque.cfg")),
        ("cat /home/filter", FILTER),
        ("cat /home/filter", FILTER),
        ("cat /home/filter", FILTER),
        ("cat /home/filter", FILTER),
    ]),
    ("qmgr", &[("qmgr", Before("clear; rm /var/spool/torque/torque.cfg"))]),
    ("server-down", &[
        ("qstat", IMPATIENT), ("qsub", IMPATIENT), ("pbsnodes", IMPATIENT), ("qdel", IMPATIENT),
    ]),
];

const ON_N1: Cue = Edit(&[("qrun", "qrun -H n1")]);
const FILTER: Cue = Provide("echo -n \"$shown\" >filter; chmod +x filter");
const IMPATIENT: Cue = Edit(&[("", "PBSAPITIMEOUT=1 ")]);

#[rustfmt::skip]
const MAUI: Transcripts = &[
    ("maui-jobs", &[
        ("qsub -l nodes=1,pmem", Before("is C 7")),
    ]),
    ("maui-admin", &[
        ("cat /var/spool/maui/maui.cfg", Provide("")),
        ("qstat -f 1", Before("is C 1")),
    ]),
];

const NEXT: (&str, Cue) = ("qsub", Before("clear"));

#[rustfmt::skip]
const PARTS: Transcripts = &[
    ("failure-multi-req", &[("qsub", Pass), NEXT, NEXT, NEXT, NEXT, NEXT, NEXT, NEXT]),
];

#[rustfmt::skip]
const PROCS: Transcripts = &[
    ("failure-procs", &[
        ("qsub -l nodes=2", Before("clear")),
        ("qdel 1", Pass),
        ("qstat", Before("is R 2")),
        ("qmgr", Before("clear")),
        ("qdel 3", Pass),
        ("qstat", Before("is R 4")),
        NEXT,
    ]),
];

const GATED: (&str, Cue) =
    ("echo sleep 15", Edit(&[("sleep 15", "'until rm gate; do sleep 0.02; done'")]));

#[rustfmt::skip]
const SUSPENSION: Transcripts = &[
    ("failure-suspend", &[
        GATED,
        ("qstat 0 1 2", Before("is R 2")),
        ("showq", Pass),
        ("qstat 0 1 2", Before("touch alice/gate; is C 2; await 'qselect -s R | grep -q .'")),
        NEXT,
        GATED,
        ("qstat 3 4 5", Before("is R 5")),
        ("showq", Pass),
        ("qstat 3 4 5", Before("touch alice/gate; is C 5; await 'qselect -s R | grep -q .'")),
    ]),
];
