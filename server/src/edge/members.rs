//! The signing and the telling, around what the machine decides of hosts joining and leaving.

mod servers;

use std::{
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use itertools::Itertools;
use tokio::{
    net::lookup_host,
    sync::{Notify, mpsc, watch},
    time::timeout,
};
use torsion_proto::{
    Code, Timestamp,
    host::{
        self, ServerHome,
        fairness::{Complaints, Ration},
    },
    limits,
    tls::{Applicant, Authority, Credentials, Stranger},
    wire::membership::{Application, Papers, Revocations, Roster, verdict},
};

use super::{commands::Failure, hub::Hub};
use crate::machine::{Machine, membership::Evidence};

/// The wall clock can be set, so the server's certificate is looked at this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

pub struct Members {
    hub: Arc<Hub>,
    authority: Authority,
    pub credentials: Credentials,
    home: ServerHome,
    /// For other hosts to dial.
    address: String,
    /// This single server is to become the first of several.
    pub founded: Notify,
    pub revocations: watch::Sender<(u64, Arc<Revocations>)>,
    /// Of any kind that may have made a node.
    pub changes: watch::Sender<()>,
    changed: Notify,
    failures: Ration<IpAddr>,
    complaints: Complaints,
}

/// Calls `look_again` when a request is over, however that comes about.
pub struct LookAgain(pub Arc<Members>);

impl Drop for LookAgain {
    fn drop(&mut self) {
        self.0.look_again();
    }
}

/// Gives a cluster that has no authority the one in its files, or else a new one.
pub fn found_authority(machine: &mut Machine, home: &ServerHome) -> Result<()> {
    if machine.state().membership.authority.is_none() {
        match Authority::in_files(&home.tls())? {
            Some(authority) => {
                Authority::open(&authority).with_context(|| {
                    format!("cannot use the authority in {}", home.tls().display())
                })?;
                machine.found_authority(authority, true);
            }
            None => machine.found_authority(Authority::generate()?, false),
        }
    }
    Ok(())
}

impl Members {
    pub fn new(hub: Arc<Hub>, home: &ServerHome, address: String) -> Result<Self> {
        let now = host::now();
        let (authority, lifetime, revision, revocations) = hub.peek(|state| {
            let membership = &state.membership;
            let lifetime = state.certificate_lifetime();
            (
                membership.authority.clone(),
                lifetime,
                membership.revision,
                membership.revocations(now),
            )
        });
        let authority = Authority::open(&authority.context("the cluster has no authority")?)?;
        let credentials = match hub.leadership() {
            Some(leadership) => leadership.replica.credentials().clone(),
            None => Credentials::of_server(&authority.certify_server(now, lifetime)?)?,
        };
        credentials.revoke(revocations.clone());
        Ok(Self {
            hub,
            authority,
            credentials,
            home: home.clone(),
            address,
            founded: Notify::new(),
            revocations: watch::Sender::new((revision, Arc::new(revocations))),
            changes: watch::Sender::default(),
            changed: Notify::new(),
            failures: Ration::new(limits::FAILED_JOINS, Duration::from_secs(10)),
            complaints: Complaints::default(),
        })
    }

    /// To be called with each event that may change the hosts. What follows from it happens once
    /// it is durable, whether or not its caller is still there.
    pub fn look_again(&self) {
        self.changed.notify_one();
    }

    /// With what a new host needs to find the servers, and to know them.
    pub fn signed(&self, roster: Roster) -> Roster {
        let address = self.hub.leadership().map_or_else(
            || self.address.clone(),
            |leadership| {
                let others = leadership.servers().into_iter().map(|server| server.address);
                [self.address.clone()].into_iter().chain(others).unique().join(",")
            },
        );
        Roster { authority: self.authority.fingerprint.to_vec().into(), address, ..roster }
    }

    /// Spreads revocations, and renews the server's own certificate.
    pub async fn keep_current(&self) -> Result<()> {
        let mut own: (Timestamp, u32) =
            (host::now(), self.hub.peek(|state| state.certificate_lifetime()));
        loop {
            let pause = Duration::from_secs(Authority::renewal_after(own.1).into());
            let is_change =
                timeout(pause.min(LONGEST_SLEEP), self.changed.notified()).await.is_ok();
            let told = self.revocations.borrow().0;
            let looked = self.hub.read(|state, now| {
                let (membership, revision) = (&state.membership, state.membership.revision);
                let news = (revision != told).then(|| (revision, membership.revocations(now)));
                (news, now, state.certificate_lifetime())
            });
            // The committer has stopped, and will say why.
            let Ok((news, now, lifetime)) = looked.await else {
                return std::future::pending().await;
            };
            if let Some((revision, revocations)) = news {
                self.credentials.revoke(revocations.clone());
                self.revocations.send_replace((revision, Arc::new(revocations)));
            }
            self.changes.send_if_modified(|()| is_change);
            // A replica renews its own, since it needs one while it follows too.
            let is_due = lifetime != own.1 || now.abs_diff(own.0) >= pause.as_secs();
            if is_due && self.hub.leadership().is_none() {
                self.credentials.exchange(&self.authority.certify_server(now, lifetime)?)?;
                own = (now, lifetime);
            }
        }
    }

    pub async fn hear_applicants<T>(
        self: Arc<Self>,
        mut applicants: mpsc::Receiver<Stranger>,
    ) -> T {
        while let Some((applicant, application, answer)) = applicants.recv().await {
            let members = self.clone();
            tokio::spawn(async move {
                let verdict = match members.consider(&applicant, &application).await {
                    Ok(papers) => verdict::Kind::Papers(papers),
                    Err(Failure::Broken) => return,
                    Err(Failure::Refused(why)) if why.is(Code::Busy) => {
                        verdict::Kind::Delay(why.detail)
                    }
                    Err(Failure::Refused(why)) => {
                        let (name, address) = (&application.name, applicant.address);
                        members.complaints.log(format_args!(
                            "refused a certificate for {name:?} to {address}: {}",
                            why.detail
                        ));
                        verdict::Kind::Refusal(why.detail)
                    }
                };
                // It may have gone.
                let _ = answer.send(verdict);
            });
        }
        std::future::pending().await
    }

    async fn consider(
        &self,
        applicant: &Applicant,
        application: &Application,
    ) -> Result<Papers, Failure> {
        let (key, holder, address) = (applicant.key, applicant.holder.clone(), applicant.address);
        let mut evidence = Evidence { key, holder, is_at_its_address: false };
        // A renewal is never held up by others' failures, and a stranger never wakes the committer.
        let is_new = self.hub.peek(|state| state.renewing(&application.name, &evidence).is_none());
        if is_new {
            let too_many = || Code::Busy.because("too many tries from this address have failed");
            self.failures.take(address, Instant::now()).ok_or_else(too_many)?;
            let shared_for = self.hub.peek(|state| {
                state
                    .invitation(application)
                    .map(|(token, name)| token.is_shared.then(|| name.to_owned()))
            });
            let shared_for = shared_for?;
            if let Some(why) = self.hub.want_of_room() {
                return Err(Code::Busy.because(why).into());
            }
            if application.server.is_some() {
                self.failures.give_back(&address);
                return self.admit_server(applicant, application).await;
            }
            if let Some(name) = shared_for {
                let mut addresses = lookup_host((name, 0)).await.into_iter().flatten();
                evidence.is_at_its_address =
                    addresses.any(|own| own.ip().to_canonical() == address);
            }
        }
        let enrolled = self.hub.decide(|machine| {
            if is_new {
                self.look_again();
            }
            (machine.enrol(application, &evidence), machine.state().certificate_lifetime())
        });
        let (member, lifetime) = enrolled.await?;
        let member = member?;
        if is_new {
            self.failures.give_back(&address);
        }
        let papers = self.authority.certify(applicant, &member, host::now(), lifetime);
        Ok(papers.map_err(|error| Code::System.because(format!("{error:#}")))?)
    }
}
