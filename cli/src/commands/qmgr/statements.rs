//! Cuts qmgr's input into statements.

use std::io::{self, BufRead, Read};

use torsion_proto::limits::MESSAGE_BYTES;

/// The statements of the next line and of those that continue it; None at the end of the input.
/// Adds the lines that it reads to `line_count`.
pub fn read(input: &mut impl BufRead, line_count: &mut usize) -> io::Result<Option<Vec<String>>> {
    let mut splitter = Splitter::default();
    let mut input = input.take(MESSAGE_BYTES as u64);
    loop {
        let mut bytes = Vec::new();
        if input.read_until(b'\n', &mut bytes)? == 0 && splitter.statements.is_empty() {
            return Ok(None);
        }
        if input.limit() == 0 {
            return Err(io::Error::other(format!("a line has at most {MESSAGE_BYTES} bytes")));
        }
        if bytes.contains(&0) {
            return Err(io::Error::other(
                "they are saved as UTF-16, or are not text; save them as UTF-8",
            ));
        }
        *line_count += 1;
        let text = String::from_utf8_lossy(&bytes);
        let lines = text.trim_start_matches('\u{feff}').trim_end().split('\r');
        if !lines.fold(false, |_, line| splitter.feed(line)) {
            let statements = splitter.statements.iter().map(|statement| statement.trim());
            return Ok(Some(statements.filter(|s| !s.is_empty()).map(String::from).collect()));
        }
    }
}

#[derive(Default)]
struct Splitter {
    /// The last is still growing.
    statements: Vec<String>,
    open_quote: Option<char>,
}

impl Splitter {
    /// Returns whether the next line continues this one.
    fn feed(&mut self, line: &str) -> bool {
        let (line, mut is_continued) = line.strip_suffix('\\').map_or((line, false), |l| (l, true));
        let mut current = self.statements.pop().unwrap_or_default();
        for c in line.chars() {
            match (self.open_quote, c) {
                (None, ';') if !is_report(&current) => {
                    self.statements.push(std::mem::take(&mut current));
                    continue;
                }
                (None, '#') if current.chars().next_back().is_none_or(char::is_whitespace) => {
                    is_continued = false;
                    break;
                }
                (None, '"' | '\'') => self.open_quote = Some(c),
                (Some(quote), _) if quote == c => self.open_quote = None,
                _ => {}
            }
            current.push(c);
        }
        self.statements.push(current);
        if !is_continued {
            self.statements.push(String::new());
            self.open_quote = None;
        }
        is_continued
    }
}

/// Torque's `print node` has lines for what only a node can say. They are not quoted, though a
/// GPU's has semicolons.
pub fn is_report(statement: &str) -> bool {
    let mut words = statement.split_whitespace();
    [words.next(), words.next()] == [Some("set"), Some("node")]
        && matches!(words.nth(1), Some("status" | "gpu_status" | "mic_status"))
        && matches!(words.next(), Some("=" | "+="))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_protect_semicolons_and_comment_signs() {
        let mut input = &b"a; b 'c;# d' e#f # it's \\\r\n\ng \\ \nh;\n#\rj\rk\ni\\"[..];
        let lines: Vec<_> = std::iter::from_fn(|| read(&mut input, &mut 0).unwrap()).collect();
        let statements =
            [vec!["a", "b 'c;# d' e#f"], vec![], vec!["g h"], vec!["j", "k"], vec!["i"]];
        assert_eq!(lines, statements);
    }
}
