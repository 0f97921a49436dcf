//! docs/install.md, followed on hosts that have never seen Torsion.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use torsion_tests::{
    Cluster, Outcome, Page, Site, User, checkout, forget_own_package, is_installed, lacks, torsion,
    wait_until,
};

const HOSTS: [&str; 4] = ["head", "n1", "n2", "login"];
const BUILD: &str = "deploy/package ";

fn manual() -> Page {
    Page::read("docs/install.md")
}

fn lacks_any(programs: &[&str]) -> bool {
    Site::is_out_of_reach()
        || lacks("systemd", Path::new("/lib/systemd/systemd").exists())
        || programs.iter().any(|program| lacks(program, is_installed(program)))
}

/// On this machine, without the network.
fn in_checkout(line: &str) -> Outcome {
    let mut shell = Command::new("sh");
    forget_own_package(&mut shell);
    Outcome::of(shell.args(["-ec", line]).current_dir(checkout()).env("CARGO_NET_OFFLINE", "true"))
}

/// The page's command, on the binary that is built already.
fn build(format: &str, site: &Site) -> PathBuf {
    let steps = manual().steps_under("Packages");
    let step = steps.iter().find(|step| step.command == format!("{BUILD}{format}")).unwrap();
    let (built, work) = (torsion().parent().unwrap().display(), site.files.work());
    let quick = format!("{BUILD}--quick --from {built} --to {} ", work.display());
    let outcome = in_checkout(&step.command.replace(BUILD, &quick));
    assert_eq!(outcome.status, 0, "{outcome:?}");
    outcome.stdout.trim().into()
}

/// Returns what the last command printed.
fn follow(site: &Site, heading: &str) -> String {
    let (page, mut last, mut printed) = (manual(), String::new(), String::new());
    for step in page.steps_under(heading) {
        let host = step.host.as_deref().unwrap();
        let mut command = step.command.clone();
        if command.contains("TOKEN") {
            let (before, after) = command.split_once("TOKEN").unwrap();
            let is_it = |line: &&str| line.starts_with(before) && line.ends_with(after);
            command = printed.lines().find(is_it).expect(&printed).into();
        }
        let outcome = match step.as_root {
            true => site.root(host, &command),
            false => site.sh(host, &User::ann(), &format!("cd; {command}")),
        };
        assert!(outcome.status == 0 && step.shows(&outcome.stdout), "{command}: {outcome:?}");
        printed += &outcome.stdout;
        last = outcome.stdout;
    }
    last
}

fn set_up_and_run_mpi(site: &Site) {
    for host in HOSTS {
        assert_ne!(site.root(host, &format!("ls {}/Cargo.toml", checkout().display())).status, 0);
    }
    follow(site, "Setting up");
    site.wait_for_nodes();
    site.files.write("hello.c", manual().file("hello.c"));
    site.sh("login", &User::ann(), "cp hello.c ~").ok();
    let printed = follow(site, "A first job");
    assert_eq!(printed, "rank 0 of 2 on n1\nrank 1 of 2 on n2\n");
}

/// A job on both nodes, which runs until the file `gate` is there.
fn start_job(site: &Site) -> String {
    let work = site.files.work();
    let work = work.display();
    let script = format!(
        "cat /proc/self/cgroup >{work}/began; until [ -e {work}/gate ]; do sleep 0.05; done; pbsdsh true"
    );
    site.root("head", "rm -f began gate").ok();
    let job = site
        .sh(
            "login",
            &User::ann(),
            &format!("cd; echo '{script}' | qsub -l nodes=n1+n2,mem=200mb -W umask=022"),
        )
        .ok();
    wait_until("the job to begin", || site.root("head", "test -s began").status == 0);
    job
}

fn finish(site: &Site, job: &str) -> String {
    let listing = || site.root("head", &format!("qstat -f -1 {job}")).ok();
    wait_until("the job to end", || listing().contains("job_state = C"));
    listing()
}

fn pid_of(site: &Site, host: &str, unit: &str) -> String {
    site.root(host, &format!("systemctl is-active -q {unit} && systemctl show -P MainPID {unit}"))
        .ok()
}

