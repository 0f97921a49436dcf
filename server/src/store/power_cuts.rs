//! Each time sled is about to sync its file, the power is cut on a copy: it gets what was there at
//! the last sync, and any of the sectors and either of the sizes that it has had since.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use anyhow::{Result, ensure};
use bytes::Bytes;
use fastrand::Rng;
use parking_lot::Mutex;
use torsion_proto::host::{ServerHome, serving::patiently};

use super::{Batch, Key, Store, sled_at, tests::new_home};

const SECTOR: usize = 512;
/// Small, so that segments are reused and cut off again and again.
const SEGMENT: usize = 16 << 10;

/// For each file that is watched, what it held at each sync since the test last looked.
static IMAGES: LazyLock<Mutex<BTreeMap<PathBuf, Vec<Vec<u8>>>>> = LazyLock::new(Mutex::default);

pub fn before_sync(descriptor: i32) {
    let path = fs::read_link(format!("/proc/self/fd/{descriptor}")).unwrap();
    if let Some(images) = IMAGES.lock().get_mut(&path) {
        images.push(fs::read(path).unwrap());
    }
}

type Contents = BTreeMap<Vec<u8>, Bytes>;

fn open(home: &ServerHome) -> Result<Store> {
    Store::open_with(home, sled_at(&home.store()).segment_size(SEGMENT))
}

fn after_cut(synced: &[u8], written: &[u8], rng: &mut Rng) -> Vec<u8> {
    let (mut image, share) = (synced.to_vec(), [0.0, 0.5, 0.9, 1.0][rng.usize(..4)]);
    if rng.u8(..4) > 0 {
        image.resize(written.len(), 0);
    }
    for (old, new) in image.chunks_mut(SECTOR).zip(written.chunks(SECTOR)) {
        let length = old.len().min(new.len());
        if rng.f64() < share {
            old[..length].copy_from_slice(&new[..length]);
        }
    }
    image
}

fn recover(store: &Path, image: &[u8]) -> Result<Contents> {
    let (_directory, home) = new_home();
    fs::create_dir(home.store())?;
    for file in fs::read_dir(store)? {
        let path = file?.path();
        if let Some(name) = path.file_name().filter(|name| *name != "db" && path.is_file()) {
            fs::copy(&path, home.store().join(name))?;
        }
    }
    fs::write(home.store().join("db"), image)?;
    let store = open(&home)?;
    ensure!(store.digest == store.reader.0.digest()?, "records are missing");
    store.reader.everything().collect()
}

/// Returns how often a segment was written over.
fn cut_power(seed: u64, commits: usize, is_synced: bool) -> Result<usize> {
    let (mut rng, (_directory, home)) = (Rng::with_seed(seed), new_home());
    let (mut store, file) = (open(&home)?, home.store().canonicalize()?.join("db"));
    let (mut synced, mut model, mut reuses) = (fs::read(&file)?, Contents::new(), 0);
    IMAGES.lock().insert(file.clone(), Vec::new());
    let take_images = || std::mem::take(IMAGES.lock().entry(file.clone()).or_default());
    for round in 1..=commits {
        let (mut batch, before) = (Batch::default(), model.clone());
        // Some commits are larger than several segments.
        for _ in 0..[1, 5, 20, 20, 250][rng.usize(..5)] {
            let key = Key::Accounting(rng.u64(..200));
            let value = Bytes::from(vec![rng.u8(..); rng.usize(..150)]);
            let value = (rng.u8(..3) > 0).then_some(value);
            match &value {
                Some(value) => model.insert(key.bytes(), value.clone()),
                None => model.remove(&key.bytes()),
            };
            batch.records.insert(key, value);
        }
        store.commit(batch)?;
        for written in take_images() {
            let found = recover(&home.store(), &after_cut(&synced, &written, &mut rng))?;
            ensure!(found == before || found == model, "seed {seed}: a cut in commit {round}");
            let segments = synced.chunks(SEGMENT).zip(written.chunks(SEGMENT));
            reuses += segments.filter(|(old, new)| old.get(..20) != new.get(..20)).count();
            if is_synced {
                synced = written;
            }
        }
        ensure!(recover(&home.store(), &synced)? == model, "seed {seed}: commit {round} is lost");
        // sled writes a snapshot of its page table when it opens.
        if round % 15 == 0 {
            drop(store);
            store = patiently(|| open(&home))?;
            take_images();
            synced = fs::read(&file)?;
        }
    }
    IMAGES.lock().remove(&file);
    Ok(reuses)
}

#[test]
fn no_power_cut_loses_an_acknowledged_commit_or_leaves_half_of_one() {
    for seed in 0..std::env::var("SEEDS").map_or(1, |seeds| seeds.parse().unwrap()) {
        let reuses = cut_power(seed, 50, true).unwrap();
        assert!(reuses > 3, "only {reuses} segments were reused");
    }
}

#[test]
fn on_a_disk_that_ignores_syncs_a_power_cut_loses_commits() {
    assert!(cut_power(0, 5, false).unwrap_err().to_string().contains("commit 1"));
}
