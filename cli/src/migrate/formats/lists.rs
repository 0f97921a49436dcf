//! Lists in job files. Before 5.0 each item has a line, and a backslash guards what is special in
//! it. Since then the items are joined by commas, and nothing is guarded.

use torsion_proto::wire::batch::Variable;

/// Joined by commas, as users type them.
pub fn words(text: &str) -> String {
    match text.ends_with('\n') {
        true => String::from_utf8_lossy(&guarded_lines(text.as_bytes()).join(&b',')).into(),
        false => text.into(),
    }
}

pub fn variables(text: &[u8]) -> Vec<Variable> {
    let has_lines = text.ends_with(b"\n") && text.windows(7).any(|part| part == b"\nPBS_O_");
    let items = if has_lines { guarded_lines(text) } else { assignments(text) };
    let variable = |mut name: Vec<u8>| {
        let value = name.split_off(name.iter().position(|&byte| byte == b'=')? + 1);
        name.pop();
        (!name.is_empty()).then(|| Variable::new(name, value))
    };
    items.into_iter().filter_map(variable).collect()
}

fn guarded_lines(text: &[u8]) -> Vec<Vec<u8>> {
    let (mut items, mut item, mut bytes) = (Vec::new(), Vec::new(), text.iter());
    while let Some(&byte) = bytes.next() {
        match byte {
            b'\\' => item.extend(bytes.next()),
            b'\n' => items.push(std::mem::take(&mut item)),
            _ => item.push(byte),
        }
    }
    items
}

/// A comma belongs to a value unless `NAME=` follows it.
fn assignments(text: &[u8]) -> Vec<Vec<u8>> {
    let mut items: Vec<Vec<u8>> = Vec::new();
    for piece in text.split(|&byte| byte == b',') {
        match items.last_mut().filter(|_| !is_assignment(piece)) {
            Some(item) => item.extend(b",".iter().chain(piece)),
            None => items.push(piece.into()),
        }
    }
    items
}

fn is_assignment(text: &[u8]) -> bool {
    let Some(end) = text.iter().position(|&byte| byte == b'=') else { return false };
    let name = &text[..end];
    let is_plain = name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_');
    name.starts_with(b"BASH_FUNC_") || is_plain && name.first().is_some_and(|b| !b.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_give_the_same_variables() {
        let expected = [
            ("PBS_O_QUEUE", "batch"),
            ("HOSTS", "a,b, c=1,2=3,"),
            ("BASH_FUNC_f%%", "() { echo \\n\n}"),
            ("EMPTY", ""),
            ("PBS_O_HOST", "login"),
        ]
        .map(|(name, value)| Variable::new(name, value));
        let joined = "PBS_O_QUEUE=batch,HOSTS=a,b, c=1,2=3,,BASH_FUNC_f%%=() { echo \\n\n},EMPTY=,\
                      PBS_O_HOST=login";
        let lines = "PBS_O_QUEUE=batch\nHOSTS=a\\,b\\, c=1\\,2=3\\,\n\
                     BASH_FUNC_f%%=() { echo \\\\n\\\n}\nEMPTY=\nPBS_O_HOST=login\n";
        assert_eq!(variables(joined.as_bytes()), expected);
        assert_eq!(variables(lines.as_bytes()), expected);
        assert_eq!(words("ann@a\nbob@b\n"), words("ann@a,bob@b"));
    }
}
