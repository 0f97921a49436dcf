//! Reading a request in bounded memory. Decoded, one can be many times its size: two bytes make an
//! empty setting.

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;
use prost::Message;
use tokio::{
    io::AsyncRead,
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};
use torsion_proto::{frame, limits, wire::batch::Request};

const GROWTH: usize = 40;
/// A request up to this size never waits for memory, so a user can always list and delete jobs.
const FREE_BYTES: usize = 1024;

/// The permit stands for the request's memory. An error of kind `InvalidData` is for the command.
pub async fn request(
    stream: &mut (impl AsyncRead + Unpin),
    memory: &Arc<Semaphore>,
    patience: Duration,
) -> io::Result<(Request, Option<OwnedSemaphorePermit>)> {
    let length = timeout(patience, frame::read_length(stream, limits::MESSAGE_BYTES)).await??;
    let cost = length + length.min(limits::REQUEST_BYTES) * GROWTH;
    let permit = match length > FREE_BYTES {
        true => memory.clone().acquire_many_owned(cost as u32).await.ok(),
        false => None,
    };
    let body = timeout(patience, frame::read_body(stream, length)).await??;
    if length > limits::REQUEST_BYTES
        && length - script_length(body.clone())? > limits::REQUEST_BYTES
    {
        let why =
            format!("a request has at most {} bytes, besides a script", limits::REQUEST_BYTES);
        return Err(io::Error::new(io::ErrorKind::InvalidData, why));
    }
    Ok((Request::decode(body)?, permit))
}

/// Decodes only the way to the script.
fn script_length(body: Bytes) -> io::Result<usize> {
    #[derive(Message)]
    struct Request {
        #[prost(message, tag = "2")]
        change: Option<Change>,
        #[prost(message, tag = "40")]
        import: Option<Import>,
    }
    #[derive(Message)]
    struct Import {
        #[prost(bytes = "bytes", tag = "3")]
        scripts: Bytes,
    }
    #[derive(Message)]
    struct Change {
        #[prost(message, tag = "2")]
        submit: Option<Submit>,
    }
    #[derive(Message)]
    struct Submit {
        #[prost(bytes = "bytes", tag = "4")]
        script: Bytes,
    }
    let Request { change, import } = Request::decode(body)?;
    let script = change.and_then(|change| change.submit).map(|submit| submit.script);
    Ok(script.or(import.map(|import| import.scripts)).map_or(0, |script| script.len()))
}

#[cfg(test)]
mod tests {
    use std::{future::poll_fn, pin::pin, task::Poll};

    use torsion_proto::wire::batch::{Change, Setting, Submit, change, request::Kind};

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(600);

    fn submission(script: usize, settings: usize) -> Vec<u8> {
        let (script, settings) = (vec![b' '; script].into(), vec![Setting::default(); settings]);
        let kind = Some(change::Kind::Submit(Submit { script, settings, ..Submit::default() }));
        let kind = Some(Kind::Change(Change { kind, ..Change::default() }));
        frame::encode(&Request { protocol: 1, kind })
    }

    #[tokio::test]
    async fn large_requests_wait_for_their_users_memory_and_small_ones_do_not() {
        let memory = Arc::new(Semaphore::new(limits::REQUEST_MEMORY_PER_USER));
        let (large, small) = (submission(limits::SCRIPT_BYTES, 1), submission(10, 1));
        let first = request(&mut &large[..], &memory, PATIENCE).await.unwrap();
        let mut unread = &large[..];
        let mut second = pin!(request(&mut unread, &memory, PATIENCE));
        assert!(poll_fn(|context| Poll::Ready(second.as_mut().poll(context).is_pending())).await);
        request(&mut &small[..], &memory, PATIENCE).await.unwrap();
        drop(first);
        second.await.unwrap();
    }

    #[tokio::test]
    async fn only_a_script_may_make_a_request_large() {
        let memory = Arc::new(Semaphore::new(limits::REQUEST_MEMORY_PER_USER));
        let padded = submission(1, limits::REQUEST_BYTES / 2);
        let error = request(&mut &padded[..], &memory, PATIENCE).await.unwrap_err();
        assert_eq!(error.to_string(), "a request has at most 2097152 bytes, besides a script");
    }
}
