//! The `#PBS` lines at the top of a script.

use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::{OsStrExt, OsStringExt},
};

use super::{
    options::{Effect, Given, Grammar, Options, is_typographic_dash},
    script,
};
use crate::commands::shared::console::{Outcome, Stop};

pub fn parse(grammar: &mut Grammar, script: &[u8], prefix: &OsStr, file: &str) -> Outcome<Options> {
    let mut options = Options::default();
    if prefix.is_empty() {
        return Ok(options);
    }
    for (number, line) in (1..).zip(script::lines(script)) {
        match line.trim_ascii().strip_prefix(prefix.as_bytes()) {
            Some(text) if !is_prose(text) => {
                let place = format!("{file}:{number}");
                let found = parse_line(grammar, text).map_err(|stop| stop.at(&place))?;
                let placed = |given| Given { place: Some(place.clone()), ..given };
                options.0.extend(found.0.into_iter().map(placed));
            }
            None if script::is_command(line) => break,
            _ => {}
        }
    }
    Ok(options)
}

/// Whether what follows the prefix makes the line a comment, as `#PBS_O_WORKDIR is...` and
/// `#PBS settings` do.
fn is_prose(text: &[u8]) -> bool {
    let text = String::from_utf8_lossy(text);
    let is_dash = |c| c == '-' || is_typographic_dash(c);
    text.starts_with(|c: char| !c.is_whitespace() && !is_dash(c))
        || !text.split_whitespace().any(|word| word.starts_with(is_dash) || word.contains('='))
}

fn parse_line(grammar: &mut Grammar, text: &[u8]) -> Outcome<Options> {
    let words = shlex::bytes::split(text)
        .ok_or_else(|| Stop::usage("a quote is not closed, or the line ends in a backslash"))?;
    match grammar.parse(&rejoin_lists(words)) {
        Err(Stop::Answer(_)) => Err(Stop::usage("--help and --version cannot be directives")),
        Err(stop) => Err(stop),
        Ok((_, Some(word))) => Err(Stop::usage(format_args!(
            "'{}' belongs to no option; a comment starts with #",
            word.display()
        ))),
        Ok((options, None)) if options.last(Effect::Prefix).is_some() => {
            Err(Stop::usage("-C only works on the command line"))
        }
        Ok((options, None)) => Ok(options),
    }
}

/// Makes one word of a list that has spaces around its commas or equals signs.
fn rejoin_lists(words: Vec<Vec<u8>>) -> Vec<OsString> {
    let is_joint = |byte: Option<&u8>| matches!(byte, Some(b',' | b'='));
    let mut joined: Vec<Vec<u8>> = Vec::with_capacity(words.len());
    for word in words {
        match joined.last_mut() {
            Some(last)
                if is_joint(word.first()) || (is_joint(last.last()) && !word.starts_with(b"-")) =>
            {
                last.extend(word);
            }
            _ => joined.push(word),
        }
    }
    joined.into_iter().map(OsString::from_vec).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::qsub::options::tests::spelled;

    fn read(script: &str, prefix: &str) -> Outcome<Vec<String>> {
        parse(&mut Grammar::new(), script.as_bytes(), prefix.as_ref(), "a.sh").map(|o| spelled(&o))
    }

    #[test]
    fn directives_end_at_the_first_command() {
        let script = "#!/bin/sh\n\n# note\n #PBS\t-N\tx -j oe # it's joined\n##PBS -p 9\n#PBS\n\
                      #PBS settings\n#PBS_X=1\n#PBS-l a=1, b = 2 -W x=\"A:B\"\ndate\n#PBS -q late\n";
        assert_eq!(read(script, "#PBS").unwrap(), ["N x", "j oe", "l a=1,b=2", "W x=A:B"]);
    }

    #[test]
    fn the_prefix_can_be_changed_or_turned_off() {
        assert_eq!(read("#PBS -N a\n#$ -N b\n", "#$").unwrap(), ["N b"]);
        assert!(read("#PBS -N a\n", "").unwrap().is_empty());
    }

    #[test]
    fn errors_name_the_line() {
        let message = "a.sh:2: 'ppn=2' belongs to no option; a comment starts with #";
        assert_eq!(read("\n#PBS -l nodes=1 ppn=2", "#PBS"), Err(Stop::usage(message)));
        let message =
            "a.sh:1: '–V' starts with a typographic dash; retype it as a plain hyphen (-)";
        assert_eq!(read("#PBS –V", "#PBS"), Err(Stop::usage(message)));
    }
}
