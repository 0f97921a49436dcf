//! Which jobs a Torque home has, and how far each has come. Scripts and variables stay on disk, so
//! that a deep queue takes little memory.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use torsion_proto::{
    Indices, JobName, JobNumber, Timestamp,
    attributes::{Dependencies, JobAttribute, Side},
};

use crate::migrate::formats::{ArrayFile, JobFile, Progress};

#[derive(Default)]
pub struct Catalogue {
    pub jobs: BTreeMap<JobNumber, Listing>,
    /// Job files whose names start with no number.
    pub strays: Vec<PathBuf>,
    /// As the jobs give it.
    pub server_name: Option<String>,
}

/// A job or an array. A plain job is its own member 0.
#[derive(Default)]
pub struct Listing {
    pub is_array: bool,
    pub created: Timestamp,
    pub script: Option<PathBuf>,
    pub template: Option<PathBuf>,
    pub array: Option<ArrayFile>,
    pub members: BTreeMap<u32, Member>,
    awaited: BTreeSet<JobNumber>,
    /// Why none of it can be brought.
    pub fault: Option<String>,
}

pub struct Member {
    /// Not set if the file cannot be read; the template then stands in for it.
    pub path: Option<PathBuf>,
    pub progress: Progress,
    pub objection: Option<&'static str>,
}

impl Member {
    pub fn comes(&self) -> bool {
        self.objection.is_none() && !matches!(self.progress, Progress::Finished(_))
    }
}

impl Listing {
    /// The members that only the template stands for.
    pub fn unmade(&self) -> Indices {
        let made: Indices =
            self.members.keys().map(|&index| index..index.saturating_add(1)).collect();
        self.array.as_ref().map(|array| &array.unmade - &made).unwrap_or_default()
    }

    /// The members that are to be brought.
    pub fn coming(&self) -> Indices {
        let made = self.members.iter().filter(|(_, member)| member.comes());
        &made.map(|(&index, _)| index..index.saturating_add(1)).collect::<Indices>()
            | &self.unmade()
    }

    fn missing_file(&self) -> Option<&'static str> {
        let is_unread = self.members.values().any(|member| member.path.is_none());
        let is_open = !self.coming().is_empty();
        if self.is_array && self.array.is_none() && (is_open || self.template.is_some()) {
            Some("its array's file (.AR)")
        } else if self.template.is_none() && (is_unread || !self.unmade().is_empty()) {
            Some("its array's template (.TA)")
        } else {
            (self.script.is_none() && is_open).then_some("its script (.SC)")
        }
    }

    fn add_job_file(&mut self, path: &Path, number: JobNumber) -> Result<JobFile> {
        let file = read_job_file(path)?;
        anyhow::ensure!(file.name.number() == number, "{} is of job {}", path.display(), file.name);
        let created = file.time(JobAttribute::Created).unwrap_or_default();
        self.created = if self.created == 0 { created } else { self.created.min(created) };
        let lists = file.dependencies().filter_map(|item| item.parse::<Dependencies>().ok());
        let awaited = lists.flat_map(|list| list.jobs).filter(|one| one.side != Side::Before);
        self.awaited.extend(awaited.map(|one| one.job.number()));
        let is_second = match file.name {
            JobName::Array(_) => {
                self.is_array = true;
                self.template.replace(path.into()).is_some()
            }
            JobName::One(id) => {
                self.is_array |= id.index.is_some();
                let (progress, objection) = (file.progress(), file.objection());
                let member = Member { path: Some(path.into()), progress, objection };
                self.members.insert(id.member(), member).is_some()
            }
        };
        if is_second {
            self.fault = Some("two job files have this number".into());
        }
        Ok(file)
    }
}

impl Catalogue {
    pub fn read(server_priv: &Path) -> Result<Self> {
        let mut catalogue = Self::default();
        for directory in ["jobs", "arrays"].map(|name| server_priv.join(name)) {
            // `use_jobs_subdirs` spreads the files by their numbers' last digits, and can be
            // turned on and off under them.
            let subdirectories = (0..10).map(|digit| directory.join(digit.to_string()));
            for directory in subdirectories.chain([directory.clone()]) {
                let paths = files_in(&directory);
                let paths =
                    paths.with_context(|| format!("cannot read {}", directory.display()))?;
                paths.into_iter().for_each(|path| catalogue.add(path));
            }
        }
        for listing in catalogue.jobs.values_mut().filter(|listing| listing.fault.is_none()) {
            listing.fault = listing.missing_file().map(|what| format!("{what} is missing"));
        }
        Ok(catalogue)
    }

    fn add(&mut self, path: PathBuf) {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let kind = match name.rsplit_once('.') {
            Some((_, kind @ ("JB" | "TA" | "AR" | "SC"))) => kind,
            // Torque removes a job's file just before it gives this copy that name.
            Some((_, "JC")) if !["JB", "TA"].iter().any(|it| path.with_extension(it).exists()) => {
                "JB"
            }
            _ => return,
        };
        // `7.head.JB`, or for a member `7-3.head.JB`.
        let stem = name.split(['.', '[']).next().unwrap_or_default();
        let (number, index) = stem.split_once('-').unwrap_or((stem, ""));
        let Ok(number) = number.parse() else {
            return self.strays.extend((kind == "JB").then_some(path));
        };
        let listing = self.jobs.entry(number).or_default();
        match (kind, index.parse()) {
            ("SC", _) => listing.script = Some(path),
            ("AR", _) => match read_with(&path, ArrayFile::parse) {
                Ok(array) => (listing.is_array, listing.array) = (true, Some(array)),
                Err(why) => listing.fault = Some(format!("{why:#}")),
            },
            (_, index) => match (listing.add_job_file(&path, number), index) {
                (Ok(file), _) if self.server_name.is_none() && !file.suffix.is_empty() => {
                    self.server_name =
                        Some(file.get(JobAttribute::Server).unwrap_or(&file.suffix).into());
                }
                (Ok(_), _) => {}
                (Err(_), Ok(index)) => {
                    let member =
                        Member { path: None, progress: Progress::Running, objection: None };
                    listing.members.insert(index, member);
                }
                (Err(why), Err(_)) => listing.fault = Some(format!("{why:#}")),
            },
        }
    }

    /// By number, but each after those that it waits for.
    pub fn order(&self) -> Vec<JobNumber> {
        let (mut order, mut seen) = (Vec::new(), HashSet::new());
        let mut ahead: Vec<_> = self.jobs.keys().rev().map(|&number| (number, false)).collect();
        while let Some((number, is_due)) = ahead.pop() {
            if is_due {
                order.push(number);
            } else if let Some(listing) = self.jobs.get(&number).filter(|_| seen.insert(number)) {
                ahead.push((number, true));
                ahead.extend(listing.awaited.iter().map(|&awaited| (awaited, false)));
            }
        }
        order
    }
}

pub fn read_job_file(path: &Path) -> Result<JobFile> {
    read_with(path, JobFile::parse)
}

fn read_with<T>(path: &Path, parse: fn(&[u8]) -> Result<T>) -> Result<T> {
    let parsed = fs::read(path).map_err(anyhow::Error::from).and_then(|bytes| parse(&bytes));
    parsed.with_context(|| format!("cannot read {}", path.display()))
}

fn files_in(directory: &Path) -> io::Result<Vec<PathBuf>> {
    match fs::read_dir(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.path())).collect(),
    }
}
