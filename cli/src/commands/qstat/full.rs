//! The form of `-f`: a line for each attribute, folded exactly as parsers expect.

use std::io::{self, Write};

use torsion_proto::sheet::{Line, Sheet};

use crate::commands::shared::text::{head, printable};

const LAST_COLUMN: usize = 77;
const TAB_COLUMNS: usize = 8;

pub fn write(
    out: &mut impl Write,
    heading: &str,
    sheet: &Sheet,
    is_folded: bool,
) -> io::Result<()> {
    let mut text = String::with_capacity(4096);
    text.extend([heading, ": ", sheet.name, "\n"]);
    for Line { name, resource, value } in &sheet.lines {
        let (start, value) = (text.len(), printable(value));
        text.push_str("    ");
        text.push_str(name);
        if !resource.is_empty() {
            text.extend([".", resource]);
        }
        text.push_str(" = ");
        let column = text.len() - start;
        match is_folded && column + value.len() >= LAST_COLUMN {
            true => fold(&mut text, column, &value),
            false => text.push_str(&value),
        }
        text.push('\n');
    }
    text.push('\n');
    out.write_all(text.as_bytes())
}

/// Breaks after a comma where it can, and anywhere in a longer item. As in Torque, commas take no
/// room, and a line that follows one is a column shorter.
fn fold(text: &mut String, mut column: usize, value: &str) {
    for (position, item) in value.split(',').enumerate() {
        if position > 0 {
            text.push(',');
        }
        if column + item.len() < LAST_COLUMN {
            text.push_str(item);
            column += item.len();
            continue;
        }
        if position > 0 {
            text.push_str("\n\t");
            column = TAB_COLUMNS + 1;
        }
        let mut rest = item;
        while !rest.is_empty() {
            if column > LAST_COLUMN {
                text.push_str("\n\t");
                column = TAB_COLUMNS;
            }
            let piece = head(rest, LAST_COLUMN + 1 - column);
            text.push_str(piece);
            (column, rest) = (column + piece.chars().count(), &rest[piece.len()..]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::shared::fixtures::{printed, status};

    #[test]
    fn long_values_fold_at_commas_and_at_the_margin() {
        let x = |count| "x".repeat(count);
        let job = status("1.s", &[("R.a", &x(68 + 70 + 3)), ("V", &format!("{0},{0},\n", x(40)))]);
        let job = Sheet::from(&job);
        assert_eq!(
            printed(|out| write(out, "Job Id", &job, true)),
            format!(
                "Job Id: 1.s\n    R.a = {}\n\t{}\n\txxx\n    V = {2},\n\t{2},\\n\n\n",
                x(68),
                x(70),
                x(40)
            )
        );
        assert_eq!(printed(|out| write(out, "Job Id", &job, false)).lines().count(), 4);
    }
}
