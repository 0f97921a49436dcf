//! The attributes of NODECFG.

use super::{
    Applied, Reader, error, no_effect, unsupported,
    values::{choice, features, name, number, whole},
};
use crate::{job::counted_names, policy::NodeValue};

const KNOWN: &str = "PARTITION ACCESS MAXJOB MAXPROC MAXJOBPERUSER MAXPROCPERUSER MAXLOAD PRIORITY \
                     PRIORITYF SPEED FEATURES GRES";

impl Reader<'_> {
    pub(super) fn node(&mut self, node: &str, attribute: &str, value: &str) -> Applied {
        let nodes = &mut self.policy.nodes;
        if node == "GLOBAL" {
            if attribute != "GRES" {
                return error("the GLOBAL node has only GRES");
            }
            nodes.floating.extend(counted_names(value)?);
            return Ok(());
        }
        if node.contains(['*', '^', '$', '[', ',', ' ']) {
            return error("NODECFG takes one host name, DEFAULT or GLOBAL");
        }
        let entry = nodes.entries.entry(node.into()).or_default();
        let limit = || match whole(value)? {
            0 => no_effect("to Maui, 0 means that the limit is not set"),
            most => Ok(Some(most)),
        };
        match attribute {
            "PARTITION" => entry.partition = Some(name(value)?),
            "ACCESS" | "NODEACCESSPOLICY" => entry.sharing = Some(choice(value)?),
            "MAXJOB" => entry.jobs = limit()?,
            "MAXPROC" => entry.cores = limit()?,
            "MAXJOBPERUSER" => entry.jobs_per_user = limit()?,
            "MAXPROCPERUSER" => entry.cores_per_user = limit()?,
            "MAXLOAD" => entry.load = Some(number(value)?).filter(|&load| load > 0.0),
            "PRIORITY" => entry.priority = Some(number(value)?),
            "PRIORITYF" => entry.formula = Some(formula(value)?),
            "SPEED" | "PROCSPEED" => entry.speed = Some(number(value)?),
            "FEATURES" => entry.features.extend(features(value)?),
            "GRES" => entry.resources.extend(counted_names(value)?),
            "FRAME" | "RACK" | "SLOT" | "NODETYPE" | "NETWORK" | "ARCH" | "OS" | "COMMENT" => {
                return no_effect("it only describes the node");
            }
            _ => unsupported::attribute(attribute, KNOWN)?,
        }
        Ok(())
    }
}

/// `APROCS - 0.5 * LOAD`
fn formula(text: &str) -> Result<Vec<(f64, NodeValue)>, String> {
    let signed = text.replace(' ', "").replace('-', "+-").replace("*+-", "*-");
    let term = |term: &str| {
        let (mut weight, mut value) = (1.0, None);
        for factor in term.split('*') {
            let bare = factor.trim_start_matches('-');
            weight *= if bare.len() < factor.len() { -1.0 } else { 1.0 };
            match number(bare) {
                Ok(number) => weight *= number,
                Err(_) if value.is_none() => value = Some(choice(bare)?),
                Err(_) => return Err(format!("{term:?} multiplies two values")),
            }
        }
        if !f64::is_finite(weight) {
            return Err(format!("{term:?} is too large"));
        }
        Ok(value.map(|value| (weight, value)))
    };
    signed.split('+').filter(|term| !term.is_empty()).filter_map(|t| term(t).transpose()).collect()
}
