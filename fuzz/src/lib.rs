//! Fuzz targets. Each takes any bytes, does no I/O, and panics if a parser breaks a promise.

#![expect(clippy::unwrap_used, clippy::panic, reason = "a panic is how a target reports")]

mod files;
mod frames;
mod maui;
mod promises;
mod qmgr;
mod qsub;
mod requests;
mod server;
mod values;

pub type Target = fn(&[u8]);

/// Each has its inputs in `seeds/NAME`.
pub const TARGETS: [(&str, Target); 7] = [
    ("requests", requests::run),
    ("values", values::run),
    ("frames", frames::run),
    ("qsub", qsub::run),
    ("qmgr", qmgr::run),
    ("maui", maui::run),
    ("files", files::run),
];

#[test]
fn every_seed_passes_its_target() {
    let seeds = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds");
    for (name, target) in TARGETS {
        for seed in seeds.join(name).read_dir().unwrap() {
            let path = seed.unwrap().path();
            let input = std::fs::read(&path).unwrap();
            assert!(std::panic::catch_unwind(|| target(&input)).is_ok(), "{}", path.display());
        }
    }
}
