//! What stands around every page: the way to the others, and how things are with the server.

use hyper::{Response, StatusCode};
use maud::{DOCTYPE, Markup, html};
use torsion_server::{http, overview::Census};

use super::{memo::Visit, pages::Page, place::Place, words};

pub fn respond(status: StatusCode, page: Markup) -> Response<String> {
    http::response(status, "text/html; charset=utf-8", page.into_string())
}

/// `trouble` is why the server does not answer.
pub fn around(
    page: Page,
    place: &Place,
    visit: &Visit,
    census: Option<&Census>,
    trouble: Option<String>,
) -> Markup {
    let server = census.map_or("Torsion", |census| &census.server);
    let sections = [
        ("/", "Cluster"),
        ("/timeline", "Timeline"),
        ("/jobs", "Jobs"),
        ("/fairshare", "Fairshare"),
    ];
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { @if trouble.is_some() { "(No server) " } (page.title) " · " (server) }
                link rel="stylesheet" href=(place.link("/style.css", &[]));
                link rel="icon" href=(place.link("/icon.svg", &[]));
                script type="module" src=(place.link("/live.js", &[])) {}
            }
            body.away[trouble.is_some()] data-incomplete[visit.is_incomplete()] {
                a #skip href="#main" { "Skip to the content" }
                header #top {
                    a.brand href=(place.link("/", &[])) {
                        img src=(place.link("/icon.svg", &[])) alt="" width="22" height="22";
                        (server)
                    }
                    nav aria-label="Pages" {
                        @for (path, name) in sections {
                            a href=(place.link(path, &[]))
                                aria-current=[(place.path() == path).then_some("page")] { (name) }
                        }
                    }
                    span #pulse {
                        @if let Some(time) = visit.time() {
                            "As of " (words::written(time, "%H:%M:%S %Z"))
                        }
                    }
                    span #controls data-keep hidden {
                        button #pause type="button" aria-pressed="false" { "Pause" }
                        button #share type="button" title="Without your token" { "Copy link" }
                    }
                }
                div #lost role="alert" data-keep {}
                div #notices role="status" { (notices(census, trouble, visit)) }
                main #main { (page.body) }
            }
        }
    }
}

fn notices(census: Option<&Census>, trouble: Option<String>, visit: &Visit) -> Markup {
    html! {
        @if let Some(why) = trouble {
            p.notice.bad {
                strong { "The server does not answer. " }
                @if let Some(time) = visit.time() {
                    "This page shows how things stood on " (words::date(time)) ". "
                }
                "Running jobs go on, and the dashboard keeps trying. "
                small { (why) }
            }
        } @else if let Some(census) = census {
            @if !census.is_scheduling {
                p.notice.warning { strong { "Scheduling is off. " } "No job starts by itself." }
            }
            @if let Some(comment) = &census.comment { p.notice { bdi { (comment) } } }
        }
    }
}
