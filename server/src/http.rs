//! Plain HTTP for the metrics and the dashboard, which only show things. Anyone who reaches the
//! port may connect, so what a caller can hold is bounded.

use std::{collections::VecDeque, convert::Infallible, time::Duration};

use hyper::{
    Method, Request, Response, StatusCode, Uri,
    header::{ALLOW, CONTENT_TYPE, HeaderMap, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::{
    net::TcpListener,
    task::{AbortHandle, JoinSet},
    time::{sleep, timeout},
};

/// One more closes the oldest, so that callers who dawdle cannot shut others out.
const MOST_CONNECTIONS: usize = 128;
/// For a request and its answer together.
const LONGEST_VISIT: Duration = Duration::from_secs(60);
const HEAD_BYTES: usize = 64 << 10;

/// Answers one GET or HEAD on each connection. Dropping this closes all of them.
pub async fn serve<F, Never>(
    listener: TcpListener,
    answer: impl Fn(Uri, HeaderMap) -> F + Clone + Send + 'static,
) -> Never
where
    F: Future<Output = Response<String>> + Send + 'static,
{
    let (mut visits, mut by_age) = (JoinSet::new(), VecDeque::<AbortHandle>::new());
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely, and visits that end give some back.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        while visits.try_join_next().is_some() {}
        by_age.retain(|visit| !visit.is_finished());
        if by_age.len() >= MOST_CONNECTIONS {
            by_age.pop_front().inspect(|oldest| oldest.abort());
        }
        let answer = answer.clone();
        let service = service_fn(move |request: Request<_>| {
            let (head, _) = request.into_parts();
            let answered = matches!(head.method, Method::GET | Method::HEAD)
                .then(|| answer(head.uri, head.headers));
            async {
                Ok::<_, Infallible>(match answered {
                    Some(answered) => answered.await,
                    None => read_only(),
                })
            }
        });
        let visit = (http1::Builder::new().keep_alive(false).max_buf_size(HEAD_BYTES))
            .serve_connection(TokioIo::new(stream), service);
        by_age.push_back(visits.spawn(timeout(LONGEST_VISIT, visit)));
    }
}

pub fn response(status: StatusCode, kind: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

pub fn plain(status: StatusCode, text: &str) -> Response<String> {
    response(status, "text/plain; charset=utf-8", format!("{text}\n"))
}

fn read_only() -> Response<String> {
    let mut response = plain(StatusCode::METHOD_NOT_ALLOWED, "Nothing can be changed here.");
    response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
    response
}
