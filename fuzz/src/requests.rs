//! Resource requests: a `NAME=VALUE` of `-l` on each line, or the `x=` of `-W`.

use torsion_proto::{
    resources::{self, Request, ResourceList, Shape},
    wire::batch::Setting,
};
use torsion_scheduler::Wishes;

use crate::promises::{or_one_line, survives_the_store};

pub fn run(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let (mut list, mut extension) = (ResourceList::default(), "");
    for (name, value) in text.lines().filter_map(|line| line.split_once('=')) {
        match name {
            "x" => extension = value,
            _ => drop(or_one_line(list.change(&Setting::new(name, value)))),
        }
    }
    survives_the_store(&list);
    or_one_line(Wishes::from_resources(&list, extension));
    if let Ok(wishes) = Wishes::from_resources(&Default::default(), &Wishes::without_qos(extension))
    {
        assert_eq!(wishes.qos, None);
    }

    let Some(request) = or_one_line(Request::from_resources(&list)) else { return };
    if let Shape::Parts(parts) | Shape::Chunks(parts) = &request.shape {
        assert!(parts.iter().all(|part| part.nodes > 0 && part.cores > 0), "{parts:?}");
    }
    let cores = request.cores();
    assert!((1..=cores.most).contains(&cores.least), "{cores:?}");
    request.memory(cores.most);
    assert_ne!(resources::threads(&list), Some(0));
    // The server stores the sum, and works the request out again when it starts.
    resources::add_up_chunks(&mut list);
    survives_the_store(&list);
    assert_eq!(Request::from_resources(&list), Ok(request));
}
