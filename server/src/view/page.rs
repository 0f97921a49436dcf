//! A page of a listing. All of it is one string, so that a job costs no allocation.

use std::collections::{HashMap, HashSet, hash_map};

use itertools::Itertools;
use torsion_proto::{
    Code, Refusal,
    attributes::{Attribute, JobAttribute},
    sheet::{Line, Sheet},
    wire::batch::{Cursor, ListJobs, Status, Statuses, Table, Variable, reply},
};

use super::{chosen, is_same_resource, job::JobView};
use crate::model::BlobId;

const MOST_COLUMNS: usize = 64;
/// Pages grow, so that the command has work early and a long listing waits for few commits.
const FIRST_BYTES: usize = 16 << 10;
const MOST_BYTES: usize = 256 << 10;
/// Of the variables that a listing keeps for later jobs.
const MOST_KEPT_BYTES: usize = 1 << 20;

pub enum Form {
    Columns(Vec<(JobAttribute, String)>),
    Whole(Vec<JobAttribute>, Packing),
}

#[derive(Clone, Copy)]
pub enum Packing {
    Sheets,
    Statuses { are_variables_apart: bool },
}

pub struct Page {
    table: Table,
    room: usize,
    gaps: Vec<Gap>,
    /// How far it has been sent, and how many gaps lie before that.
    sent: (Mark, usize),
}

/// A place between two cells.
#[derive(Clone, Copy, Default)]
struct Mark {
    byte: usize,
    cell: usize,
}

/// Where a job's private variables belong, which are only in the store.
struct Gap {
    job: (Cursor, Mark),
    at: Mark,
    variables: BlobId,
    /// Those that qalter has given new values.
    replaced: HashSet<String>,
}

/// Variables that have been read from the store, as cells. A flood of jobs tends to share them.
#[derive(Default)]
pub struct Environments {
    known: HashMap<BlobId, Table>,
    bytes: usize,
}

impl Form {
    pub fn new(request: &ListJobs) -> Result<Self, Refusal> {
        if request.columns.is_empty() {
            let packing = match request.as_sheets {
                true => Packing::Sheets,
                false => Packing::Statuses { are_variables_apart: request.variables_apart },
            };
            return Ok(Self::Whole(chosen(&request.attributes), packing));
        }
        if request.columns.len() > MOST_COLUMNS {
            return Err(Code::InvalidRequest.because(format!("at most {MOST_COLUMNS} columns")));
        }
        let column = |column: &String| {
            let (name, resource) = column.split_once('.').unwrap_or((column, ""));
            Ok((JobAttribute::find(name)?, resource.to_owned()))
        };
        request.columns.iter().map(column).try_collect().map(Self::Columns)
    }

    /// `None` if it lists nothing.
    pub fn reply(&self, table: Table) -> Option<reply::Kind> {
        Some(match *self {
            _ if table.cell_lengths.is_empty() => return None,
            Self::Columns(_) => reply::Kind::Table(table),
            Self::Whole(_, Packing::Sheets) => reply::Kind::Sheets(table),
            Self::Whole(_, Packing::Statuses { are_variables_apart }) => {
                let statuses = table.sheets().map(|sheet| status(sheet, are_variables_apart));
                reply::Kind::Statuses(Statuses { statuses: statuses.collect() })
            }
        })
    }
}

fn status(mut sheet: Sheet, are_variables_apart: bool) -> Status {
    let apart = sheet.lines.extract_if(.., |line| are_variables_apart && line.is_variable());
    let owned = |line: Line| Variable::new(line.resource.to_owned(), line.value.into_owned());
    let variables = apart.map(owned).collect();
    sheet.join_variables();
    Status { variables, ..sheet.into() }
}

impl Default for Page {
    fn default() -> Self {
        Self::with_room(FIRST_BYTES)
    }
}

impl Page {
    fn with_room(room: usize) -> Self {
        Self { table: Table::default(), room, gaps: Vec::new(), sent: Default::default() }
    }

    /// An empty one to follow this.
    pub fn next(&self) -> Self {
        Self::with_room(if self.is_full() { MOST_BYTES.min(2 * self.room) } else { self.room })
    }

    pub fn is_full(&self) -> bool {
        bytes_in(&self.table) >= self.room
    }

    pub fn is_empty(&self) -> bool {
        self.table.cell_lengths.is_empty()
    }

    pub(super) fn add(&mut self, form: &Form, view: &JobView, suffix: &str, cursor: Cursor) {
        let start = end_of(&self.table);
        self.table.push(format_args!("{}{suffix}", view.name()));
        match form {
            Form::Columns(columns) => {
                columns.iter().for_each(|(attribute, part)| self.add_cell(view, *attribute, part));
            }
            Form::Whole(attributes, _) => {
                for &attribute in attributes {
                    match attribute {
                        JobAttribute::Variables => self.add_variables(view, (cursor, start)),
                        _ => self.add_lines(view, attribute),
                    }
                }
                self.table.push_text("");
            }
        }
    }

