//! What all of Torque's commands have in common, qmgr's language, and what other programs parse.

use quick_xml::{Reader, events::Event};
use regex_lite::Regex;
use torsion_tests::{Cluster, User, wait_until};

const COMMANDS: &str = "qstat qselect tracejob qdel qalter qhold qrls qmove qorder qsig qmsg qchkpt \
                        qrun qrerun qenable qdisable qstart qstop qterm pbsnodes qmgr";

#[test]
fn every_command_teaches_and_names_a_mistake_in_one_line() {
    let cluster = Cluster::unstarted(User::admin());
    for command in COMMANDS.split_whitespace() {
        let help = cluster.torsion(&format!("{command} --help")).ok();
        let (_, examples) = help.split_once("Examples:\n").expect(command);
        assert!(examples.contains(&format!("{command} ")), "{help}");
        assert!(cluster.torsion(&format!("{command} --version")).ok().starts_with("Version: "));
        for (mistake, cause) in
            [("-Z", "'-Z'"), ("--hlep", "did you mean --help?"), ("–f 1", "typographic dash")]
        {
            let outcome = cluster.torsion(&format!("{command} {mistake}"));
            assert_eq!(outcome.stderr.lines().count(), 1, "{command}: {outcome:?}");
            outcome.fails(2, cause);
        }
    }
    cluster.torsion("qstat -json").fails(2, "did you mean --json?");
    cluster.torsion("qstat -F jsno").fails(2, "did you mean json?");
    // As from variables that are not set.
    cluster.torsion("qdel -t '' '1[]'").fails(2, "a value is required");
    cluster.torsion("pbsnodes -o ''").fails(2, "a value is required");
    cluster.torsion("qstop ''").fails(2, "a value is required");
}

#[test]
fn a_request_for_another_server_is_never_carried_out_here() {
    let cluster = Cluster::up(1, 1);
    cluster.qmgr("set server server_name = head.example.org");
    let job = cluster.qsub("-h", "true");
    for line in [
        "qstat 0@head 0.head@head:15001 batch@head.example.org @head",
        "PBS_DEFAULT=head qstat -Q batch@head",
        "PBS_SERVER=head:15001 qhold 0@head",
        "qselect -q batch@head; qmove batch@head 0; pbsnodes -s head; qmgr -c 'l s' head",
    ] {
        cluster.sh(line).ok();
    }
    for (line, status) in [
        ("qdel 0@other", 162),
        ("qdel 0.head@other", 162),
        ("qdel 0.other", 153),
        ("PBS_DEFAULT=other qdel 0", 162),
        ("PBS_SERVER=other qstat", 162),
        ("qstat batch@other", 162),
        ("qselect -q @other", 162),
        ("qmove batch@other 0", 162),
        ("qdisable batch@other", 2),
        ("qterm other", 2),
        ("pbsnodes -s other -o n1", 1),
        ("qmgr -c 'delete queue @other'", 2),
    ] {
        let outcome = cluster.admin(line);
        assert_eq!(outcome.stdout, "", "{line}");
        outcome.fails(status, "other");
    }
    assert_eq!(cluster.state(&job), "H");
}

#[test]
fn every_form_of_a_long_id_names_the_job() {
    let cluster = Cluster::up(1, 1);
    let server = "head.cluster-one.research.example.org";
    cluster.qmgr(&format!("set server server_name = {server}, next_job_number = 123456789012"));
    let forms = [
        "echo $n",
        "qstat $n | awk 'END { print $1 }'",
        "qstat -a $n | awk 'END { print $1 }'",
        "qstat -l $n | awk 'END { print $1 }'",
    ];
    for form in forms {
        let job = cluster.qsub("-h", "true");
        let number = job.strip_suffix(&format!(".{server}")).unwrap();
        let shown = cluster.sh(&format!("n={number}; {form}")).ok();
        assert!(shown.starts_with(number) && job.starts_with(&shown), "{shown}");
        assert_eq!(shown == job, form.contains("-l"));
        assert!(
            cluster.sh(&format!("qstat -f {shown}")).ok().starts_with(&format!("Job Id: {job}\n"))
        );
        assert!(
            cluster
                .sh(&format!("qstat -x {shown}"))
                .ok()
                .contains(&format!("<Job_Id>{job}</Job_Id>"))
        );
        assert!(cluster.sh("qselect -s H").ok().ends_with(&job));
        cluster.sh(&format!("qdel {shown}")).ok();
        assert_eq!(cluster.state(&job), "C");
    }
}

