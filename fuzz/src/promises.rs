//! What the targets ask of a parser, besides that it returns.

use std::fmt::{Debug, Display};

use torsion_proto::attributes::{Attribute, Settings};

/// The value, if there is one. An error must say something, on one line.
#[track_caller]
pub fn or_one_line<T>(parsed: Result<T, impl Display>) -> Option<T> {
    if let Err(error) = &parsed {
        is_one_line(error);
    }
    parsed.ok()
}

#[track_caller]
pub fn is_one_line(message: impl Display) {
    let message = message.to_string();
    assert!(!message.is_empty() && !message.contains('\n'), "{message:?} is not one line");
}

/// If the text is a value, then that value, printed, reads as itself.
#[track_caller]
pub fn reads_back<T: Display + Debug + PartialEq, E: Display>(
    text: &str,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Option<T> {
    let value = or_one_line(parse(text))?;
    let printed = value.to_string();
    let again = parse(&printed).map_err(|error| error.to_string());
    assert_eq!(again.as_ref(), Ok(&value), "{text:?} is printed as {printed:?}");
    Some(value)
}

/// The store keeps attributes as text, and the server cannot start if that is refused.
#[track_caller]
pub fn survives_the_store<A: Attribute>(settings: &Settings<A>) {
    assert_eq!(Settings::from_wire(&settings.to_wire()).as_ref(), Ok(settings));
}
