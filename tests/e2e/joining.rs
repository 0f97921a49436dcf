//! Hosts join by a token, keep their certificates fresh, and are shut out at once.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
};
use torsion_proto::{
    host,
    wire::{
        node::{Relayed, RunId, sisters_client::SistersClient},
        task::{Call, Empty, call::Kind},
    },
};
use torsion_tests::{Cluster, Page, Site, User, wait_until};

use crate::trust::{call, join};

const IDENTITY: &str = "mom_priv/tls/identity.pem";
const SPENT: &str = "the token has been used or withdrawn, or has expired";

fn is_up(cluster: &Cluster, node: &str) -> bool {
    !cluster.sh(&format!("pbsnodes -l all {node}")).ok().contains("down")
}

/// A home with the node's credentials as they are now.
fn copy_of(cluster: &Cluster, node: &str) -> tempfile::TempDir {
    let copy = tempfile::tempdir().unwrap();
    fs::create_dir_all(copy.path().join("mom_priv/tls")).unwrap();
    fs::copy(cluster.dir().join(node).join(IDENTITY), copy.path().join(IDENTITY)).unwrap();
    copy
}

#[test]
fn real_hosts_are_set_up_by_the_documented_commands() {
    if Site::is_out_of_reach() {
        return;
    }
    let (site, ann, bob) = (Site::of(&["head", "n1", "login"]), User::ann(), User::bob());
    let mut printed = String::new();
    for step in Page::read("docs/cluster.md").steps_under("Real hosts") {
        let host = step.host.as_deref().unwrap();
        let hosts = if host == "all" { vec!["head", "n1", "login"] } else { vec![host] };
        let line = if step.command.contains("TOKEN") { printed.clone() } else { step.command };
        hosts.into_iter().for_each(|host| printed = site.root(host, &line).ok());
    }
    site.root("n1", "echo '$usecp *:/tmp /tmp' >>/var/spool/torque/mom_priv/config").ok();

    site.files.write("outer", "cd $PBS_O_WORKDIR; echo $PBS_O_HOST; qstat $PBS_JOBID >/dev/null && echo 'echo $PBS_O_HOST' | qsub -o inner.out");
    assert_eq!(site.sh("login", &ann, "qsub -o outer.out outer").ok(), "0.head");
    wait_until("both jobs to end", || {
        site.sh("login", &ann, "qstat").ok().matches(" C ").count() == 2
    });
    assert_eq!(
        [site.files.read("outer.out"), site.files.read("inner.out")],
        ["login\n1.head\n", "n1\n"]
    );
    assert!(site.sh("login", &ann, "qstat -f 0").ok().contains("Job_Owner = torsion-ann@login"));
    assert!(
        site.sh("n1", &bob, "echo true | qsub")
            .stderr
            .contains("torsion-bob has no job running on n1")
    );

    // As a health checker does it.
    site.root("n1", "qmgr -c 'print server' && pbsnodes -o -N 'NHC: no disk' n1").ok();
    let listed = site.root("n1", "pbsnodes -n -l all n1").ok();
    assert!(listed.contains("offline") && listed.contains("NHC: no disk"), "{listed}");
    site.root("n1", "pbsnodes -c -N '' n1").ok();
    assert_eq!(site.root("head", "pbsnodes -l").ok(), "");

    for (host, secret) in [("head", "server_priv/store"), ("n1", "mom_priv/tls"), ("n1", IDENTITY)]
    {
        let mode = site.root(host, &format!("stat -c %a /var/spool/torque/{secret}")).ok();
        assert!(mode.ends_with("00"), "{secret}: {mode}");
    }
    site.root("head", "torsion revoke login").ok();
    assert_ne!(site.sh("login", &ann, "PBSAPITIMEOUT=1 qstat").status, 0);
}

