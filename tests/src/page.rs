//! Reads the code blocks of a page of the manual, so that tests run what readers are shown.

use std::fs;

use crate::checkout;

pub struct Page {
    pub text: String,
    pub blocks: Vec<Block>,
}

/// A fenced block. Its first line is the fence, a language, and perhaps the name of a file.
#[derive(Debug, Clone)]
pub struct Block {
    /// Such as `docs/jobs.md:12`.
    pub place: String,
    /// The nearest one above it, without its `#` marks.
    pub heading: String,
    pub language: String,
    /// Set if the block shows a file's content.
    pub file: Option<String>,
    pub text: String,
}

/// A command. In a `console` block it follows a prompt, such as `$`, `head#` or `ann@login$`; in an
/// `sh` block it has none. It goes on past a `\`, and to the end of a here-document.
#[derive(Debug, Clone, Default)]
pub struct Step {
    pub place: String,
    pub user: Option<String>,
    pub host: Option<String>,
    /// Whether the prompt ends in `#`.
    pub as_root: bool,
    pub command: String,
    /// The lines between it and the next prompt.
    pub output: Vec<String>,
}

impl Page {
    /// `path` starts at the root of the checkout.
    pub fn read(path: &str) -> Self {
        let file = checkout().join(path);
        let text = fs::read_to_string(file).unwrap_or_else(|error| panic!("{path}: {error}"));
        let (mut blocks, mut heading, mut lines) = (Vec::new(), "", text.lines().zip(1..));
        while let Some((line, number)) = lines.next() {
            if line.starts_with('#') {
                heading = line.trim_start_matches('#').trim();
            } else if let Some((indent, label)) = fence(line) {
                let mut label = label.split_whitespace().map(String::from);
                let body =
                    lines.by_ref().map(|(line, _)| line).take_while(|line| fence(line).is_none());
                blocks.push(Block {
                    place: format!("{path}:{number}"),
                    heading: heading.into(),
                    language: label.next().unwrap_or_default(),
                    file: label.next(),
                    text: body
                        .map(|line| format!("{}\n", line.strip_prefix(indent).unwrap_or(line)))
                        .collect(),
                });
            }
        }
        Self { text, blocks }
    }

    pub fn steps(&self) -> Vec<Step> {
        self.blocks.iter().flat_map(Block::steps).collect()
    }

    /// Those before the next heading of any level. There must be some.
    #[track_caller]
    pub fn steps_under(&self, heading: &str) -> Vec<Step> {
        let blocks = self.blocks.iter().filter(|block| block.heading == heading);
        let steps: Vec<_> = blocks.flat_map(Block::steps).collect();
        assert!(!steps.is_empty(), "no commands stand under {heading:?}");
        steps
    }

    /// The content of the block that is labelled with this name.
    #[track_caller]
    pub fn file(&self, name: &str) -> &str {
        let block = self.blocks.iter().find(|block| block.file.as_deref() == Some(name));
        &block.unwrap_or_else(|| panic!("no block shows the file {name}")).text
    }
}

fn fence(line: &str) -> Option<(&str, &str)> {
    line.split_once("```").filter(|(indent, _)| indent.trim().is_empty())
}

impl Block {
    /// A file has none, nor has a block in another language than `console` or `sh`.
    pub fn steps(&self) -> Vec<Step> {
        let mut steps: Vec<Step> = Vec::new();
        let mut lines = self.text.lines();
        while let Some(line) = lines.next() {
            let begun = match (self.language.as_str(), &self.file) {
                ("console", None) => Step::at_prompt(line),
                ("sh", None) if line.is_empty() || line.starts_with('#') => continue,
                ("sh", None) => Some(Step { command: line.into(), ..Step::default() }),
                _ => break,
            };
            if let Some(mut step) = begun {
                step.place.clone_from(&self.place);
                while step.is_unfinished() {
                    let more = lines.next();
                    step.command.push('\n');
                    step.command += more.unwrap_or_else(|| panic!("{} ends early", self.place));
                }
                steps.push(step);
            } else {
                let last = steps.last_mut();
                last.unwrap_or_else(|| panic!("{} lacks a prompt", self.place))
                    .output
                    .push(line.into());
            }
        }
        steps
    }
}

impl Step {
    fn at_prompt(line: &str) -> Option<Self> {
        let (prompt, command) = line.split_once(' ')?;
        let who = prompt.strip_suffix(['$', '#'])?;
        let (user, host) = who.split_once('@').unwrap_or(("", who));
        let named = |name: &str| (!name.is_empty()).then(|| name.into());
        who.chars().all(|letter| letter.is_ascii_alphanumeric() || "@-".contains(letter)).then(
            || Self {
                user: named(user),
                host: named(host),
                as_root: prompt.ends_with('#'),
                command: command.into(),
                ..Self::default()
            },
        )
    }

    fn is_unfinished(&self) -> bool {
        let document = self.command.split_once("<<'").and_then(|(_, rest)| rest.split_once('\''));
        match document {
            Some((end, _)) => self.command.lines().last() != Some(end),
            None => self.command.ends_with('\\'),
        }
    }

    /// Whether `printed` is what the page shows; any output will do if it shows none. Spacing does
    /// not count, any number stands for any other, and a line of `...` stands for any lines.
    pub fn shows(&self, printed: &str) -> bool {
        self.shows_but_for(printed, without_numbers)
    }

    /// The same, but only what `mask` takes out of each line may differ.
    pub fn shows_but_for(&self, printed: &str, mask: impl Fn(&str) -> String) -> bool {
        let shapes = |text: &str| -> Vec<_> {
            let lines = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
            lines.filter(|words| !words.is_empty()).map(|words| mask(&words.join(" "))).collect()
        };
        let shown = shapes(&self.output.join("\n"));
        shown.is_empty() || fits(&shown, &shapes(printed))
    }
}

fn without_numbers(line: &str) -> String {
    let mut letters: Vec<_> =
        line.chars().map(|letter| if letter.is_ascii_digit() { '0' } else { letter }).collect();
    letters.dedup_by(|one, other| (*one, *other) == ('0', '0'));
    letters.into_iter().collect()
}

fn fits(shown: &[String], printed: &[String]) -> bool {
    match shown {
        [] => printed.is_empty(),
        [gap, rest @ ..] if gap == "..." => {
            (0..=printed.len()).any(|skipped| fits(rest, &printed[skipped..]))
        }
        [line, rest @ ..] => printed.first() == Some(line) && fits(rest, &printed[1..]),
    }
}