#[test]
fn a_long_directory_and_a_long_name_are_shown_whole() {
    let cluster = Cluster::up(1, 1);
    let mut directory = cluster.work().display().to_string();
    while directory.len() < 1000 {
        directory += &format!("/{}", "d".repeat(100.min(999 - directory.len()).max(1)));
    }
    let name = "n".repeat(200);
    cluster.sh(&format!("mkdir -p {directory}")).ok();
    let job = cluster.qsub(&format!("-d {directory} -N {name}"), "pwd");
    assert_eq!(cluster.finish(&job), Some(0));
    assert_eq!(cluster.read(format!("{directory}/{name}.o0")).trim(), directory);
    assert_eq!(cluster.attribute(&job, "Job_Name").unwrap(), name);
    assert_eq!(cluster.attribute(&job, "init_work_dir").unwrap(), directory);
    assert_eq!(cluster.sh("qstat -f 0").ok().replace("\n\t", ""), cluster.sh("qstat -f -1 0").ok());
}

/// The text of each element without children, under its path. Fails unless it is well-formed.
fn leaves(xml: &str) -> Vec<(String, String)> {
    let (mut reader, mut path, mut found) = (Reader::from_str(xml), Vec::new(), Vec::new());
    let mut start = None;
    loop {
        let position = reader.buffer_position() as usize;
        match reader.read_event().unwrap() {
            Event::Start(_) => {
                let end = reader.buffer_position() as usize;
                path.push(&xml[position + 1..end - 1]);
                start = Some(end);
            }
            Event::End(_) => {
                found.extend(
                    start.take().map(|start| (path.join("/"), xml[start..position].into())),
                );
                path.pop();
            }
            Event::Eof if path.is_empty() => return found,
            Event::Eof => panic!("{path:?} is not closed"),
            _ => {}
        }
    }
}

#[test]
fn without_jobs_the_xml_is_an_empty_document_and_the_rest_is_silent() {
    let cluster = Cluster::up(1, 1);
    for line in ["qstat -x", "qstat -f -x"] {
        assert_eq!(leaves(&cluster.sh(line).ok()), [("Data".into(), String::new())]);
    }
    assert_eq!(cluster.sh("qstat -f -1 batch && qstat -f -1 && qstat -a && qselect").ok(), "");
}

/// A job that failed, one that runs, one that is queued and one that is held.
fn cluster_with_jobs() -> (Cluster, [String; 4]) {
    let cluster = Cluster::up(1, 2);
    let failed = cluster.qsub("", "exit 3");
    cluster.finish(&failed);
    let name = "-N parsl.HighThroughputExecutor.block-0.1798884147.5";
    let running = cluster.qsub_gated(&format!("{name} -l nodes=1:ppn=2"), "gate");
    cluster.wait_at("gate");
    let queued = cluster.qsub("-v 'A=<&>'", "true");
    let held = cluster.qsub("-h -V", "true");
    (cluster, [failed, running, queued, held])
}

fn captures(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].into()).collect()
}

#[test]
fn the_table_reads_as_parsl_and_toil_read_it() {
    let (cluster, jobs) = cluster_with_jobs();
    let table = cluster.sh(&format!("qstat {} 99", jobs.join(" "))).stdout;
    let rows = table.lines().filter(|line| !line.starts_with("Job") && !line.starts_with("---"));
    let rows: Vec<Vec<_>> = rows.map(|row| row.split_whitespace().collect()).collect();
    assert_eq!(rows.iter().map(|row| row[4]).collect::<String>(), "CRQH");
    for (row, job) in rows.iter().zip(&jobs) {
        assert_eq!(jobs.iter().filter(|id| id.starts_with(row[0])).collect::<Vec<_>>(), [job]);
        assert_eq!(captures(r"^(0|\d\d:\d\d:\d\d)$", row[3]).len(), 1, "{row:?}");
    }
    assert!(!cluster.sh("pbsnodes --version").ok().contains("PBSPro"));
}