#[test]
fn the_deb_sets_up_a_cluster_whose_jobs_outlast_restarts_and_upgrades() {
    if lacks_any(&["dpkg-shlibdeps", "mpicc"]) {
        return;
    }
    let site = Site::of_machines(&HOSTS);
    build("deb", &site);
    let steps = manual().steps_under("Packages");
    let install = &steps.iter().find(|step| step.command.starts_with("dpkg")).unwrap().command;
    for host in HOSTS {
        site.root(host, install).ok();
        site.root(host, "! test -e /var/spool/torque && ! systemctl is-active -q torsion-mom").ok();
    }
    site.root("head", "systemd-analyze verify --man=no /lib/systemd/system/torsion-*").ok();
    set_up_and_run_mpi(&site);
    let findings = site.root("head", "torsion doctor --user torsion-ann").stdout;
    let is_this_machines = |line: &str| {
        line.contains("for want of cgroups") && !Path::new("/sys/fs/cgroup/unified").exists()
    };
    assert!(
        findings.contains(": 0 faults")
            && findings.lines().all(|line| !line.starts_with("warning") || is_this_machines(line)),
        "{findings}"
    );

    let job = start_job(&site);
    assert!(site.files.read("began").contains("0::/system.slice/torsion-jobs.service/"));
    let units = [("head", "torsion-server"), ("n1", "torsion-mom"), ("n2", "torsion-mom")];
    for change in ["systemctl restart UNIT", install] {
        for (host, unit) in units {
            let before = pid_of(&site, host, unit);
            site.root(
                host,
                &format!("systemctl is-enabled -q {unit} && {}", change.replace("UNIT", unit)),
            )
            .ok();
            assert_ne!(pid_of(&site, host, unit), before);
        }
    }
    // Nothing is left in the MOM's own cgroup, which could keep it from starting again.
    let cgroups = site.root("n1", "systemctl stop torsion-mom && cat /proc/[0-9]*/cgroup").stdout;
    assert!(
        cgroups.contains("0::/system.slice/torsion-jobs")
            && !cgroups.contains("0::/system.slice/torsion-mom")
    );
    site.root("n1", "! systemctl restart torsion-jobs 2>/dev/null && systemctl start torsion-mom")
        .ok();
    site.files.write("gate", "");
    assert!(finish(&site, &job).contains("exit_status = 0"));

    check_journal(&site);
    check_library(&site, "login");
    follow(&site, "An example site");
    // These hosts have the load of the whole test suite.
    site.root("head", "qmgr -c 'set server ignore_node_load = true'").ok();
    let job = start_job(&site);
    assert!(site.root("head", &format!("qstat {job}")).ok().contains("R short"));
    site.root("n1", "systemctl exit");
    assert!(finish(&site, &job).contains("its node was shut down"));

    site.root("head", "dpkg --purge torsion 2>&1 && ! systemctl is-active -q torsion-server").ok();
    site.root("head", &format!("{install} && torsion setup && qstat {job}")).ok();
    check_second_server(&site, "login");
}

fn check_second_server(site: &Site, host: &str) {
    let join = site.root("head", &format!("torsion servers add {host}")).ok();
    assert!(site.root(host, &join).ok().ends_with("is running, as torsion-server.service"));
    site.root(
        host,
        "systemctl is-enabled -q torsion-server && systemctl disable -q torsion-server",
    )
    .ok();
    let findings = site.root(host, "torsion doctor --user torsion-ann").stdout;
    assert!(findings.contains("pbs_server will not start at the next boot"), "{findings}");
}

fn check_journal(site: &Site) {
    let said = |priority: &str| {
        site.root("n2", &format!("journalctl -u torsion-mom -o cat -p {priority}..{priority}")).ok()
    };
    assert!(said("info").lines().any(|line| line == "joined the server at head:15001"));
    site.root("n2", "cd /var/spool/torque/mom_priv; cp config good; echo '$tmpdir x' >>config; systemctl restart torsion-mom").ok();
    wait_until("its last words", || {
        said("err").contains("pbs_mom: /var/spool/torque/mom_priv/config, line 2")
    });
    site.root("n2", "cd /var/spool/torque/mom_priv; mv good config; systemctl restart torsion-mom")
        .ok();
    site.wait_for_nodes();
}

fn check_library(site: &Site, host: &str) {
    site.files.write("tm.c", "#include <tm.h>\n#include <pbs_ifl.h>\nint main(void) { struct tm_roots r; return tm_init(0, &r) == TM_SUCCESS; }");
    site.root(host, "cc $(pbs-config --cflags) tm.c $(pbs-config --libs) -o tm && ./tm").ok();
}

