//! Does what a reader of a page would: saves its files, types its commands, and compares.

use std::{
    fs,
    sync::LazyLock,
    thread,
    time::{Duration, Instant},
};

use regex_lite::Regex;
use torsion_tests::{Block, Cluster, Outcome, Site, Step, User, wait_until};

/// These only look, so a reader who is too early types them again.
const LOOKING: [&str; 11] = [
    "cat",
    "checkjob",
    "diagnose",
    "grep",
    "pbsnodes",
    "qpeek",
    "qselect",
    "qstat",
    "showconfig",
    "tail",
    "torsion servers\n",
];
const NODE_CONFIG: &str = "mom_priv/config";

pub struct Reader<'a> {
    /// It has the files, and takes the commands whose prompt names no host.
    cluster: &'a Cluster,
    site: Option<&'a Site>,
    /// All that the commands have printed so far.
    seen: String,
}

/// Whether a reader does something with the block. A file must be one that a command names.
pub fn is_followed(block: &Block, page: &[Block]) -> bool {
    let mut steps = page.iter().flat_map(Block::steps);
    match &block.file {
        Some(file) => file == NODE_CONFIG || steps.any(|step| step.command.contains(file)),
        None => !block.steps().is_empty(),
    }
}

/// Whether the page shows this output, but for what differs from one machine or run to the next.
pub fn agree(step: &Step, printed: &str) -> bool {
    static MASKS: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
        let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
        let host = host.trim().split('.').next().unwrap().to_owned();
        let masks = [
            (&*format!(r"([\d\]]\.|@){host}(\.\S+)?(\s|$)"), "${1}head$3"),
            (&format!(r" {} ", User::ann().name), " ann "),
            (&format!(r" {}@", User::ann().name), " ann@"),
            (r"\w{3} \w{3} \d+ \d\d:\d\d:\d\d|\d{4}-\d\d-\d\dT\S+", "DATE"),
            (r"\b\d+:\d\d:\d\d\b", "TIME"),
            (r"127(\.\d+){3}:\d+", "ADDRESS"),
            (r"(leader|follower) \d+ \d+$", "VOTER"),
        ];
        masks.map(|(pattern, mask)| (Regex::new(pattern).unwrap(), mask)).into()
    });
    step.shows_but_for(printed, |line| {
        MASKS.iter().fold(line.into(), |line, (old, new)| old.replace_all(&line, *new).into())
    })
}

impl<'a> Reader<'a> {
    /// With a cluster that is not running, which the page may start.
    pub fn at(cluster: &'a Cluster) -> Self {
        Self { cluster, site: None, seen: String::new() }
    }

    pub fn on(cluster: &'a Cluster) -> Self {
        name_server(cluster);
        Self::at(cluster)
    }

    pub fn with_hosts(self, site: &'a Site) -> Self {
        Self { site: Some(site), ..self }
    }

    pub fn follow(mut self, blocks: &[Block]) {
        for block in blocks {
            match block.file.as_deref() {
                Some(NODE_CONFIG) => self.configure_node(&block.text),
                Some(file) => self.cluster.write(file, &block.text),
                None => block.steps().iter().for_each(|step| self.take(step)),
            }
        }
        if self.cluster.dir().exists() {
            all_jobs_end_well(|line| self.cluster.admin(line));
        }
        if let Some(site) = self.site {
            all_jobs_end_well(|line| site.root("head", line));
        }
    }

    fn configure_node(&self, lines: &str) {
        self.cluster.write(self.cluster.dir().join("n1").join(NODE_CONFIG), lines);
        self.cluster.admin("momctl -h n1 -r").ok();
    }

    fn take(&mut self, step: &Step) {
        if let Some(options) = step.command.strip_prefix("torsion up ") {
            // In place of the shell that it opens, each command gets one of its own.
            self.cluster.start(options);
            return name_server(self.cluster);
        }
        let line = format!("{}\n", self.as_typed(step));
        let (may_repeat, began) = (LOOKING.iter().any(|it| line.starts_with(it)), Instant::now());
        loop {
            let outcome = self.run(step, &line);
            let printed = format!("{}{}", outcome.stdout, outcome.stderr);
            let program = line.split(' ').next().unwrap();
            let is_refusal = step.output.first().is_some_and(|first| {
                first.starts_with(&format!("{program}:")) && first.contains("error")
            });
            if (outcome.status != 0) == is_refusal
                && (outcome.stderr.is_empty() || !step.output.is_empty())
                && agree(step, &printed)
            {
                return self.seen.push_str(&printed);
            }
            assert!(
                may_repeat && began.elapsed() < Duration::from_secs(120),
                "{}: {line}gave status {} and:\n{printed}",
                step.place,
                outcome.status
            );
            thread::sleep(Duration::from_millis(20));
        }
    }

    fn as_typed(&self, step: &Step) -> String {
        let command = &step.command;
        if let Some((before, after)) = command.split_once("TOKEN") {
            let mut lines = self.seen.lines();
            let printed = lines.rfind(|line| line.starts_with(before) && line.ends_with(after));
            printed.unwrap_or_else(|| panic!("nothing printed {command}:\n{}", self.seen)).into()
        } else if command.starts_with("qsub -I") {
            format!(
                "{{ until grep -qs ready session; do sleep 0.05; done; echo exit; }} |
                 script --quiet --flush --return --command '{command}' session"
            )
        } else {
            command.clone()
        }
    }

    fn run(&self, step: &Step, line: &str) -> Outcome {
        let user = if step.as_root { &self.cluster.admin } else { &self.cluster.user };
        match &step.host {
            Some(host) => self.site.unwrap().sh(host, user, line),
            None => self.cluster.sh_as(user, line),
        }
    }
}

/// As the manual does. The host's own name may be too long for qstat's columns.
fn name_server(cluster: &Cluster) {
    cluster.qmgr("set server server_name = head");
}

/// Each has succeeded, or was deleted by the page.
fn all_jobs_end_well(as_admin: impl Fn(&str) -> Outcome) {
    wait_until("the page's jobs to end", || as_admin("qstat -c").ok().is_empty());
    let listing = as_admin("qstat -f -t").ok();
    let mut statuses = listing.lines().filter_map(|line| line.strip_prefix("    exit_status = "));
    assert!(statuses.all(|status| ["0", "271"].contains(&status)), "{listing}");
}
