//! Sites that are put together from real sites' files.

use regex_lite::Regex;
use torsion_tests::{Cluster, corpus};

use super::{
    ids, reports, start_scheduling,
    torque::{Array, Job, Torque, fingerprint},
};

fn texts(kind: &str) -> Vec<String> {
    corpus(kind).into_iter().map(|(_, text)| text).collect()
}

/// What Torque's qsub makes of a script's plainer directives.
fn attributes_in(script: &str) -> Vec<(String, String)> {
    let directive = Regex::new(r"(?m)^#PBS\s+-([lNAjmrt])\s*(\S+)").unwrap();
    let mut attributes = Vec::new();
    for found in directive.captures_iter(script) {
        let name = match &found[1] {
            "N" => "Job_Name",
            "A" => "Account_Name",
            "j" => "Join_Path",
            "m" => "Mail_Points",
            "r" => "Rerunable",
            "t" => "job_array_request",
            _ => {
                let resources = found[2].split(',').filter_map(|item| item.split_once('='));
                attributes.extend(resources.map(|(n, v)| (format!("Resource_List.{n}"), v.into())));
                continue;
            }
        };
        attributes.push((name.into(), found[2].into()));
    }
    attributes
}

/// Of an array, all but the last two members have finished. Returns how to wait for the job.
fn add(
    torque: &Torque,
    number: usize,
    script: &str,
    keeps: impl Fn(&str) -> bool,
    finish: impl Fn(Job) -> Job,
) -> String {
    let mut attributes = attributes_in(script);
    let array = attributes.extract_if(.., |(name, _)| name == "job_array_request").last();
    let id = format!("{number}{}", if array.is_some() { "[]" } else { "" });
    let kept = attributes
        .iter()
        .filter(|(name, _)| name.strip_prefix("Resource_List.").is_none_or(&keeps));
    let job = finish(kept.fold(torque.job(&id).with_script(script), |job, (n, v)| job.with(n, v)));
    let Some((_, request)) = array else {
        torque.add(job);
        return format!("afterany:{id}.SERVER");
    };
    let range = request.split('%').next().unwrap().to_owned();
    let total: i32 = range.strip_prefix("1-").unwrap().parse().unwrap();
    torque.add_array(
        &job,
        Array { range, total, last_made: total, succeeded: total - 2, ..Array::default() },
    );
    torque.add(job.member(total - 1));
    torque.add(job.member(total));
    format!("afteranyarray:{id}.SERVER")
}

#[test]
fn every_sites_files_make_a_plan_before_torsion_is_set_up() {
    let [dumps, nodes, configs, policies, scripts] =
        ["qmgr", "nodes", "mom", "maui", "jobs"].map(texts);
    let cluster = Cluster::unstarted(torsion_tests::User::admin());
    let torque = Torque::beside(&cluster);
    for (number, script) in scripts.iter().enumerate() {
        add(&torque, number, script, |_| true, |job| job);
    }
    let most = [&dumps, &nodes, &configs, &policies].map(Vec::len).into_iter().max().unwrap();
    for turn in 0..most {
        let [dump, nodes, config, policy] =
            [&dumps, &nodes, &configs, &policies].map(|all| &all[turn % all.len()]);
        let plan = |save: fn(&str) -> String| {
            torque.write("torque.qmgr", save(&format!("{dump}\ncreate queue main\n")));
            torque.write("torque/server_priv/nodes", save(nodes));
            torque.write("torque/mom_priv/config", save(config));
            torque.write("maui/maui.cfg", save(policy));
            cluster.torsion(&format!("{} -d new", torque.arguments()))
        };
        let queues = Regex::new(r"(?m)^\s*create queue").unwrap().find_iter(dump).count() + 1;
        let wanted = [
            &format!("Settings   {queues} queue"),
            &format!("Nodes      {} node", nodes.lines().count()),
            &format!("Jobs       {} jobs, besides 0 brought earlier and 1 left", scripts.len() - 1),
            // A script for PBS Pro, which qsub refuses too.
            "52: Resource_List.select: \"scratch_ssd=420gb\" is not known",
            "Files      mom_priv/config",
            "Policy     /",
        ];
        let report = reports(plan(str::to_owned), 3, &wanted);
        assert!(!report.contains("torque.qmgr:"), "{report}");
        assert_eq!(plan(|text| format!("\u{feff}{}", text.replace('\n', " \r\n"))).stdout, report);
    }
    assert!(!cluster.work().join("new").exists());
}

#[test]
fn a_whole_site_moves_twice_and_its_held_jobs_then_run_in_order() {
    let [dumps, nodes, configs, policies, scripts] =
        ["qmgr", "nodes", "mom", "maui", "jobs"].map(texts);
    if scripts.is_empty() {
        return;
    }
    let cluster = Cluster::up(1, 2);
    let torque = Torque::beside(&cluster);
    torque.write("torque.qmgr", &dumps[3]);
    torque.write("torque/server_priv/nodes", &nodes[2]);
    torque.write("torque/mom_priv/config", &configs[3]);
    torque.write("maui/maui.cfg", &policies[0]);
    // Each waits for the one with the next higher number, so the queue's order would be wrong.
    let mut awaited: Option<String> = None;
    for (number, script) in (1..scripts.len() + 1).zip(&scripts).rev() {
        let keeps = |resource: &str| ["walltime", "nodes", "mem", "pmem"].contains(&resource);
        let hold = |job: Job| match &awaited {
            Some(awaited) => job.in_queue("low").after(awaited),
            None => job.in_queue("high").held(1),
        };
        awaited = Some(add(&torque, number, script, keeps, hold));
    }

    let (source, all) = (fingerprint(&torque.root), scripts.len());
    let here = || {
        cluster
            .admin(
                "qmgr -c 'print server' -c 'print node @default'; qstat -t; ls ../cluster/server",
            )
            .ok()
    };
    let before = here();
    reports(torque.plan(&cluster), 0, &[&format!("{all} jobs, besides 0"), "Nothing was changed"]);
    assert_eq!(here(), before);
    reports(
        torque.apply(&cluster),
        0,
        &[&format!("{all} jobs, besides 0"), "cannot locate feasible"],
    );
    let after = here();
    reports(torque.apply(&cluster), 0, &[&format!("0 jobs, besides {all} brought earlier")]);
    assert_eq!(here(), after);
    assert!(fingerprint(&torque.root) == source, "the source has changed");
    assert_eq!(ids(&cluster, "-s QRW"), "");

    // This machine is smaller than theirs.
    cluster.sh("qalter -l nodes=1,mem=500mb,pmem=500mb $(qselect)").ok();
    start_scheduling(&cluster);
    cluster.sh(&format!("qrls {all}")).ok();
    cluster.finish("1");
    let records = cluster.accounting();
    let runs = records.iter().filter(|record| record.starts_with(['S', 'E']));
    let mut numbers: Vec<usize> =
        runs.map(|it| it[2..].split(['.', '[']).next().unwrap().parse().unwrap()).collect();
    numbers.dedup();
    assert_eq!(numbers, (1..=all).rev().collect::<Vec<_>>());
    // The others name a shell that this machine lacks.
    let succeeded = records.iter().filter(|record| record.contains(" Exit_status=0 ")).count();
    assert!(succeeded >= 50, "{succeeded}");
}
