//! Every request against every role. Each table is also a `match` without a catch-all, so a new
//! kind of request does not compile until it has a row.

use std::{fs, io::BufReader, path::Path};

use tonic::{Request as Call, Status, metadata::MetadataValue, transport::Channel};
use torsion_proto::{
    Code, PROTOCOL, Refusal, frame,
    host::{self, relay},
    wire::{
        batch::{
            control::{self, Action},
            inquiry::Subject,
            manage::Verb,
            request::Kind,
            *,
        },
        membership::{self, Nothing, Petition, hosts_client::HostsClient, petition},
        node::{self, sisters_client::SistersClient},
        replication::{
            Canvass, Interest, peers_client::PeersClient, servers_client::ServersClient,
        },
        task,
        tunnel::{self, open::Purpose},
    },
};
use torsion_tests::{Cluster, User, is_root, lacks};

use crate::trust::{call, join};

/// The least standing that a request takes.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
enum Rank {
    Nobody,
    Reader,
    User,
    Owner,
    Operator,
    Manager,
    ServersUser,
}

/// `Type: pattern => [samples]`, where each sample is a rank and a value that fits the pattern.
macro_rules! rows {
    ($kind:ty: $($pattern:pat => $samples:expr,)*) => {{
        let _ = |kind: $kind| match kind { $($pattern => ()),* };
        let mut rows: Vec<(Rank, $kind)> = Vec::new();
        $(
            let samples = Vec::from_iter($samples);
            assert!(!samples.is_empty() && samples.iter().all(|(_, kind)| matches!(kind, $pattern)));
            rows.extend(samples);
        )*
        rows
    }};
}

fn within<A, B>(rows: Vec<(Rank, A)>, wrap: impl Fn(A) -> B) -> Vec<(Rank, B)> {
    rows.into_iter().map(|(rank, kind)| (rank, wrap(kind))).collect()
}

/// Stands for a held job of Ann's that is made for each try.
const JOB: &str = "JOB";

fn controls() -> Vec<(Rank, Control)> {
    use Rank::*;
    let holds = |types: &str| control::Holds { types: types.into() };
    let settings = vec![Setting::new("Job_Name", "other")];
    let actions = rows! { Action:
        Action::Delete(_) => [
            (Owner, Action::Delete(Default::default())),
            (Operator, Action::Delete(control::Delete { purge: true, ..Default::default() })),
        ],
        Action::Hold(_) => [
            (Owner, Action::Hold(holds("u"))),
            (Operator, Action::Hold(holds("o"))),
            (Manager, Action::Hold(holds("s"))),
        ],
        Action::Release(_) => [(Owner, Action::Release(holds("u"))), (Manager, Action::Release(holds("s")))],
        Action::Run(_) => [(Operator, Action::Run(Default::default()))],
        Action::Alter(_) => [(Owner, Action::Alter(control::Alter { settings, variables: vec![] }))],
        Action::Move(_) => [(Owner, Action::Move("batch".into()))],
        Action::Swap(_) => [(Owner, Action::Swap(control::Plain {}))],
        Action::Rerun(_) => [(Operator, Action::Rerun(Default::default()))],
        Action::Signal(_) => [(Owner, Action::Signal("USR1".into())), (Operator, Action::Signal("suspend".into()))],
        Action::Remark(_) => [(Owner, Action::Remark(control::Remark { text: "hello".into(), ..Default::default() }))],
        Action::Checkpoint(_) => [(Owner, Action::Checkpoint(control::Plain {}))],
        Action::SystemPriority(_) => [(Operator, Action::SystemPriority(Default::default()))],
        Action::Qos(_) => [(Owner, Action::Qos("DEFAULT".into()))],
    };
    within(actions, |action| {
        let jobs = vec![JOB.into(); if matches!(action, Action::Swap(_)) { 2 } else { 1 }];
        Control { jobs, members: String::new(), action: Some(action) }
    })
}

fn manage(verb: Verb, object: Object, name: &str, settings: &[(&str, &str)]) -> Manage {
    let settings = settings.iter().map(|(name, value)| Setting::new(name, *value)).collect();
    Manage { verb: verb.into(), object: object.into(), name: name.into(), settings }
}

