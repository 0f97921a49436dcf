//! Replays what was recorded from Torque and Maui, and compares output, errors and exit statuses.
//! What differs must be a row of docs/differences.md, and each row marked there must still differ.

mod differences;
mod masks;
mod recording;
mod rewrites;
mod sessions;
mod stage;

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Write},
    thread,
};

use regex_lite::Regex;
use torsion_tests::{is_installed, is_root, lacks};

use self::{
    recording::Step,
    sessions::{Cue, Session},
    stage::Stage,
};

/// A command's outcome here, or why there is none to compare.
type Replayed = (Step, Result<String, &'static str>);

#[test]
fn the_recorded_commands_give_the_recorded_outcomes() {
    if lacks("the transcripts in ../shared/torque", recording::directory().exists())
        || lacks("root, and namespaces", is_root() && stage::is_possible())
        || lacks("script and pgrep", is_installed("script") && is_installed("pgrep"))
    {
        return;
    }
    let sessions = sessions::all();
    let planned = sessions.iter().flat_map(|session| session.transcripts).map(|(name, _)| *name);
    let planned = planned.chain(sessions::SKIPPED.iter().map(|(name, _)| *name));
    assert_eq!(
        planned.map(String::from).collect::<BTreeSet<_>>(),
        recording::names().into_iter().collect()
    );

    let mut replayed: Vec<Replayed> = thread::scope(|scope| {
        let threads: Vec<_> = sessions.iter().map(|one| scope.spawn(|| replay(one))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    for (name, why) in sessions::SKIPPED {
        replayed.extend(recording::read(name).into_iter().map(|step| (step, Err(*why))));
    }

    let (masks, mut judge) = (masks::Masks::new(), differences::Judge::new());
    let (mut counts, mut faults) = (BTreeMap::<String, usize>::new(), Vec::new());
    for (step, outcome) in &replayed {
        let verdict = match outcome {
            Err(why) => format!("skipped, since {why}"),
            Ok(outcome) => {
                let [theirs, ours] = [&step.outcome, outcome].map(|text| masks.apply(step, text));
                match judge.explain(step, &theirs, &ours) {
                    _ if theirs == ours => "compared and the same".into(),
                    Ok(()) => "compared, with listed differences".into(),
                    Err(fault) => {
                        faults.push(format!("{}\n{fault}", step.label()));
                        "compared, with differences that are not listed".into()
                    }
                }
            }
        };
        *counts.entry(verdict).or_default() += 1;
    }
    // Past the test runner's capture, so that it is seen.
    for (verdict, count) in counts {
        writeln!(io::stderr(), "{count:4} recorded commands {verdict}").unwrap();
    }
    faults.extend(judge.stale());
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

fn replay(session: &Session) -> Vec<Replayed> {
    let transcripts = session.transcripts.iter().map(|(name, cues)| (recording::read(name), cues));
    let transcripts: Vec<_> = transcripts.collect();
    let stage = Stage::new(&session.policy);
    assert_eq!(stage.arrange(&session.setup), None);
    let player = Player {
        stage,
        skipped: sessions::SKIPPED_COMMANDS
            .iter()
            .map(|(commands, why)| (Regex::new(commands).unwrap(), *why))
            .collect(),
        job_number: Regex::new(r"(?m)^(\d+)(?:\[\])?\.head\b|\.e(\d+)$").unwrap(),
    };
    let mut replayed = Vec::new();
    for (steps, cues) in transcripts {
        let mut cues = cues.iter().peekable();
        for step in steps {
            let cue = cues.next_if(|(start, _)| step.command.starts_with(start));
            let outcome = player.play(&step, cue.map_or(Cue::Pass, |(_, cue)| *cue));
            replayed.push((step, outcome));
        }
        assert_eq!(cues.next().map(|(start, _)| start), None, "no command took this cue");
    }
    replayed
}

struct Player {
    stage: Stage,
    skipped: Vec<(Regex, &'static str)>,
    job_number: Regex,
}

impl Player {
    fn play(&self, step: &Step, cue: Cue) -> Result<String, &'static str> {
        let (mut command, mut trouble) = (step.command.clone(), None);
        match cue {
            Cue::Pass => {}
            Cue::Before(line) => trouble = self.stage.arrange(line),
            Cue::Edit(edits) => {
                edits.iter().for_each(|(old, new)| command = command.replacen(old, new, 1));
            }
            Cue::Provide(line) => {
                let quoted = step.stdout().replace('\'', r"'\''");
                assert_eq!(self.stage.arrange(&format!("shown='{quoted}'\n{line}")), None);
                return Err("it only shows a file, which the replay installs");
            }
            Cue::Skip(why) => return Err(why),
        }
        if let Some((_, why)) = self.skipped.iter().find(|(skipped, _)| skipped.is_match(&command))
        {
            return Err(why);
        }
        // Torque spends a number on many a job that it refuses, and later commands name jobs.
        if let Some(found) =
            self.job_number.captures(step.stdout()).filter(|_| command.contains("qsub"))
        {
            let number = found.get(1).or(found.get(2)).unwrap().as_str();
            self.stage.cluster.qmgr(&format!("set server next_job_number = {number}"));
        }
        Ok(trouble.unwrap_or_default() + &self.stage.run(&step.user, &command))
    }
}
