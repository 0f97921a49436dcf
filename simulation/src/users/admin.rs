//! The cluster's settings, the admin's changes to them, and what an admin does so that work can end.

use torsion_proto::{
    JobId,
    attributes::{Attribute, NodeAttribute, ServerAttribute},
    wire::batch::{
        Manage, Object, Setting, change,
        control::{Action, Holds},
        manage::Verb,
    },
};

use super::{ADMIN, Intent};
use crate::world::{Millis, SECOND, World};

impl World {
    pub fn set_up_cluster(&mut self) {
        let settings = [
            ("scheduling", "true".into()),
            ("query_other_jobs", "true".into()),
            ("node_timeout", self.climate.node_timeout.to_string()),
            ("keep_completed", self.dice.pick([0, 5, 300]).to_string()),
            ("kill_delay", self.dice.pick([0, 2, 10]).to_string()),
            ("on_checkpoint_failure", self.dice.pick(["suspend", "continue", "requeue"]).into()),
        ];
        self.manage(Verb::Set, Object::Server, "", settings);
        let open = || [("enabled", "true"), ("started", "true")].into_iter();
        for queue in ["low", "high", "batch"] {
            self.manage(Verb::Create, Object::Queue, queue, open());
        }
        let route = [("queue_type", "Route"), ("route_destinations", "batch")];
        self.manage(Verb::Create, Object::Queue, "route", open().chain(route));
        (0..self.nodes.len()).for_each(|node| self.restore_node(node, Verb::Create));
        self.change_policy();
    }

    fn change_policy(&mut self) {
        let dice = &mut self.dice;
        let method =
            dice.pick(["SUSPEND", "SUSPEND", "REQUEUE", "CHECKPOINT", "CHECKPOINT", "CANCEL"]);
        let extra = dice.pick([
            "",
            "BACKFILLPOLICY NONE",
            "BACKFILLPOLICY BESTFIT",
            "RESERVATIONDEPTH 3",
            "USERCFG[DEFAULT] MAXJOB=2",
            "USERCFG[DEFAULT] MAXIJOB=1",
            "JOBPREEMPTMINACTIVETIME 3",
            "NODEACCESSPOLICY SINGLEUSER",
            "FSPOLICY DEDICATEDPS\nFSWEIGHT 1\nFSUSERWEIGHT 1\nUSERCFG[DEFAULT] FSTARGET=50",
        ]);
        self.head.maui_cfg = Some(format!(
            "PREEMPTPOLICY {method}\nCLASSWEIGHT 1\nCLASSCFG[low] JOBFLAGS=PREEMPTEE\n\
             CLASSCFG[high] JOBFLAGS=PREEMPTOR PRIORITY=100000\n{extra}\n"
        ));
        self.trace(format_args!("maui.cfg: {method}, {extra:?}"));
        self.offer_policy();
        if let Some(error) = self.state().and_then(|state| state.scheduling.rejection.first()) {
            self.witness.fail(format!("maui.cfg is refused: {error}"));
        }
    }

    pub(super) fn administer(&mut self) -> Option<()> {
        let node = self.dice.below(self.nodes.len());
        let (name, slots) = (self.nodes[node].name.clone(), self.nodes[node].slots);
        let dice = &mut self.dice;
        let (object, name, attribute, value) = match dice.below(9) {
            0 => (Object::Node, name, "state", "offline".into()),
            1 => (Object::Node, name, "state", "free".into()),
            // No more than at first, or an image could be left that fits its node no longer.
            2 => (Object::Node, name, "np", dice.within(1..=4).min(slots).to_string()),
            3 => (Object::Server, String::new(), "node_timeout", dice.pick([2, 8, 24]).to_string()),
            4 => (Object::Server, String::new(), "scheduling", dice.one_in(2).to_string()),
            5 => {
                self.manage(Verb::Delete, Object::Node, &name, [("", ""); 0]);
                let pause = self.outage();
                self.after(pause, move |world| world.restore_node(node, Verb::Create));
                return None;
            }
            _ => {
                self.change_policy();
                return None;
            }
        };
        self.manage(Verb::Set, object, &name, [(attribute, value)]);
        Some(())
    }

    /// Takes back whatever has been asked for that keeps a job waiting. It changes nothing else, so
    /// that it cannot wake a server that has overlooked something.
    pub fn clear_the_way(&mut self) {
        let Some(state) = self.state().filter(|_| !self.users.are_waiting()) else { return };
        let is_scheduling = state.server.is_on(ServerAttribute::Scheduling);
        let altered = self.nodes.iter().enumerate().filter_map(|(index, own)| {
            let Some(entry) = state.nodes.named(&own.name) else {
                return Some((index, Verb::Create));
            };
            let is_less = entry.node.is_offline() || u64::from(entry.node.slots()) < own.slots;
            is_less.then_some((index, Verb::Set))
        });
        let altered = Vec::from_iter(altered);
        let (mut held, mut suspended) = (Vec::new(), Vec::new());
        for entry in state.jobs.values() {
            held.extend(
                (!(&entry.job.held() & &entry.pending).is_empty()).then(|| entry.job.whole()),
            );
            let by_hand =
                entry.runs.values().filter(|run| run.suspension().is_some_and(|it| it.by_hand));
            suspended.extend(by_hand.map(|run| run.id.job));
        }
        if !is_scheduling {
            self.manage(Verb::Set, Object::Server, "", [("scheduling", "true")]);
        }
        altered.into_iter().for_each(|(node, verb)| self.restore_node(node, verb));
        for name in held {
            let intent =
                Intent::Hold { job: JobId { number: name.number(), index: None }, is_set: false };
            let release = Action::Release(Holds { types: "u".into() });
            self.control(ADMIN, vec![name.to_string()], intent, release);
        }
        for job in suspended {
            let resume = Action::Signal("resume".into());
            self.control(ADMIN, vec![job.to_string()], Intent::Other, resume);
        }
    }

    fn restore_node(&mut self, node: usize, verb: Verb) {
        let own = &self.nodes[node];
        let settings = [
            (NodeAttribute::Slots.name(), own.slots.to_string()),
            (NodeAttribute::Gpus.name(), own.gpus.to_string()),
            (NodeAttribute::State.name(), "free".into()),
        ];
        self.manage(verb, Object::Node, &own.name.clone(), settings);
    }

    fn manage(
        &mut self,
        verb: Verb,
        object: Object,
        name: &str,
        settings: impl IntoIterator<Item = (&'static str, impl Into<String>)>,
    ) {
        let settings: Vec<_> =
            settings.into_iter().map(|(name, value)| Setting::new(name, value)).collect();
        let timeouts = settings.iter().filter(|setting| setting.name == "node_timeout");
        let timeouts = timeouts.filter_map(|setting| setting.value.parse().ok());
        self.witness.timeouts.extend(timeouts.map(|seconds: Millis| seconds * SECOND));
        let may_shrink =
            verb == Verb::Delete || matches!(&settings[..], [only] if only.name == "np");
        let manage =
            Manage { verb: verb.into(), object: object.into(), name: name.into(), settings };
        let intent = if may_shrink { Intent::Shrink } else { Intent::Other };
        self.request(ADMIN, intent, change::Kind::Manage(manage));
    }
}
