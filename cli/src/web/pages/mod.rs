//! The pages, each made from the answers that it asks for.

mod chart;
mod cluster;
mod fairshare;
mod job;
mod jobs;
mod map;
mod node;
mod timeline;

use hyper::StatusCode;
use maud::{Markup, Render, html};
use torsion_proto::Code;

use super::{
    memo::{Gap, Visit},
    parts,
    place::Place,
    source::Source,
};

pub struct Context<'a> {
    pub place: &'a Place,
    pub source: &'a Source,
    pub visit: &'a Visit,
}

pub struct Page {
    pub status: StatusCode,
    pub title: String,
    pub body: Markup,
}

pub async fn make(context: &Context<'_>) -> Page {
    match context.place.path() {
        "/" => cluster::page(context).await,
        "/timeline" => timeline::page(context).await,
        "/jobs" => jobs::page(context).await,
        "/job" => job::page(context).await,
        "/node" => node::page(context).await,
        "/fairshare" => fairshare::page(context).await,
        _ => Page::missing("No such page", "The links above lead to all that there are."),
    }
}

impl Page {
    /// One of those in the menu, where its name can be seen already.
    fn section(title: &str, body: Markup) -> Self {
        Self::new(title, html! { h1.unseen { (title) } (body) })
    }

    fn new(title: impl Into<String>, body: Markup) -> Self {
        Self { status: StatusCode::OK, title: title.into(), body }
    }

    fn missing(what: &str, advice: impl Render) -> Self {
        let body = html! { div.card { (parts::empty(what, advice)) } };
        Self { status: StatusCode::NOT_FOUND, ..Self::section(what, body) }
    }

    fn lacking(title: &str, gap: Gap) -> Self {
        let is_forbidden = matches!(&gap, Gap::Refused(why) if why.is(Code::Unauthorized));
        let status = if is_forbidden { StatusCode::FORBIDDEN } else { StatusCode::OK };
        Self { status, ..Self::section(title, html! { div.card { (gap) } }) }
    }
}
