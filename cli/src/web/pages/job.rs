//! One job or array: why it waits, what it uses, and what has happened to it.

use itertools::Itertools;
use maud::{Markup, html};
use torsion_proto::{
    Code, Indices, JobName,
    attributes::{Attribute, JobAttribute, Kind},
    resources::Size,
    wire::batch::{Field, Status, events::Event},
};
use torsion_scheduler::reports::ComponentReport;
use torsion_server::answers::{JobCheck, Start};

use super::{Context, Page, jobs};
use crate::{
    commands::shared::text,
    web::{
        memo::Gap,
        parts::{self, card, tile},
        place::Place,
        source::{Search, seconds, short_id},
        words,
    },
};

const MOST_EVENTS: usize = 200;
const MOST_NODES: usize = 64;
const LONGEST_VALUE: usize = 2000;

pub async fn page(context @ &Context { place, source, visit }: &Context<'_>) -> Page {
    // Anything else would be taken for a queue, all of whose jobs would be sent.
    if JobName::parse(place.get("id")).is_none() {
        return Page::missing("No such job", "An id is a number, such as 7, 7[3] or 7[].");
    }
    let found = match source.job.get(place.get("id").into(), visit).await {
        Ok(found) => found,
        Err(Gap::Refused(why)) if why.is(Code::UnknownJob) => {
            let advice = "Finished jobs are kept for the server's job_history_days.";
            return Page::missing("No such job", advice);
        }
        Err(Gap::Refused(why)) if why.is(Code::Unauthorized) && why.detail.is_empty() => {
            let why =
                Code::Unauthorized.because("it is another's, and query_other_jobs is not set");
            return Page::lacking("Job", Gap::Refused(why));
        }
        Err(gap) => return Page::lacking("Job", gap),
    };
    let (job, events) = &*found;
    let (id, name) = (short_id(&job.name), job.get("Job_Name").unwrap_or_default());
    let letter = job.get("job_state").unwrap_or_default();
    let exit_status = job.get("exit_status").and_then(|status| status.parse().ok());
    let changed = job.get("mtime").unwrap_or_default();
    let forecast = match letter {
        "Q" | "H" | "W" => Some(source.forecast.get((id.into(), changed.into()), visit).await),
        _ => None,
    };
    let check = forecast.as_ref().and_then(|forecast| forecast.as_deref().ok());
    let members = match JobName::parse(id) {
        Some((JobName::Array(_), _)) => members(context, id).await,
        _ => html! {},
    };
    let body = html! {
        div.title #title {
            h1 { span.dim { (id) } " " bdi { (name) } }
            (parts::pill(words::state(letter, exit_status)))
        }
        @if job.get("comment").is_some() || forecast.is_some() {
            div.card.callout #why {
                @if let Some(comment) = job.get("comment") {
                    p { strong { bdi { (words::reason(comment)) } } }
                }
                @if let Some(check) = check { p { (start(check.start)) } }
                @if let Some(Err(Gap::Pending)) = forecast { p.dim { "Working out when it should start…" } }
            }
        }
        (usage(job))
        div.pair #pair {
            (card("request", "Details", html! {}, parts::facts("details", details(place, job, check))))
            (card("history", "History", html! {}, history(events)))
        }
        (members)
        (everything(job))
    };
    Page::new(format!("{id} {name}"), body)
}

fn start(start: Start) -> String {
    let when = |time| format!("{}, on {}", words::from_now(time), words::date(time));
    match start {
        Start::Started(time) => format!("It started {}.", when(time)),
        Start::Reserved(time) => format!("Nodes are kept for it to start {}.", when(time)),
        Start::Expected(time) => {
            format!("It should start {}, unless a later job outranks it.", when(time))
        }
        Start::IfReleased(time) => format!("If released now, it should start {}.", when(time)),
        Start::After(time) => format!("It should start later than {}.", words::date(time)),
        Start::Unknown => "Its start cannot be foreseen: it waits for an admin, or for a job with \
            no walltime."
            .into(),
    }
}

/// Each node with its number of slots, from such as `n1/0-3,6+n2/0`.
fn hosts(job: &Status) -> impl Iterator<Item = (&str, u64)> {
    let shares = job.get("exec_host").unwrap_or_default().split('+');
    shares.filter_map(|share| {
        let (node, slots) = share.split_once('/')?;
        Some((node, slots.parse::<Indices>().ok()?.len()))
    })
}

fn usage(job: &Status) -> Markup {
    let time = |name| job.get(name).and_then(seconds);
    let bytes = |name| job.get(name)?.parse().ok().map(Size::bytes);
    let Some(wall) = time("resources_used.walltime") else { return html! {} };
    let against = |used, limit: Option<u64>, write: fn(u64) -> String| match limit {
        Some(limit) => html! { (parts::meter(used, limit)) "of " (write(limit)) " asked for" },
        None => html! { "no limit asked for" },
    };
    let cores: u64 = hosts(job).map(|(_, slots)| slots).sum();
    let (cpu, had) = (time("resources_used.cput").unwrap_or(0), wall.saturating_mul(cores));
    let memory = bytes("resources_used.mem").unwrap_or(0);
    let per_core = || Some(bytes("Resource_List.pmem")?.saturating_mul(cores));
    let asked = bytes("Resource_List.mem").or_else(per_core);
    html! {
        dl.tiles #usage {
            (tile("Walltime", words::span(wall), against(wall, time("Resource_List.walltime"), words::span)))
            (tile("CPU time", words::span(cpu), html! {
                @if had > 0 {
                    (parts::meter(cpu, had))
                    (cpu.saturating_mul(100) / had) "% of what " (words::several(cores, "core")) " could do"
                }
            }))
            (tile("Peak memory", words::size(memory), against(memory, asked, words::size)))
            @if let Some(status) = job.get("exit_status") { (tile("Exit status", status, html! {})) }
        }
    }
}

