//! The transcripts' format: `user$ command`, its output, `[stderr]` and its errors, `[exit N]`.

use std::{fs, path::PathBuf};

use torsion_tests::shared;

pub struct Step {
    /// `FILE:LINE`.
    pub place: String,
    pub user: String,
    pub command: String,
    /// All that follows the command, with `[stderr]` and `[exit N]`.
    pub outcome: String,
}

impl Step {
    /// `FILE:LINE user$ command`, by which masks and differences choose their steps.
    pub fn label(&self) -> String {
        format!("{} {}$ {}", self.place, self.user, self.command)
    }

    pub fn stdout(&self) -> &str {
        let end = self.outcome.find("[stderr]\n").or(self.outcome.rfind("[exit "));
        &self.outcome[..end.unwrap()]
    }
}

pub fn directory() -> PathBuf {
    shared("torque/transcripts")
}

pub fn names() -> Vec<String> {
    let paths = fs::read_dir(directory()).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| path.file_stem().unwrap().to_str().unwrap().into()).collect()
}

pub fn read(name: &str) -> Vec<Step> {
    let text = fs::read_to_string(directory().join(format!("{name}.txt"))).unwrap();
    let (mut lines, mut steps) = ((1..).zip(text.split_inclusive('\n')), Vec::new());
    while let Some((number, line)) = lines.next() {
        if line.starts_with('#') || line.trim().is_empty() {
            continue;
        }
        let place = format!("{name}.txt:{number}");
        let (user, command) = line.split_once("$ ").unwrap_or_else(|| panic!("{place}: {line}"));
        let mut outcome = String::new();
        for (_, line) in lines.by_ref() {
            outcome.push_str(line);
            if line.starts_with("[exit ") {
                break;
            }
        }
        steps.push(Step { place, user: user.into(), command: command.trim().into(), outcome });
    }
    steps
}

/// The recorded output of the first command in a transcript that starts like this.
pub fn output_of(name: &str, command: &str) -> String {
    read(name).iter().find(|step| step.command.starts_with(command)).unwrap().stdout().into()
}