#[test]
fn cargo_installs_from_git_what_runs_the_same_job() {
    if lacks_any(&["git", "mpicc"]) {
        return;
    }
    let (scratch, built) = (
        Path::new(env!("CARGO_TARGET_TMPDIR")).join("cargo-install"),
        torsion().ancestors().nth(2).unwrap(),
    );
    let (scratch, built) = (scratch.display(), built.display());
    // The same files make the same commit, which cargo has then built already.
    in_checkout(&format!(
        "rm -rf {scratch}/origin; git init -q --bare {scratch}/origin; export GIT_DIR={scratch}/origin GIT_WORK_TREE=.
         export GIT_AUTHOR_DATE='@0 +0000' GIT_COMMITTER_DATE='@0 +0000'
         git add -A; git -c user.name=test -c user.email=test commit -q -m Test"
    ))
    .ok();
    let command = &manual().steps_under("With cargo")[0].command;
    let command = command
        .replace("URL", &format!("file://{scratch}/origin"))
        .replace("/usr/local", &scratch.to_string());
    // Offline, cargo does not even fetch from a directory; asked for no crate of ours, it stops there.
    // Dependencies come from this test's own build, whose binary stays in place.
    let outcome = in_checkout(&format!(
        "CARGO_NET_OFFLINE=false {command}-absent 2>/dev/null || :
         CARGO_BUILD_BUILD_DIR={built} nice {command} --force --debug --target-dir {scratch}/target \
         --config profile.dev.incremental=false --config profile.dev.package.torsion-scheduler.opt-level=0"
    ));
    assert_eq!(outcome.status, 0, "{}", outcome.stderr);

    let site = Site::of_machines(&HOSTS);
    Outcome::of(
        Command::new("install")
            .arg("-s")
            .arg(format!("{scratch}/bin/torsion"))
            .arg(site.files.work()),
    )
    .ok();
    for host in HOSTS {
        site.root(host, "cp torsion /usr/local/bin/").ok();
    }
    set_up_and_run_mpi(&site);
    let job = start_job(&site);
    site.root("n1", "systemctl is-enabled -q torsion-mom && systemctl restart torsion-mom").ok();
    site.files.write("gate", "");
    assert!(finish(&site, &job).contains("exit_status = 0"));
}

#[test]
fn the_rpm_installs_what_runs_a_job_and_leaves_the_store_when_erased() {
    if lacks_any(&["rpmbuild", "cc"]) {
        return;
    }
    let site = Site::of_machines(&["head"]);
    let rpm = build("rpm", &site);
    let query = |what: &str| site.root("head", &format!("rpm -qp --{what} {}", rpm.display())).ok();
    assert!(query("provides").contains("libtorque.so.2()(64bit)"));
    assert!(query("conflicts").lines().any(|name| name == "slurm-torque"));
    assert_eq!(query("configfiles"), "/etc/logrotate.d/torsion");
    // Here rpm knows nothing of the C library that dpkg has installed.
    let install = format!("rpm -U --force-debian --replacepkgs --nodeps {}", rpm.display());
    site.root("head", &install).ok();
    site.set_up("head");
    let job = "cd; echo hostname | qsub -z -W block=true -o out && cat out";
    assert_eq!(site.sh("head", &User::ann(), job).ok(), "head");
    check_library(&site, "head");
    site.root(
        "head",
        "rpm -e --force-debian torsion 2>&1 && ! systemctl is-active -q torsion-server torsion-mom",
    )
    .ok();
    site.root("head", "! test -e /usr/bin/qsub -o -e /usr/include/torque && ls /var/spool/torque/server_priv/store").ok();
}

#[test]
fn every_command_has_a_man_page_and_completions() {
    if ["groff", "bash", "zsh", "fish"].iter().any(|program| lacks(program, is_installed(program)))
    {
        return;
    }
    let cluster = Cluster::unstarted(User::admin());
    let sh = |line: &str| {
        Outcome::of(cluster.admin.command("bash").args(["-ec", line]).current_dir(cluster.work()))
            .ok()
    };
    sh("mkdir bin; ../torsion link bin; ../torsion manual .");
    let names: Vec<_> = fs::read_dir(cluster.work().join("bin"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name())
        .collect();
    assert!(names.len() > 40);
    for name in names.iter().map(|name| name.to_str().unwrap()).chain(["torsion"]) {
        let page = cluster.read(format!("man/man1/{name}.1")).replace("\\-", "-");
        assert!(page.contains(&format!(".SH NAME\n{name} - ")), "{page}");
        let help = sh(&format!("(exec -a {name} ../torsion --help)"));
        let flags =
            help.lines().filter_map(|line| line.strip_prefix("  -")?.split([' ', ',']).next());
        for flag in flags {
            assert!(page.contains(&format!("\\fB-{flag}\\fR")), "{name} -{flag}");
        }
        sh(&format!(
            "ls bash-completion/completions/{name} zsh/site-functions/_{name} fish/vendor_completions.d/{name}.fish"
        ));
    }
    let shown = sh("groff -man -ww -Tascii -P-cbou man/man1/*");
    for text in
        ["torsion servers join [OPTIONS]", "qsub -I -l nodes=1:ppn=4                      a shell"]
    {
        assert!(shown.contains(text), "{text}");
    }
    sh("cat zsh/site-functions/* | zsh -n");
    let bash = "for file in bash-completion/completions/*; do . $file; done
                COMP_WORDS=(torsion doc) COMP_CWORD=1; _torsion torsion doc torsion; echo $COMPREPLY";
    assert_eq!(sh(bash), "doctor");
    let fish = "for file in fish/*/*; source $file; end; complete -C \"qstat --js\"";
    assert!(sh(&format!("HOME=$PWD fish --no-config -c '{fish}'")).starts_with("--json"));
}
