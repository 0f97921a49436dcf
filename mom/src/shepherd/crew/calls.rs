//! The answer to each call of `task.proto`.

use std::io;

use nix::unistd::Pid;
use torsion_proto::host;
use torsion_proto::wire::{
    shepherd::{Call, notice},
    task::{
        self, Captured, Empty, Layout, Mail, News, Publication, answer::Kind as Answer, call::Kind,
        failure::Cause, layout,
    },
};

use super::{Crew, HeldCall, LONGEST_HOLD, Surroundings, tasks::Fate};
use crate::moment::Moment;

const OBITUARIES_AT_ONCE: usize = 100_000;
/// What a job may publish on one node.
const PUBLISHED_BYTES: usize = 64 << 20;

impl Crew {
    pub fn take_call(&mut self, Call { id, call }: Call, job: &mut Surroundings) {
        let done = |outcome: io::Result<()>| outcome.map(|()| Answer::Done(Empty {}));
        let call = call.and_then(|call| call.kind);
        let can_wait = job.is_checkpointing && matches!(call, Some(Kind::Mail(_) | Kind::Spawn(_)));
        let answer = match call {
            Some(Kind::Inspect(_)) => Ok(Answer::Inspection(task::Inspection {
                output_paths: (job.outputs.iter())
                    .map(|output| {
                        output
                            .location(&job.workplace.home)
                            .into_os_string()
                            .into_encoded_bytes()
                            .into()
                    })
                    .collect(),
                is_suspended: job.is_frozen,
                is_ending: !job.is_running,
            })),
            _ if job.is_frozen && !can_wait => Ok(Cause::TryAgain.saying("the job is frozen")),
            None | Some(Kind::OfferTerminal(_) | Kind::Login(_) | Kind::Errand(_)) => {
                Ok(Cause::System.saying("an unknown call"))
            }
            Some(call @ (Kind::AwaitNews(_) | Kind::Read(_) | Kind::AwaitFarm(_))) => {
                let (until, lost_before) = (Moment::now() + LONGEST_HOLD, self.lost.len());
                return self.held.push(HeldCall { id, call, until, lost_before });
            }
            Some(Kind::Hello(_)) => Ok(self.layout(job)),
            Some(Kind::Spawn(spawn)) => {
                self.tasks.spawn(spawn, Fate::Journal, job).map(Answer::Task)
            }
            Some(Kind::Signal(signal)) => done(self.tasks.signal(signal.task, signal.signal, job)),
            Some(Kind::ListTasks(_)) => {
                Ok(Answer::Tasks(task::Tasks { tasks: self.tasks.running() }))
            }
            Some(Kind::Resources(_)) => {
                Ok(Answer::Data(format!("{}:{}", host::uname(), job.launch.resources).into()))
            }
            Some(Kind::Publish(publication)) => done(self.publish(publication)),
            Some(Kind::Subscribe(Publication { task, name, .. })) => self
                .published
                .get(&(task, name))
                .cloned()
                .map(Answer::Data)
                .ok_or(io::ErrorKind::NotFound.into()),
            Some(Kind::Farm(farm)) => {
                self.farms.add(farm, job.launch.team(), &self.lost);
                done(Ok(()))
            }
            Some(Kind::Adopt(pid)) if job.is_running => {
                done(job.workplace.adopt(Pid::from_raw(pid), Some(job.launch.team().uid)))
            }
            Some(Kind::AdoptLogin(pid)) if job.is_running => {
                done(job.workplace.adopt(Pid::from_raw(pid), None))
            }
            Some(Kind::Adopt(_) | Kind::AdoptLogin(_)) => {
                Ok(Cause::NotFound.saying("the job is ending"))
            }
            Some(Kind::Mail(mail)) => Ok(self.take_mail(mail, job)),
        };
        let answer = answer.unwrap_or_else(|error| {
            let cause = match error.kind() {
                io::ErrorKind::NotFound => Cause::NotFound,
                io::ErrorKind::PermissionDenied => Cause::Forbidden,
                _ => Cause::System,
            };
            cause.saying(error.to_string())
        });
        self.answers.push(notice::Answer { id, answer: Some(answer.into()) });
    }

    pub(super) fn answer_held_calls(&mut self, must_let_go: bool) {
        let now = Moment::now();
        for held in std::mem::take(&mut self.held) {
            let (answer, is_worth_sending) = self.look(&held);
            match is_worth_sending || must_let_go || held.until <= now {
                true => {
                    self.answers.push(notice::Answer { id: held.id, answer: Some(answer.into()) })
                }
                false => self.held.push(held),
            }
        }
    }

    /// The answer as things stand, and whether it is what the caller waits for.
    fn look(&mut self, held: &HeldCall) -> (Answer, bool) {
        match &held.call {
            &Kind::AwaitNews(since) => {
                let rest = self.journal.get(since as usize..).unwrap_or_default();
                let obituaries = rest[..rest.len().min(OBITUARIES_AT_ONCE)].to_vec();
                let lost_nodes =
                    self.lost_nodes().filter(|_| obituaries.len() == rest.len()).collect();
                let is_news = !obituaries.is_empty() || self.lost.len() > held.lost_before;
                (
                    Answer::News(News {
                        position: since + obituaries.len() as u64,
                        obituaries,
                        lost_nodes,
                    }),
                    is_news,
                )
            }
            Kind::Read(read) => match self.tasks.read(read.task, read.received) {
                Some(captured) => {
                    (Answer::Captured(captured.clone()), captured != Captured::default())
                }
                None => (Cause::NotFound.saying("no task of that id keeps its output"), true),
            },
            Kind::AwaitFarm(awaited) => match self.farms.report(awaited.nonce, awaited.cancel) {
                Some(report) => {
                    (Answer::FarmReport(report.clone()), report.is_over || awaited.cancel)
                }
                None => (Cause::NotFound.saying("no such farm"), true),
            },
            _ => (Cause::System.saying("an unknown call"), true),
        }
    }

    fn layout(&self, job: &Surroundings) -> Answer {
        let hosts = job.launch.team().hosts.iter();
        Answer::Layout(Layout {
            nodes: hosts
                .map(|host| layout::Node { name: host.name.clone(), slots: host.slots })
                .collect(),
            position: self.journal.len() as u64,
            lost_nodes: self.lost_nodes().collect(),
        })
    }

    pub(super) fn publish(
        &mut self,
        Publication { task, name, data }: Publication,
    ) -> io::Result<()> {
        // Some overhead for each, so that empty ones count too.
        let size = |name: &[u8], data: &[u8]| name.len() + data.len() + 256;
        let replaced = self.published.get(&(task, name.clone())).map_or(0, |old| size(&name, old));
        let total = self.published_bytes - replaced + size(&name, &data);
        if total > PUBLISHED_BYTES {
            return Err(io::Error::other(format!(
                "a job may publish {PUBLISHED_BYTES} bytes on a node"
            )));
        }
        self.published_bytes = total;
        self.published.insert((task, name), data);
        Ok(())
    }

    fn take_mail(&mut self, mail: Mail, job: &mut Surroundings) -> Answer {
        // Its tasks have been given up, and may have been started elsewhere.
        if self.is_lost(mail.from) {
            return Cause::NodeLost.saying("the job has given this node up");
        }
        self.post.open(mail).into_iter().for_each(|letter| self.receive(letter, job));
        Answer::Done(Empty {})
    }
}