#[test]
fn diskless_hosts_come_back_at_each_boot_but_only_under_their_own_names() {
    if Site::is_out_of_reach() {
        return;
    }
    let site = Site::of(&["head", "n1", "n2"]);
    site.root("head", "torsion link /usr/local/bin && pbs_server").ok();
    let command = site.root("head", "torsion token --diskless 'n[1-2]'").ok();
    for _boot in 0..2 {
        assert_eq!(site.root("n1", &command).ok(), "joined as n1; pbs_mom is running");
        wait_until("n1 to be up", || site.root("head", "pbsnodes -l").ok().is_empty());
        site.stop_mom("n1");
        site.root("n1", "rm -r /var/spool/torque").ok();
        wait_until("n1 to be down", || site.root("head", "pbsnodes -l").ok().contains("down"));
    }
    site.root("n2", &format!("{command} --name n1")).fails(1, "not an address that n1 has");
    site.root("head", "qmgr -c 'delete node n1'").ok();
    site.root("n1", &command).fails(1, "the token is not for \"n1\"");
    site.root("n2", &format!("{command} --no-start")).ok();
}

#[test]
fn a_token_works_once_for_its_own_host_and_cluster_until_it_expires() {
    let (cluster, other) = (Cluster::up(1, 1), Cluster::up(1, 1));
    let (guest, command) = (cluster.guest("extra"), cluster.token("extra") + " --no-start");
    let words: Vec<_> = command.split(' ').collect();
    let elsewhere = other.token("extra");
    guest
        .join(&command.replace(words[2], elsewhere.split(' ').nth(2).unwrap()))
        .fails(1, "another cluster");
    guest
        .join(&command.replace("--name extra", "--name n1"))
        .fails(1, "the token is not for \"n1\"");
    guest.join(&command.replace(words[3], &words[3][1..])).fails(1, "not a whole token");
    assert!(cluster.admin("torsion hosts").ok().contains("token    until"));

    cluster.kill("server");
    cluster.restart("server");
    guest.join(&command).ok();
    guest.join(&command).fails(1, SPENT);
    assert_eq!(
        fs::metadata(guest.home.join(IDENTITY)).unwrap().permissions().mode() & 0o777,
        0o600
    );
    assert_eq!(join(&cluster, Some(&guest.home), "extra"), Ok(()));

    let brief = cluster.token("--expires 1s late") + " --no-start";
    let made = host::now();
    wait_until("the token to expire", || host::now() > made);
    cluster.guest("late").join(&brief).fails(1, SPENT);
    cluster.admin("torsion token server.torsion.invalid").fails(1, "not a host name");
}

#[test]
fn a_revoked_node_is_shut_out_by_the_server_and_its_sisters_for_good() {
    let cluster = Cluster::up(2, 1);
    cluster.qsub_gated("-l nodes=n1+n2", "gate");
    cluster.wait_at("gate");
    let stolen = copy_of(&cluster, "n1");
    let call_sister = || {
        let (id, kind) =
            (RunId { number: 0, index: None, attempt: 1 }, Some(Kind::ListTasks(Empty {})));
        let relayed = Relayed { id: Some(id), sender: 0, node: 1, call: Some(Call { kind }) };
        call(&cluster, "n2", Some(stolen.path()), async |channel| {
            SistersClient::new(channel).relay(relayed).await
        })
    };
    assert_eq!(call_sister(), Ok(()));
    cluster.admin("torsion revoke n1").ok();
    assert!(join(&cluster, Some(stolen.path()), "n1").is_err());
    wait_until("n1 to be cut off", || !is_up(&cluster, "n1") && call_sister().is_err());
    let log = cluster.dir().join("n2/mom_logs/mom.log");
    wait_until("n2 to say why", || {
        call_sister().is_err()
            && fs::read_to_string(&log).unwrap().contains("certificate of n1 is revoked")
    });

    // With a new key, the running MOM is let in again, and the old key is not.
    cluster.admin(&format!("{} -d {}/n1", cluster.token("n1"), cluster.dir().display())).ok();
    wait_until("n1 to be up", || is_up(&cluster, "n1"));
    assert!(call_sister().is_err());
    cluster.release("gate");
    assert_eq!(cluster.finish("0"), Some(3));

    let stolen = copy_of(&cluster, "n1");
    cluster.qmgr("delete node n1");
    cluster.qmgr("create node n1");
    cluster.kill("server");
    cluster.restart("server");
    wait_until("n2 to be up", || is_up(&cluster, "n2"));
    assert!(join(&cluster, Some(stolen.path()), "n1").is_err());
    assert!(!is_up(&cluster, "n1"));
}

