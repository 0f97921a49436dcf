//! What more than one command needs.

pub mod arguments;
pub mod attributes;
pub mod console;
pub mod json;
pub mod server;
pub mod text;
pub mod typography;
pub mod xml;

#[cfg(test)]
pub mod fixtures {
    use torsion_proto::wire::batch::{Field, Setting, Status};

    pub fn status(name: &str, fields: &[(&str, &str)]) -> Status {
        let field = |&(name, value): &(&str, &str)| {
            let Setting { name, resource, value, .. } = Setting::new(name, value);
            Field { name, resource, value }
        };
        Status {
            name: name.into(),
            fields: fields.iter().map(field).collect(),
            ..Status::default()
        }
    }

    pub fn printed(print: impl FnOnce(&mut Vec<u8>) -> std::io::Result<()>) -> String {
        let mut out = Vec::new();
        print(&mut out).unwrap();
        String::from_utf8(out).unwrap()
    }
}
