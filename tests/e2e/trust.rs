//! Users are who the kernel says, and nodes who their certificates say.

use std::{fs, io::Write, path::Path};

use tonic::Status;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use torsion_proto::{
    Code, PROTOCOL, frame,
    host::socket,
    wire::{
        batch::{Reply, reply},
        node::{
            Hello, Relayed, Report, RunId, nodes_client::NodesClient, report,
            sisters_client::SistersClient,
        },
        task::{Call, Empty, call},
    },
};
use torsion_tests::{Cluster, User, is_root, lacks};

#[test]
fn a_user_can_neither_pass_for_another_nor_touch_their_jobs() {
    if lacks("root", is_root()) {
        return;
    }
    let (cluster, bob) = (Cluster::up(1, 2), User::bob());
    let anns = cluster.qsub_gated("-v SECRET=hidden -F hidden", "gate");
    cluster.wait_at("gate");
    let as_bob =
        |line: &str| cluster.sh_as(&bob, &format!("export USER=root LOGNAME=root; {line}"));
    let bobs = as_bob("echo true | qsub -h").ok();
    assert!(cluster.attribute(&bobs, "Job_Owner").unwrap().starts_with("torsion-bob@"));
    for (line, status) in [
        ("qdel 0", 159),
        ("qhold 0", 159),
        ("qrls 0", 159),
        ("qdel -p 1", 159),
        ("qhold -h s 1", 159),
        ("qrun 1", 2),
        ("pbsnodes -o n1", 1),
        ("qmgr -c 'set server managers += torsion-bob@*'", 2),
    ] {
        as_bob(line).fails(status, "Unauthorized Request");
    }
    as_bob("qdel all").ok();
    assert_eq!([&anns, &bobs].map(|job| cluster.state(job)), ["R", "C"]);

    let seen = as_bob("qstat -f -1 0").ok();
    assert!(seen.contains("PBS_O_WORKDIR") && !seen.contains("hidden"), "{seen}");
    assert!(cluster.sh("qstat -f -1 0").ok().contains("SECRET=hidden"));
    let home = cluster.dir().display().to_string();
    assert_eq!(
        as_bob(&format!("grep -rsl -e hidden -e PRIVATE {home}/server {home}/n1 || true")).ok(),
        ""
    );
    as_bob(&format!("cat {home}/n1/mom_priv/jobs/{anns}.SC")).fails(1, "Permission denied");

    cluster.qmgr("set server query_other_jobs = false");
    as_bob("qstat 0").fails(159, "Unauthorized Request");
    assert!(!as_bob("qstat").ok().contains("torsion-ann"));

    cluster.qmgr("set server operators = torsion-bob@*");
    as_bob("qmgr -c 'set server managers += torsion-bob@*'").fails(2, "insufficient permission");
    as_bob("pbsnodes -o n1 && qdel 0").ok();
}

#[test]
fn root_submits_only_where_the_server_allows_it() {
    if lacks("root", is_root()) {
        return;
    }
    let cluster = Cluster::up(1, 1);
    cluster.qmgr("unset server acl_roots");
    cluster.admin("echo true | qsub").fails(177, "acl_roots");
}

/// Makes one call to `daemon`, with the certificate in the home `credentials`, if any.
pub fn call<T>(
    cluster: &Cluster,
    daemon: &str,
    credentials: Option<&Path>,
    make: impl AsyncFnOnce(Channel) -> Result<T, Status>,
) -> Result<(), String> {
    let read = |path: &Path| fs::read_to_string(path).unwrap();
    let (name, file) = match daemon {
        "server" => ("server.torsion.invalid", "server_priv/address"),
        node => (node, "mom_priv/address"),
    };
    let authority = Certificate::from_pem(read(&cluster.dir().join("n1/mom_priv/tls/ca.crt")));
    let mut tls = ClientTlsConfig::new().ca_certificate(authority).domain_name(name);
    if let Some(identity) = credentials.map(|home| read(&home.join("mom_priv/tls/identity.pem"))) {
        tls = tls.identity(Identity::from_pem(&identity, &identity));
    }
    let address = format!("https://{}", read(&cluster.dir().join(daemon).join(file)).trim());
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let endpoint = Endpoint::from_shared(address).unwrap().tls_config(tls).unwrap();
        let channel = endpoint.connect().await.map_err(|error| error.to_string())?;
        make(channel).await.map(drop).map_err(|status| status.message().to_owned())
    })
}

pub fn join(cluster: &Cluster, credentials: Option<&Path>, name: &str) -> Result<(), String> {
    let hello = Hello { protocol: PROTOCOL, name: name.into(), ..Hello::default() };
    let reports = tokio_stream::once(Report { kind: Some(report::Kind::Hello(hello)) });
    call(cluster, "server", credentials, async |channel| {
        NodesClient::new(channel).join(reports).await
    })
}

#[test]
fn a_mom_takes_calls_about_a_job_only_from_that_jobs_nodes() {
    let cluster = Cluster::up(3, 1);
    cluster.qsub_gated("-l nodes=n1+n2", "gate");
    cluster.wait_at("gate");
    let list_tasks = |caller: Option<&str>| {
        let (id, kind) =
            (RunId { number: 0, index: None, attempt: 1 }, Some(call::Kind::ListTasks(Empty {})));
        let relayed = Relayed { id: Some(id), sender: 0, node: 1, call: Some(Call { kind }) };
        let home = caller.map(|node| cluster.dir().join(node));
        call(&cluster, "n2", home.as_deref(), async |channel| {
            SistersClient::new(channel).relay(relayed).await
        })
    };
    assert!(list_tasks(None).is_err());
    assert_eq!(list_tasks(Some("n3")), Err("the caller is not that node of the job".into()));
    assert_eq!(list_tasks(Some("n1")), Ok(()));
}

#[test]
fn a_mom_joins_only_with_this_clusters_certificate_for_its_own_name() {
    let (cluster, other) = (Cluster::up(2, 1), Cluster::up(1, 1));
    let own = cluster.dir().join("n1");
    assert!(join(&cluster, None, "n1").is_err());
    assert!(join(&cluster, Some(&other.dir().join("n1")), "n1").is_err());
    assert_eq!(join(&cluster, Some(&own), "n2"), Err("its certificate is for another node".into()));
    assert_eq!(join(&cluster, Some(&own), "n1"), Ok(()));
}

#[test]
fn a_malformed_request_is_refused_and_others_are_still_served() {
    let cluster = Cluster::up(1, 1);
    let connect = || socket::connect(&cluster.dir().join("server/server.sock")).unwrap();
    let mut cut_short = connect();
    cut_short.write_all(&[0, 0, 1, 0, 8]).unwrap();
    for bytes in [&[0xff; 4][..], &[0, 0, 0, 2, 0xff, 0xff], &[0, 0, 0, 2, 8, 99]] {
        let mut stream = connect();
        stream.write_all(bytes).unwrap();
        let Reply { kind: Some(reply::Kind::Refusal(refusal)), .. } =
            frame::read(&mut stream).unwrap()
        else {
            panic!("{bytes:?} was not refused");
        };
        assert!(refusal.is(Code::Protocol), "{refusal}");
    }
    assert_eq!(cluster.finish(&cluster.qsub("", "true")), Some(0));
}
