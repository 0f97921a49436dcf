//! What `~` at the start of a line means to qsub, as to rlogin and ssh.

const ESCAPE: u8 = b'~';
const CONTROL_Z: u8 = 0x1a;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wish {
    Leave,
    Suspend,
}

#[derive(Default)]
pub enum Escapes {
    #[default]
    LineStart,
    Escaped,
    InLine,
}

impl Escapes {
    /// Adds to `for_job` what is meant for the job.
    pub fn take(&mut self, key: u8, for_job: &mut Vec<u8>) -> Option<Wish> {
        match (std::mem::take(self), key) {
            (Self::LineStart, ESCAPE) => {
                *self = Self::Escaped;
                return None;
            }
            (Self::Escaped, b'.') => return Some(Wish::Leave),
            (Self::Escaped, CONTROL_Z) => return Some(Wish::Suspend),
            (Self::Escaped, key) if key != ESCAPE => for_job.extend([ESCAPE, key]),
            _ => for_job.push(key),
        }
        if !matches!(key, b'\r' | b'\n') {
            *self = Self::InLine;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tilde_counts_only_at_the_start_of_a_line() {
        for (typed, sent, wishes) in [
            ("~.", "", &[Wish::Leave][..]),
            ("ls ~.\r~/x\r~~.\r~\r", "ls ~.\r~/x\r~.\r~\r", &[]),
            ("a\r~\x1a~.", "a\r", &[Wish::Suspend, Wish::Leave]),
        ] {
            let (mut escapes, mut for_job) = (Escapes::default(), Vec::new());
            let found: Vec<_> =
                typed.bytes().filter_map(|key| escapes.take(key, &mut for_job)).collect();
            assert_eq!((for_job.as_slice(), found.as_slice()), (sent.as_bytes(), wishes));
        }
    }
}
