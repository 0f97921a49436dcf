//! The form of `-f`: a line for each attribute, folded exactly as parsers expect.

use std::io::{self, Write};

use torsion_proto::wire::batch::Status;

use crate::commands::shared::text::{full_name, printable};

const LAST_COLUMN: usize = 77;
const TAB_COLUMNS: usize = 8;

pub fn write(
    out: &mut impl Write,
    heading: &str,
    status: &Status,
    is_folded: bool,
) -> io::Result<()> {
    let mut text = format!("{heading}: {}\n", status.name);
    for field in &status.fields {
        let (start, value) = (text.len(), printable(&field.value));
        text.extend(["    ", &full_name(field), " = "]);
        let column = text.len() - start;
        match is_folded {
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
        for c in item.chars() {
            if column > LAST_COLUMN {
                text.push_str("\n\t");
                column = TAB_COLUMNS;
            }
            text.push(c);
            column += 1;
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
