//! Ranges of node names, such as `n[01-16]` or `rack[1-2]n[1,4-6].lab`.

use itertools::Itertools;

use crate::id::digits;

/// How many names one pattern may stand for.
const MOST_NAMES: usize = 100_000;
const LONGEST_PATTERN: usize = 1024;

/// A name without brackets stands for itself. Numbers are as wide as the first of their range.
pub fn expand(pattern: &str) -> Result<Vec<String>, String> {
    if pattern.len() > LONGEST_PATTERN {
        return Err(format!("a name or a range has at most {LONGEST_PATTERN} bytes"));
    }
    let malformed = || format!("{pattern:?} is not a range such as n[01-16] or n[1,4-6]");
    let (mut choices, mut count, mut rest) = (Vec::new(), 1, pattern);
    while let Some((before, after)) = rest.split_once('[') {
        let list;
        (list, rest) = after.split_once(']').ok_or_else(malformed)?;
        let mut numbers = Vec::new();
        for range in list.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let ends = digits::<usize>(first).zip(digits(last)).filter(|(from, to)| from <= to);
            let (from, to) = ends.ok_or_else(malformed)?;
            if (to - from).saturating_add(numbers.len()) >= MOST_NAMES / count {
                return Err(format!("{pattern:?} stands for more than {MOST_NAMES} nodes"));
            }
            numbers.extend((from..=to).map(|number| format!("{before}{number:00$}", first.len())));
        }
        count *= numbers.len();
        choices.push(numbers);
    }
    choices.push(vec![rest.into()]);
    let names = choices.iter().multi_cartesian_product();
    Ok(names.map(|pieces| pieces.into_iter().map(String::as_str).collect()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_keep_their_width_and_multiply() {
        assert_eq!(expand("head").unwrap(), ["head"]);
        assert_eq!(expand("n[08-10].lab").unwrap(), ["n08.lab", "n09.lab", "n10.lab"]);
        assert_eq!(expand("r[1-2]n[9,10]").unwrap(), ["r1n9", "r1n10", "r2n9", "r2n10"]);
        assert_eq!(expand("n[1-100000]").unwrap().len(), MOST_NAMES);
        for bad in ["n[", "n[]", "n[2-1]", "n[a]", "n[1-]", "n[0-100000]", "[1-999][1-999]"] {
            assert!(!expand(&format!("{bad}\n")).unwrap_err().contains('\n'), "{bad}");
        }
    }
}
