//! The raft log and this server's vote: all in memory, and in one file that is only appended to,
//! or replaced whole. Nothing counts as written before `fdatasync`.
//!
//! Each sync adds one frame, so a power cut can tear only the last. A bad frame with a good one
//! after it is damage, and is refused; so is a file that is shorter than a mark beside it says.

use std::{
    collections::VecDeque,
    fmt::Debug,
    fs::{self, File},
    io::{self, Write},
    ops::RangeBounds,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
    thread,
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use openraft::{
    LogState, RaftLogReader,
    storage::{IOFlushed, RaftLogStorage},
};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::oneshot;
use torsion_proto::{
    host::files,
    tls::digest,
    wire::replication::{Notes, notes::Note},
};

use super::{Faults, REMEDY, types::*};

/// Of the entries in one message, unless a single one is larger.
const MESSAGE_BYTES: usize = 1 << 20;
/// The body's length, a check of that, and the start of the body's digest.
const HEADER_BYTES: usize = 16;

#[derive(Default)]
pub struct Contents {
    vote: Option<Vote>,
    purged: Option<LogId>,
    pub entries: VecDeque<Entry>,
}

#[derive(Clone)]
pub struct Journal {
    contents: Arc<Mutex<Contents>>,
    writer: mpsc::Sender<Task>,
}

struct Task {
    note: Note,
    /// The note takes the place of all that came before.
    is_whole: bool,
    done: Box<dyn FnOnce(io::Result<()>) + Send>,
}

impl Contents {
    /// Also returns how much of the file is sound.
    pub fn read(path: &Path) -> Result<(Self, u64)> {
        let read = || {
            let (file, mut contents, mut at) = (Bytes::from(fs::read(path)?), Self::default(), 0);
            while let Some(body) = frame_at(&file, at) {
                at += HEADER_BYTES + body.len();
                Notes::decode(body)?.notes.into_iter().try_for_each(|note| contents.take(note))?;
            }
            let is_torn = at > 0 && (at..file.len()).all(|later| frame_at(&file, later).is_none());
            let is_whole = is_torn && at as u64 >= marked_length(path, &file)?;
            ensure!(is_whole, "it is damaged at byte {at}; {REMEDY}");
            Ok((contents, at as u64))
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn is_blank(&self) -> bool {
        self.purged.is_none() && self.entries.is_empty()
    }

    fn take(&mut self, note: Note) -> Result<()> {
        self.vote = note.vote.map(decode_vote).or(self.vote);
        if let Some(purged) = note.purged.map(decode_id) {
            self.entries.drain(..self.place_of(purged.index + 1));
            self.purged = Some(purged);
        }
        if let Some(index) = note.cut_from {
            self.entries.truncate(self.place_of(index));
        }
        for entry in note.entries {
            let entry = decode_entry(entry)?;
            self.entries.truncate(self.place_of(entry.log_id.index));
            self.entries.push_back(entry);
        }
        Ok(())
    }

    fn place_of(&self, index: u64) -> usize {
        self.entries.partition_point(|entry| entry.log_id.index < index)
    }

    fn within(&self, range: impl RangeBounds<u64>) -> impl Iterator<Item = &Entry> {
        let first = match range.start_bound() {
            std::ops::Bound::Included(&index) => index,
            std::ops::Bound::Excluded(&index) => index + 1,
            std::ops::Bound::Unbounded => 0,
        };
        let rest = self.entries.range(self.place_of(first)..);
        rest.take_while(move |entry| range.contains(&entry.log_id.index))
    }
}

/// It holds the first frame's header, and how much has been synced of the file that starts so.
fn mark_of(journal: &Path) -> PathBuf {
    journal.with_extension("mark")
}

fn marked_length(journal: &Path, file: &[u8]) -> io::Result<u64> {
    let mark = match fs::read(mark_of(journal)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(0),
        mark => mark?,
    };
    let length = file.get(..HEADER_BYTES).and_then(|header| mark.strip_prefix(header));
    Ok(length.and_then(<[u8]>::first_chunk).map_or(0, |length| u64::from_be_bytes(*length)))
}

/// The check of the length depends on the place, so that no job's script looks like a frame.
fn length_check(length: u32, at: usize) -> [u8; 4] {
    (!length ^ at as u32).to_be_bytes()
}

fn frame(notes: Vec<Note>, at: usize) -> Vec<u8> {
    let body = Notes { notes }.encode_to_vec();
    let length = body.len() as u32;
    [&length.to_be_bytes()[..], &length_check(length, at), &digest(&body)[..8], &body].concat()
}

fn frame_at(file: &Bytes, at: usize) -> Option<Bytes> {
    let (header, rest) = file.get(at..)?.split_at_checked(HEADER_BYTES)?;
    let length = u32::from_be_bytes(*header.first_chunk()?);
    let body = rest.get(..length as usize).filter(|_| header[4..8] == length_check(length, at))?;
    (header[8..] == digest(body)[..8]).then(|| file.slice_ref(body))
}

impl Journal {
    pub fn create(path: &Path, vote: Option<Vote>) -> Result<()> {
        let note = Note { vote: vote.map(encode_vote), ..Note::default() };
        files::replace(&mark_of(path), "", 0o600)?;
        files::replace(path, frame(vec![note], 0), 0o600)
    }

    /// Its thread ends when every copy of it has been dropped.
    pub fn open(path: PathBuf, faults: Faults) -> Result<(Self, thread::JoinHandle<()>)> {
        let (contents, length) = Contents::read(&path)?;
        let (file, mut header) =
            (File::options().read(true).append(true).open(&path)?, [0; HEADER_BYTES]);
        file.read_exact_at(&mut header, 0)?;
        if file.metadata()?.len() > length {
            tracing::warn!(
                "dropped the journal's torn last frame, which had not been acknowledged"
            );
        }
        let mark = File::options().write(true).create(true).truncate(false).open(mark_of(&path))?;
        file.set_len(length)?;
        // What was found may so far be only in the page cache.
        file.sync_all()?;
        let (writer, tasks) = mpsc::channel();
        let mut pen = Pen { path, file, header, mark, length: length as usize };
        let thread = thread::Builder::new().spawn(move || pen.serve(&tasks, &faults))?;
        Ok((Self { contents: Arc::new(Mutex::new(contents)), writer }, thread))
    }

    /// If the entries take more than `most` bytes: the last to drop, so that `kept` are left.
    pub fn excess(&self, most: usize, kept: usize) -> Option<u64> {
        let contents = self.contents.lock();
        let mut totals = contents.entries.iter().rev().scan(0, |total, entry| {
            *total += size_of(entry);
            Some((*total, entry.log_id.index))
        });
        let (total, index) = totals.find(|&(total, _)| total > kept)?;
        (total > most || totals.any(|(total, _)| total > most)).then_some(index)
    }

    fn send(&self, task: Task) -> io::Result<()> {
        self.writer.send(task).map_err(|_| io::Error::other("the journal has failed"))
    }

    async fn write(&self, note: Note, is_whole: bool) -> io::Result<()> {
        let (done, outcome) = oneshot::channel();
        self.send(Task { note, is_whole, done: Box::new(|result| drop(done.send(result))) })?;
        outcome.await.map_err(io::Error::other)?
    }

    fn remember(&self, note: &Note) -> io::Result<()> {
        self.contents.lock().take(note.clone()).map_err(io::Error::other)
    }
}

struct Pen {
    path: PathBuf,
    file: File,
    /// Of the first frame.
    header: [u8; HEADER_BYTES],
    mark: File,
    length: usize,
}

impl Pen {
    fn serve(&mut self, tasks: &mpsc::Receiver<Task>, faults: &Faults) {
        while let Ok(first) = tasks.recv() {
            let (mut notes, mut waiting, mut is_whole) = (Vec::new(), Vec::new(), false);
            for task in [first].into_iter().chain(tasks.try_iter()) {
                if task.is_whole {
                    (notes, is_whole) = (Vec::new(), true);
                }
                notes.push(task.note);
                waiting.push(task.done);
            }
            if let Err(error) = self.write(notes, is_whole) {
                let error = faults.report(error).to_string();
                return waiting.into_iter().for_each(|done| done(Err(io::Error::other(&*error))));
            }
            waiting.into_iter().for_each(|done| done(Ok(())));
        }
    }

    fn write(&mut self, notes: Vec<Note>, is_whole: bool) -> Result<()> {
        if is_whole {
            self.length = 0;
        }
        let frame = frame(notes, self.length);
        self.length += frame.len();
        if is_whole {
            self.header.copy_from_slice(&frame[..HEADER_BYTES]);
            files::replace(&self.path, frame, 0o600)?;
            self.file = File::options().append(true).open(&self.path)?;
        } else {
            (self.file.write_all(&frame).and_then(|()| self.file.sync_data()))
                .with_context(|| format!("cannot write {}", self.path.display()))?;
        }
        // Not synced: after a power cut it may be behind the journal, which does no harm.
        let mark = [&self.header[..], &(self.length as u64).to_be_bytes()].concat();
        Ok(self.mark.write_all_at(&mark, 0)?)
    }
}

impl RaftLogReader<Types> for Journal {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        Ok(self.contents.lock().within(range).cloned().collect())
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let mut total = 0;
        let has_room = |entry: &&Entry| {
            let before = total;
            total += size_of(entry);
            before < MESSAGE_BYTES
        };
        Ok(self.contents.lock().within(start..end).take_while(has_room).cloned().collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.contents.lock().vote)
    }
}

impl RaftLogStorage<Types> for Journal {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let contents = self.contents.lock();
        let last_log_id = contents.entries.back().map(|entry| entry.log_id).or(contents.purged);
        Ok(LogState { last_purged_log_id: contents.purged, last_log_id })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let note = Note { vote: Some(encode_vote(*vote)), ..Note::default() };
        self.write(note.clone(), false).await?;
        self.remember(&note)
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
        I::IntoIter: Send,
    {
        let entries = entries.into_iter().map(|entry| encode_entry(&entry)).collect();
        let note = Note { entries, ..Note::default() };
        self.remember(&note)?;
        let done = Box::new(|result| flushed.io_completed(result));
        self.send(Task { note, is_whole: false, done })
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let note = Note { cut_from: Some(last.map_or(0, |id| id.index + 1)), ..Note::default() };
        self.remember(&note)?;
        self.write(note, false).await
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        let mut note = Note { purged: Some(encode_id(last)), ..Note::default() };
        self.remember(&note)?;
        {
            let contents = self.contents.lock();
            note.vote = contents.vote.map(encode_vote);
            note.entries = contents.entries.iter().map(encode_entry).collect();
        }
        // Heartbeats would wait too. If it is lost, the entries are only there again.
        self.send(Task { note, is_whole: true, done: Box::new(drop) })
    }
}

#[cfg(test)]
mod tests {
    use torsion_proto::wire::replication as wire;

    use super::*;

    fn file_of(frames: u64) -> (Vec<u8>, Vec<usize>) {
        let (mut file, mut ends) = (Vec::new(), Vec::new());
        for index in 0..frames {
            let kind = Some(wire::entry::Kind::Step(vec![7; 30].into()));
            let entries = vec![wire::Entry { id: Some(wire::LogId { term: 1, index }), kind }];
            file.extend(frame(vec![Note { entries, ..Note::default() }], file.len()));
            ends.push(file.len());
        }
        (file, ends)
    }

    fn entries_in(bytes: &[u8]) -> Result<usize> {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, bytes).unwrap();
        Ok(Contents::read(file.path())?.0.entries.len())
    }

    #[test]
    fn a_torn_last_frame_is_dropped_and_damage_before_it_is_refused() {
        let (file, ends) = file_of(3);
        for cut in ends[0]..=file.len() {
            let whole = ends.iter().filter(|&&end| end <= cut).count();
            assert_eq!(entries_in(&file[..cut]).unwrap(), whole, "cut at {cut}");
        }
        for at in 0..ends[1] {
            let mut damaged = file.clone();
            damaged[at] ^= 0x10;
            let error = format!("{:#}", entries_in(&damaged).unwrap_err());
            assert!(error.contains("damaged"), "{error}");
        }
    }

    #[tokio::test]
    async fn votes_cuts_and_purges_outlast_the_process() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("journal");
        fs::write(&path, [file_of(6).0, b"torn".into()].concat()).unwrap();
        let (mut journal, thread) = Journal::open(path.clone(), Faults::new().0).unwrap();
        journal.save_vote(&Vote::new(4, 9)).await.unwrap();
        journal.purge(LogId::new_term_index(1, 1)).await.unwrap();
        journal.truncate_after(Some(LogId::new_term_index(1, 3))).await.unwrap();
        drop(journal);
        thread.join().unwrap();

        let (contents, _) = Contents::read(&path).unwrap();
        let indices: Vec<_> = contents.entries.iter().map(|entry| entry.log_id.index).collect();
        assert_eq!(indices, [2, 3]);
        assert_eq!(contents.vote, Some(Vote::new(4, 9)));
        assert_eq!(contents.purged, Some(LogId::new_term_index(1, 1)));
    }

    #[tokio::test]
    async fn a_journal_that_has_lost_its_synced_end_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("journal");
        Journal::create(&path, None).unwrap();
        let blank = fs::read(&path).unwrap();
        let mut journal = Journal::open(path.clone(), Faults::new().0).unwrap().0;
        journal.save_vote(&Vote::new(4, 9)).await.unwrap();
        let mut zeroed = fs::read(&path).unwrap();
        zeroed[blank.len()..].fill(0);
        for damaged in [blank, zeroed] {
            fs::write(&path, damaged).unwrap();
            let error = format!("{:#}", Contents::read(&path).err().unwrap());
            assert!(error.contains("damaged"), "{error}");
        }
    }
}