    fn add_cell(&mut self, view: &JobView, attribute: JobAttribute, wanted: &str) {
        let (cells, table) = (self.table.cell_lengths.len(), &mut self.table);
        if (attribute, wanted) == (JobAttribute::ResourceList, "procct") {
            return match view.latest_run() {
                Some(run) => table.push(run.slot_count()),
                None => table.push(view.job.needs.request.cores()),
            };
        }
        view.show(attribute, &mut |resource, value| {
            if is_same_resource(resource, wanted) {
                table.push(value);
            }
        });
        if table.cell_lengths.len() == cells {
            table.push_text("");
        }
    }

    fn add_lines(&mut self, view: &JobView, attribute: JobAttribute) {
        view.show(attribute, &mut |resource, value| {
            self.table.push_text(attribute.name());
            self.table.push_text(resource);
            self.table.push(value);
        });
    }

    fn add_variables(&mut self, view: &JobView, job: (Cursor, Mark)) {
        view.first_variables(|name, value| add_variable(&mut self.table, name, value));
        if let Some(variables) = view.job.variables.filter(|_| view.is_trusted) {
            let altered = view.job.particulars().variables.iter();
            let replaced = altered.map(|new| String::from_utf8_lossy(&new.name).into()).collect();
            self.gaps.push(Gap { job, at: end_of(&self.table), variables, replaced });
        }
        view.last_variables(|name, value| add_variable(&mut self.table, name, value));
    }

    pub fn has_gaps(&self) -> bool {
        !self.gaps.is_empty()
    }

    /// For a page without gaps.
    pub fn into_table(self) -> Table {
        self.table
    }

    /// With its gaps filled it may be many times a message, so it is sent in parts. Returns the
    /// next, and the job that follows if there is more.
    pub fn next_part<E>(
        &mut self,
        environments: &mut Environments,
        read: impl Fn(BlobId) -> Result<Option<Vec<Variable>>, E>,
    ) -> Result<(Table, Option<Cursor>), E> {
        let (mut part, (mut from, first)) = (Table::default(), self.sent);
        for (place, gap) in self.gaps.iter().enumerate().skip(first) {
            if bytes_in(&part) >= MOST_BYTES {
                let (cursor, start) = gap.job;
                copy(&self.table, from, start, &mut part);
                self.sent = (start, place);
                return Ok((part, Some(cursor)));
            }
            copy(&self.table, from, gap.at, &mut part);
            from = gap.at;
            let stored = environments.get(gap.variables, &read)?;
            if gap.replaced.is_empty() {
                copy(stored, Mark::default(), end_of(stored), &mut part);
                continue;
            }
            let kept = stored.cells().tuples().filter(|(_, name, _)| !gap.replaced.contains(*name));
            kept.flat_map(<[_; 3]>::from).for_each(|cell| part.push_text(cell));
        }
        copy(&self.table, from, end_of(&self.table), &mut part);
        Ok((part, None))
    }
}

impl Environments {
    fn get<E>(
        &mut self,
        id: BlobId,
        read: impl Fn(BlobId) -> Result<Option<Vec<Variable>>, E>,
    ) -> Result<&Table, E> {
        if self.bytes > MOST_KEPT_BYTES && !self.known.contains_key(&id) {
            *self = Self::default();
        }
        Ok(match self.known.entry(id) {
            hash_map::Entry::Occupied(known) => known.into_mut(),
            hash_map::Entry::Vacant(place) => {
                let mut table = Table::default();
                for Variable { name, value } in read(id)?.unwrap_or_default() {
                    add_variable(&mut table, &name, &value);
                }
                self.bytes += bytes_in(&table) + size_of_val(&table) + size_of_val(&id);
                place.insert(table)
            }
        })
    }
}

fn add_variable(table: &mut Table, name: &[u8], value: &[u8]) {
    table.push_text(JobAttribute::Variables.name());
    table.push_text(&String::from_utf8_lossy(name));
    table.push_text(&String::from_utf8_lossy(value));
}

fn bytes_in(table: &Table) -> usize {
    table.text.len() + table.cell_lengths.len()
}

fn end_of(table: &Table) -> Mark {
    Mark { byte: table.text.len(), cell: table.cell_lengths.len() }
}

fn copy(table: &Table, from: Mark, to: Mark, into: &mut Table) {
    into.text.push_str(&table.text[from.byte..to.byte]);
    into.cell_lengths.extend_from_slice(&table.cell_lengths[from.cell..to.cell]);
}
