//! Placement against brute force, on seeded random clusters and requests.

#![cfg(test)]

use fastrand::Rng;
use itertools::Itertools;
use torsion_proto::resources::{Part, Request, Shape};
use torsion_scheduler::{Amount, Node, NodeId, Offer, Placement, Share, place};

const CASES: u64 = 20_000;
const LABELS: [&str; 4] = ["fast", "big", "n0", "n1"];

fn random_nodes(random: &mut Rng) -> Vec<Node> {
    let node = |index| Node {
        name: format!("n{index}").into(),
        properties: LABELS[..2].iter().filter(|_| random.bool()).map(|p| p.to_string()).collect(),
        capacity: Amount {
            cores: random.u32(..7),
            gpus: random.u32(..3),
            memory: random.u64(..40),
        },
        available: true,
        checkpoints: Default::default(),
    };
    (0..6).map(node).collect()
}

fn random_request(random: &mut Rng) -> String {
    let label = |random: &mut Rng| LABELS.get(random.usize(..12)).copied();
    let mut text = if random.u8(..4) == 0 {
        let least = random.u32(1..20);
        let feature = label(random).map(|label| format!(",feature={label}")).unwrap_or_default();
        format!("procs={least}-{}{feature}", least + random.u32(..10))
    } else if random.u8(..3) == 0 {
        let chunks = (0..random.u8(1..4)).map(|_| {
            let label = label(random).map(|label| format!(":{label}=true")).unwrap_or_default();
            let (count, gpus, memory) = (random.u8(1..3), random.u8(..5) / 4, random.u8(..3) * 6);
            format!("{count}:ncpus={}:ngpus={gpus}:mem={memory}{label}", random.u8(1..5))
        });
        format!("select={}", chunks.format("+"))
    } else {
        let parts = (0..random.u8(1..5)).map(|_| {
            let label = label(random).map(|label| format!(":{label}")).unwrap_or_default();
            let (nodes, gpus) = (1 + random.u8(..5) / 4, random.u8(..5) / 4);
            format!("{nodes}:ppn={}:gpus={gpus}{label}", random.u8(1..5))
        });
        format!("nodes={}", parts.format("+"))
    };
    match random.u8(..4) {
        0 => text += &format!(",mem={}", random.u8(..120)),
        1 => text += &format!(",pmem={}", random.u8(..8)),
        _ => {}
    }
    text
}

fn is_labelled(node: &Node, labels: &[String]) -> bool {
    labels.iter().all(|label| *label == *node.name || node.properties.contains(label))
}

fn memory_for(request: &Request, cores: u32, of: u32) -> u64 {
    u64::from(cores) * request.core_memory.max(request.job_memory / u64::from(of))
}

fn one_per_node(parts: &[Part]) -> Vec<&Part> {
    parts.iter().flat_map(|part| vec![part; part.nodes as usize]).collect()
}

fn need_of(request: &Request, part: &Part) -> Amount {
    let memory = memory_for(request, part.cores, request.cores().most).max(part.memory);
    Amount { cores: part.cores, gpus: part.gpus, memory }
}

fn can_pack(request: &Request, chunks: &[&Part], nodes: &mut [Node]) -> bool {
    let Some((chunk, others)) = chunks.split_first() else { return true };
    (0..nodes.len()).any(|index| {
        let (before, need) = (nodes[index].capacity, need_of(request, chunk));
        nodes[index].capacity = before.minus(need);
        let fits = before.covers(need) && is_labelled(&nodes[index], &chunk.labels);
        let is_packed = fits && can_pack(request, others, nodes);
        nodes[index].capacity = before;
        is_packed
    })
}

/// The most cores that the request can be given, by trying everything.
fn brute_force(request: &Request, nodes: &[Node]) -> Option<u32> {
    match &request.shape {
        Shape::Parts(parts) => {
            let parts = one_per_node(parts);
            let total = parts.iter().map(|part| part.cores).sum();
            let fits = |part: &Part, node: &Node| {
                is_labelled(node, &part.labels)
                    && node.capacity.cores >= part.cores
                    && node.capacity.gpus >= part.gpus
                    && node.capacity.memory
                        >= memory_for(request, part.cores, total).max(part.memory)
            };
            let mut orders = nodes.iter().permutations(parts.len());
            orders.any(|order| parts.iter().zip(order).all(|(p, n)| fits(p, n))).then_some(total)
        }
        Shape::Chunks(parts) => {
            let (chunks, total) = (one_per_node(parts), request.cores().most);
            let mut nodes = nodes.to_vec();
            can_pack(request, &chunks, &mut nodes).then_some(total)
        }
        Shape::Procs { range, labels } => (range.least..=range.most).rev().find(|&total| {
            let most_on = |node: &Node| {
                let has_memory =
                    |&cores: &u32| memory_for(request, cores, total) <= node.capacity.memory;
                (0..=node.capacity.cores).rfind(has_memory).unwrap_or(0)
            };
            nodes.iter().filter(|node| is_labelled(node, labels)).map(most_on).sum::<u32>() >= total
        }),
    }
}

