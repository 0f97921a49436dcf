//! `torsion sim`

use std::{
    fs::{self, File},
    io::{self, BufWriter, Read, Write, stdout},
    path::{Path, PathBuf},
    process::ExitCode,
    time::Instant,
};

use anyhow::{Context, Result};
use flate2::read::MultiGzDecoder;
use itertools::Itertools;
use jiff::tz::TimeZone;
use serde::Serialize;
use serde_json::json;
use torsion_scheduler::{
    Policy,
    replay::{Run, Summary, Workload},
};

use super::{progress::ProgressBar, read_file, read_text, report, table, usable_policy};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// Replays a workload through the scheduler that the server uses.
#[derive(clap::Parser)]
#[command(bin_name = "torsion sim")]
pub struct Options {
    /// An SWF trace, or accounting logs or their folder; plain or .gz
    #[arg(required = true)]
    trace: Vec<PathBuf>,
    /// A maui.cfg, or the word `default` or `maui` for either's own defaults
    #[arg(long, value_name = "FILE", default_value = "default")]
    sched_config: PathBuf,
    /// A second policy, given in the same way, to show beside the first
    #[arg(long, value_name = "FILE")]
    compare: Option<PathBuf>,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
    /// Write each job's start and end under the first policy
    #[arg(long, value_name = "CSV")]
    schedule_out: Option<PathBuf>,
    /// Draw utilisation, queue length and waits by job size
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
}

/// One policy's replay.
#[derive(Serialize)]
pub struct Trial {
    pub policy: String,
    #[serde(flatten)]
    pub summary: Summary,
    pub replay_seconds: f64,
    #[serde(skip)]
    pub runs: Vec<Option<Run>>,
}

pub fn run(options: Options) -> Result<ExitCode> {
    let named = [&options.sched_config].into_iter().chain(&options.compare);
    let policies: Vec<_> =
        named.map(|path| Ok::<_, anyhow::Error>((path, policy(path)?))).try_collect()?;
    let name = options.trace.iter().map(|path| path.display()).join(", ");
    let began = Instant::now();
    let workload = Workload::parse(&read_traces(&options.trace)?).with_context(|| name.clone())?;
    let read_seconds = began.elapsed().as_secs_f64();
    let trials: Vec<_> =
        policies.into_iter().map(|(path, p)| trial(&workload, path, p)).try_collect()?;

    if let Some(path) = &options.schedule_out {
        write_schedule(path, &workload, &trials[0].runs).with_context(|| cannot_write(path))?;
    }
    if let Some(path) = &options.report {
        fs::write(path, report::page(&name, &workload, &trials))
            .with_context(|| cannot_write(path))?;
    }
    let mut out = stdout().lock();
    if options.json {
        let all = json!({
            "trace": name,
            "processors": workload.cores(),
            "jobs": workload.jobs.len(),
            "left_out": workload.left_out,
            "read_seconds": read_seconds,
            "policies": trials,
        });
        writeln!(out, "{all:#}")?;
    } else {
        writeln!(out, "{name}: {}\n", table::caption(&workload))?;
        table::write(&mut out, &table::rows(&trials))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

fn policy(path: &Path) -> Result<Policy> {
    match path.to_str().filter(|_| !path.is_file()) {
        Some("default") => Ok(Policy::default()),
        Some("maui") => Ok(Policy::maui()),
        _ => usable_policy(path, &read_text(path)?),
    }
}

fn read_traces(paths: &[PathBuf]) -> Result<String> {
    let mut text = Vec::new();
    for path in paths {
        let files = match fs::read_dir(path) {
            Ok(entries) => {
                entries.flatten().map(|e| e.path()).filter(|p| p.is_file()).sorted().collect()
            }
            Err(_) => vec![path.clone()],
        };
        for file in files {
            let bytes = read_file(&file)?;
            if bytes.starts_with(&GZIP_MAGIC) {
                let unpacked = MultiGzDecoder::new(bytes.as_slice()).read_to_end(&mut text);
                unpacked.with_context(|| format!("cannot unpack {}", file.display()))?;
            } else {
                text.extend(bytes);
            }
            text.push(b'\n');
        }
    }
    Ok(String::from_utf8_lossy(&text).into_owned())
}

fn trial(workload: &Workload, path: &Path, policy: Policy) -> Result<Trial> {
    let name = path.display().to_string();
    let of_trace = workload.zone.as_ref().and_then(|zone| TimeZone::get(zone).ok());
    let bar = ProgressBar::new(&name, workload.jobs.len() as u64);
    let began = Instant::now();
    let runs = workload.replay(policy, of_trace.unwrap_or_else(TimeZone::system), |started| {
        if started.is_multiple_of(1024) {
            bar.show(started);
        }
    });
    let replay_seconds = began.elapsed().as_secs_f64();
    bar.clear();
    Ok(Trial { policy: name, summary: workload.summarise(&runs), replay_seconds, runs })
}

fn write_schedule(path: &Path, workload: &Workload, runs: &[Option<Run>]) -> io::Result<()> {
    let mut out = BufWriter::new(File::create(path)?);
    writeln!(out, "job,submit,start,end,procs")?;
    for (job, run) in workload.started(runs) {
        writeln!(out, "{},{},{},{},{}", job.id, job.submit, run.start, job.end(run), run.cores)?;
    }
    out.flush()
}