#[test]
fn a_deleted_job_gets_the_exit_status_that_toil_waits_for() {
    let (cluster, jobs) = cluster_with_jobs();
    let exit_status =
        |number| captures(r"exit_status = (\d+)", &cluster.sh(&format!("qstat -f {number}")).ok());
    assert!((1..4).all(|number| exit_status(number).is_empty()));
    // Toil leaves qsub's line break on the id, dask sends the number, and Snakemake many at once.
    cluster.sh(&format!("qdel '{}\n' 2 {}", jobs[3], jobs[1])).ok();
    wait_until("every exit status", || (1..4).all(|number| exit_status(number) == ["271"]));
}

#[test]
fn the_full_listing_reads_as_pysqa_nextflow_and_aiida_read_it() {
    let (cluster, jobs) = cluster_with_jobs();
    let squeezed: String = cluster.sh("qstat -f 2>&1").ok().split_whitespace().collect();
    assert_eq!(captures("JobId:(.*?)Job_Name=.*?Job_Owner=", &squeezed), jobs);
    assert_eq!(captures("job_state=(.)queue=", &squeezed).concat(), "CRQH");
    assert_eq!(
        captures("PBS_O_WORKDIR=(.*?),PBS", &squeezed),
        [cluster.work().to_str().unwrap(); 4]
    );

    let unfolded = cluster.sh("qstat -f -1 batch").ok();
    assert_eq!(captures("Job Id: (.*)", &unfolded), jobs);
    assert_eq!(captures("job_state =(.*)", &unfolded).concat(), " C R Q H");

    let own = cluster.sh(&format!("qstat -f -u{}", cluster.user.name)).ok();
    let starts =
        |line: &str| line.is_empty() || ["Job Id: ", " ", "\t"].iter().any(|s| line.starts_with(s));
    assert!(own.starts_with("Job Id: ") && own.lines().all(starts), "{own}");
    assert_eq!(captures(r"(?m)ctime = (\w{3} \w{3} [ \d]\d \d\d:\d\d:\d\d \d{4})$", &own).len(), 4);
    assert_eq!(captures(r"(?m)resources_used.(cput|walltime) = \d\d:\d\d:\d\d$", &own).len(), 4);
    assert_eq!(captures(r"exec_host = (.*)", &own), ["n1/0", "n1/0-1"]);
    assert_eq!(captures(r"Resource_List.nodect = (.*)", &own), ["1"; 4]);
    let some_unknown = cluster.sh("qstat -f 98 1 99");
    assert_eq!(captures("Job Id: (.*)", &some_unknown.stdout), jobs[1..2]);
    assert_eq!(
        some_unknown.stderr.lines().map(|line| line.contains("Unknown Job Id")).collect::<Vec<_>>(),
        [true; 2]
    );
    assert!(cluster.sh(&format!("tracejob -v {}", jobs[0])).ok().contains("Exit_status=3"));
}

#[test]
fn the_xml_reads_as_galaxy_snakemake_and_batchspawner_read_it() {
    let (cluster, jobs) = cluster_with_jobs();
    let values = |xml: &str, tag: &str| -> Vec<String> {
        leaves(xml)
            .into_iter()
            .filter(|(path, _)| *path == format!("Data/Job/{tag}"))
            .map(|(_, text)| text)
            .collect()
    };
    let all = cluster.sh("qstat -x").ok();
    let document = all.lines().find(|line| line.starts_with("<Data>")).unwrap();
    assert_eq!(values(document, "Job_Id"), jobs);
    assert_eq!(values(document, "job_state").concat(), "CRQH");
    assert_eq!(values(&cluster.sh("qstat -f -x 0 2>&1").ok(), "exit_status"), ["3"]);
    let running = cluster.sh(&format!("qstat -x {}", jobs[1])).ok();
    assert_eq!(captures(r"<job_state>R</job_state>.*<exec_host>([\w.-]+)/\d", &running), ["n1"]);
    assert!(!cluster.sh("qstat -f 99").stdout.contains("job_state = "));
}

#[test]
fn qselect_lists_members_as_batchtools_expects() {
    let cluster = Cluster::up(1, 1);
    let array = cluster.qsub_gated("-t 1-3", "gate");
    let select = |states| cluster.sh(&format!("qselect -u {} -s {states}", cluster.user.name)).ok();
    let member = |index| array.replace("[]", &format!("[{index}]"));
    assert_eq!(select("EHRT"), member(1));
    assert_eq!(select("QW"), [member(2), member(3)].join("\n"));
    cluster.sh(&format!("qdel '{}'", member(3))).ok();
    assert_eq!(select("QW"), member(2));
}

