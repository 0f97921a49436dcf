//! What a command printed, and how it ended.

use std::process::{Command, Stdio};

#[derive(Debug, PartialEq, Eq)]
pub struct Outcome {
    pub stdout: String,
    pub stderr: String,
    pub status: i32,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command.stdin(Stdio::null()).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            stdout: text(output.stdout),
            stderr: text(output.stderr),
            status: output.status.code().unwrap_or(-1),
        }
    }

    /// The output, less the last line break, of a command that must have gone well.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!((self.status, self.stderr.as_str()), (0, ""), "{self:?}");
        self.stdout.strip_suffix('\n').unwrap_or(&self.stdout).into()
    }

    #[track_caller]
    pub fn fails(self, status: i32, complaint: &str) {
        assert!(
            self.status == status && self.stderr.contains(complaint),
            "wanted {status} and {complaint:?}: {self:?}"
        );
    }
}
