//! `torsion web`: a read-only dashboard. It is a client like qstat, so the server decides what its
//! user may see. Pages are made here, whole; a small script fetches them again and merges them in.

mod frame;
mod gate;
mod memo;
mod pages;
mod parts;
mod place;
mod source;
mod words;

use std::{io::Write, net::Ipv4Addr, sync::Arc};

use hyper::{HeaderMap, Response, StatusCode, Uri};
use tokio::net::TcpListener;
use torsion_client::Client;
use torsion_server::http;

use self::{gate::Gate, memo::Visit, place::Place, source::Source};
use crate::{
    Program,
    commands::shared::console::{Console, Outcome, Stop, run_parsed},
};

pub const PROGRAMS: &[Program] = &[Program {
    name: "web",
    summary: "Serve a dashboard of the cluster to your browser",
    run: |words| run_parsed("torsion web", words, main),
    definition: <Options as clap::CommandFactory>::command,
}];

/// Serves a read-only dashboard on 127.0.0.1, with your rights, until it is interrupted. Whoever has
/// the URL that it prints sees what you may see.
#[derive(clap::Parser)]
struct Options {
    /// By default, any that is free
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
}

fn main(options: Options, console: &mut Console) -> Outcome {
    let cannot_start = |error| Stop::local(format_args!("cannot start: {error}"));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let (runtime, gate) = (runtime.map_err(cannot_start)?, Gate::new().map_err(cannot_start)?);
    let listener = (runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, options.port))))
        .map_err(|why| Stop::local(format!("cannot listen at port {}: {why}", options.port)))?;
    let port = listener.local_addr().map_err(cannot_start)?.port();
    writeln!(console.out, "http://127.0.0.1:{port}/?token={}", gate.token())?;
    console.out.flush()?;
    console.notice(&format!(
        "keep this URL to yourself; Ctrl-C ends the dashboard\n\
         from another machine, first run there: ssh -N -L {port}:127.0.0.1:{port} {}",
        torsion_proto::host::name()
    ));
    let shared = Arc::new((gate, Source::new(&Client::from_environment())));
    let answer = move |uri: Uri, headers: HeaderMap| {
        let shared = shared.clone();
        async move {
            let ((gate, source), place) = (&*shared, Place::of(&uri));
            gate::guarded(match gate.refusal(&place, &headers) {
                Some(refusal) => refusal,
                None => route(&place, source).await,
            })
        }
    };
    runtime.block_on(http::serve(listener, answer))
}

async fn route(place: &Place, source: &Source) -> Response<String> {
    let asset = |kind, text: &str| http::response(StatusCode::OK, kind, text.into());
    match place.path() {
        "/style.css" => asset("text/css; charset=utf-8", include_str!("assets/style.css")),
        "/live.js" => asset("text/javascript; charset=utf-8", include_str!("assets/live.js")),
        "/icon.svg" => asset("image/svg+xml", include_str!("assets/icon.svg")),
        _ => {
            let visit = Visit::new();
            let census = source.census.get((), &visit).await.ok();
            let page = pages::make(&pages::Context { place, source, visit: &visit }).await;
            let (status, pulse) = (page.status, source.census.trouble(&()));
            frame::respond(status, frame::around(page, place, &visit, census.as_deref(), pulse))
        }
    }
}
