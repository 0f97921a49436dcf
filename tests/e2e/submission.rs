//! qsub: directives, variables, start times, a site's settings, mistakes and waiting.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use torsion_tests::{Cluster, User, is_root, lacks, number_of};

#[test]
fn directives_count_until_the_first_command_and_the_command_line_wins() {
    let cluster = Cluster::up(1, 4);
    let script = "#!/bin/sh\n# note\n#PBS -N fromscript\n#PBS -l walltime=10:00,mem=2MB # why\n\n \
                  #PBS -l nodes=1:ppn=2 -j oe\n##PBS -p 9\necho $PBS_NP\n#PBS -q nosuch\n";
    cluster.write("clean.sh", script);
    cluster.write("windows.sh", format!("\u{feff}{}", script.replace('\n', "\r\n")));
    cluster.write("old-mac.sh", script.replace('\n', "\r"));
    cluster.sh("qsub old-mac.sh").fails(1, "carriage returns alone");
    for (number, file) in ["clean.sh", "windows.sh"].into_iter().enumerate() {
        let job = cluster.sh(&format!("qsub -l walltime=50 {file}")).ok();
        assert_eq!(cluster.finish(&job), Some(0));
        assert_eq!(cluster.read(format!("fromscript.o{number}")), "2\n");
        assert_eq!(
            cluster
                .sh(&format!("qstat -f {job} | grep -E 'Resource_List|Priority' | xargs -n3"))
                .ok(),
            "Priority = 0\nResource_List.mem = 2mb\nResource_List.nodes = 1:ppn=2\n\
             Resource_List.walltime = 00:00:50\nResource_List.nodect = 1"
        );
    }
}

#[test]
fn variables_and_shell_functions_arrive_unchanged() {
    let cluster = Cluster::up(1, 1);
    cluster.write(
        "job.sh",
        "#!/bin/bash\ngreet; printf '%s|%s|%s' \"$ODD\" \"$GIVEN\" \"${PBS_ARRAYID-none}\"",
    );
    cluster.write("submit", "#!/bin/bash\ngreet() {\n if true; then\n echo hello\n fi\n}\nexport -f greet\n\
                             ODD=$'a,b\\\\\\t\\n007' PBS_ARRAYID=9 qsub -V -v GIVEN=1 -S /bin/bash job.sh");
    assert_eq!(cluster.finish(&cluster.sh("./submit").ok()), Some(0));
    assert_eq!(
        (cluster.read("job.sh.o0"), cluster.read("job.sh.e0")),
        ("hello\na,b\\\t\n007|1|none".into(), String::new())
    );
}

#[test]
fn a_large_script_is_copied_at_submission_and_one_past_the_limit_is_refused() {
    let cluster = Cluster::up(1, 1);
    let script = |lines| {
        format!("#!/bin/sh\ncksum <$0; exit\n{}", "# padding padding padding pad\n".repeat(lines))
    };
    cluster.write("large.sh", script(200_000));
    let (job, sum) = (cluster.sh("qsub -h large.sh").ok(), cluster.sh("cksum <large.sh").ok());
    cluster.write("large.sh", script(300_000));
    assert!(cluster.sh("qsub large.sh").stderr.contains("8388608"));
    cluster.sh(&format!("qrls {job}")).ok();
    cluster.finish(&job);
    assert_eq!(cluster.read("large.sh.o0").trim(), sum);
}

#[test]
fn a_job_waits_for_its_time_across_a_restart() {
    let cluster = Cluster::up(1, 2);
    let distant = cluster.qsub("-a 209912312359", "true");
    let soon: u64 = cluster.sh("date +%s -d '+3 seconds'").ok().parse().unwrap();
    let job = cluster.qsub(&format!("-o began -a $(date +%Y%m%d%H%M.%S -d @{soon})"), "date +%s");
    cluster.kill("server");
    cluster.restart("server");
    assert_eq!(cluster.finish(&job), Some(0));
    assert!(cluster.read("began").trim().parse::<u64>().unwrap() >= soon);
    assert_eq!(cluster.state(&distant), "W");
    assert_eq!(cluster.attribute(&distant, "Execution_Time").unwrap(), "Thu Dec 31 23:59:00 2099");
}

