//! The node's end of the tunnels that the server summons. See `tunnel.proto`.

use std::{collections::HashMap, os::fd::OwnedFd, process::Stdio, time::Duration};

use anyhow::{Context, Result};
use tokio::{
    io::{self, AsyncWriteExt},
    net::UnixStream,
    process::Command,
    sync::{mpsc, oneshot},
    time::{sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Channel;
use torsion_proto::{
    JobId, JobName, RunId, frame,
    host::accounts::Who,
    tunnel,
    wire::{
        membership::Chunk,
        node::nodes_client::NodesClient,
        tunnel::{Peek, Reading, Summons, open::Purpose},
    },
};

use super::{Inputs, errands, link::in_plain_words, tasks};

/// qsub then asks the server again, since the job may have gone to another node.
const TERMINAL_PATIENCE: Duration = Duration::from_secs(5);
const END_POLL_INTERVAL: Duration = Duration::from_millis(200);
const ERRAND_BUFFER_BYTES: usize = 64 << 10;

/// Where a job's first process and the tunnel to its qsub meet, whichever comes first.
#[derive(Default)]
pub struct Terminals(HashMap<JobId, Early>);

enum Early {
    Terminal(UnixStream),
    Tunnel(oneshot::Sender<UnixStream>),
}

impl Terminals {
    pub fn offer(&mut self, id: RunId, stream: UnixStream) {
        let unclaimed = match self.0.remove(&id.job) {
            Some(Early::Tunnel(tunnel)) => tunnel.send(stream).err(),
            _ => Some(stream),
        };
        self.0.extend(unclaimed.map(|stream| (id.job, Early::Terminal(stream))));
    }

    fn claim(&mut self, job: JobId) -> oneshot::Receiver<UnixStream> {
        self.0.retain(|_, early| !matches!(early, Early::Tunnel(tunnel) if tunnel.is_closed()));
        let (tunnel, terminal) = oneshot::channel();
        match self.0.remove(&job) {
            Some(Early::Terminal(stream)) => drop(tunnel.send(stream)),
            _ => drop(self.0.insert(job, Early::Tunnel(tunnel))),
        }
        terminal
    }

    pub fn forget(&mut self, job: JobId) {
        self.0.remove(&job);
    }
}

pub(super) async fn answer(summons: Summons, server: NodesClient<Channel>, inputs: Inputs) {
    if let Err(error) = serve(summons, server, &inputs).await {
        tracing::warn!("cannot serve a command: {}", in_plain_words(&error));
    }
}

async fn serve(summons: Summons, mut server: NodesClient<Channel>, inputs: &Inputs) -> Result<()> {
    let (outgoing, chunks) = mpsc::channel(tunnel::BACKLOG);
    outgoing.send(Chunk { bytes: summons.ticket }).await?;
    let incoming = server.tunnel(ReceiverStream::new(chunks)).await?.into_inner();
    match summons.open.and_then(|open| open.purpose).context("an unknown kind of tunnel")? {
        Purpose::Terminal(job) => {
            let job = job_named(&job)?;
            let terminal =
                async { inputs.ask(move |mom| mom.terminals.claim(job)).await?.await.ok() };
            if let Ok(Some(stream)) = timeout(TERMINAL_PATIENCE, terminal).await {
                tunnel::carry(stream, incoming, outgoing, |chunk| chunk).await;
            }
        }
        Purpose::Peek(peek) => {
            let (ours, theirs) = UnixStream::pair()?;
            let read = async {
                read(peek, theirs, inputs).await?;
                std::future::pending::<Result<()>>().await
            };
            tokio::select! {
                () = tunnel::carry(ours, incoming, outgoing, |chunk| chunk) => {}
                failure = read => failure?,
            }
        }
        Purpose::Errand(errand) => {
            let (ours, theirs) = io::duplex(ERRAND_BUFFER_BYTES);
            let carried = tunnel::carry(ours, incoming, outgoing, |chunk| chunk);
            tokio::join!(carried, errands::run(errand, theirs, inputs)).1?;
        }
        Purpose::Attend(_) => {}
    }
    Ok(())
}

/// A process of the owner's reads the file, so it has no other rights, and a file system that
/// hangs holds up nothing else. Where the run is not at work here, the command just asks again.
async fn read(peek: Peek, sink: UnixStream, inputs: &Inputs) -> Result<()> {
    let job = job_named(&peek.job)?;
    let found = inputs.ask(move |mom| Some((mom.agent.contact_for(job)?, mom.accounts.clone())));
    let Some((contact, accounts)) = found.await.flatten() else { return Ok(()) };
    let paths = tasks::inspect(&contact, inputs).await.unwrap_or_default().output_paths;
    let Some(path) = (if peek.is_error { paths.last() } else { paths.first() }) else {
        return Ok(());
    };
    let owner =
        accounts.find(Who::Uid(contact.team.uid)).await?.context("its owner has no account")?;
    let reading = Reading {
        peek: Some(peek),
        path: path.clone(),
        uid: owner.uid,
        gid: owner.primary_group.gid,
        groups: owner.groups.iter().map(|group| group.gid).collect(),
    };
    let sink = sink.into_std()?;
    sink.set_nonblocking(false)?;
    let mut reader =
        (Command::new("/proc/self/exe").arg0(tunnel::READER).env_clear().current_dir("/"))
            .stdin(Stdio::piped())
            .stdout(OwnedFd::from(sink))
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
    let mut input = reader.stdin.take().context("the reader has no input")?;
    input.write_all(&frame::encode(&reading)).await?;
    let id = contact.id;
    let is_at_work = || inputs.ask(move |mom| mom.agent.contact(id)?.shepherd);
    while is_at_work().await.flatten().is_some() {
        sleep(END_POLL_INTERVAL).await;
    }
    // It may have finished already.
    let _ = input.write_u8(0).await;
    reader.wait().await?;
    Ok(())
}

pub(super) fn job_named(id: &str) -> Result<JobId> {
    match JobName::parse(id) {
        Some((JobName::One(job), _)) => Ok(job),
        _ => anyhow::bail!("{id:?} is not the id of one job"),
    }
}
