//! qsub: directives, variables, start times and the submit filter.

use torsion_tests::Cluster;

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