fn manages() -> Vec<(Rank, Manage)> {
    use Rank::*;
    let verbs = rows! { Verb:
        Verb::Set => [(Operator, Verb::Set)],
        Verb::Create => [(Manager, Verb::Create)],
        Verb::Delete => [(Manager, Verb::Delete)],
    };
    let mut rows = vec![
        (Manager, manage(Verb::Set, Object::Server, "", &[("submit_hosts", "login")])),
        (Manager, manage(Verb::Set, Object::Node, "n1", &[("note", "x"), ("np", "1")])),
        (Operator, manage(Verb::Set, Object::Node, "n2", &[("note", "x")])),
    ];
    for (rank, verb) in verbs {
        let objects = rows! { Object:
            Object::Server => [(rank, Object::Server)],
            Object::Queue => [(rank, Object::Queue)],
            Object::Node => [(rank, Object::Node)],
        };
        rows.extend(within(objects, |object| manage(verb, object, "spare", &[])));
    }
    rows
}

fn requests() -> Vec<(Rank, Kind)> {
    use Rank::*;
    let steers = rows! { steer::Kind:
        steer::Kind::Control(_) => within(controls(), steer::Kind::Control),
        steer::Kind::Reserve(_) => [(Operator, steer::Kind::Reserve(Reserve::default()))],
        steer::Kind::Release(_) => [(Operator, steer::Kind::Release("none".into()))],
    };
    let changes = rows! { change::Kind:
        change::Kind::Submit(_) => [(User, held_job())],
        change::Kind::Control(_) => within(controls(), change::Kind::Control),
        change::Kind::Manage(_) => within(manages(), change::Kind::Manage),
        change::Kind::Steer(_) => within(steers, |kind| change::Kind::Steer(Steer { kind: Some(kind) })),
    };
    let petitions = rows! { petition::Kind:
        petition::Kind::Invite(_) => [(Manager, petition::Kind::Invite(Default::default()))],
        petition::Kind::Revoke(_) => [(Manager, petition::Kind::Revoke(Default::default()))],
        petition::Kind::List(_) => [(Manager, petition::Kind::List(Nothing {}))],
        petition::Kind::ListServers(_) => [(User, petition::Kind::ListServers(Nothing {}))],
        petition::Kind::RemoveServer(_) => [(Manager, petition::Kind::RemoveServer("none".into()))],
    };
    // A terminal is for no rank, only for the qsub that asked for it: see `interactive`.
    let tunnels = vec![
        (Owner, Purpose::Peek(tunnel::Peek { job: "0".into(), ..Default::default() })),
        (Manager, Purpose::Errand(tunnel::Errand { node: "n1".into(), ..Default::default() })),
    ];
    let inquiry =
        |subject: Subject| Kind::Inquiry(Inquiry { subject: subject.into(), ..Default::default() });
    rows! { Kind:
        Kind::Change(_) => within(changes, as_request),
        Kind::ListJobs(_) => [(Reader, Kind::ListJobs(ListJobs { selectors: vec!["0".into()], ..Default::default() }))],
        Kind::Describe(_) => [(Reader, Kind::Describe(Describe::default()))],
        Kind::Inquiry(_) => [(Reader, inquiry(Subject::Queue))],
        Kind::Await(_) => [(Reader, Kind::Await(Await { job: "0".into(), states: "R".into() }))],
        Kind::Trace(_) => [(User, Kind::Trace(Trace { job: "0".into() }))],
        Kind::Import(_) => [(ServersUser, Kind::Import(Default::default()))],
        Kind::Backup(_) => [(Manager, Kind::Backup(Default::default()))],
        Kind::Membership(_) => within(petitions, |kind| Kind::Membership(Petition { kind: Some(kind) })),
        Kind::Tunnel(_) => within(tunnels, |purpose| Kind::Tunnel(tunnel::Open { purpose: Some(purpose) })),
        Kind::Shutdown(_) => [(Operator, Kind::Shutdown(Shutdown::default()))],
    }
}

fn as_request(kind: change::Kind) -> Kind {
    Kind::Change(Change { kind: Some(kind), ..Change::default() })
}

