//! A script, from its bytes to the server's store.

use std::path::Path;

use torsion::pure::{
    Stop,
    qsub::{Grammar, Site, Source, Surroundings, build, clean, directives},
};
use torsion_proto::wire::batch::{Submit, change::Kind};

use crate::{promises::is_one_line, server::Server, values::before_summer_time};

pub fn run(input: &[u8]) {
    let submit = match request(input) {
        Ok(submit) => submit,
        Err(stop) => return explains(stop),
    };
    let mut server = Server::new();
    let done = server.change("ann", Kind::Submit(submit));
    server.commit();
    if let Some(done) = done {
        server.delete(done.job_id);
        server.commit();
    }
}

pub fn explains(stop: Stop) {
    let Stop::Failure { status: 1.., message } = stop else { panic!("{stop:?} is no failure") };
    is_one_line(message);
}

fn request(script: &[u8]) -> Result<Submit, Stop> {
    let around = Surroundings {
        directory: "/work".into(),
        environment: vec![("HOME".into(), "/home".into())],
        site: Site::default(),
        is_directory: |path| path.extension().is_none(),
        is_user: |name| name == "ann",
        now: before_summer_time,
    };
    let source = Source { file: "job.sh", written: &clean(script.into())?, filtered: None };
    let options = directives(&Grammar::of_qsub(), &source, "#PBS".as_ref())?;
    Ok(build(&options, Some(Path::new(source.file)), &[], &around)?.0)
}
