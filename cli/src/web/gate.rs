//! Who gets in, and what their browser may do with the answer.
//!
//! Every local user can reach the port, so every request needs the token. It travels in the URL and
//! never in a cookie, which a browser would also send to other users' ports on this address.

use std::io;

use hyper::{
    HeaderMap, Response, StatusCode,
    header::{HOST, HeaderValue},
    http::uri::Authority,
};
use maud::{DOCTYPE, html};
use subtle::ConstantTimeEq;
use torsion_proto::host;
use torsion_server::http;

use super::{frame, place::Place};

/// Markup that slipped into a page could neither run, nor load anything, nor send the token away.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub struct Gate {
    token: String,
}

impl Gate {
    pub fn new() -> io::Result<Self> {
        Ok(Self { token: hex::encode(host::random_bytes::<16>()?) })
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    pub fn refusal(&self, place: &Place, headers: &HeaderMap) -> Option<Response<String>> {
        if !is_for_loopback(headers) {
            let why = "The dashboard answers only as 127.0.0.1 or localhost.";
            return Some(http::plain(StatusCode::MISDIRECTED_REQUEST, why));
        }
        let has_token: bool = place.token().as_bytes().ct_eq(self.token.as_bytes()).into();
        (!has_token).then(|| ask_for_token(place))
    }
}

/// Another name may be that of a site which has pointed it here. The port may be a tunnel's.
fn is_for_loopback(headers: &HeaderMap) -> bool {
    let named = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    named.is_some_and(|named| {
        ["127.0.0.1", "localhost", "[::1]"].iter().any(|own| named.host().eq_ignore_ascii_case(own))
    })
}

/// So that a bookmark, or a link from a colleague, still leads to its page.
fn ask_for_token(place: &Place) -> Response<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            meta name="viewport" content="width=device-width, initial-scale=1";
            meta name="color-scheme" content="light dark";
            title { "Token needed" }
            h1 { "This page needs a token" }
            p { "It ends the URL that " code { "torsion web" } " printed, and is new at each start." }
            form {
                (place.hidden_but(&["token"]))
                label { "Token " input name="token" size="34" autocomplete="off" autofocus; }
                " " button { "Open" }
            }
        }
    };
    frame::respond(StatusCode::FORBIDDEN, page)
}

pub fn guarded(mut response: Response<String>) -> Response<String> {
    for (name, value) in [
        ("content-security-policy", POLICY),
        ("referrer-policy", "no-referrer"),
        ("cache-control", "no-store"),
        ("x-content-type-options", "nosniff"),
        ("cross-origin-opener-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