fn held_job() -> change::Kind {
    let settings = vec![Setting::new("Hold_Types", "u")];
    let variables = vec![Variable::new("PBS_O_WORKDIR", "/tmp")];
    change::Kind::Submit(Submit { script: "true".into(), settings, variables, ..Submit::default() })
}

/// Returns the first reply.
fn ask(cluster: &Cluster, host: &str, user: &User, mut kind: Kind) -> reply::Kind {
    if let Kind::Change(change) = &mut kind {
        change.id = host::random_bytes::<16>().unwrap().to_vec().into();
    }
    let stream = user.connect(&cluster.dir().join(host).join("server.sock"));
    // A refusal may come before the request has been read.
    let _ = frame::write(&stream, &Request { protocol: PROTOCOL, kind: Some(kind) });
    frame::read::<Reply>(&mut BufReader::new(stream)).unwrap().kind.unwrap()
}

/// Whether the server takes the request from them; it may still fail for what it asks.
fn is_allowed(cluster: &Cluster, host: &str, user: &User, mut kind: Kind) -> bool {
    if let Kind::Change(Change { kind: Some(change), .. }) = &mut kind
        && let change::Kind::Control(control)
        | change::Kind::Steer(Steer { kind: Some(steer::Kind::Control(control)) }) = change
    {
        for job in &mut control.jobs {
            let reply::Kind::Done(done) =
                ask(cluster, "server", &cluster.user, as_request(held_job()))
            else {
                panic!("cannot submit");
            };
            *job = done.job_id;
        }
    }
    let refusals: Vec<Refusal> = match ask(cluster, host, user, kind) {
        reply::Kind::Refusal(refusal) => vec![refusal],
        reply::Kind::Done(done) => done.refusals,
        _ => Vec::new(),
    };
    assert!(!refusals.iter().any(|refusal| refusal.is(Code::Busy)), "{refusals:?}");
    let denials = [Code::Unauthorized, Code::ReadOnly, Code::BadHost, Code::BadUser];
    !refusals.iter().any(|refusal| denials.iter().any(|&code| refusal.is(code)))
}

/// Ann has job 0 running on n1.
fn cluster_with_a_job() -> Cluster {
    let cluster = Cluster::up(2, 1);
    cluster.qsub_gated("-l nodes=n1 -v SECRET=hidden -F hidden", "gate");
    cluster.wait_at("gate");
    cluster.qmgr("set server scheduling = false");
    cluster
}

