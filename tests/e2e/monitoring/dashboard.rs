//! What the dashboard's pages say, and to whom.

use std::net::TcpStream;

use torsion_tests::{Cluster, Page, User, is_root, lacks, number_of};

use super::{Web, exchange, get};

const PATHS: [&str; 10] = [
    "/",
    "/timeline",
    "/jobs",
    "/job",
    "/node",
    "/fairshare",
    "/style.css",
    "/live.js",
    "/icon.svg",
    "/other",
];

#[test]
fn nothing_is_served_without_the_token_or_under_another_name() {
    let cluster = Cluster::up(1, 1);
    let command = &Page::read("docs/monitoring.md").steps_under("The dashboard")[0].command;
    let [web, other] = [(); 2].map(|()| Web::start(&cluster, &cluster.user, command));
    let port = web.address.strip_prefix("127.0.0.1:").unwrap();
    assert!(TcpStream::connect(format!("127.0.0.2:{port}")).is_err());
    for path in PATHS {
        for query in ["", "?token=", &format!("?token={}", &web.token[1..]), &other.with_token("")]
        {
            let answer = get(&web.address, &format!("{path}{query}")).unwrap();
            assert!(answer.status == 403 && !answer.body.contains(&web.token), "{answer:?}");
        }
        let head = web.page(path).head;
        assert!(head.contains("content-security-policy: default-src 'none'"), "{head}");
        assert!(head.contains("referrer-policy: no-referrer") && !head.contains("cookie"));
    }
    let status = |method, host: &str| {
        let head = format!("{method} {} HTTP/1.1\r\nHost: {host}", web.with_token("/"));
        exchange(&web.address, &head, "").unwrap().status
    };
    let hosts = ["localhost:8000", "127.0.0.1", "rebound.invalid", "localhost.invalid", ""];
    assert_eq!(hosts.map(|host| status("GET", host)), [200, 200, 421, 421, 421]);
    assert_eq!(status("POST", &web.address), 405);
    cluster.sh(&format!("torsion web --port {port}")).fails(1, "cannot listen at port");
}

#[test]
fn the_pages_tell_what_runs_what_waits_and_why() {
    let policy = format!("FSPOLICY DEDICATEDPS\nUSERCFG[{}] FSTARGET=25\n", User::ann().name);
    let cluster = Cluster::under(&policy, "--nodes 3 --np 4");
    let web = Web::of(&cluster, &cluster.admin);
    web.says("/jobs", &["No jobs"]);
    web.says("/timeline", &["Nothing runs"]);

    cluster.admin("pbsnodes -o -N 'fan has failed' n3; setres -n upkeep -s +9:00:00 -d 1:00:00 n1");
    let running = cluster.qsub_gated("-N first -l nodes=2:ppn=3,walltime=1:00:00", "gate");
    let waiting = cluster.qsub("-N second -l nodes=2:ppn=4,walltime=1:00:00", "true");
    let [running, waiting] = [&running, &waiting].map(|job| number_of(job));
    cluster.wait_at("gate");
    web.says("/", &["6 of 12, 2 free", "partial 2", "n1 3 of 4", "batch 1 1 0"]);
    web.says("/", &["n3 offline fan has failed"]);
    assert!(!web.says("/?q=FAN", &["n3 offline"]).contains("n1 3 of 4"));
    web.says("/node?name=n1", &[&format!("{running} first"), "np 4"]);
    let (planned, next) = (format!("Planned starts 1 {waiting} second"), "Next in line");
    web.says("/timeline", &["upkeep.0", &planned, &format!("Running 1 {running} first"), next]);
    let comment = cluster.attribute(waiting, "comment").unwrap();
    let why = comment.strip_prefix("Not Running: ").unwrap();
    assert!(!web.says("/jobs?state=queued", &["second", why]).contains("first"));
    web.says(&format!("/job?id={waiting}"), &[why, "Nodes are kept for it to start in"]);
    web.says("/fairshare", &["100.0% 25.0% 75.0 over"]);

    cluster.qmgr("set server keep_completed = 0");
    cluster.release("gate");
    web.says(&format!("/jobs?q={running}&state=running"), &[&format!("open job {running}")]);
    web.says("/jobs", &["No jobs"]);
    let story = ["failed", "of 1h asked for", "Queued in batch", "Started", "Ended with status 3"];
    web.says(&format!("/job?id={running}"), &story);
    for path in ["/job?id=999", "/job?id=batch", "/job", "/node?name=n9", "/node?name=:x", "/node"]
    {
        assert_eq!(web.page(path).status, 404, "{path}");
    }
}

#[test]
fn long_lists_come_a_page_at_a_time() {
    let cluster = Cluster::up(1, 1);
    cluster.sh("for n in $(seq 130); do echo true | qsub -h -N job-$n; done").ok();
    let array = cluster.qsub("-h -N sweep -t 1-250", "true");
    let web = Web::of(&cluster, &cluster.user);
    let next = regex_lite::Regex::new(r#"rel="next" href="([^"]*)&amp;token"#).unwrap();
    let pages = |first: &str| {
        let pages = std::iter::successors(Some(web.page(first).body), |page| {
            Some(web.page(&next.captures(page)?[1].replace("&amp;", "&")).body)
        });
        pages.map(|page| page.matches("<tr id=\"job-").count()).collect::<Vec<_>>()
    };
    assert_eq!(pages("/jobs"), [100, 31]);
    assert_eq!(pages("/jobs?q=JOB-12"), [11]);
    assert_eq!(
        pages(&format!("/job?id={}%5B%5D", array.split('[').next().unwrap())),
        [100, 100, 50]
    );
}

#[test]
fn a_user_sees_only_what_the_commands_would_show() {
    if lacks("root", is_root()) {
        return;
    }
    let cluster = Cluster::under("ADMIN1 root\nFSPOLICY DEDICATEDPS\n", "--nodes 1 --np 1");
    cluster.qmgr("set server query_other_jobs = false");
    let options = "-N project-x -v KEY=hush -l walltime=1:00:00";
    let jobs = [cluster.qsub_gated(options, "gate"), cluster.qsub(options, "true")];
    let [running, waiting] = jobs.map(|job| format!("/job?id={job}"));
    let (ann, bob) = (Web::of(&cluster, &cluster.user), Web::of(&cluster, &User::bob()));
    ann.says(&waiting, &["project-x", "KEY hush"]);
    ann.says("/timeline", &["Planned starts 1", "Running 1"]);

    for path in ["/", "/jobs", "/jobs?q=project", "/timeline", "/node?name=n1", &running] {
        let page = bob.page(path).body;
        assert!(!page.contains("project-x") && !page.contains(&cluster.user.name), "{page}");
    }
    bob.says("/timeline", &["Nothing runs", "only your own jobs"]);
    assert_eq!([&waiting, "/fairshare"].map(|path| bob.page(path).status), [403, 403]);

    cluster.qmgr("set server query_other_jobs = true");
    assert!(!bob.says(&waiting, &["project-x", "PBS_O_HOME"]).contains("hush"));
}
