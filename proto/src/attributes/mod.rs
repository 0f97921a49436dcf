//! One table for each kind of object defines its attributes: name, type and who may set it.
//! The commands, the server, the store and the reference manual all read these tables.
//! A table's order is the order in which Torque prints.

mod checkpoint;
mod depend;
mod job;
mod node;
mod queue;
mod server;
mod settings;
mod staging;
mod value;

use std::fmt::{Debug, Display};

pub use checkpoint::CheckpointRequest;
pub use depend::{Dependencies, Dependency, MOST_DEPENDENCIES, Milestone, Side};
pub use job::{Alterable, JobAttribute};
pub use node::NodeAttribute;
pub use queue::QueueAttribute;
pub use server::ServerAttribute;
pub use settings::Settings;
pub use staging::StagedFile;
pub use value::{Kind, Value};

use crate::{Code, Refusal};

/// Who may set an attribute. Each role may also do what those before it may.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Owner,
    Operator,
    Manager,
    ReadOnly,
}

#[derive(Debug)]
pub struct Definition {
    pub name: &'static str,
    pub kind: Kind,
    pub access: Access,
    pub description: &'static str,
}

/// The description of settings that tune parts of Torque which Torsion does not have.
pub const NO_EFFECT: &str = "Accepted for Torque's sake; has no effect";

const FAILURE_POLICY: Kind = Kind::Choice(&["kill", "continue", "requeue"]);
const CHECKPOINT_FAILURE_POLICY: Kind = Kind::Choice(&["suspend", "continue", "requeue"]);

pub trait Attribute: Copy + Eq + Debug + Display + 'static {
    const ALL: &'static [Self];
    const UNKNOWN: Code;

    fn definition(self) -> &'static Definition;

    /// Advice about a name that is not in the table, but that users are known to try.
    fn hint(name: &str) -> Option<&'static str>;

    /// By its name in the table's own letter case.
    fn spelled(name: &str) -> Option<Self>;

    fn name(self) -> &'static str {
        self.definition().name
    }

    /// Letter case does not matter.
    fn named(name: &str) -> Option<Self> {
        let is_it = |known: &Self| known.name().eq_ignore_ascii_case(name);
        Self::spelled(name).or_else(|| Self::ALL.iter().copied().find(is_it))
    }

    /// As `named`, with advice where there is no such attribute.
    fn find(name: &str) -> Result<Self, Refusal> {
        Self::named(name).ok_or_else(|| {
            let name: String = name.chars().take(64).flat_map(char::escape_debug).collect();
            let near =
                || crate::spelling::nearest(&name, Self::ALL.iter().map(|known| known.name()));
            let advice = match Self::hint(&name) {
                Some(hint) => hint.into(),
                None => near().map(|known| format!("did you mean {known}?")).unwrap_or_default(),
            };
            Self::UNKNOWN.because(advice).about(name)
        })
    }
}

macro_rules! table {
    (
        $(#[$doc:meta])*
        pub enum $table:ident {
            $($variant:ident = $name:literal, $kind:expr, $access:expr, $description:expr;)*
        }
        unknown: $unknown:ident, hint: $hint:expr
    ) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $table { $($variant),* }

        impl $crate::attributes::Attribute for $table {
            const ALL: &'static [Self] = &[$(Self::$variant),*];
            const UNKNOWN: $crate::Code = $crate::Code::$unknown;

            fn definition(self) -> &'static $crate::attributes::Definition {
                static TABLE: &[$crate::attributes::Definition] = &[$(
                    $crate::attributes::Definition {
                        name: $name,
                        kind: $kind,
                        access: $access,
                        description: $description,
                    }
                ),*];
                &TABLE[self as usize]
            }

            fn hint(name: &str) -> Option<&'static str> {
                $hint(name)
            }

            fn spelled(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }

        impl std::fmt::Display for $table {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str($crate::attributes::Attribute::name(*self))
            }
        }
    };
}
pub(crate) use table;