#[test]
fn certificates_renew_under_running_jobs_and_a_node_that_was_off_comes_back() {
    let cluster = Cluster::up(2, 1);
    cluster.qmgr("set server certificate_lifetime = 2");
    cluster.down().ok();
    cluster.start("");
    let job = cluster.qsub_gated("-l nodes=2", "gate");
    cluster.wait_at("gate");
    let identity = || fs::read_to_string(cluster.dir().join("n2").join(IDENTITY)).unwrap();
    for _ in 0..3 {
        let before = identity();
        wait_until("a renewal", || identity() != before);
    }
    cluster.release("gate");
    assert_eq!(cluster.finish(&job), Some(3));

    cluster.kill("n2");
    wait_until("its certificate to expire", || {
        join(&cluster, Some(&cluster.dir().join("n2")), "n2").is_err()
    });
    cluster.restart("n2");
    assert_eq!(cluster.finish(&cluster.qsub("-l nodes=2", "pbsdsh true")), Some(0));
}

#[test]
fn nodes_of_an_authority_in_files_keep_working_until_they_are_removed() {
    let cluster = Cluster::up(2, 1);
    cluster.down().ok();
    let (private, write) = (cluster.dir().join("server/server_priv"), |path: &Path, text: &str| {
        fs::write(path, text).unwrap()
    });
    fs::remove_dir_all(private.join("store")).unwrap();
    fs::remove_file(private.join("store.commit")).unwrap();
    let start = format!("pbs_server -D -d {}/server", cluster.dir().display());
    cluster.admin(&start).fails(1, "is missing, though a server has run here");
    fs::remove_file(private.join("reserve")).unwrap();
    let (key, mut parameters) = (KeyPair::generate().unwrap(), CertificateParams::default());
    parameters.distinguished_name.push(DnType::CommonName, "Torsion cluster authority");
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    let authority = parameters.self_signed(&key).unwrap().pem();
    fs::create_dir(private.join("tls")).unwrap();
    write(&private.join("tls/ca.crt"), &authority);
    write(&private.join("tls/ca.key"), &key.serialize_pem());
    let issuer = Issuer::new(parameters, key);
    for node in ["n1", "n2"] {
        let (key, mut parameters) =
            (KeyPair::generate().unwrap(), CertificateParams::new([node.into()]).unwrap());
        parameters.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let identity = parameters.signed_by(&key, &issuer).unwrap().pem() + &key.serialize_pem();
        write(&cluster.dir().join(node).join(IDENTITY), &identity);
        write(&cluster.dir().join(node).join("mom_priv/tls/ca.crt"), &authority);
    }
    let lasting = copy_of(&cluster, "n2");
    ["server", "n1", "n2"].into_iter().for_each(|daemon| cluster.restart(daemon));
    wait_until("the server", || cluster.sh("qstat").status == 0);
    cluster.qmgr("create queue q queue_type=execution, enabled=true, started=true");
    cluster.qmgr("set server scheduling=true, default_queue=q, ignore_node_load=true");
    assert_eq!(cluster.finish(&cluster.qsub("-l nodes=2", "pbsdsh true")), Some(0));
    let identity = |home: &Path| fs::read_to_string(home.join(IDENTITY)).unwrap();
    wait_until("a short-lived certificate", || {
        identity(&cluster.dir().join("n2")) != identity(lasting.path())
    });

    cluster.qmgr("delete node n2");
    cluster.qmgr("create node n2");
    assert!(join(&cluster, Some(lasting.path()), "n2").is_err());
}

#[test]
fn commands_on_a_login_node_wait_out_restarts_and_it_can_become_a_node() {
    let cluster = Cluster::up(1, 1);
    let login = cluster.login("login");
    cluster.write("large", format!("{}\nexit 7\n", "# padding\n".repeat(400_000)));
    for (number, daemon) in ["server", "login"].into_iter().enumerate() {
        cluster.kill(daemon);
        let job = std::thread::scope(|scope| {
            let waiting = scope.spawn(|| login.sh("qsub -h large").ok());
            cluster.restart(daemon);
            waiting.join().unwrap()
        });
        assert!(job.starts_with(&format!("{number}.")), "{job}");
    }
    cluster.qmgr("create node login");
    wait_until("it to be up as a node", || is_up(&cluster, "login"));
}
