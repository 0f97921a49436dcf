//! The tables with a line for each job. Cells are padded by hand: `format!` pads a character at a
//! time, which would be most of the cost of a long listing.

use std::io::{self, Write};

use torsion_proto::wire::batch::Table;

use super::sizes::{self, Unit};
use crate::commands::shared::text::{head, printable};

const PLAIN_HEADING: &str = "\
Job ID                    Name             User            Time Use S Queue
------------------------- ---------------- --------------- -------- - -----
";

const WIDE_HEADING: &str = "\
Req'd       Req'd       Elap
Job ID                  Username    Queue    Jobname          SessID  NDS   TSK   Memory      Time    S   Time
----------------------- ----------- -------- ---------------- ------ ----- ------ --------- --------- - ---------
";

const RESERVATIONS_HEADING: &str = "\
Req'd     Req'd       Elap
Job ID                  Username    Queue    NDS   TSK    Memory    Time      S Time       BIG  FAST   PFS
----   ---------------- ----------- -------- ----- ------ --------- --------- - --------- ----- ----- -----
";

/// The width at which the nodes of `-n` are folded.
const NODES_COLUMNS: usize = 77;

const PLAIN_COLUMNS: &[&str] = &["Job_Name", "euser", "resources_used.cput", "job_state", "queue"];

const WIDE_COLUMNS: &[&str] = &[
    "euser",
    "queue",
    "Job_Name",
    "session_id",
    "Resource_List.nodect",
    "Resource_List.procct",
    "job_state",
    "Resource_List.vmem",
    "Resource_List.pvmem",
    "Resource_List.pmem",
    "Resource_List.mem",
    "Resource_List.walltime",
    "resources_used.walltime",
    "Resource_List.cput",
    "resources_used.cput",
];

#[derive(Debug, Clone, Copy, Default)]
pub struct Layout {
    pub long_ids: bool,
    pub wide: Option<Wide>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Wide {
    pub nodes: bool,
    pub comments: bool,
    pub one_line: bool,
    /// Columns for a Cray's disk reservations, in place of the name and the session.
    pub reservations: bool,
    pub unit: Option<Unit>,
}

impl Layout {
    pub fn columns(self) -> Vec<&'static str> {
        let Some(Wide { nodes, comments, .. }) = self.wide else { return PLAIN_COLUMNS.into() };
        let extras = nodes.then_some("exec_host").into_iter().chain(comments.then_some("comment"));
        WIDE_COLUMNS.iter().copied().chain(extras).collect()
    }

    pub fn write_heading(self, out: &mut impl Write, first_id: &str) -> io::Result<()> {
        let server = first_id.split_once('.').map_or("", |(_, server)| server);
        match self.wide {
            None => out.write_all(PLAIN_HEADING.as_bytes()),
            Some(Wide { reservations: true, .. }) => {
                write!(out, "\n{server}: \n{:58}{RESERVATIONS_HEADING}", "")
            }
            Some(_) => write!(out, "\n{server}: \n{:82}{WIDE_HEADING}", ""),
        }
    }

    pub fn write_rows(self, out: &mut impl Write, table: &Table) -> io::Result<()> {
        let width = 1 + self.columns().len();
        let (mut row, mut line) = (Vec::with_capacity(width), Line::default());
        for cell in table.cells() {
            row.push(cell);
            if row.len() == width {
                if !self.long_ids {
                    row[0] = shortened(row[0], if self.wide.is_some() { 23 } else { 25 });
                }
                match self.wide {
                    None => line.plain(&row),
                    Some(wide) => line.wide(&row, wide),
                }
                line.0.push('\n');
                out.write_all(line.0.as_bytes())?;
                line.0.clear();
                row.clear();
            }
        }
        Ok(())
    }
}

#[derive(Default)]
struct Line(String);

impl Line {
    fn plain(&mut self, row: &[&str]) {
        let &[id, name, user, cpu_time, state, queue] = row else { return };
        self.left(id, 26);
        // Generated names tend to differ at the end.
        let is_long = name.len() > 16 && name.chars().count() > 16;
        match is_long.then(|| name.char_indices().nth_back(12)).flatten() {
            Some((tail, _)) => {
                self.0.push_str("...");
                self.left(&name[tail..], 13);
            }
            None => self.left(name, 16),
        }
        self.left(head(user, 15), 15);
        self.right(if cpu_time.is_empty() { "0" } else { cpu_time }, 8);
        self.left(state, 1);
        self.left(queue, 15);
        self.0.pop();
    }