#[test]
fn pbsnodes_marks_and_lists_as_the_health_checker_expects() {
    let cluster = Cluster::up(1, 1);
    let words = || {
        cluster.admin("pbsnodes -n -l all n1").ok().split_whitespace().collect::<Vec<_>>().join(" ")
    };
    cluster.admin("pbsnodes -o -N 'NHC: check_fs:  /home is gone' n1").ok();
    assert_eq!(words(), "n1 offline NHC: check_fs: /home is gone");
    cluster.admin("pbsnodes -c -N '' n1").ok();
    assert_eq!(words(), "n1 free");
    assert!(
        cluster.admin("qmgr -c 'print server'").ok().contains("set server scheduling = True\n")
    );
}

#[test]
fn qmgr_acts_on_ranges_properties_and_active_objects() {
    let cluster = Cluster::up(1, 1);
    cluster.qmgr(
        "create node c[08-11] np = 4; s n c[08,10-11] properties = big
         active node :big; set node np += 4, \\\n note = \"a; b\" # why
         a n c09; delete node",
    );
    assert_eq!(
        cluster.sh("qmgr -c 'list node @default np, note' | xargs").ok(),
        "Node n1 np = 1 Node c08 np = 8 note = a; b Node c10 np = 8 note = a; b Node c11 np = 8 note = a; b"
    );
    cluster.admin("pbsnodes -o 'c[10-11]'").ok();
    assert_eq!(cluster.sh("pbsnodes -l offline | cut -c-3 | xargs").ok(), "c10 c11");
    cluster.admin("pbsnodes -o :bgi").fails(1, "no node has the property bgi");
    cluster.admin("qmgr -c 'a q batch; a q btach; delete queue'").fails(2, "No Active Queues");
    cluster.sh("qstat -Q batch").ok();
}

#[test]
fn thousands_of_nodes_change_together_and_each_refusal_names_its_own() {
    let cluster = Cluster::up(1, 1);
    cluster.qmgr("set server np_default = 3; create node c7,c1500 np = 2");
    let outcome = cluster.admin("qmgr -c 'create node c[1-2500]'");
    let refused: Vec<_> = outcome.stderr.lines().map(|line| line.split(' ').nth(1)).collect();
    assert_eq!((outcome.status, refused), (2, vec![Some("obj=c7"), Some("obj=c1500")]));
    let nodes = cluster.dir().join("server/server_priv/nodes");
    assert_eq!(cluster.read(&nodes).matches(" np=3\n").count(), 2498);
    cluster.admin("pbsnodes -o C1 nosuch c2.example.org").fails(1, "for nosuch - Unknown node");
    assert_eq!(cluster.sh("pbsnodes -l offline | cut -c-2 | xargs").ok(), "c1 c2");
    cluster.sh("pbsnodes -c c1 c2").fails(1, "for c2 - Unauthorized");
    cluster.qmgr("delete node c[1-2500]");
    assert_eq!(cluster.read(&nodes), "n1 np=1\n");
}

#[test]
fn qmgr_passes_over_what_nodes_report_and_names_a_file_in_utf_16() {
    let cluster = Cluster::up(1, 1);
    cluster.qmgr("set node n1 gpu_status = gpu[0]=gpu_id=0000:04:00.0;gpu_mode=Default;gpu_state=Shared,driver_ver=390.46");
    let outcome = cluster.admin("echo list server | iconv -t utf-16 | qmgr");
    assert_eq!(outcome.stderr.lines().count(), 1);
    outcome.fails(1, "UTF-16");
}

#[test]
fn an_id_may_have_a_port_but_not_another_id_in_it() {
    let cluster = Cluster::up(1, 1);
    let job = cluster.qsub("-h", "true");
    cluster.sh(&format!("qdel '{job} {job}'")).fails(1, "illegally formed");
    cluster.sh(&format!("qstat {job}:15001 && qdel {job}:15001")).ok();
    assert_eq!(cluster.state(&job), "C");
}

