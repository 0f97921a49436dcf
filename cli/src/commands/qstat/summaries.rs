//! The tables of `-Q`, `-q` and `-B`.

use std::io::{self, Write};

use torsion_proto::wire::batch::Status;

use super::sizes::{self, Unit};
use crate::commands::shared::text::head;

const QUEUES_HEADING: &str = "\
Queue              Max    Tot   Ena   Str   Que   Run   Hld   Wat   Trn   Ext T   Cpt
----------------   ---   ----    --    --   ---   ---   ---   ---   ---   --- -   ---";

const LIMITS_HEADING: &str = "\
Queue            Memory CPU Time Walltime Node  Run Que Lm  State
---------------- ------ -------- -------- ----  --- --- --  -----";

const SERVERS_HEADING: &str = "\
Server             Max   Tot   Que   Run   Hld   Wat   Trn   Ext   Com Status    
----------------   ---   ---   ---   ---   ---   ---   ---   ---   --- ----------";

pub fn write_queues(out: &mut impl Write, queues: &[Status]) -> io::Result<()> {
    writeln!(out, "{QUEUES_HEADING}")?;
    for queue in queues {
        write_totals(out, queue, 6)?;
        for flag in ["enabled", "started"] {
            write!(out, " {:>5}", if is_on(queue, flag) { "yes" } else { "no" })?;
        }
        write_unfinished_counts(out, queue)?;
        let kind = head(queue.get("queue_type").unwrap_or("?"), 1);
        writeln!(out, " {kind} {:5}", count(queue, &["Complete"]))?;
    }
    Ok(())
}

pub fn write_servers(out: &mut impl Write, servers: &[Status]) -> io::Result<()> {
    writeln!(out, "{SERVERS_HEADING}")?;
    for server in servers {
        write_totals(out, server, 5)?;
        write_unfinished_counts(out, server)?;
        let state = server.get("server_state").unwrap_or_default();
        writeln!(out, " {:5} {state:10}", count(server, &["Complete"]))?;
    }
    Ok(())
}

pub fn write_queue_limits(
    out: &mut impl Write,
    server: &str,
    queues: &[Status],
    unit: Option<Unit>,
) -> io::Result<()> {
    writeln!(out, "\nserver: {server}\n\n{LIMITS_HEADING}")?;
    let (mut all_running, mut all_waiting) = (0, 0);
    for queue in queues {
        let running = count(queue, &["Running", "Exiting"]);
        let waiting = count(queue, &["Queued", "Held", "Waiting", "Transit"]);
        (all_running, all_waiting) = (all_running + running, all_waiting + waiting);
        writeln!(
            out,
            "{:16} {:>6} {:>8} {:>8} {:>5} {running:3} {waiting:3} {:>2}   {} {}",
            queue.name,
            sizes::shown(queue.get("resources_max.mem").unwrap_or("--  "), unit),
            queue.get("resources_max.cput").unwrap_or("--   "),
            queue.get("resources_max.walltime").unwrap_or("--   "),
            queue.get("resources_max.nodect").unwrap_or("-- "),
            queue.get("max_running").unwrap_or("--"),
            if is_on(queue, "enabled") { 'E' } else { 'D' },
            if is_on(queue, "started") { 'R' } else { 'S' },
        )?;
    }
    writeln!(out, "{0:47}----- -----\n{0:47}{all_running:5} {all_waiting:5}", "")
}

fn write_totals(out: &mut impl Write, status: &Status, total_width: usize) -> io::Result<()> {
    let [most, total] = ["max_running", "total_jobs"].map(|name| status.get(name).unwrap_or("0"));
    write!(out, "{:16.16} {most:>5} {total:>total_width$}", status.name)
}

fn write_unfinished_counts(out: &mut impl Write, status: &Status) -> io::Result<()> {
    let states = ["Queued", "Running", "Held", "Waiting", "Transit", "Exiting"];
    states.iter().try_for_each(|state| write!(out, " {:5}", count(status, &[state])))
}

fn is_on(status: &Status, flag: &str) -> bool {
    status.get(flag) == Some("True")
}

fn count(status: &Status, states: &[&str]) -> u64 {
    let counts = status.get("state_count").unwrap_or_default().split_whitespace();
    let counts = counts.filter_map(|count| count.split_once(':'));
    counts.filter(|(state, _)| states.contains(state)).flat_map(|(_, n)| n.parse::<u64>()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::shared::fixtures::{printed, status};

    #[test]
    fn counts_and_limits_line_up_under_their_headings() {
        let fields = [
            ("queue_type", "Execution"),
            ("server_state", "Idle"),
            ("total_jobs", "15"),
            ("state_count", "Transit:0 Queued:1 Held:2 Waiting:3 Running:4 Exiting:0 Complete:5 "),
            ("resources_max.walltime", "02:00:00"),
            ("enabled", "True"),
        ];
        let day = [status("day", &fields)];
        assert_eq!(
            printed(|out| write_queues(out, &day)).lines().nth(2).unwrap(),
            "day                  0     15   yes    no     1     4     2     3     0     0 E     5"
        );
        assert_eq!(
            printed(|out| write_servers(out, &day)).lines().nth(2).unwrap(),
            "day                  0    15     1     4     2     3     0     0     5 Idle      "
        );
        assert_eq!(
            printed(|out| write_queue_limits(out, "hub", &day, None)).lines().nth(5).unwrap(),
            "day                --      --    02:00:00   --    4   6 --   E S"
        );
    }
}
