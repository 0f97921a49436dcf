//! The `NAME[=VALUE],...` lists of `-l`, `-v` and `-W`.

pub type Item<'a> = (&'a [u8], Option<&'a [u8]>);

/// A value that is wholly in quotes loses them and may hold commas; any other quote is just text.
pub fn items(mut rest: &[u8]) -> Vec<Item<'_>> {
    let (mut items, mut unclosed) = (Vec::new(), Vec::new());
    while !rest.is_empty() {
        let end = rest.iter().position(|byte| b",=".contains(byte)).unwrap_or(rest.len());
        let (name, after) = rest.split_at(end);
        let value;
        (value, rest) = match after.strip_prefix(b"=").map(|text| split_value(text, &mut unclosed))
        {
            Some((value, rest)) => (Some(value), rest),
            None => (None, after),
        };
        rest = rest.strip_prefix(b",").unwrap_or(rest);
        if value.is_some() || !name.trim_ascii().is_empty() {
            items.push((name.trim_ascii(), value));
        }
    }
    items
}

/// `unclosed` are the quotes that were searched for in vain, so that no search is made twice.
fn split_value<'a>(text: &'a [u8], unclosed: &mut Vec<u8>) -> (&'a [u8], &'a [u8]) {
    if let [quote @ (b'"' | b'\''), inner @ ..] = text
        && !unclosed.contains(quote)
    {
        let closes =
            |&at: &usize| inner[at] == *quote && matches!(inner.get(at + 1), None | Some(b','));
        if let Some(end) = (0..inner.len()).find(closes) {
            return (&inner[..end], &inner[end + 1..]);
        }
        unclosed.push(*quote);
    }
    text.split_at(text.iter().position(|&byte| byte == b',').unwrap_or(text.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_values_are_quoted() {
        let text = |bytes| str::from_utf8(bytes).unwrap();
        let found = items(br#"A='1,2', B,,C=it's,D="x"y,E=,F=a=b"#);
        assert_eq!(
            found.iter().map(|(name, value)| (text(name), value.map(text))).collect::<Vec<_>>(),
            [
                ("A", Some("1,2")),
                ("B", None),
                ("C", Some("it's")),
                ("D", Some("\"x\"y")),
                ("E", Some("")),
                ("F", Some("a=b"))
            ]
        );
    }
}