fn assert_whole(request: &Request, nodes: &[Node], placement: &Placement, total: u32) {
    let shares = placement.shares();
    assert!(shares.iter().map(|share| share.node).all_unique());
    for (position, share) in shares.iter().enumerate() {
        let node = &nodes[share.node.0 as usize];
        assert!(node.capacity.covers(share.amount));
        match &request.shape {
            Shape::Procs { labels, .. } => {
                assert!(is_labelled(node, labels));
                assert_eq!(share.amount.memory, memory_for(request, share.amount.cores, total));
            }
            Shape::Chunks(parts) => {
                let given = |share: &Share| Node {
                    capacity: share.amount,
                    ..nodes[share.node.0 as usize].clone()
                };
                assert!(can_pack(
                    request,
                    &one_per_node(parts),
                    &mut shares.iter().map(given).collect_vec()
                ));
                assert!(position > 0 || is_labelled(node, &parts[0].labels));
            }
            Shape::Parts(parts) => {
                let part = one_per_node(parts)[position];
                assert!(is_labelled(node, &part.labels));
                assert_eq!(share.amount, need_of(request, part));
            }
        }
    }
}

fn offers(nodes: &[Node]) -> Vec<Offer<'_>> {
    (0..).zip(nodes).map(|(id, node)| Offer { id: NodeId(id), node, free: node.capacity }).collect()
}

#[test]
fn a_request_is_placed_whole_exactly_when_brute_force_can() {
    let mut placed = 0;
    for seed in 0..CASES {
        let mut random = Rng::with_seed(seed);
        let (nodes, text) = (random_nodes(&mut random), random_request(&mut random));
        let request: Request = text.parse().unwrap();
        let placement = place(&request, &offers(&nodes)).ok();
        let cores = placement.as_ref().map(|p| p.shares().iter().map(|s| s.amount.cores).sum());
        assert_eq!(cores, brute_force(&request, &nodes), "seed {seed}: {text} on {nodes:?}");
        if let (Some(placement), Some(cores)) = (placement, cores) {
            assert_whole(&request, &nodes, &placement, cores);
            placed += 1;
        }
    }
    assert!((CASES / 4..CASES * 3 / 4).contains(&placed), "lopsided cases: {placed} placed");
}

#[test]
fn a_shortfall_says_what_is_missing() {
    let capacity = Amount { cores: 8, gpus: 0, memory: 16 << 30 };
    let nodes = ["n1", "n2"].map(|name| Node {
        name: name.into(),
        properties: Vec::new(),
        capacity,
        available: true,
        checkpoints: Default::default(),
    });
    for (request, shortfall) in [
        ("nodes=3", "3 nodes with 1 core each, found 2"),
        ("nodes=1:ppn=9", "1 node with 9 cores, found 0"),
        ("nodes=1:gpus=1", "1 node with 1 core and 1 GPU, found 0"),
        ("nodes=n7", "1 node with 1 core and the host name or property n7, found 0"),
        ("mem=17gb", "1 node with 1 core and 17gb of memory, found 0"),
        ("select=5:ncpus=3", "5 chunks with 3 cores each, found 4"),
        ("select=2:ncpus=5+1:ncpus=4", "room for all of its chunks together, found too little"),
        ("nodes=1:n1+1:n1", "2 different nodes, and its parts compete for fewer"),
        ("procs=17", "17 cores, found 16"),
        ("procs=16,pmem=3gb", "16 cores with 3gb of memory each, found 10"),
    ] {
        let refused = place(&request.parse().unwrap(), &offers(&nodes)).unwrap_err();
        assert_eq!(refused.to_string(), shortfall);
    }
}
