//! Each time a file of the store is about to be synced, the power is cut on a copy. Each file gets
//! what was there at its last sync, and any of the sectors and either of the sizes that it has had
//! since.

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

use super::{Batch, Key, Store, redo, sled_at, tests::new_home};

const SECTOR: usize = 512;
/// Small, so that segments are reused and cut off again and again.
const SEGMENT: usize = 16 << 10;

const LOT: usize = 30;
const FILES: [&str; 3] = ["db", redo::FILES[0], redo::FILES[1]];

type Image = [Vec<u8>; FILES.len()];
/// Which of the files was about to be synced, and what they all held.
type Sync = (usize, Image);

/// For each store that is watched, its syncs since the test last looked.
static SYNCS: LazyLock<Mutex<BTreeMap<PathBuf, Vec<Sync>>>> = LazyLock::new(Mutex::default);

pub fn before_sync(descriptor: i32) {
    let path = fs::read_link(format!("/proc/self/fd/{descriptor}")).unwrap();
    let store = path.parent().unwrap();
    if let Some(syncs) = SYNCS.lock().get_mut(store) {
        syncs.push((FILES.iter().position(|name| path.ends_with(name)).unwrap(), image_of(store)));
    }
}

fn image_of(store: &Path) -> Image {
    FILES.map(|name| fs::read(store.join(name)).unwrap_or_default())
}

type Contents = BTreeMap<Vec<u8>, Bytes>;

fn open(home: &ServerHome) -> Result<Store> {
    Store::open_with(home, sled_at(&home.store()).segment_size(SEGMENT), LOT)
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

fn recover(store: &Path, image: &Image) -> Result<Contents> {
    let (_directory, home) = new_home();
    fs::create_dir(home.store())?;
    for file in fs::read_dir(store)? {
        let path = file?.path();
        if let Some(name) = path.file_name().filter(|_| path.is_file()) {
            fs::copy(&path, home.store().join(name))?;
        }
    }
    for (name, bytes) in FILES.iter().zip(image) {
        fs::write(home.store().join(name), bytes)?;
    }
    let store = open(&home)?;
    ensure!(store.filed.digest() == store.reader.records.chunks.digest()?, "records are missing");
    store.reader.everything().collect()
}

/// Returns how often a segment was written over.
fn cut_power(seed: u64, commits: usize, is_synced: bool) -> Result<usize> {
    let (mut rng, (_directory, home)) = (Rng::with_seed(seed), new_home());
    let (mut store, directory) = (open(&home)?, home.store().canonicalize()?);
    let (mut synced, mut model, mut reuses) = (image_of(&directory), Contents::new(), 0);
    SYNCS.lock().insert(directory.clone(), Vec::new());
    let take_syncs = || std::mem::take(SYNCS.lock().entry(directory.clone()).or_default());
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
        // Otherwise sled goes on taking its lot during the next commit.
        if rng.bool() {
            store.await_filing()?;
        }
        for (file, mut written) in take_syncs() {
            let cut = std::array::from_fn(|at| after_cut(&synced[at], &written[at], &mut rng));
            let found = recover(&home.store(), &cut)?;
            ensure!(found == before || found == model, "seed {seed}: a cut in commit {round}");
            if file == 0 {
                let segments = synced[0].chunks(SEGMENT).zip(written[0].chunks(SEGMENT));
                reuses += segments.filter(|(old, new)| old.get(..20) != new.get(..20)).count();
            }
            if is_synced {
                synced[file] = std::mem::take(&mut written[file]);
            }
        }
        ensure!(recover(&home.store(), &synced)? == model, "seed {seed}: commit {round} is lost");
        // sled writes a snapshot of its page table when it opens.
        if round % 15 == 0 {
            drop(store);
            store = patiently(|| open(&home))?;
            take_syncs();
            synced = image_of(&directory);
        }
    }
    SYNCS.lock().remove(&directory);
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
