//! Keeping this host's certificate fresh, and its list of those that have been revoked.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::{
    sync::Notify,
    task::spawn_blocking,
    time::{sleep, timeout},
};
use tonic::transport::Channel;
use torsion_proto::{
    host::leader::Finder,
    limits,
    tls::{Credentials, enrolment::Candidate},
    wire::membership::{Nothing, hosts_client::HostsClient},
};

const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct Membership {
    pub credentials: Credentials,
    directory: PathBuf,
    doubt: Arc<Notify>,
}

impl Membership {
    pub fn read(directory: PathBuf) -> Result<Self> {
        Ok(Self {
            credentials: Credentials::of_node(&directory)?,
            directory,
            doubt: Arc::default(),
        })
    }

    /// The server is there, but would not have us: the certificate may have expired.
    pub fn doubt(&self) {
        self.doubt.notify_one();
    }

    /// Renews at once, and then when the server says, so that this host's clock has no part in it.
    pub async fn keep_renewed(self, finder: Finder) {
        let (mut pause, mut last_complaint) = (SHORTEST_PAUSE, String::new());
        for attempt in 0.. {
            let server = &finder.address(attempt);
            let wait = match self.renew(server).await {
                Ok(wait) => {
                    (pause, last_complaint) = (SHORTEST_PAUSE, String::new());
                    wait
                }
                Err(error) => {
                    let complaint = format!("cannot renew the certificate at {server}: {error:#}");
                    if complaint != last_complaint {
                        tracing::warn!("{complaint}");
                    }
                    (pause, last_complaint) = ((pause * 2).min(LONGEST_PAUSE), complaint);
                    pause
                }
            };
            sleep(SHORTEST_PAUSE).await;
            let _ = timeout(wait.saturating_sub(SHORTEST_PAUSE), self.doubt.notified()).await;
        }
    }

    /// From the files, which hold a new key if `torsion join` has been run since.
    async fn renew(&self, server: &str) -> Result<Duration> {
        let candidate = Candidate::with_files(&self.directory)?;
        let papers = candidate.apply(server).await?;
        self.credentials.exchange(&candidate.certified(papers.clone())?)?;
        let (wait, directory) = (papers.renew_after_seconds, self.directory.clone());
        // The key in the files is enough to get another, so a full disk does no harm.
        if let Err(error) =
            spawn_blocking(move || candidate.keep_renewed(&papers, &directory)).await?
        {
            tracing::warn!("the new certificate is only in memory: {error:#}");
        }
        Ok(Duration::from_secs(wait.into()))
    }

    /// For as long as the connection lasts.
    pub async fn follow_revocations(&self, channel: Channel) -> Result<()> {
        let mut client = HostsClient::new(channel).max_decoding_message_size(limits::MESSAGE_BYTES);
        let mut lists = client.follow(Nothing {}).await?.into_inner();
        while let Some(list) = lists.message().await? {
            if self.credentials.revoke(list) {
                let own = self.clone();
                let saved =
                    spawn_blocking(move || own.credentials.save_revocations(&own.directory));
                saved.await?.unwrap_or_else(|error| tracing::warn!("{error:#}"));
            }
        }
        Ok(())
    }
}
