//! What a commit promises, and which stores are refused.

use std::fs;

use bytes::Bytes;

use super::*;

pub fn new_home() -> (tempfile::TempDir, ServerHome) {
    let directory = tempfile::tempdir().unwrap();
    let home = ServerHome::new(directory.path());
    fs::create_dir(home.private()).unwrap();
    (directory, home)
}

fn commit(store: &mut Store, key: Key, value: Option<Vec<u8>>) {
    let mut batch = Batch::default();
    batch.records.insert(key, value.map(Bytes::from));
    store.commit(batch).unwrap();
}

#[test]
fn values_of_any_size_replace_each_other_and_stay_in_the_synced_file() {
    let (_directory, home) = new_home();
    let mut store = Store::open(&home).unwrap();
    for size in [Some(3 << 20), Some(4096), Some(4097), Some(0), Some(9000), None] {
        let value = size.map(|size| (0..size).map(|at| (at % 251) as u8).collect::<Vec<_>>());
        commit(&mut store, Key::Server, value.clone());
        let (key, value) = (Key::Server.bytes(), value.map(Bytes::from));
        assert_eq!(store.reader.records.get(&key).unwrap(), value);
        store.file_everything().unwrap();
        assert_eq!(store.reader.records.chunks.get(&key).unwrap(), value);
        assert_eq!(fs::read_dir(home.store().join("blobs")).unwrap().count(), 0);
    }
}

#[test]
fn a_snapshot_shows_nothing_of_later_commits() {
    let (_directory, home) = new_home();
    let (mut store, mut rng) = (Store::open(&home).unwrap(), fastrand::Rng::with_seed(1));
    let mut churn = |store: &mut Store, count| {
        let mut batch = Batch::default();
        for _ in 0..count {
            let value = vec![rng.u8(..); [0, 10, 100, 5000][rng.usize(..4)]];
            let key = Key::Accounting(rng.u64(..900));
            batch.records.insert(key, (rng.u8(..3) > 0).then_some(value.into()));
        }
        store.commit(batch).unwrap();
    };
    churn(&mut store, 1000);
    let before: Vec<_> =
        store.reader.records.scan(&[tag::ACCOUNTING]).map(Result::unwrap).collect();
    let mut seen = Vec::new();
    for record in store.reader().everything() {
        seen.push(record.unwrap());
        if seen.len() % 40 == 1 {
            churn(&mut store, 60);
        }
    }
    assert!(seen == before && seen.len() > 300);
    store.await_filing().unwrap();
    assert_eq!(store.filed.digest(), store.reader.records.chunks.digest().unwrap());
}

#[test]
fn a_reader_sees_each_commit_at_once_wherever_its_records_are() {
    let (_directory, home) = new_home();
    let mut store = Store::open_with(&home, sled_at(&home.store()), 5).unwrap();
    let (mut rng, mut model) = (fastrand::Rng::with_seed(1), std::collections::BTreeMap::new());
    for round in 0..300 {
        let (key, value) = (Key::Accounting(rng.u64(..30)), rng.bool().then(|| vec![round as u8]));
        match value.clone() {
            Some(value) => model.insert(key.bytes(), Bytes::from(value)),
            None => model.remove(&key.bytes()),
        };
        commit(&mut store, key, value);
        let from = Key::Accounting(rng.u64(..30)).bytes();
        let found = store.reader.records.scan_from(&[tag::ACCOUNTING], &from, |_| {});
        let expected = model.range(from.clone()..).map(|(k, v)| (k.clone(), v.clone()));
        assert!(found.map(Result::unwrap).eq(expected), "round {round}");
        assert_eq!(store.reader.records.get(&from).unwrap().as_ref(), model.get(&from));
    }
    assert!(store.filed.commit > 200);
}

#[test]
fn after_a_failed_commit_no_other_is_taken_and_no_earlier_one_is_lost() {
    let (_directory, home) = new_home();
    let mut store = Store::open(&home).unwrap();
    commit(&mut store, Key::Policy, Some("kept".into()));
    let read_only = File::open(home.commit_mark()).unwrap();
    let mut mark = Some(std::mem::replace(&mut store.mark, read_only));
    for _ in 0..2 {
        let mut batch = Batch::default();
        batch.delete(Key::Server);
        assert!(store.commit(batch).is_err() && !store.is_sound());
        store.mark = mark.take().unwrap_or_else(|| store.mark.try_clone().unwrap());
    }
    drop(store);
    let store = torsion_proto::host::serving::patiently(|| Store::open(&home)).unwrap();
    assert_eq!(store.reader.records.get(&Key::Policy.bytes()).unwrap().unwrap(), "kept");
}

#[test]
fn a_gap_in_the_redo_log_is_refused_even_if_the_mark_is_behind() {
    let (_directory, home) = new_home();
    let mut store = Store::open(&home).unwrap();
    for text in ["first", "second", "third"] {
        commit(&mut store, Key::Policy, Some(text.into()));
    }
    drop(store);
    let file = home.store().join(redo::FILES[0]);
    let mut bytes = fs::read(&file).unwrap();
    let place = bytes.windows(6).position(|window| window == b"second").unwrap();
    bytes[place] ^= 1;
    fs::write(file, bytes).unwrap();
    fs::remove_file(home.commit_mark()).unwrap();
    let error = torsion_proto::host::serving::patiently(|| Store::open(&home)).err().unwrap();
    assert_eq!(error.to_string(), "commit 2 cannot be read, but 3 can");
}

#[test]
fn a_store_of_a_newer_release_is_refused() {
    let (_directory, home) = new_home();
    let (store, format) = (Store::open(&home).unwrap(), FORMAT + 1);
    let header = store::Header { format, ..Default::default() }.encode_to_vec();
    store.reader.records.chunks.write(Changes::default(), &header).unwrap();
    drop(store);
    let error = torsion_proto::host::serving::patiently(|| Store::open(&home)).err().unwrap();
    assert!(error.to_string().contains("written by a newer release"), "{error}");
}

#[test]
fn a_store_that_has_lost_commits_is_refused() {
    let (_directory, home) = new_home();
    let mut store = Store::open(&home).unwrap();
    commit(&mut store, Key::NextJobNumber, Some(Vec::new()));
    commit(&mut store, Key::NextJobNumber, Some(Vec::new()));

    let (_other_directory, emptied) = new_home();
    fs::copy(home.commit_mark(), emptied.commit_mark()).unwrap();
    let error = Store::open(&emptied).err().unwrap().to_string();
    assert!(error.contains("ends at commit 0, but 2 were acknowledged"), "{error}");
}