#[test]
fn each_request_is_taken_from_those_of_its_rank_and_from_no_others() {
    if lacks("root", is_root()) {
        return;
    }
    let (cluster, ann, bob, root) = (cluster_with_a_job(), User::ann(), User::bob(), User::admin());
    let _login = cluster.login("login");
    let mut wrong = Vec::new();
    for (role, host, user, setting, rank) in [
        ("owner", "server", &ann, None, Rank::Owner),
        ("other user", "server", &bob, None, Rank::User),
        ("operator", "server", &bob, Some(("operators", "torsion-bob@*")), Rank::Operator),
        ("manager", "server", &bob, Some(("managers", "torsion-bob@*")), Rank::Manager),
        ("owner on the job's node", "n1", &ann, None, Rank::Owner),
        ("owner on another node", "n2", &ann, None, Rank::Nobody),
        ("other user on the node", "n1", &bob, None, Rank::Nobody),
        (
            "user on a node that may submit",
            "n1",
            &bob,
            Some(("allow_node_submit", "true")),
            Rank::User,
        ),
        ("root on a node", "n1", &root, Some(("managers", "root@*")), Rank::Reader),
        ("owner on a submit host", "login", &ann, None, Rank::Owner),
        ("root on a submit host", "login", &root, None, Rank::Reader),
        ("manager by a wildcard", "login", &bob, Some(("managers", "torsion-bob@*")), Rank::User),
        (
            "manager of another host",
            "login",
            &bob,
            Some(("managers", "torsion-bob@n1")),
            Rank::User,
        ),
        (
            "operator on that host",
            "login",
            &bob,
            Some(("operators", "torsion-bob@login")),
            Rank::Operator,
        ),
        ("manager on that node", "n1", &bob, Some(("managers", "torsion-bob@n1")), Rank::Manager),
        ("host outside acl_hosts", "login", &ann, Some(("acl_host_enable", "true")), Rank::Nobody),
    ] {
        setting.inspect(|(name, value)| cluster.qmgr(&format!("set server {name} = {value}")));
        for (needed, kind) in requests() {
            // It would end the test; qterm's own test has it taken.
            let is_fatal = matches!(kind, Kind::Shutdown(_)) && rank >= needed;
            if !is_fatal && is_allowed(&cluster, host, user, kind.clone()) != (rank >= needed) {
                wrong.push(format!("{role}, where it takes {needed:?}: {kind:?}"));
            }
        }
        setting.inspect(|(name, _)| cluster.qmgr(&format!("unset server {name}")));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn what_another_host_is_believed_in_follows_the_servers_settings() {
    if lacks("root", is_root()) {
        return;
    }
    let (cluster, ann, bob, root) = (cluster_with_a_job(), User::ann(), User::bob(), User::admin());
    let _login = cluster.login("login");
    let may = |host, user, change| is_allowed(&cluster, host, user, as_request(change));
    let tend = || {
        change::Kind::Manage(manage(
            Verb::Set,
            Object::Node,
            "n1",
            &[("state", "offline"), ("note", "why")],
        ))
    };
    assert_eq!(
        [("n1", &root), ("n2", &root), ("login", &root), ("n1", &ann)].map(|(host, user)| may(
            host,
            user,
            tend()
        )),
        [true, false, false, false]
    );

    cluster.qmgr("set server acl_roots += root@login");
    assert_eq!(["login", "n1"].map(|host| may(host, &root, held_job())), [true, false]);
    cluster.qmgr("set server allow_node_submit = false");
    assert_eq!(["login", "n1"].map(|host| may(host, &ann, held_job())), [true, false]);
    cluster.sh_on("n1", &ann, "qstat 0").ok();
    cluster.qmgr("set server allow_node_submit = true, node_submit_exceptions = n2");
    assert_eq!(["n1", "n2"].map(|host| may(host, &bob, held_job())), [true, false]);
    cluster.qmgr("set server acl_host_enable = true, acl_hosts = login");
    assert_eq!(["login", "n1"].map(|host| may(host, &bob, held_job())), [true, true]);

    let steer = || change::Kind::Steer(Steer { kind: Some(steer::Kind::Release("none".into())) });
    let policy = cluster.dir().join("server/maui.cfg");
    cluster.write(&policy, "ADMIN1 torsion-bob\nADMINHOSTS login\n");
    torsion_tests::wait_until("the policy to be read", || may("server", &bob, steer()));
    assert_eq!(["login", "n1"].map(|host| may(host, &bob, steer())), [true, false]);

    cluster.qmgr("unset server submit_hosts");
    cluster.sh_on("login", &ann, "qstat").fails(162, "submit_hosts");
}

#[test]
fn no_one_else_is_shown_a_jobs_script_arguments_or_variables() {
    if lacks("root", is_root()) {
        return;
    }
    let (cluster, bob, root) = (cluster_with_a_job(), User::bob(), User::admin());
    cluster.qsub("-h -t 1-2 -v SECRET=hidden -F hidden", "echo hidden");
    let looks = "exec 2>&1; qstat -f -1 -t; qstat -x; qstat -f --json; qstat -f 0; tracejob 0; tracejob 1; \
                 checkjob -v 0; checkjob -v 1; showq; diagnose -j; pbsnodes -a; checknode n1; true";
    assert!(cluster.sh(looks).stdout.contains("SECRET=hidden"));
    for (host, user) in [("server", &bob), ("n1", &root), ("n2", &root)] {
        let seen = cluster.sh_on(host, user, looks).stdout;
        assert!(seen.contains("PBS_O_WORKDIR") && !seen.contains("hidden"), "{seen}");
    }
    let homes =
        ["server", "n1", "n2"].map(|home| cluster.dir().join(home).display().to_string()).join(" ");
    assert_eq!(
        cluster.sh_as(&bob, &format!("grep -rsl -e hidden -e PRIVATE {homes} || true")).ok(),
        ""
    );
}

#[test]
fn each_call_between_daemons_is_taken_only_with_a_certificate_that_fits_it() {
    let (cluster, other) = (Cluster::up(3, 1), crate::failover::three_servers(1, 1));
    cluster.qsub_gated("-l nodes=n1+n2", "gate");
    cluster.wait_at("gate");
    let login = cluster.login("login");
    let id = Some(node::RunId { number: 0, index: None, attempt: 1 });
    let make = async |method: &str, channel: Channel| -> Result<(), Status> {
        match method {
            "Sisters.Poll" => {
                let poll = node::PollRequest {
                    id,
                    node_timeout: 120,
                    budget_millis: 1000,
                    ..Default::default()
                };
                SistersClient::new(channel).poll(poll).await.map(drop)
            }
            "Sisters.Relay" => {
                let call =
                    Some(task::Call { kind: Some(task::call::Kind::ListTasks(task::Empty {})) });
                SistersClient::new(channel)
                    .relay(node::Relayed { id, sender: 0, node: 1, call })
                    .await
                    .map(drop)
            }
            "Nodes.Tunnel" => {
                let unasked = tokio_stream::once(membership::Chunk { bytes: vec![0; 16].into() });
                node::nodes_client::NodesClient::new(channel).tunnel(unasked).await.map(drop)
            }
            "Servers.Watch" => {
                ServersClient::new(channel).watch(Interest::default()).await.map(drop)
            }
            "Hosts.Follow" => HostsClient::new(channel).follow(Nothing {}).await.map(drop),
            "Hosts.Relay" => {
                let mut request = Call::new(tokio_stream::empty::<membership::Chunk>());
                let user = MetadataValue::from_bytes(cluster.user.name.as_bytes());
                request.metadata_mut().insert_bin(relay::USER, user);
                HostsClient::new(channel).relay(request).await.map(drop)
            }
            _ => unreachable!(),
        }
    };
    let homes = [
        cluster.dir().join("n1"),
        cluster.dir().join("n3"),
        login.home.clone(),
        other.dir().join("n1"),
    ];
    let callers: Vec<Option<&Path>> =
        homes.iter().map(|home| Some(&**home)).chain([None]).collect();
    // For the job's first node, another node, a submit host, another cluster's node, and no certificate.
    let rows = [
        ("Sisters.Poll", "n2", [true, false, false, false, false]),
        ("Sisters.Relay", "n2", [true, false, false, false, false]),
        ("Servers.Watch", "server", [true, true, true, false, false]),
        ("Hosts.Follow", "server", [true, true, true, false, false]),
        ("Hosts.Relay", "server", [true, true, true, false, false]),
        ("Nodes.Tunnel", "server", [false; 5]),
        ("Nodes.Join", "server", [true, false, false, false, false]),
    ];
    for (method, daemon, expected) in rows {
        let is_taken = |&caller: &Option<&Path>| match method {
            "Nodes.Join" => join(&cluster, caller, "n1").is_ok(),
            _ => {
                call(&cluster, daemon, caller, async |channel| make(method, channel).await).is_ok()
            }
        };
        assert_eq!(callers.iter().map(is_taken).collect::<Vec<_>>(), expected, "{method}");
    }

    // To anyone but a server, the whole of Peers is not there.
    let elect = async |channel| match PeersClient::new(channel).elect(Canvass::default()).await {
        Err(status) if status.code() == tonic::Code::Unimplemented => Ok(()),
        answer => Err(Status::unknown(format!("{answer:?}"))),
    };
    assert_eq!(call(&other, "server", Some(&homes[3]), elect), Ok(()));

    for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../proto/schema")).unwrap() {
        let (schema, mut service) = (fs::read_to_string(file.unwrap().path()).unwrap(), "");
        for line in schema.lines() {
            match line.trim().split([' ', '(']).collect::<Vec<_>>()[..] {
                ["service", name, ..] => service = name,
                ["rpc", name, ..] if service != "Peers" => {
                    let method = format!("{service}.{name}");
                    assert!(rows.iter().any(|row| row.0 == method), "{method} has no row");
                }
                _ => {}
            }
        }
    }
}
