//! The other files: `nodes`, `mom_priv/config`, `torque.cfg`, traces and a task farm's commands.

use torsion::pure::{farm_commands, qsub::Site};
use torsion_mom::pure::Config;
use torsion_proto::attributes::{Attribute, NodeAttribute};
use torsion_scheduler::{NodeId, replay::Workload};
use torsion_server::pure::{Node, line_of_node, parse_nodes};

use crate::{
    promises::{or_one_line, survives_the_store},
    qsub::explains,
};

pub fn run(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    nodes(&text);
    if let Some(config) = or_one_line(Config::parse(&text)) {
        assert_eq!(Config::parse(&text.replace('\n', "\r\n")).as_ref(), Ok(&config));
        config.shared_path("head.lab", "/home/ann/out");
    }
    let site = Site::parse(&text, "torque.cfg", || Some("staff".into())).err();
    let farm = farm_commands(&bytes::Bytes::copy_from_slice(input)).err();
    site.into_iter().chain(farm).for_each(explains);
    if let Some(workload) = or_one_line(Workload::parse(&text)) {
        assert!(workload.jobs.is_sorted_by_key(|job| job.submit));
        assert!(workload.jobs.iter().all(|job| job.run_time > 0 && job.request.cores().least > 0));
    }
}

/// The server rewrites the file, and reads that when it next starts.
fn nodes(text: &str) {
    // The nodes of one range are alike.
    for line in or_one_line(parse_nodes(text)).into_iter().flatten().take(16) {
        survives_the_store(&line.settings);
        let (name, settings) = (line.name.into(), line.settings);
        let node = Node { id: NodeId(0), name, settings, memory: None, longer_timeout: None };
        let written = line_of_node(&node);
        let [again] = &parse_nodes(&written).unwrap()[..] else { panic!("{written:?}") };
        assert_eq!(again.name, *node.name);
        for &attribute in NodeAttribute::ALL {
            assert_eq!(again.settings.get(attribute), node.settings.get(attribute), "{written:?}");
        }
    }
}