#[test]
fn the_submit_filter_can_change_or_refuse_a_job() {
    let cluster = Cluster::up(1, 1);
    cluster.write(
        cluster.dir().join("server/torque.cfg"),
        format!("SUBMITFILTER {}/filter\r\n", cluster.work().display()),
    );
    cluster.write(
        "filter",
        "#!/bin/sh\necho \"$*\" >arguments; echo '#PBS -A added -l walltime=7:00'; cat",
    );
    let job = cluster.qsub("-h -N named", "true");
    assert_eq!(cluster.read("arguments"), "-h -N named\n");
    assert_eq!(cluster.attribute(&job, "Account_Name").unwrap(), "added");
    assert_eq!(cluster.attribute(&job, "Resource_List.walltime").unwrap(), "00:07:00");

    cluster.write("filter", "#!/bin/sh\ncat; exit 255");
    cluster.sh("echo true | qsub").fails(1, "administratively rejected");
    assert_eq!(cluster.sh("qstat | grep -c batch").ok(), "1");
}

fn configure(cluster: &Cluster, settings: &str) {
    cluster.write(cluster.dir().join("server/torque.cfg"), settings);
}

#[test]
fn a_filter_beside_the_commands_is_found_and_errors_keep_the_scripts_own_lines() {
    let cluster = Cluster::up(1, 1);
    cluster.admin(&format!("mkdir -m 755 {}/libexec", cluster.dir().display())).ok();
    let filter = "echo '#PBS -A added'; echo \"#PBS -l mem=$MEMORY\"; cat";
    cluster.write(cluster.dir().join("libexec/qsub_filter"), filter);
    cluster.write("bad.sh", "#PBS -l walltime=soon\ntrue");
    let job = cluster.sh("echo true | MEMORY=1mb qsub -h").ok();
    assert_eq!(cluster.attribute(&job, "Account_Name").unwrap(), "added");
    cluster.sh("MEMORY=1mb qsub bad.sh").fails(168, "qsub: bad.sh:1: ");
    cluster.sh("echo true | MEMORY=x qsub").fails(168, "qsub: line 2 from the submit filter: ");

    if !lacks("root", is_root()) {
        let stranger = User::bob().name;
        cluster.admin(&format!("chown {stranger} {}/libexec", cluster.dir().display())).ok();
        assert_eq!(cluster.attribute(&cluster.qsub("-h", "true"), "Account_Name"), None);
    }
}

#[test]
fn a_sites_settings_are_defaults_that_a_job_can_override() {
    let cluster = Cluster::up(1, 1);
    configure(
        &cluster,
        "\u{feff}RERUNNABLEBYDEFAULT False\r\nfault_tolerant_by_default\ttrue\r\n\r\nQSUBSENDUID\r\n\
         DEFAULTCKPT enabled\r\nQSUBHOST login\r\nHOST_NAME_SUFFIX -ib\r\nVALIDATEPATH false\r\n\
         QSUBSENDGROUPLIST true\r\nINTERACTIVE_PORT_RANGE 20000-20100\r\n",
    );
    let job = cluster.qsub("-h -d /only/on/nodes -e h:err", "true");
    let shown = |job: &str, name| cluster.attribute(job, name).unwrap();
    for (name, value) in [
        ("Rerunable", "False"),
        ("fault_tolerant", "True"),
        ("Checkpoint", "enabled"),
        ("Output_Path", "login-ib:/only/on/nodes/STDIN.o0"),
        ("Error_Path", "h:/only/on/nodes/err"),
        ("group_list", &cluster.sh("id -gn").ok()),
    ] {
        assert_eq!(shown(&job, name), value);
    }
    assert!(shown(&job, "Variable_List").contains(&format!("PBS_O_UID={},", cluster.user.uid)));
    let job = cluster.qsub("-h -W fault_tolerant=false", "#PBS -r y\ntrue");
    assert_eq!([shown(&job, "Rerunable"), shown(&job, "fault_tolerant")], ["True", "False"]);
    configure(&cluster, "\nQSUBSLEEP long");
    cluster.sh("echo true | qsub").fails(1, "torque.cfg:2: QSUBSLEEP: ");
}

#[test]
fn a_job_never_lands_on_a_server_that_was_not_asked_for() {
    let cluster = Cluster::up(1, 1);
    let job = cluster.qsub("-h", "true");
    let server = job.split_once('.').unwrap().1;
    cluster.sh("echo true | qsub -q batch@other").fails(162, "not other");
    cluster.sh("echo true | PBS_DEFAULT=other qsub").fails(162, "PBS_DEFAULT");
    cluster.sh("PBS_SERVER=other qstat").fails(162, "not other");
    cluster.sh(&format!("echo true | PBS_DEFAULT=other qsub -h -q @{server}:15001")).ok();
    cluster.sh(&format!("echo true | PBS_DEFAULT=other,{server} qsub -h")).ok();
    cluster.write(cluster.dir().join("server/server_name"), "other.example.org\n");
    assert!(cluster.sh("echo true | PBS_DEFAULT=other qsub -h").ok().starts_with("3."));
}

