//! Where a job's output goes.

use torsion_proto::{attributes::JobAttribute, wire::node::start::Destination};

use super::Job;

/// PBS Pro's mark for the place of a member's index in a path.
const INDEX_MARK: &str = "^array_index^";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Output,
    Error,
}

impl Stream {
    fn letter(self) -> char {
        match self {
            Self::Output => 'o',
            Self::Error => 'e',
        }
    }

    fn attribute(self) -> JobAttribute {
        match self {
            Self::Output => JobAttribute::OutputPath,
            Self::Error => JobAttribute::ErrorPath,
        }
    }
}

impl Job {
    /// The stream whose file takes both, if they are joined.
    pub fn joined_into(&self) -> Option<Stream> {
        match self.settings.text(JobAttribute::JoinPath) {
            Some("oe") => Some(Stream::Output),
            Some("eo") => Some(Stream::Error),
            _ => None,
        }
    }

    /// `Output_Path` or `Error_Path`, made whole.
    pub fn path_of(&self, stream: Stream, index: Option<u32>) -> Destination {
        let given = self.settings.text(stream.attribute());
        let given = given.or_else(|| self.settings.text(self.joined_into()?.attribute()));
        let (host, path) = match given.and_then(|given| given.split_once(':')) {
            Some((host, path)) if !host.is_empty() && !host.contains('/') => (host, path),
            _ => (self.origin.host.as_str(), given.unwrap_or_default()),
        };
        // The node expands a variable such as $HOME at the start.
        let mut path = match path.starts_with(['/', '$']) {
            true => path.to_owned(),
            false => format!("{}/{path}", self.origin.work_directory().trim_end_matches('/')),
        };
        let is_indexed = path.contains(INDEX_MARK);
        if let Some(index) = index.filter(|_| is_indexed) {
            path = path.replace(INDEX_MARK, &index.to_string());
        }
        if path.ends_with('/') {
            path += &self.file_name(stream, index);
        } else if let Some(index) = index.filter(|_| path != "/dev/null" && !is_indexed) {
            path += &format!("-{index}");
        }
        Destination { host: host.into(), path }
    }

    /// As `path_of`, but heeding `qsub -k`.
    pub fn destination_of(&self, stream: Stream, index: Option<u32>) -> Destination {
        let kept = self.settings.text(JobAttribute::KeepFiles).unwrap_or_default();
        match kept.contains(stream.letter()) {
            true => Destination { host: String::new(), path: self.file_name(stream, index) },
            false => self.path_of(stream, index),
        }
    }

    fn file_name(&self, stream: Stream, index: Option<u32>) -> String {
        let suffix = index.map(|index| format!("-{index}")).unwrap_or_default();
        format!("{}.{}{}{suffix}", self.name().replace('/', "_"), stream.letter(), self.number)
    }
}