    fn wide(&mut self, row: &[&str], wide: Wide) {
        let (cells, extras) = row.split_at(1 + WIDE_COLUMNS.len());
        let &[id, user, queue, name, session, nodes, tasks, state, ref amounts @ ..] = cells else {
            return;
        };
        let &[ref memories @ .., walltime, elapsed, cpu_limit, cpu_time] = amounts else { return };
        // As in Torque, virtual memory comes before real, and CPU time before the clock's.
        let memory = memories.iter().find(|size| !size.is_empty()).unwrap_or(&"");
        let (limit, used) = match (cpu_limit, state) {
            ("", "C") => (walltime, ""),
            ("", _) => (walltime, elapsed),
            _ => (cpu_limit, cpu_time),
        };
        self.left(id, 23);
        self.left(head(user, 11), 11);
        self.left(head(queue, 8), 8);
        if !wide.reservations {
            self.left(head(name, 16), 16);
            self.right(or_dashes(session), 6);
        }
        let memory = sizes::shown(memory, wide.unit);
        for (cell, width) in [(nodes, 5), (tasks, 6), (&memory, 9), (limit, 9)] {
            self.right(or_dashes(cell), width);
        }
        self.left(state, 1);
        self.right(or_dashes(used), 9);
        if wide.reservations {
            (0..3).for_each(|_| self.right(or_dashes(""), 5));
        }
        self.0.pop();
        if let Some(exec_host) = extras.first().filter(|_| wide.nodes) {
            self.nodes(or_dashes(exec_host), wide.one_line);
        }
        if let Some(comment) = extras.last().filter(|_| wide.comments) {
            self.0.extend(["\n   ", &printable(or_dashes(comment))]);
        }
    }

    /// As in Torque, a name ends at its first dot, and a folded line starts with the `+`.
    fn nodes(&mut self, exec_host: &str, is_one_line: bool) {
        self.0.push_str(if is_one_line { "   " } else { "\n   " });
        let mut column = 0;
        for (position, share) in exec_host.split('+').enumerate() {
            let (sign, share) = (if position > 0 { "+" } else { "" }, share.split('.').next());
            let length = sign.len() + share.map_or(0, str::len);
            if !is_one_line && position > 0 && column + length >= NODES_COLUMNS {
                self.0.push_str("\n   ");
                column = 0;
            }
            self.0.extend([sign, share.unwrap_or_default()]);
            column += length;
        }
    }

    /// Each cell is followed by a space.
    fn left(&mut self, cell: &str, width: usize) {
        self.0.push_str(&printable(cell));
        self.pad(cell, width);
        self.0.push(' ');
    }

    fn right(&mut self, cell: &str, width: usize) {
        self.pad(cell, width);
        self.left(cell, 0);
    }

    fn pad(&mut self, cell: &str, width: usize) {
        const SPACES: &str = "                                ";
        let count = if cell.is_ascii() { cell.len() } else { cell.chars().count() };
        self.0.push_str(&SPACES[..width.saturating_sub(count)]);
    }
}

fn or_dashes(cell: &str) -> &str {
    if cell.is_empty() { " -- " } else { cell }
}

/// Drops the server's domain if the id is too wide, and no more, so that it still names the job.
fn shortened(id: &str, width: usize) -> &str {
    if id.len() <= width {
        return id;
    }
    id.match_indices('.').nth(1).map_or(id, |(dot, _)| &id[..dot])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::shared::fixtures::printed;

    fn rows(layout: Layout, cells: &str) -> String {
        let mut table = Table::default();
        cells.split('|').for_each(|cell| table.push(cell));
        printed(|out| layout.write_rows(out, &table))
    }

    fn wide(wide: Wide) -> Layout {
        Layout { long_ids: false, wide: Some(wide) }
    }

    #[test]
    fn many_nodes_are_folded_and_cpu_limits_take_the_clocks_place() {
        let exec_host = ["node-with-a-long-name/0-15"; 4].join("+");
        let cells =
            format!("7.s|u|q|n|1|4|64|R|||3gb|1gb|01:00:00|00:00:05|02:00:00|00:00:09|{exec_host}");
        let unit = Some(Unit::Megawords);
        let shown = rows(wide(Wide { nodes: true, unit, ..Wide::default() }), &cells);
        let lines: Vec<_> = shown.lines().collect();
        assert!(lines[0].ends_with(" 384mw  02:00:00 R  00:00:09"), "{shown}");
        assert_eq!(
            lines[1..],
            [format!("   {}", &exec_host[..53]), format!("   {}", &exec_host[53..])]
        );
    }

    #[test]
    fn plain_rows_keep_the_number_and_the_end_of_the_name() {
        assert_eq!(
            rows(Layout::default(), "7[12].hub.physics.example.org|abcdefghijklmnopq|ann||Q|day"),
            "7[12].hub                  ...efghijklmnopq ann                    0 Q day            \n"
        );
        assert_eq!(
            rows(Layout::default(), "7.hub|äbcdefghijklmnop|ann|00:00:09|R|day"),
            "7.hub                      äbcdefghijklmnop ann             00:00:09 R day            \n"
        );
    }

    #[test]
    fn wide_rows_show_dashes_for_what_is_unset() {
        let cells = "7.hub|ann|day|sim|42|2|4|R|||||00:30:00|00:00:05|||a/0-3|";
        let row = "7.hub                   ann         day      sim                  42     2      4       --   \
                   00:30:00 R  00:00:05";
        let layout =
            |one_line| wide(Wide { nodes: true, comments: true, one_line, ..Wide::default() });
        assert_eq!(rows(layout(false), cells), format!("{row}\n   a/0-3\n    -- \n"));
        assert_eq!(rows(layout(true), cells), format!("{row}   a/0-3\n    -- \n"));
    }
}
