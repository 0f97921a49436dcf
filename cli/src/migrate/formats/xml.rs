//! Torque's XML, as a flat list of the elements that hold no others.

use anyhow::{Context, Result, ensure};
use quick_xml::{
    Reader,
    escape::unescape,
    events::{BytesStart, Event},
};

pub struct Leaf {
    pub parent: String,
    pub name: String,
    pub text: String,
    attributes: Vec<(String, String)>,
}

impl Leaf {
    pub fn number<T: std::str::FromStr>(&self, attribute: &str) -> Option<T> {
        self.attributes.iter().find(|(name, _)| name == attribute)?.1.parse().ok()
    }
}

pub fn is_xml(bytes: &[u8]) -> bool {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start().starts_with(b"<")
}

/// Fails unless the document is whole.
pub fn leaves(bytes: &[u8], root: &str) -> Result<Vec<Leaf>> {
    let text = str::from_utf8(bytes).context("it is not UTF-8")?;
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let (mut reader, mut leaves) = (Reader::from_str(&text), Vec::new());
    // Each open element, with where its text starts for as long as it may be a leaf.
    let mut open: Vec<(BytesStart, Option<usize>)> = Vec::new();
    loop {
        let before = reader.buffer_position() as usize;
        let (element, content) = match reader.read_event()? {
            Event::Start(element) => {
                ensure!(!open.is_empty() || element.name().0 == root, "it has no <{root}>");
                open.last_mut().map(|(_, start)| start.take());
                open.push((element, Some(reader.buffer_position() as usize)));
                continue;
            }
            Event::Empty(element) => (element, Some("")),
            Event::End(_) => {
                let (element, start) = open.pop().context("an element ends twice")?;
                (element, start.and_then(|start| text.get(start..before)))
            }
            Event::Eof => anyhow::bail!("it is cut short"),
            _ => continue,
        };
        let Some((parent, start)) = open.last_mut() else { return Ok(leaves) };
        *start = None;
        if let Some(content) = content {
            let attributes = element.attributes().flatten();
            leaves.push(Leaf {
                parent: parent.name().0.into(),
                name: element.name().0.into(),
                text: unescape(content)?.into(),
                attributes: attributes.map(|it| (it.key.0.into(), it.value.into())).collect(),
            });
        }
    }
}

pub fn text<'a>(leaves: &'a [Leaf], parent: &str, name: &str) -> Option<&'a str> {
    let leaf = leaves.iter().find(|leaf| leaf.parent == parent && leaf.name == name)?;
    Some(leaf.text.trim())
}
