//! Torque's XML: one line, with an element for each attribute.

use std::io::{self, Write};

use quick_xml::{Writer, escape::partial_escape, events::BytesText};
use torsion_proto::sheet::Sheet;

use super::text::printable;

pub const OPENING: &[u8] = b"<Data>";
pub const CLOSING: &[u8] = b"</Data>\n";

/// Writes an element `tag` whose first child, `name_tag`, holds the object's name.
pub fn write(out: &mut impl Write, tag: &str, name_tag: &str, sheet: &Sheet) -> io::Result<()> {
    Writer::new(out).create_element(tag).write_inner_content(|xml| {
        leaf(xml, name_tag, sheet.name)?;
        for lines in sheet.lines.chunk_by(|a, b| a.name == b.name) {
            match lines {
                [first, ..] if !first.resource.is_empty() => {
                    xml.create_element(first.name).write_inner_content(|xml| {
                        lines.iter().try_for_each(|line| leaf(xml, line.resource, &line.value))
                    })?;
                }
                _ => lines.iter().try_for_each(|line| leaf(xml, line.name, &line.value))?,
            }
        }
        Ok(())
    })?;
    Ok(())
}

fn leaf(xml: &mut Writer<impl Write>, tag: &str, value: &str) -> io::Result<()> {
    let text = BytesText::from_escaped(partial_escape(printable(value)));
    xml.create_element(tag).write_text_content(text).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::shared::fixtures::{printed, status};

    #[test]
    fn resources_nest_and_values_stay_on_the_line() {
        let job = status("4.s", &[("R.mem", "1gb"), ("R.nodes", "2"), ("V", "X=<&>\n\x01")]);
        assert_eq!(
            printed(|out| write(out, "Job", "Job_Id", &(&job).into())),
            "<Job><Job_Id>4.s</Job_Id><R><mem>1gb</mem><nodes>2</nodes></R>\
             <V>X=&lt;&amp;&gt;\\n\\u{1}</V></Job>"
        );
    }
}
