//! Past a stated limit comes a clear refusal, and one caller's flood leaves the others served.

use std::{
    fs,
    io::{Read, Write},
    iter,
    net::TcpStream,
    os::unix::net::UnixStream,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

use torsion_proto::{
    Code, PROTOCOL, Refusal, frame,
    host::{self, socket},
    limits,
    wire::{
        batch::{
            Change, Describe, ListJobs, Manage, Object, Reply, Request, Setting, Submit, change,
            manage::Verb, reply, request::Kind,
        },
        node::{Health, Hello, Report, nodes_client::NodesClient, report},
    },
};
use torsion_tests::{Cluster, is_root, lacks, wait_until};

use crate::trust::call;

fn connect(cluster: &Cluster, daemon: &str) -> UnixStream {
    socket::connect(&cluster.dir().join(daemon).join("server.sock")).unwrap()
}

fn ask(stream: &mut UnixStream, kind: Kind) -> Result<reply::Kind, Refusal> {
    // A refusal may come before the request has been read.
    let _ = frame::write(stream, &Request { protocol: PROTOCOL, kind: Some(kind) });
    match frame::read::<Reply>(stream).unwrap().kind.unwrap() {
        reply::Kind::Refusal(refusal) => Err(refusal),
        answer => Ok(answer),
    }
}

fn change(kind: change::Kind) -> Kind {
    Kind::Change(Change {
        id: host::random_bytes::<16>().unwrap().to_vec().into(),
        kind: Some(kind),
    })
}

#[test]
fn names_of_a_megabyte_and_broken_frames_are_refused_on_every_path() {
    let (cluster, long) = (Cluster::up(1, 1), "x".repeat(1 << 20));
    let submit = |settings| {
        change(change::Kind::Submit(Submit {
            settings,
            script: "true".into(),
            ..Submit::default()
        }))
    };
    let node = Manage {
        verb: Verb::Create.into(),
        object: Object::Node.into(),
        name: long.clone(),
        settings: vec![],
    };
    for (request, code) in [
        (submit(vec![Setting::new("Job_Name", &long)]), Code::BadValue),
        (change(change::Kind::Manage(node)), Code::InvalidRequest),
        (
            Kind::Describe(Describe {
                object: Object::Node.into(),
                name: long.clone(),
                ..Describe::default()
            }),
            Code::UnknownNode,
        ),
        (submit(vec![Setting::default(); limits::REQUEST_BYTES / 2]), Code::Protocol),
    ] {
        let refusal = ask(&mut connect(&cluster, "server"), request).unwrap_err();
        assert!(
            refusal.is(code) && refusal.to_string().len() < 5000,
            "{:.1000}",
            refusal.to_string()
        );
    }
    let _login = cluster.login("login");
    cluster.qmgr("set server acl_roots += root@login");
    for daemon in ["server", "login"] {
        let mut cut_short = connect(&cluster, daemon);
        cut_short.write_all(&[0, 0, 1, 0, 8]).unwrap();
        let mut too_long = connect(&cluster, daemon);
        too_long.write_all(&[0xff; 4]).unwrap();
        let Some(reply::Kind::Refusal(refusal)) = frame::read::<Reply>(&mut too_long).unwrap().kind
        else {
            panic!("not refused");
        };
        assert!(refusal.detail.contains("over the limit"), "{refusal}");
        ask(&mut connect(&cluster, daemon), Kind::Describe(Describe::default())).unwrap();
    }
}

#[test]
fn one_users_connections_huge_frames_and_unread_listings_leave_another_served() {
    if lacks("root", is_root()) {
        return;
    }
    host::raise_open_file_limit().unwrap();
    let cluster = Cluster::up(1, 1);
    let _login = cluster.login("login");
    cluster.qsub("-h -t 1-2000", "true");
    let everything = Kind::ListJobs(ListJobs { members: true, ..ListJobs::default() });
    let everything = Request { protocol: PROTOCOL, kind: Some(everything) };
    for daemon in ["server", "login"] {
        let flood: Vec<_> =
            (0..limits::CONNECTIONS_PER_USER).map(|_| connect(&cluster, daemon)).collect();
        for (number, mut stream) in flood.iter().enumerate() {
            match number % 128 {
                0 => frame::write(stream, &everything).unwrap(),
                1..8 => stream.write_all(&(limits::MESSAGE_BYTES as u32).to_be_bytes()).unwrap(),
                _ => {}
            }
        }
        let refusal =
            ask(&mut connect(&cluster, daemon), Kind::Describe(Describe::default())).unwrap_err();
        assert_eq!(refusal, limits::too_many_connections());
        assert!(cluster.sh_on(daemon, &cluster.user, "qstat").ok().contains("0[]"));
        drop(flood);
        cluster.sh_on(daemon, &cluster.admin, "qstat").ok();
    }
    let log = fs::read_to_string(cluster.dir().join("login/mom_logs/mom.log")).unwrap();
    assert_eq!(log.matches("joined the server").count(), 1, "{log}");
}

#[test]
fn strangers_at_either_port_are_put_out_and_logged_while_the_cluster_works() {
    host::raise_open_file_limit().unwrap();
    let cluster = Cluster::up(2, 1);
    let mut floods = Vec::new();
    for (address, log) in [
        ("server/server_priv/address", "server/server_logs/server.log"),
        ("n2/mom_priv/address", "n2/mom_logs/mom.log"),
    ] {
        let read = |file| fs::read_to_string(cluster.dir().join(file)).unwrap();
        let dial = || TcpStream::connect(read(address).trim()).unwrap();
        let mut plain = dial();
        let _ = plain.write_all(&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".repeat(40_000));
        let _ = plain.read_to_end(&mut Vec::new());
        wait_until("a line in the log", || {
            read(log).contains("refused a connection from 127.0.0.1")
        });

        let mut flood: Vec<_> = (0..limits::STRANGERS + 200).map(|_| dial()).collect();
        assert_eq!(flood[199].read(&mut [0]).unwrap(), 0);
        assert!(
            read(log).contains("too many callers") && read(log).lines().count() < 100,
            "{}",
            read(log)
        );
        floods.push(flood);
    }
    cluster.login("login");
    assert_eq!(cluster.finish(&cluster.qsub("-l nodes=n1+n2", "pbsdsh true")), Some(0));
}

#[test]
fn failed_tries_to_join_are_rationed() {
    let cluster = Cluster::up(1, 1);
    let (guest, command) =
        (cluster.guest("extra"), cluster.token("extra") + " --no-start --wait 0");
    guest.join(&command).ok();
    wait_until("a refusal for the rate", || guest.join(&command).stderr.contains("too many tries"));
}

#[test]
fn a_node_that_says_too_much_is_refused() {
    let cluster = Cluster::up(2, 1);
    let health = Health { uname: "x".repeat(1 << 20), ..Health::default() };
    let hello = Hello { protocol: PROTOCOL, name: "n1".into(), ..Hello::default() };
    for (hello, why) in [
        (Hello { health: Some(health), ..hello.clone() }, "its greeting is too long"),
        (
            Hello { name: "x".repeat(1 << 20), ..hello.clone() },
            "its certificate is for another node",
        ),
        (
            Hello { incarnation: "x".repeat(limits::GREETING_BYTES), ..hello },
            "it did not say hello",
        ),
    ] {
        let reports = tokio_stream::once(Report { kind: Some(report::Kind::Hello(hello)) });
        let joined = call(&cluster, "server", Some(&cluster.dir().join("n1")), async |channel| {
            NodesClient::new(channel).join(reports).await
        });
        assert_eq!(joined, Err(why.into()));
    }
    assert_eq!(cluster.finish(&cluster.qsub("-l nodes=2", "true")), Some(0));
}

#[test]
fn paths_that_grow_huge_on_the_node_harm_only_their_own_job() {
    let cluster = Cluster::up(1, 1);
    let long = "-v X=$(printf %0100000d 0)";
    let items =
        |count, item| (0..count).map(|it| format!("{it}{item}")).collect::<Vec<_>>().join(",");
    for (options, status, why) in [
        (format!("-o '{}'", "$X".repeat(200)), 0, "it is kept"),
        (format!("-W 'stageout={}'", items(80, "$X@n1:a")), 0, "Unable to stage out"),
        (format!("-W 'stageout={}'", items(4500, "@n1:$X")), -1, "paths are over"),
    ] {
        let job = cluster.qsub(&format!("{long} {options}"), "echo out");
        assert_eq!(cluster.finish(&job), Some(status));
        let comment = cluster.attribute(&job, "comment").unwrap();
        assert!(comment.contains(why) && comment.len() < 5000, "{comment:.300}");
    }
    let log = cluster.read(cluster.dir().join("n1/mom_logs/mom.log"));
    assert_eq!(log.matches("joined the server").count(), 1, "{log}");
}

#[test]
fn a_node_that_floods_reports_leaves_others_served_and_is_put_out_for_a_huge_one() {
    let cluster = Cluster::up(2, 1);
    cluster.kill("n2");
    let report = |kind| Report { kind: Some(kind) };
    let hello = Hello { protocol: PROTOCOL, name: "n2".into(), ..Hello::default() };
    let is_served = Arc::new(AtomicBool::new(false));
    let (goes_on, health) = (is_served.clone(), report(report::Kind::Health(Health::default())));
    let huge = Health { uname: "x".repeat(limits::REPORT_BYTES), ..Health::default() };
    let reports = iter::once(report(report::Kind::Hello(hello)))
        .chain(iter::repeat(health).take_while(move |_| !goes_on.load(Ordering::Relaxed)))
        .chain(iter::repeat(report(report::Kind::Health(huge))));
    let log = || cluster.read(cluster.dir().join("server/server_logs/server.log"));
    thread::scope(|scope| {
        scope.spawn(|| {
            call(&cluster, "server", Some(&cluster.dir().join("n2")), async |channel| {
                let joined = NodesClient::new(channel).join(tokio_stream::iter(reports)).await;
                let mut orders = joined?.into_inner();
                while orders.message().await?.is_some() {}
                Ok(())
            })
        });
        wait_until("the flood to begin", || log().matches("node n2 is up").count() == 2);
        let status = cluster.finish(&cluster.qsub("-l nodes=n1", "true"));
        is_served.store(true, Ordering::Relaxed);
        assert_eq!(status, Some(0));
    });
    assert!(log().contains("has said more than any can have to say"), "{}", log());
}

#[test]
fn a_users_unread_replies_are_capped() {
    let cluster = Cluster::up(1, 1);
    let variables: Vec<_> = (0..9).map(|it| format!("V{it}=$(printf %0100000d 0)")).collect();
    let submit = format!("echo true | env {} qsub -h -V", variables.join(" "));
    cluster.sh(&submit).ok();
    let listing = Kind::ListJobs(ListJobs::default());
    let listing = Request { protocol: PROTOCOL, kind: Some(listing) };
    let lengths: Vec<_> = (0..limits::REPLY_MEMORY_PER_USER / 900_000 + 20)
        .map(|_| {
            let (mut stream, mut header) = (connect(&cluster, "server"), [0; 4]);
            frame::write(&stream, &listing).unwrap();
            let is_begun = stream.read_exact(&mut header).is_ok();
            (stream, if is_begun { u32::from_be_bytes(header) as usize } else { 0 })
        })
        .collect();
    let (first, last) = (lengths[0].1, lengths[lengths.len() - 1].1);
    assert!(first > 900_000 && last == 0, "{first} {last}");
    let unread: usize = lengths.iter().map(|(_, length)| length).sum();
    assert!(unread <= limits::REPLY_MEMORY_PER_USER, "{unread}");
    drop(lengths);
    assert!(cluster.admin("qstat -f").ok().contains("V8="));
}
