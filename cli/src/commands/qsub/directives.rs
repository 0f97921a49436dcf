//! The `#PBS` lines at the top of a script.

use std::{
    collections::HashMap,
    ffi::{OsStr, OsString},
    os::unix::ffi::{OsStrExt, OsStringExt},
};

use super::{
    flags::Effect,
    options::{Given, Grammar, Options},
    script,
};
use crate::commands::shared::{
    console::{Outcome, Stop},
    typography::{is_curly_quote, is_typographic_dash},
};

pub struct Source<'a> {
    pub file: &'a str,
    pub written: &'a [u8],
    /// What the submit filter made of it.
    pub filtered: Option<&'a [u8]>,
}

pub fn parse(grammar: &Grammar, source: &Source, prefix: &OsStr) -> Outcome<Options> {
    // A filter moves lines, and the user can only look in the file.
    let written: Option<HashMap<_, _>> = source.filtered.map(|_| {
        find(source.written, prefix).into_iter().map(|(number, text)| (text, number)).collect()
    });
    let mut options = Options::default();
    for (number, text) in find(source.filtered.unwrap_or(source.written), prefix) {
        let place = match written.as_ref().map_or(Some(&number), |written| written.get(&text)) {
            Some(number) => format!("{}:{number}", source.file),
            None => format!("line {number} from the submit filter"),
        };
        let found = parse_line(grammar, &text).map_err(|stop| stop.at(&place))?;
        let placed = |given| Given { place: Some(place.clone()), ..given };
        options.0.extend(found.0.into_iter().map(placed));
    }
    Ok(options)
}

/// The number of each directive's first line, and what follows its prefix.
fn find(script: &[u8], prefix: &OsStr) -> Vec<(usize, Vec<u8>)> {
    let mut found = Vec::new();
    let mut lines = (1..).zip(script::lines(script)).take_while(|_| !prefix.is_empty());
    while let Some((number, line)) = lines.next() {
        match line.trim_ascii().strip_prefix(prefix.as_bytes()) {
            Some(text) if !is_prose(text) => {
                let mut text = text.to_vec();
                while text.ends_with(b"\\")
                    && let Some((_, line)) = lines.next()
                {
                    text.pop();
                    let line = line.trim_ascii_end();
                    text.extend(line.trim_ascii().strip_prefix(prefix.as_bytes()).unwrap_or(line));
                }
                found.push((number, text));
            }
            // Old scripts start with a colon in place of #!.
            None if script::is_command(line) && !line.starts_with(b":") => break,
            _ => {}
        }
    }
    found
}

/// Whether what follows the prefix makes the line a comment, as `#PBS_O_WORKDIR is...` and
/// `#PBS settings` do.
fn is_prose(text: &[u8]) -> bool {
    let text = String::from_utf8_lossy(text);
    let is_dash = |c| c == '-' || is_typographic_dash(c);
    text.starts_with(|c: char| !c.is_whitespace() && !is_dash(c))
        || !text.split_whitespace().any(|word| word.starts_with(is_dash) || word.contains('='))
}

fn parse_line(grammar: &Grammar, text: &[u8]) -> Outcome<Options> {
    // Web pages hand out no-break spaces.
    let spaced = str::from_utf8(text).ok().map(|text| text.replace('\u{a0}', " "));
    let words = shlex::bytes::split(spaced.as_ref().map_or(text, String::as_bytes))
        .ok_or_else(|| Stop::usage("a quote is not closed, or the line ends in a backslash"))?;
    let is_typographic = |c: &char| is_curly_quote(*c) || matches!(c, '«' | '»');
    let quote_in = |word: &Vec<u8>| str::from_utf8(word).ok()?.chars().find(is_typographic);
    // Inside plain quotes, one is meant.
    if !text.iter().any(|byte| b"'\"".contains(byte))
        && let Some(quote) = words.iter().find_map(quote_in)
    {
        return Err(Stop::usage(format_args!(
            "{quote} is a typographic quote; retype it as a plain one (\" or ')"
        )));
    }
    match grammar.parse(&rejoin_lists(words)) {
        Err(Stop::Answer(_)) => Err(Stop::usage("--help and --version cannot be directives")),
        Err(stop) => Err(stop),
        Ok((_, stray)) if !stray.is_empty() => Err(Stop::usage(format_args!(
            "'{}' belongs to no option; {}",
            stray[0].display(),
            match stray[0].as_bytes().contains(&b'=') {
                true => "join it on with a comma or a colon, or put -l before it",
                false => "quote a value that has spaces, and start a comment with #",
            }
        ))),
        Ok((options, _)) if options.last(Effect::Prefix).is_some() => {
            Err(Stop::usage("-C only works on the command line"))
        }
        Ok((options, _)) => Ok(options),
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
        let source = Source { file: "a.sh", written: script.as_bytes(), filtered: None };
        parse(&Grammar::of_qsub(), &source, prefix.as_ref()).map(|o| spelled(&o))
    }

    #[test]
    fn directives_end_at_the_first_command() {
        let script = "#!/bin/sh\n\n# note\n #PBS\t-N\tx -j oe # it's joined\n##PBS -p 9\n#PBS\n\
                      #PBS settings\n#PBS_X=1\n#PBS-l a=1, b = 2 -W x=\"A:B\"\ndate\n#PBS -q late\n";
        assert_eq!(read(script, "#PBS").unwrap(), ["N x", "j oe", "l a=1,b=2", "W x=A:B"]);
    }

    #[test]
    fn a_directive_may_go_on_over_several_lines() {
        let script = ":\n#PBS -l a=1,\\\n  b=2 \\\n#PBS -V\n#PBS\u{a0}-v \"A=it’s\"\n";
        assert_eq!(read(script, "#PBS").unwrap(), ["l a=1,b=2", "V ", "v A=it’s"]);
    }

    #[test]
    fn the_prefix_can_be_changed_or_turned_off() {
        assert_eq!(read("#PBS -N a\n#$ -N b\n", "#$").unwrap(), ["N b"]);
        assert!(read("#PBS -N a\n", "").unwrap().is_empty());
    }

    #[test]
    fn errors_name_the_line() {
        let message = "a.sh:2: 'ppn=2' belongs to no option; join it on with a comma or a colon, \
                       or put -l before it";
        assert_eq!(read("\n#PBS -l nodes=1 ppn=2", "#PBS"), Err(Stop::usage(message)));
        let message =
            "a.sh:1: '–V' starts with a typographic dash; retype it as a plain hyphen (-)";
        assert_eq!(read("#PBS –V", "#PBS"), Err(Stop::usage(message)));
    }
}
