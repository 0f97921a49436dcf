//! Work that goes on while servers are lost.

use std::{fs, path::PathBuf, thread};

use crate::{Cluster, Outcome, wait_until};

/// Users who submit one job after another, each of which writes down that it has run.
pub struct Load(PathBuf);

impl Load {
    const SUBMIT: &str = "until [ -e stop ]; do qsub -m e -o /dev/null -j oe job >>acknowledged 2>>errors; sleep 0.05; done";

    pub fn new(files: &Cluster) -> Self {
        files.write("job", format!("echo $PBS_JOBID >>{}/ran\n", files.work().display()));
        files.sh_as(&files.user, "touch ran acknowledged errors");
        Self(files.work())
    }

    pub fn lines(&self, file: &str) -> Vec<String> {
        fs::read_to_string(self.0.join(file)).unwrap_or_default().lines().map(Into::into).collect()
    }

    pub fn await_progress(&self) {
        for file in ["acknowledged", "ran"] {
            let before = self.lines(file).len();
            wait_until("more jobs", || self.lines(file).len() >= before + 6);
        }
    }

    /// Runs `story` while each of `submitters` runs `SUBMIT`. Returns how many jobs there were.
    pub fn during(
        &self,
        submitters: &[&(dyn Fn(&str) -> Outcome + Sync)],
        story: impl FnOnce(),
    ) -> usize {
        struct Stop(PathBuf);
        impl Drop for Stop {
            fn drop(&mut self) {
                fs::write(&self.0, "").unwrap();
            }
        }
        thread::scope(|scope| {
            let _stop = Stop(self.0.join("stop"));
            submitters.iter().for_each(|submit| drop(scope.spawn(|| submit(Self::SUBMIT))));
            self.await_progress();
            story();
        });
        wait_until("every job to end", || submitters[0]("qselect -s QRE").ok().is_empty());
        let [mut acknowledged, mut ran] = ["acknowledged", "ran"].map(|file| self.lines(file));
        [&mut acknowledged, &mut ran].into_iter().for_each(|ids| ids.sort());
        assert_eq!(ran, acknowledged, "{:?}", self.lines("errors"));
        assert!(ran.windows(2).all(|pair| pair[0] != pair[1]));
        ran.len()
    }
}
