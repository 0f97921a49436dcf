//! Variables that make a stock MPI start its ranks as tasks of the job.

/// Defaults, which the job's own variables replace. `rsh` is the path of `pbs_tmrsh`, or its bare
/// name where it is on PATH.
pub fn variables(_rsh: &str, _node_file: &str) -> Vec<(&'static str, String)> {
    Vec::new()
}