#[test]
fn the_wait_for_a_server_that_is_down_can_be_cut_short() {
    let cluster = Cluster::up(1, 1);
    cluster.kill("server");
    for way in ["qsub -b 0", "PBS_CLIENTRETRY=0 qsub", "PBSAPITIMEOUT=1 qsub"] {
        // Without the setting it would wait for 60 seconds.
        let line = way.replace("qsub", "timeout 50 qsub");
        cluster.sh(&format!("echo true | {line}")).fails(111, "server");
    }
    cluster.restart("server");
}

#[test]
fn a_mistake_gets_one_line_with_its_place_and_cause() {
    let cluster = Cluster::up(1, 4);
    cluster.qmgr("set queue batch resources_max.walltime = 1:00:00");
    for (directive, status, cause) in [
        ("-l waltime=10", 189, "did you mean walltime?"),
        ("-l mem=1.5gb", 168, "Resource_List.mem"),
        ("-l nodes=0", 27, "syntax"),
        ("-l nodes=9", 190, "nodes"),
        ("-l walltime=2:00:00", 190, "walltime"),
        ("-l nodes=2,procs=2", 2, "not both"),
        ("-q nosuch", 172, "Unknown queue"),
        ("-W depends=afterok:1", 154, "did you mean depend?"),
        ("-W depend=afterok:99", 208, "Invalid Job Dependency"),
        ("-W depend=bogus:1", 2, "bogus"),
        ("-W block=maybe", 2, "neither True nor False"),
        ("-W group_list=nosuch", 199, "nosuch"),
        ("-t 1–5", 235, "typographic dash"),
        ("–N name", 2, "typographic dash"),
        ("-N “name”", 2, "typographic quote"),
        ("-N two words", 2, "'words' belongs to no option"),
        ("-d $PBS_O_WORKDIR", 2, "not expanded"),
        ("-X", 2, "add -I"),
    ] {
        cluster.write("a.sh", format!("#!/bin/sh\n#PBS -l pmem=1mb\n#PBS {directive}\ntrue\n"));
        let outcome = cluster.sh("qsub a.sh");
        assert!(outcome.stderr.starts_with("qsub: a.sh:3: "), "{directive}: {outcome:?}");
        assert_eq!(outcome.stderr.lines().count(), 1, "{outcome:?}");
        outcome.fails(status, cause);
    }
    cluster.sh("qsub a.sh a.sh").fails(2, "-F");
    cluster.sh("iconv -t UTF-16 a.sh | qsub").fails(1, "UTF-16");
    cluster.sh("qsub -I").fails(1, "must be a terminal");
    assert_eq!(cluster.sh("qstat").ok(), "");
}

#[test]
fn a_part_of_nodes_outside_it_is_named_wherever_it_stands() {
    let cluster = Cluster::up(1, 4);
    let items = ["walltime=600", "nodes=1", "ppn=2"];
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        for joint in [",", " -l "] {
            let list = order.map(|item| items[item]).join(joint);
            cluster.sh(&format!("echo true | qsub -l {list}")).fails(189, "nodes=1:ppn=2");
        }
    }
    assert_eq!(cluster.sh("qstat").ok(), "");
}

#[test]
fn a_request_in_a_neighbouring_spelling_is_honoured_or_refused_with_the_right_one() {
    let cluster = Cluster::up(1, 4);
    for request in ["-l select=1:ncpus=4:mem=20mb", "-L tasks=1:lprocs=4:memory=20mb"] {
        let job = cluster.qsub(request, "true");
        assert_eq!(cluster.finish(&job), Some(0));
        assert_eq!(cluster.attribute(&job, "exec_host").unwrap(), "n1/0-3");
        assert_eq!(cluster.attribute(&job, "Resource_List.mem").unwrap(), "20mb");
    }
    for (request, advice) in [
        ("nodes=1:ppn=4:mem=2gb", "a comma before mem=2gb"),
        ("nodes=1:ppn=4:walltime=60", "a comma before walltime=60"),
        ("nodes=1:ncpus=4", "write ppn=4"),
    ] {
        let outcome = cluster.sh(&format!("echo true | qsub -l {request}"));
        assert!(outcome.status != 0 && outcome.stderr.contains(advice), "{outcome:?}");
    }
}

