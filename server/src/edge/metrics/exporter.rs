//! The thread that listens for scrapes, apart from all that commands and MOMs wait for.

use std::{
    future::pending,
    io,
    sync::{Arc, OnceLock},
    thread,
    time::Duration,
};

use hyper::{Response, StatusCode};
use tokio::{
    net::TcpListener,
    sync::{Mutex, watch},
    time::{Instant, sleep, sleep_until, timeout},
};

use super::meters;
use crate::http;

const TRY_AGAIN: Duration = Duration::from_secs(1);
/// A host's name may take long to look up, and qmgr should not.
const PATIENCE: Duration = Duration::from_secs(10);
/// From one reading to the next, however many callers there are.
const REST: Duration = Duration::from_millis(100);

static EXPORTER: OnceLock<io::Result<Exporter>> = OnceLock::new();

struct Exporter {
    wanted: watch::Sender<Vec<String>>,
    attempt: watch::Receiver<Attempt>,
}

#[derive(Default, PartialEq)]
struct Attempt {
    addresses: Vec<String>,
    trouble: Option<String>,
}

pub struct Move(Vec<String>);

/// At the first of these that can be had; with none, nowhere.
pub fn serve_at(addresses: Vec<String>) -> Move {
    let exporter =
        if addresses.is_empty() { EXPORTER.get() } else { Some(EXPORTER.get_or_init(start)) };
    if let Some(Ok(Exporter { wanted, .. })) = exporter {
        wanted.send_if_modified(|own| std::mem::replace(own, addresses.clone()) != addresses);
    }
    Move(addresses)
}

impl Move {
    /// Waits until it has been tried.
    pub async fn trouble(self) -> Option<String> {
        let mut attempt = match EXPORTER.get()? {
            Ok(exporter) => exporter.attempt.clone(),
            Err(error) => return Some(format!("cannot serve metrics: {error}")),
        };
        match timeout(PATIENCE, attempt.wait_for(|last| last.addresses == self.0)).await {
            Ok(last) => last.ok()?.trouble.clone(),
            Err(_) => Some("metrics are not served yet; the server's log will say why".into()),
        }
    }
}

fn start() -> io::Result<Exporter> {
    meters::start_counting();
    let ((wanted, orders), (reports, attempt)) =
        (watch::channel(Vec::new()), watch::channel(Attempt::default()));
    let started =
        (tokio::runtime::Builder::new_current_thread().enable_all().build()).and_then(|runtime| {
            let work = move || runtime.block_on(follow(orders, reports));
            thread::Builder::new().name("metrics".into()).spawn(work)
        });
    (started.map(|_| Exporter { wanted, attempt }))
        .inspect_err(|error| tracing::error!("cannot serve metrics: {error}"))
}

async fn follow(mut orders: watch::Receiver<Vec<String>>, reports: watch::Sender<Attempt>) {
    loop {
        let addresses = orders.borrow_and_update().clone();
        tokio::select! {
            () = serve(addresses, &reports) => {}
            _ = orders.changed() => {}
        }
    }
}

/// Returns when it is time to try again.
async fn serve(addresses: Vec<String>, reports: &watch::Sender<Attempt>) {
    let listener = listen(&addresses).await;
    let attempt = Attempt { addresses, trouble: listener.as_ref().err().cloned() };
    if *reports.borrow() != attempt {
        attempt.trouble.iter().for_each(|trouble| tracing::error!("{trouble}"));
        reports.send_replace(attempt);
    }
    let listener = match listener {
        Ok(Some(listener)) => listener,
        Ok(None) => return pending().await,
        Err(_) => return sleep(TRY_AGAIN).await,
    };
    let latest = Arc::new(Mutex::new(None));
    let answer = move |uri: hyper::Uri, _| {
        let latest = latest.clone();
        async move {
            match uri.path() {
                "/metrics" => scrape(&latest).await,
                _ => http::plain(StatusCode::NOT_FOUND, "Torsion's metrics are at /metrics."),
            }
        }
    };
    http::serve(listener, answer).await
}

async fn listen(addresses: &[String]) -> Result<Option<TcpListener>, String> {
    let mut failures = Vec::new();
    for address in addresses {
        match TcpListener::bind(address).await {
            Ok(listener) => {
                tracing::info!("serving metrics at http://{address}/metrics");
                return Ok(Some(listener));
            }
            Err(error) => failures.push(format!("{address}: {error}")),
        }
    }
    match failures.join(", or at ") {
        why if why.is_empty() => Ok(None),
        why => Err(format!("cannot serve metrics at {why}; the server keeps trying")),
    }
}

/// Callers who wait together share a reading, which is never older than their requests.
async fn scrape(latest: &Mutex<Option<(Instant, String)>>) -> Response<String> {
    let asked = Instant::now();
    let mut latest = latest.lock().await;
    let text = match &*latest {
        Some((taken, text)) if *taken >= asked => text.clone(),
        stale => {
            sleep_until(stale.as_ref().map_or(asked, |(taken, _)| *taken + REST)).await;
            let (taken, hub) = (Instant::now(), super::LEADING.lock().upgrade());
            match meters::read(hub) {
                Ok(text) => latest.insert((taken, text)).1.clone(),
                Err(error) => {
                    return http::plain(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string());
                }
            }
        }
    };
    http::response(StatusCode::OK, prometheus::TEXT_FORMAT, text)
}
