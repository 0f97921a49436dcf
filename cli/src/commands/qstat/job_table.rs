//! The tables with a line for each job. Cells are padded by hand: `format!` pads a character at a
//! time, which would be most of the cost of a long listing.

use std::io::{self, Write};

use torsion_proto::wire::batch::Table;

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

const PLAIN_COLUMNS: &[&str] = &["Job_Name", "euser", "resources_used.cput", "job_state", "queue"];

const WIDE_COLUMNS: &[&str] = &[
    "euser",
    "queue",
    "Job_Name",
    "session_id",
    "Resource_List.nodect",
    "Resource_List.procct",
    "Resource_List.mem",
    "Resource_List.walltime",
    "job_state",
    "resources_used.walltime",
];

#[derive(Debug, Clone, Copy)]
pub enum Layout {
    Plain,
    Wide { nodes: bool, comments: bool, one_line: bool },
}

impl Layout {
    pub fn columns(self) -> Vec<&'static str> {
        match self {
            Self::Plain => PLAIN_COLUMNS.into(),
            Self::Wide { nodes, comments, .. } => {
                let extras =
                    nodes.then_some("exec_host").into_iter().chain(comments.then_some("comment"));
                WIDE_COLUMNS.iter().copied().chain(extras).collect()
            }
        }
    }

    pub fn write_heading(self, out: &mut impl Write, first_id: &str) -> io::Result<()> {
        let server = first_id.split_once('.').map_or("", |(_, server)| server);
        match self {
            Self::Plain => out.write_all(PLAIN_HEADING.as_bytes()),
            Self::Wide { .. } => write!(out, "\n{server}: \n{:82}{WIDE_HEADING}", ""),
        }
    }

    pub fn write_rows(self, out: &mut impl Write, table: &Table) -> io::Result<()> {
        let width = 1 + self.columns().len();
        let (mut row, mut line) = (Vec::with_capacity(width), Line::default());
        for cell in table.cells() {
            row.push(cell);
            if row.len() == width {
                match self {
                    Self::Plain => line.plain(&row),
                    Self::Wide { nodes, one_line, .. } => line.wide(&row, nodes && one_line),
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
        self.left(shortened(id, 25), 26);
        // Generated names tend to differ at the end.
        match name.char_indices().rev().nth(16).and(name.char_indices().nth_back(12)) {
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

    fn wide(&mut self, row: &[&str], are_nodes_inline: bool) {
        let [id, user, queue, name, amounts @ .., state, elapsed] = &row[..=WIDE_COLUMNS.len()]
        else {
            return;
        };
        self.left(shortened(id, 23), 23);
        for (cell, width) in [(user, 11), (queue, 8), (name, 16)] {
            self.left(head(cell, width), width);
        }
        for (cell, width) in amounts.iter().zip([6, 5, 6, 9, 9]) {
            self.right(or_dashes(cell), width);
        }
        self.left(state, 1);
        self.right(or_dashes(if *state == "C" { "" } else { elapsed }), 9);
        self.0.pop();
        for (position, extra) in row[1 + WIDE_COLUMNS.len()..].iter().enumerate() {
            self.0.push_str(if position == 0 && are_nodes_inline { "   " } else { "\n   " });
            self.0.push_str(&printable(or_dashes(extra)));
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
        self.0.push_str(&SPACES[..width.saturating_sub(cell.chars().count())]);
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

    #[test]
    fn plain_rows_keep_the_number_and_the_end_of_the_name() {
        assert_eq!(
            rows(Layout::Plain, "7[12].hub.physics.example.org|abcdefghijklmnopq|ann||Q|day"),
            "7[12].hub                  ...efghijklmnopq ann                    0 Q day            \n"
        );
        assert_eq!(
            rows(Layout::Plain, "7.hub|äbcdefghijklmnop|ann|00:00:09|R|day"),
            "7.hub                      äbcdefghijklmnop ann             00:00:09 R day            \n"
        );
    }

    #[test]
    fn wide_rows_show_dashes_for_what_is_unset() {
        let cells = "7.hub|ann|day|sim|42|2|4||00:30:00|R|00:00:05|a/0-3|";
        let row = "7.hub                   ann         day      sim                  42     2      4       --   \
                   00:30:00 R  00:00:05";
        let layout = |one_line| Layout::Wide { nodes: true, comments: true, one_line };
        assert_eq!(rows(layout(false), cells), format!("{row}\n   a/0-3\n    -- \n"));
        assert_eq!(rows(layout(true), cells), format!("{row}   a/0-3\n    -- \n"));
    }
}