#[test]
fn qmgrs_flags_decide_what_a_mistake_in_a_file_does() {
    let cluster = Cluster::up(1, 1);
    cluster.write(
        "commands",
        "create queue a\n\nset queue a enabeld = t\nset queue b enabled = t\ncreate queue c\n",
    );
    let queues = || cluster.sh("qstat -Q | awk 'NR > 3 { print $1 }' | xargs").ok();
    cluster.admin("qmgr -n <commands").fails(2, "did you mean enabled? (line 3)");
    assert_eq!(queues(), "");
    let aborted = cluster.admin("qmgr -a -e -z <commands");
    assert_eq!((aborted.stdout.lines().count(), &*aborted.stderr, aborted.status), (2, "", 2));
    assert_eq!(queues(), "a");
    cluster.admin("qmgr <commands").fails(2, "(line 4)");
    assert_eq!(queues(), "a c");
}

#[test]
fn printed_settings_load_again_whatever_their_values() {
    let cluster = Cluster::up(1, 1);
    let print = || cluster.admin("qmgr -c 'print server; print node @default'").ok() + "\n";
    let note = || cluster.admin("qmgr -c 'list node x note'").ok();
    let mut random = fastrand::Rng::with_seed(7);
    let pieces = [
        "\"", "'", "\\", "#", ";", ",", " ", "\t", "=", "+=", "np", "é", "–", "\u{a0}", "\u{feff}",
        "\u{fffe}", "@", "[",
    ];
    cluster
        .qmgr("create node x np = 2, state = offline; create queue priority acl_users = -ann,bob");
    for _ in 0..25 {
        let value: String =
            (0..random.usize(1..7)).map(|_| random.choice(pieces).unwrap()).collect();
        let mut pbsnodes = cluster.admin.command(cluster.dir().join("bin/pbsnodes"));
        torsion_tests::Outcome::of(pbsnodes.args(["-N", &value, "x"])).ok();
        let (saved, shown) = (print(), note());
        cluster.qmgr("delete node x; delete queue @default");
        cluster.write("saved", saved.replace("create node n1\n", ""));
        cluster.admin("qmgr <saved").ok();
        assert_eq!((print(), note()), (saved, shown), "{value:?}");
    }
}

#[test]
fn qstat_follows_its_variables_and_reaches_into_history() {
    let cluster = Cluster::up(1, 1);
    let ids = |line: &str| {
        cluster.sh(&format!("{line} | awk -F. '/^[0-9]/ {{ print $1 }}' | xargs")).ok()
    };
    cluster.finish(&cluster.qsub("", "true"));
    cluster.qsub("-h -t 1-2", "true");
    assert_eq!(ids("PBS_QSTAT_NO_COMPLETE=1 qstat"), "1[]");
    assert_eq!(ids("PBS_QSTAT_EXECONLY=1 qstat"), "0 1[1] 1[2]");
    assert_eq!(
        cluster.sh("qstat -fC 1[] | awk '/=/ { print $1 }' | xargs").ok(),
        "Job_Name Job_Owner job_state queue"
    );
    cluster.admin("qdel -c").ok();
    assert_eq!((ids("qstat"), ids("qselect -s C")), ("1[]".into(), "".into()));
    assert_eq!((ids("qstat -H"), ids("qselect -H -s C")), ("0 1[]".into(), "0".into()));
}

#[test]
fn qselect_compares_each_attribute_by_its_type() {
    let cluster = Cluster::up(1, 4);
    cluster.qmgr("set server scheduling = false");
    cluster.qsub("-l walltime=9:00:00,mem=1gb -p -5 -A lab", "true");
    cluster.qsub("-l walltime=10:00:00,mem=900mb -r n -h", "true");
    cluster.qsub("-a 206801011200 -p 20 -N late", "true");
    for (flags, ids) in [
        ("-l walltime.gt.9:00:00", "1"),
        ("-l walltime.ge.32400,mem.ge.1024mb", "0"),
        ("-p -5", "0"),
        ("-p .ge.0 -p .lt.9", "1"),
        ("-a .gt.206701011200", "2"),
        ("-A lab", "0"),
        ("-N late -e -q batch", "2"),
        ("-r n", "1"),
        ("-h n", "0 2"),
    ] {
        assert_eq!(
            cluster.sh(&format!("qselect {flags} | cut -d. -f1 | xargs")).ok(),
            ids,
            "{flags}"
        );
    }
    cluster.sh("qselect -l waltime.gt.1").fails(189, "walltime");
    cluster.sh("qselect -l walltime.over.1").fails(2, ".over. is not one of");
}
