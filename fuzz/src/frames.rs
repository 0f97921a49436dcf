//! What a command sends the server: frames, and the changes in them.

use prost::Message;
use torsion_proto::{
    frame,
    wire::batch::{Change, Request, request},
};

use crate::{promises::or_one_line, server::Server};

pub fn run(input: &[u8]) {
    let mut stream = input;
    // A mutation seldom leaves a length right, so the input is also tried as one bare change.
    let mut changes = Vec::from_iter(Change::decode(input).ok().and_then(|change| change.kind));
    while let Some(request) = or_one_line(frame::read::<Request>(&mut stream)) {
        assert_eq!(frame::read::<Request>(&mut &frame::encode(&request)[..]).unwrap(), request);
        if let Some(request::Kind::Change(change)) = request.kind {
            changes.extend(change.kind);
        }
    }
    let mut server = None;
    for change in changes {
        let server = server.get_or_insert_with(Server::new);
        server.change("root", change);
        server.commit();
    }
}