fn details(place: &Place, job: &Status, check: Option<&JobCheck>) -> Vec<(&'static str, Markup)> {
    let plain = |name| job.get(name).map(|value| html! { (value) });
    let only = |name, choice| {
        job.get(name)
            .map(|value| html! { a href=(place.link("/jobs", &[(choice, value)])) { (value) } })
    };
    let time = |name| {
        let time = job.get(name)?.parse().ok()?;
        Some(html! { (words::date(time)) " " span.dim { (words::from_now(time)) } })
    };
    let asked = job.fields.iter().filter(|field| field.name == "Resource_List");
    let asked = asked.map(|field| format!("{}={}", field.resource, field.value)).join(", ");
    let array = job.get("job_array_id").and(JobName::parse(&job.name)).map(|(name, _)| {
        let id = JobName::Array(name.number()).to_string();
        html! { a href=(place.job(&id)) { (id) } }
    });
    let nodes = hosts(job).collect_vec();
    let nodes = (!nodes.is_empty()).then(|| {
        html! {
            @for (node, slots) in nodes.iter().take(MOST_NODES) {
                span.host { a href=(place.node(node)) { (node) } span.dim { "×" (slots) } } " "
            }
            @if nodes.len() > MOST_NODES { "and " (words::count(nodes.len() - MOST_NODES)) " more" }
        }
    });
    let all = [
        ("User", only("euser", "user")),
        ("Queue", only("queue", "queue")),
        ("Account", plain("Account_Name")),
        ("Asks for", Some(html! { (asked) }).filter(|_| !asked.is_empty())),
        ("Priority", check.and_then(priority)),
        ("Depends", plain("depend")),
        ("Members", plain("job_array_request")),
        ("Member of", array),
        ("Nodes", nodes),
        ("Submitted", time("ctime")),
        ("Started", time("start_time")),
        ("Ended", time("comp_time")),
        ("Output", plain("Output_Path")),
    ];
    all.into_iter().filter_map(|(label, value)| Some((label, value?))).collect()
}

fn priority(check: &JobCheck) -> Option<Markup> {
    let report = check.job.priority_parts.as_ref()?;
    let part =
        |part: &ComponentReport| format!("{} {:.0}", part.component, part.weight * part.value);
    let parts = report.components.iter().map(part).join(", ");
    Some(html! { (format!("{:.0} ", report.priority)) span.dim { (parts) } })
}

fn history(events: &[Event]) -> Markup {
    let left_out = events.len().saturating_sub(MOST_EVENTS);
    html! {
        @if left_out > 0 { p.dim { (words::several(left_out, "earlier event")) " are in " code { "tracejob" } } }
        ol.history {
            @for event in &events[left_out..] {
                li { time { (words::written(event.time, "%-d %b %H:%M:%S")) } bdi { (told(&event.text)) } }
            }
        }
    }
}

/// Plain words for the lines that tracejob words as Torque does.
fn told(line: &str) -> String {
    // In an array's story, a line may begin with a member's id.
    let member = line.split_once(": ").filter(|(id, _)| JobName::parse(id).is_some());
    let (member, deed) = line.split_at(member.map_or(0, |(id, _)| id.len() + 2));
    let word_after = |start| deed.strip_prefix(start)?.split([',', ' ']).next();
    match (word_after("enqueuing into "), word_after("Exit_status=")) {
        (Some(queue), _) => format!("Queued in {queue}"),
        (_, Some(status)) => format!("{member}Ended with status {status}"),
        _ if deed == "Job Run at request of Scheduler" => format!("{member}Started"),
        _ => line.into(),
    }
}

async fn members(&Context { place, source, visit }: &Context<'_>, array: &str) -> Markup {
    let (states, from) = (jobs::chosen_states(place), parts::page_start(place));
    let search = Search { within: array.into(), members: true, states, from, ..Search::default() };
    let body = match source.jobs.get(search, visit).await {
        Ok(found) if found.rows.is_empty() => parts::empty("No member is in this state", ""),
        Ok(found) => jobs::table(place, &found),
        Err(gap) => html! { (gap) },
    };
    let chips = html! { nav.chips aria-label="Members by state" { (jobs::state_chips(place)) } };
    card("members", "Members", chips, body)
}

/// Folded, since variables may hold what should not stand on an open screen.
fn everything(job: &Status) -> Markup {
    let cut = |value: &str| match text::head(value, LONGEST_VALUE) {
        head if head.len() < value.len() => format!("{head}…"),
        whole => whole.into(),
    };
    let is_time =
        |name| JobAttribute::named(name).is_some_and(|a| a.definition().kind == Kind::Time);
    let fields = job.fields.iter().map(|Field { name, resource, value }| {
        let time = value.parse().ok().filter(|_| is_time(name));
        let date = time.map(|time| words::written(time, "%F %T"));
        (text::full_name(name, resource), date.unwrap_or_else(|| cut(value)))
    });
    let variables = job.variables.iter().map(|variable| {
        (String::from_utf8_lossy(&variable.name), cut(&String::from_utf8_lossy(&variable.value)))
    });
    html! {
        details.card #attributes { summary { "All attributes" } (parts::facts("fields", fields)) }
        details.card #variables { summary { "Variables" } (parts::facts("values", variables)) }
    }
}
