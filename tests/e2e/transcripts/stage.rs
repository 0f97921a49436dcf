//! The recorded cluster, rebuilt in namespaces of the calling thread's own: the host is `head`,
//! the test users are `alice` and `bob`, and homes and the server lie where they lay. So names
//! and paths need no masks, and long lines must fold at the very same places.

use std::process::Command;

use nix::sched::{CloneFlags, unshare};
use torsion_tests::{Cluster, Outcome, User};

/// For the lines that stand in for what the recording does not show.
const HELPERS: &str = r#"
    set -e
    await() { until eval "$1"; do [ $SECONDS -lt 115 ]; sleep 0.02; done; }
    is() { for job in $2; do await "qstat -f '$job' | grep -q 'job_state = $1'"; done; }
    run() { qrun "$1"; is C "$1"; }
    working() { qrun "$1"; await "qstat -f '$1' | grep -q session_id"; }
    clear() { qdel $(qselect -s QHWRS); await '[ -z "$(qselect -s QHWRSE)" ]'; qdel -c; }
    set -f
"#;

pub struct Stage {
    pub cluster: Cluster,
    alice: User,
    bob: User,
}

pub fn is_possible() -> bool {
    Outcome::of(Command::new("unshare").args(["--mount", "--uts", "true"])).status == 0
}

impl Stage {
    pub fn new(policy: &str) -> Self {
        let (cluster, alice, bob) = (Cluster::unstarted(User::admin()), User::ann(), User::bob());
        unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWUTS).unwrap();
        // All of /etc, since a mount on one file is lost when another test adds a user.
        let accounts = format!(
            "set -e; mount --make-rprivate /; hostname head
             mkdir etc; mount -t tmpfs etc etc; cp -a /etc/. etc; mount --bind etc /etc; umount etc
             sed -Ei '/^(alice|bob):/d; s/{}/alice/g; s/{}/bob/g' /etc/passwd /etc/group
             sed -Ei '/^(alice|bob):/s|/bin/sh$|/bin/bash|' /etc/passwd
             mount -t tmpfs -o mode=755 home /home; mount -t tmpfs -o mode=755 spool /var/spool
             for user in alice bob; do
                 install -d -o $user -g $user /home/$user
                 printf '#!/bin/sh\\nsleep 900\\n' >/home/$user/sleep.sh
                 echo \"PS1='\\u@\\h:\\w\\\\$ '\" >/home/$user/.profile
             done",
            alice.name, bob.name,
        );
        Outcome::of(Command::new("sh").args(["-c", &accounts]).current_dir(cluster.work())).ok();
        cluster.write("site.cfg", policy);
        cluster.start("--nodes 2 --np 8 --sched-config site.cfg");
        cluster.write(
            "/home/sendmail",
            "#!/bin/sh\n{ echo \"ARGS: $*\"; cat; } >>/home/sendmail-input.txt\n",
        );
        let dir = cluster.dir().display().to_string();
        cluster
            .admin(&format!(
                "mount --bind {dir}/bin /usr/local/bin && ln -s {dir}/server /var/spool/torque &&
                 ln -s {dir}/n1 {dir}/n2 /var/spool &&
                 qmgr -c 'unset server acl_roots, query_other_jobs' \
                      -c 'set server sendmail_path = /home/sendmail, keep_completed = 300'"
            ))
            .ok();
        Self { cluster, alice, bob }
    }

    /// The outcome as a transcript would show it.
    pub fn run(&self, user: &str, line: &str) -> String {
        let Outcome { stdout, stderr, status } = self.outcome(user, line);
        let errors = if stderr.is_empty() { "" } else { "[stderr]\n" };
        format!("{stdout}{errors}{stderr}[exit {status}]\n")
    }

    /// Returns what went wrong, if anything did.
    pub fn arrange(&self, line: &str) -> Option<String> {
        let outcome = self.outcome("root", &format!("{HELPERS}{line}"));
        (outcome.status != 0).then(|| format!("cannot arrange `{line}`: {outcome:?}\n"))
    }

    fn outcome(&self, name: &str, line: &str) -> Outcome {
        let (user, home) = match name {
            "alice" => (&self.alice, "/home/alice"),
            "bob" => (&self.bob, "/home/bob"),
            _ => (&self.cluster.admin, "/home"),
        };
        // The limit only keeps a failing test from hanging.
        let mut command = user.command("timeout");
        command.args(["120", "bash", "-c", line]).current_dir(home).envs([
            ("HOME", home),
            ("LOGNAME", name),
            ("PATH", "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin"),
            ("SHELL", "/bin/bash"),
        ]);
        Outcome::of(&mut command)
    }
}
