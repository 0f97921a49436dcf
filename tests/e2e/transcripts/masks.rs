//! What differs from one run to the next, even of Torque itself: times, usage, process ids, ports,
//! and which of equal nodes and slots a job gets.

use regex_lite::{Captures, Regex};

use super::recording::Step;

/// The transcripts and commands that it is for, what it hides, and what it leaves in its place.
#[rustfmt::skip]
const MASKS: &[(&str, &str, &str)] = &[
    ("", r"(?:[A-Z][a-z]{2} )?[A-Z][a-z]{2} [ \d]\d \d\d:\d\d(?::\d\d)?( 20[3-9]\d| 202\d)?", "DATE"),
    ("", r"\d\d/\d\d/\d{4} \d\d:\d\d:\d\d(?:\.\d{3} |  )?", "DATE"),
    ("", r"\b[12]\d{9}\b", "EPOCH"),
    ("", r"(resources_used\.\w+ ?= ?|total_runtime = |Remaining = |session(?:_id)? ?= ?|sidlist=)[\d:.]+", "${1}N"),
    ("", r"(<(?:total_runtime|Remaining|session_id)>)[\d.]+", "${1}N"),
    ("", r"(?m)^(.{62}) *\d+( +\d+ +\d+ .{19} [RSC] )", "${1}  SESSID$2"),
    ("", r" ([RS])  00:\d\d:\d\d", " $1  ELAPSED"),
    ("", r"\bn[12](/\d)", "NODE$1"),
    ("", r"(?m)^(Version: |\s*pbs_version = |PBS_VERSION=TORQUE-).*", "${1}VERSION"),
    ("", r"/tmp/torsion-test-\w+/cluster/\w+", "/var/spool/torque"),
    ("^pbsnodes|list node", r",\n +", ","),
    ("^pbsnodes|list node", r"\b(uname|\w+mem|ncpus|loadave|version)=[^,]*", "$1=N"),
    ("^pbsnodes|list node", r"checkpoint=.*?,(version=)", "$1"),
    ("^pbsnodes|list node", r"(rectime=EPOCH,jobs=)[^<\n]*", "${1}JOBS"),
    ("^job-environment|hooks.log", r"\bLANG=C\b(?:\.UTF-8)?", "LANG=C"),
    ("^job-environment", r"(?m)^PATH=.*:/usr/bin:/bin\b.*", "PATH=THE PROFILE'S"),
    ("^momctl", r"loadave=[\d.]+", "loadave=N"),
    ("^pbsdsh", r"TASKNUM=\d+", "TASKNUM=N"),
    ("^maui.*(?:showres|setres)", r"\bn[12]\b", "NODE"),
    ("sendmail", r"on n[12]\b", "on HOST"),
    // The replay's own settings.
    ("", r"(?m)^.*\b(?:sendmail_path|ignore_node_load) = .*\n", ""),
    ("^(job-environment|pbsdsh|prologue-epilogue)", r"\b(?:n1|n2|head)\b", "HOST"),
    ("^(job-environment|pbsdsh|prologue-epilogue|exit-status)", r"/var/spool/torque/(?:aux|mom_priv/jobs)/[^\s:]*", "FILE"),
    ("^job-environment", r"(?m)^(-r\S+ 1 \w+ \w+) +\d+ ", "$1 SIZE "),
    ("^job-environment", r"(?m)^(PBS_JOBCOOKIE=|PBS_MOMPORT=|total |.*/dev/pts/)\w+", "${1}N"),
    ("^exit-status", r"line 1: +\d+ ", "line 1: PID "),
    ("^exit-status|sendmail", r"walltime \d+ exceeded", "walltime N exceeded"),
    ("^prologue-epilogue", r"(?m)^  5=\d{2,}$", "  5=SESSION"),
    ("^prologue-epilogue", r"(?m)^  7=cput=.*", "  7=USAGE"),
    (r"\$ show(q|res|start|bf)", r" +-?(?:\d+:)?\d+:\d\d:\d\d( +(?:DATE|-?\d|on ))", " SPAN$1"),
    (r"\$ show(res|bf)", r"(?m) +-?(?:\d+:)?\d+:\d\d:\d\d( +SPAN|$)", " SPAN$1"),
    (r"\$ showq -i", r"(?m)^( +\d+[ *]) +\d+ ", "$1 PRIORITY "),
];

/// Runs of items whose order Torque leaves to chance: the run, and one item.
const UNORDERED: &[(&str, &str)] = &[
    (r"(?m)(?:^ *(?:resources_used|Resource_List)\..*\n)+", r".*\n"),
    (r"(?: (?:resources_used|Resource_List)\.\S+)+", r" \S+"),
    (r"(?:<(?:cput|p?v?mem|walltime|energy_used|nodes|nodect)>[^<]*</\w+>)+", r"<\w+>[^<]*</\w+>"),
    (r"(?m)(?:^DATE[SA] .*\n)+", r".*\n"),
    (r"(?m)(?:^HOST cwd=.*\n)+", r".*\n"),
];

pub struct Masks {
    masks: Vec<(Regex, Regex, &'static str)>,
    unordered: Vec<(Regex, Regex)>,
    usage_in_xml: [Regex; 2],
    slots: Regex,
}

impl Masks {
    pub fn new() -> Self {
        let regex = |pattern| Regex::new(pattern).unwrap();
        Self {
            masks: MASKS.iter().map(|&(scope, old, new)| (regex(scope), regex(old), new)).collect(),
            unordered: UNORDERED.iter().map(|&(run, item)| (regex(run), regex(item))).collect(),
            slots: regex(r"(NODE/|jobs = |<jobs>|head,)([\d,-]*\d)([/\s+<])"),
            usage_in_xml: ["<resources_used>.*?</resources_used>", r">[\d:]+"].map(regex),
        }
    }

    pub fn apply(&self, step: &Step, outcome: &str) -> String {
        let [usage, amount] = &self.usage_in_xml;
        let hide = |found: &Captures| amount.replace_all(&found[0], ">N").into_owned();
        let mut text = usage.replace_all(outcome, hide).into_owned();
        let label = step.label();
        for (_, old, new) in self.masks.iter().filter(|(scope, ..)| scope.is_match(&label)) {
            text = old.replace_all(&text, *new).into_owned();
        }
        let count = |found: &Captures| {
            let size = |range: &str| {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                last.parse::<u32>().unwrap() - first.parse::<u32>().unwrap() + 1
            };
            match (&found[1], &found[3]) {
                ("NODE/", _) | (_, "/") => {
                    format!(
                        "{}{}x{}",
                        &found[1],
                        found[2].split(',').map(size).sum::<u32>(),
                        &found[3]
                    )
                }
                _ => found[0].into(),
            }
        };
        text = self.slots.replace_all(&text, count).into_owned();
        for (run, item) in &self.unordered {
            let sort = |found: &Captures| {
                let mut items: Vec<_> = item.find_iter(&found[0]).map(|m| m.as_str()).collect();
                items.sort();
                items.concat()
            };
            text = run.replace_all(&text, sort).into_owned();
        }
        text
    }
}