#[test]
fn long_names_and_directories_are_kept_whole() {
    let cluster = Cluster::up(1, 1);
    let (name, parts) = ("n".repeat(200), vec!["d".repeat(199); 5].join("/"));
    let directory = cluster.work().join(parts).display().to_string();
    cluster.sh(&format!("mkdir -p {directory}")).ok();
    let in_script = format!("#PBS -d {directory}\n#PBS -N {name}\npwd");
    for (options, script) in [(&*format!("-d {directory} -N {name}"), "pwd"), ("", &in_script)] {
        let job = cluster.qsub(options, script);
        assert_eq!(cluster.finish(&job), Some(0));
        let number = number_of(&job);
        assert_eq!(cluster.read(format!("{directory}/{name}.o{number}")).trim(), directory);
        assert_eq!(cluster.attribute(&job, "Job_Name").unwrap(), name);
        assert_eq!(cluster.attribute(&job, "init_work_dir").unwrap(), directory);
    }
    cluster.sh(&format!("echo true | qsub -N {name}{name}")).fails(2, "at most 230 bytes");
}

#[test]
fn punctuation_is_plain_data_and_a_line_break_is_refused() {
    let cluster = Cluster::up(1, 1);
    cluster.write("filter", "cat");
    configure(&cluster, &format!("SUBMITFILTER {}/filter", cluster.work().display()));
    let odd = "-x;`true`&(a)|b>c*\"";
    let job = cluster.qsub(&format!("'-N{odd}' '-A{odd}' '-o{odd} d'"), "echo \"$PBS_JOBNAME\"");
    assert_eq!(cluster.finish(&job), Some(0));
    assert_eq!(cluster.read(format!("{odd} d")).trim(), odd);
    assert_eq!(cluster.sh("ls | wc -l").ok(), "3");
    for flag in ["-M", "-N", "-o", "-e", "-A", "-S", "-F", "-T", "-q", "-W x="] {
        let outcome = cluster.sh(&format!("echo true | qsub {flag}'a\nBcc: b'"));
        assert!(outcome.status != 0 && outcome.stdout.is_empty(), "{flag}: {outcome:?}");
    }
}

#[test]
fn a_blocking_qsub_exits_as_its_job_did() {
    let cluster = Cluster::up(1, 4);
    let block = |options: &str, script: &str| {
        cluster.sh(&format!("echo '{script}' | qsub -W block=true {options}"))
    };
    assert!(block("-o out", "echo done").ok().starts_with("0."));
    assert_eq!(cluster.read("out"), "done\n");
    let failed = block("", "exit 7");
    assert_eq!((failed.status, failed.stderr.as_str()), (7, ""));
    assert_eq!(block("-t 1-3", "exit $((PBS_ARRAYID / 3 * 5))").status, 5);
    block("-W depend=afterok:1", "true").fails(143, "job 3.");
    block("-l walltime=1", "sleep 100").fails(3, "walltime");
}

#[test]
fn a_blocking_qsub_outlasts_a_restart_and_its_job_outlasts_an_interrupt() {
    let cluster = Cluster::up(1, 2);
    let script = "cd $PBS_O_WORKDIR; echo $$ >>gate.began; until [ -e gate ]; do sleep 0.05; done";
    cluster.write("job.sh", format!("#PBS -W block=true\n{script}; exit 9"));
    let start = || {
        let mut shell = cluster.shell(&cluster.user, "exec env --default-signal=INT qsub job.sh");
        let mut qsub = shell.stdout(Stdio::piped()).spawn().unwrap();
        let job = BufReader::new(qsub.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        (qsub, job)
    };
    let ((mut patient, _), (mut interrupted, job)) = (start(), start());
    cluster.wait_at("gate");
    kill(Pid::from_raw(interrupted.id() as i32), Signal::SIGINT).unwrap();
    assert_eq!(interrupted.wait().unwrap().code(), None);
    cluster.kill("server");
    cluster.release("gate");
    cluster.restart("server");
    assert_eq!(patient.wait().unwrap().code(), Some(9));
    assert_eq!(cluster.finish(&job), Some(9));
}

#[test]
fn an_array_in_pbs_pros_words_has_its_steps_its_variable_and_its_files() {
    let cluster = Cluster::up(1, 4);
    let script = "#PBS -J 2-8:3\n#PBS -k doe -j oe -o log.^array_index^\necho $PBS_ARRAY_INDEX";
    cluster.finish(&cluster.qsub("", script));
    assert_eq!(cluster.sh("grep . log.*").ok(), "log.2:2\nlog.5:5\nlog.8:8");
}
