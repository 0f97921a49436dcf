//! ssh only to nodes where one has a job, through the real PAM.

use std::{fs, os::unix::process::ExitStatusExt, process::Command};

use nix::unistd::Pid;
use torsion_tests::{Cluster, Outcome, User, is_installed, is_root, lacks, wait_until};

/// A cluster whose n1 has the documented lines in a PAM service of its own.
struct Node(Cluster);

impl Node {
    /// `session` is run in the login, after those lines.
    fn up(options: &str, session: &str) -> Option<Self> {
        if lacks("root and pamtester", is_root() && is_installed("pamtester")) {
            return None;
        }
        let cluster = Cluster::up(2, 2);
        let (dir, work) = (cluster.dir(), cluster.work());
        let helper = format!("{0}/bin/pbs_login --home {0}/n1 {options}", dir.display());
        cluster.write("session", format!("#!/bin/sh\ncd {}\n{session}\n", work.display()));
        fs::create_dir(work.join("pam.d")).unwrap();
        cluster.write(
            "pam.d/sshd",
            format!(
                "account required pam_exec.so quiet stdout {helper}
                 session requisite pam_exec.so quiet stdout {helper}
                 session required pam_exec.so type=open_session {}/session\n",
                work.display()
            ),
        );
        Some(Self(cluster))
    }

    fn login(&self, user: &User, from: &str, steps: &str) -> Command {
        let pam = format!("exec pamtester -I rhost={from} sshd {} {steps}", user.name);
        let mut command = Command::new("unshare");
        command.args(["-m", "sh", "-c", &format!("mount --bind pam.d /etc/pam.d && {pam}")]);
        command.current_dir(self.0.work());
        command
    }

    /// What a refused user is told.
    fn refusal(&self, user: &User) -> Option<String> {
        let outcome =
            Outcome::of(&mut self.login(user, "desk", "acct_mgmt open_session close_session"));
        (outcome.status != 0).then_some(outcome.stdout + &outcome.stderr)
    }

    #[track_caller]
    fn refuses(&self, user: &User, why: &str) {
        let told = self.refusal(user).unwrap();
        assert!(told.contains("Access to ") && told.contains(why), "{told}");
    }
}

#[test]
fn only_root_the_named_group_and_those_with_a_running_job_get_in() {
    let Some(node) = Node::up("--allow wheel,torsion-bob", "true") else { return };
    let (cluster, ann) = (&node.0, User::ann());
    assert_eq!([node.refusal(&User::admin()), node.refusal(&User::bob())], [None, None]);
    cluster.qsub_gated("-l nodes=n2", "elsewhere");
    cluster.wait_at("elsewhere");
    cluster.sh_as(&User::bob(), "echo sleep 1000 | qsub -l nodes=n1").ok();
    node.refuses(&ann, "you have no job running on this node");

    let job = cluster.qsub_gated("-l nodes=n1", "gate");
    cluster.wait_at("gate");
    assert_eq!(node.refusal(&ann), None);
    cluster.admin(&format!("qsig -s suspend {job}")).ok();
    wait_until("the job to be suspended", || node.refusal(&ann).is_some());
    node.refuses(&ann, &format!("your job {job} is suspended"));
    cluster.admin(&format!("qsig -s resume {job}")).ok();
    wait_until("the job to go on", || node.refusal(&ann).is_none());

    cluster.kill("n1");
    node.refuses(&ann, "pbs_mom does not answer");
    assert_eq!(node.refusal(&User::admin()), None);
    cluster.restart("n1");
    wait_until("the MOM to be back", || node.refusal(&ann).is_none());
    cluster.release("gate");
    cluster.finish(&job);
    node.refuses(&ann, "you have no job running on this node");
}

#[test]
fn a_login_joins_the_job_that_it_comes_from_or_else_the_newest_and_ends_with_it() {
    let Some(node) = Node::up("", "echo $$ >$PAM_RHOST.began; exec sleep 1000") else { return };
    let cluster = &node.0;
    let wide = cluster.qsub_gated("-l nodes=n1+n2", "wide");
    let wide_shell = cluster.wait_at("wide");
    let newest = cluster.qsub_gated("-l nodes=n1", "newest");
    let newest_shell = cluster.wait_at("newest");
    let [mut from_sister, mut from_desk] = ["n2", "desk"]
        .map(|from| node.login(&cluster.user, from, "acct_mgmt open_session").spawn().unwrap());
    let [sisters, desks] = ["n2", "desk"].map(|from| cluster.wait_at(from));
    let groups = |pid: Pid| fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    assert_eq!([groups(sisters), groups(desks)], [groups(wide_shell), groups(newest_shell)]);

    cluster.release("newest");
    assert_eq!(cluster.finish(&newest), Some(3));
    assert!(from_desk.wait().unwrap().signal().is_some());
    assert!(!Cluster::is_alive(desks) && Cluster::is_alive(sisters));
    cluster.sh(&format!("qdel {wide}")).ok();
    cluster.finish(&wide);
    assert!(from_sister.wait().unwrap().signal().is_some() && !Cluster::is_alive(sisters));
}
