//! What momctl shows of a MOM's answer.

use std::{collections::BTreeMap, io::Write};

use itertools::Itertools;
use serde_json::json;
use torsion_proto::wire::tunnel::{Diagnosis, errand::Kind};

use super::Options;
use crate::commands::shared::{
    console::{Console, Outcome},
    text::printable,
};

impl Options {
    pub(super) fn as_json(&self, found: &Diagnosis) -> serde_json::Value {
        let is_asked = |name| self.queries.is_empty() || self.queries.contains(name);
        let facts: BTreeMap<_, _> = found.facts.iter().filter(|(name, _)| is_asked(name)).collect();
        let jobs = found.jobs.iter().map(|job| {
            json!({
                "id": job.id, "state": job.state, "slots": job.slots, "session": job.session,
                "cput": job.cpu_seconds, "mem_kb": job.memory_kb, "vmem_kb": job.virtual_kb,
            })
        });
        json!({ "facts": facts, "jobs": jobs.collect_vec() })
    }

    pub(super) fn print(&self, kind: Kind, found: &Diagnosis, console: &mut Console) -> Outcome {
        let (node, out) = (&found.node, &mut console.out);
        match kind {
            Kind::Clear => writeln!(out, "job clear request successful on {node}")?,
            Kind::Cycle => writeln!(out, "mom {node} successfully cycled cycle forced")?,
            Kind::Reconfigure => writeln!(out, "reconfig successful on {node}")?,
            Kind::ShutDown => writeln!(out, "shutdown request successful on {node}")?,
            Kind::Diagnose if let Some(level) = self.level => print_diagnosis(found, level, out)?,
            Kind::Diagnose if self.layout => {
                for (domain, cores) in fact(found, "layout").split_terminator(',').enumerate() {
                    writeln!(out, "{node}: NUMA node {domain}: {cores} cores")?;
                }
            }
            Kind::Diagnose => {
                for name in &self.queries {
                    writeln!(out, "{node:>12}: {name:>12} = '{name}={}'", fact(found, name))?;
                }
            }
        }
        Ok(())
    }
}

fn fact(found: &Diagnosis, name: &str) -> String {
    printable(found.facts.get(name).map_or("", String::as_str)).into_owned()
}

fn print_diagnosis(found: &Diagnosis, level: u32, out: &mut impl Write) -> std::io::Result<()> {
    let fact = |name| fact(found, name);
    let [host, version, pid, home, spool] = ["host", "version", "pid", "home", "spool"].map(fact);
    writeln!(out, "\nHost: {}/{host}   Version: {version}   PID: {pid}", found.node)?;
    for (place, server) in fact("servers").split_terminator(',').enumerate() {
        writeln!(out, "Server[{place}]: {server}")?;
    }
    if fact("connected") != "true" {
        writeln!(out, "  WARNING:  not connected to a server")?;
    }
    let hook = |name| {
        format!("{home}/{name} ({})", if fact(name) == "true" { "enabled" } else { "disabled" })
    };
    for (least_level, label, value) in [
        (0, "HomeDirectory:", home.clone()),
        (
            1,
            "stdout/stderr spool directory:",
            format!("'{spool}/' ({} available)", fact("spoolfree")),
        ),
        (0, "MOM active:", format!("{} seconds", fact("active"))),
        (0, "MOM Message:", fact("message")),
        (1, "Server Update Interval:", format!("{} seconds", fact("heartbeat"))),
        (1, "Node Health Check Script:", fact("node_check_script")),
        (1, "Prolog:", hook("prologue")),
        (1, "Epilog:", hook("epilogue")),
        (1, "Copy Command:", fact("rcpcmd")),
        (1, "Ignored Settings:", fact("ignored")),
    ] {
        if level >= least_level && !value.is_empty() {
            writeln!(out, "{label:<23} {value}")?;
        }
    }
    for job in &found.jobs {
        write!(out, "job[{}]  state={}", job.id, job.state)?;
        if level >= 1 {
            write!(out, " cput={} vmem={} mem={}", job.cpu_seconds, job.virtual_kb, job.memory_kb)?;
        }
        writeln!(
            out,
            " sidlist={}",
            if job.session == 0 { String::new() } else { job.session.to_string() }
        )?;
    }
    match found.jobs.iter().map(|job| u64::from(job.slots)).sum() {
        0u64 => writeln!(out, "NOTE:  no local jobs detected")?,
        slots => writeln!(out, "Assigned CPU Count:     {slots}")?,
    }
    writeln!(out, "\ndiagnostics complete\n")
}
