//! Interactive jobs, and following output.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use pty_process::{Size, blocking};
use torsion_client::{Client, Error};
use torsion_proto::{
    Code,
    host::ServerHome,
    wire::{
        batch::{Setting, Submit, Variable, change, request},
        tunnel::{Open, open::Purpose},
    },
};
use torsion_tests::{Cluster, Outcome, User, is_installed, is_root, lacks, wait_for, wait_until};

/// A user at a terminal, who has run one command line.
struct Terminal {
    pty: Arc<blocking::Pty>,
    shell: Child,
    unread: Arc<Mutex<String>>,
}

impl Terminal {
    /// Afterwards it prints the status, and whether the terminal's modes are as they were.
    fn run(cluster: &Cluster, line: &str) -> Self {
        let line = format!(
            "trap : INT; export TERM=vt220; stty erase ^H -ixon; before=$(stty -g)
             sh -c 'echo \"pid $$.\"; exec env --default-signal=INT \"$@\"' sh {line}; status=$?
             [ $(stty -g) = $before ] && echo \"status $status, restored.\"; read rest"
        );
        let (pty, far_side) = blocking::open().unwrap();
        pty.resize(Size::new(30, 100)).unwrap();
        let command = blocking::Command::from(cluster.shell(&cluster.user, &line));
        let (shell, pty) = (command.spawn(far_side).unwrap(), Arc::new(pty));
        let unread = Arc::<Mutex<String>>::default();
        let (screen, shown, mut buffer) = (pty.clone(), unread.clone(), [0; 4096]);
        thread::spawn(move || {
            while let Ok(length @ 1..) = (&*screen).read(&mut buffer) {
                let text = String::from_utf8_lossy(&buffer[..length]).replace('\r', "");
                shown.lock().unwrap().push_str(&text);
            }
        });
        Self { pty, shell, unread }
    }

    /// With qsub's pid and the job's id.
    fn submit(cluster: &Cluster, line: &str) -> (Self, Pid, String) {
        let terminal = Self::run(cluster, line);
        terminal.until("pid ");
        let qsub = Pid::from_raw(terminal.until(".").parse().unwrap());
        terminal.until("qsub: waiting for job ");
        let job = terminal.until(" to start\n");
        (terminal, qsub, job)
    }

    fn log_in(cluster: &Cluster, line: &str) -> (Self, Pid, String) {
        let (terminal, qsub, job) = Self::submit(cluster, line);
        terminal.until(&format!("qsub: job {job} ready\n\n"));
        terminal.until("$ ");
        (terminal, qsub, job)
    }

    fn press(&self, keys: &str) {
        (&*self.pty).write_all(keys.as_bytes()).unwrap();
    }

    /// What is shown before `text`.
    #[track_caller]
    fn until(&self, text: &str) -> String {
        wait_for(&format!("{text:?} on the terminal"), || {
            let mut unread = self.unread.lock().unwrap();
            let (before, after) = unread.split_once(text).map(|(b, a)| (b.into(), a.into()))?;
            *unread = after;
            Some(before)
        })
    }

    #[track_caller]
    fn ask(&self, command: &str) -> String {
        self.press(&format!("printf '<%s>' \"$({command})\" | tr '<>' '\\133\\135'\r"));
        self.until("135'\n");
        self.until("[");
        self.until("]")
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!(
                "on the terminal: {:?}",
                self.unread.lock().unwrap_or_else(|e| e.into_inner())
            );
        }
        let _ = self.shell.kill().and_then(|()| self.shell.wait());
    }
}

fn wait_for_program(cluster: &Cluster, pid_file: &str, name: &str) {
    wait_until("a program to start", || {
        let pid = fs::read_to_string(cluster.work().join(pid_file)).unwrap_or_default();
        fs::read_to_string(format!("/proc/{}/comm", pid.trim()))
            .is_ok_and(|comm| comm.trim() == name)
    });
}

#[test]
fn a_shell_gets_a_terminal_like_qsubs_with_its_size_keys_and_job_control() {
    let cluster = Cluster::up(1, 1);
    let (terminal, _, job) = Terminal::log_in(&cluster, "qsub -I -d .");
    assert_eq!(
        terminal.ask("echo $PBS_ENVIRONMENT $PBS_JOBNAME $TERM"),
        "PBS_INTERACTIVE STDIN vt220"
    );
    assert_eq!(
        terminal.ask("stty size; stty -a | grep -oE -- ' erase = ..|-ixon'"),
        "30 100\n erase = ^H\n-ixon"
    );
    assert_eq!(terminal.ask("pbsdsh echo task >/dev/null; echo $?"), "0");
    terminal.pty.resize(Size::new(41, 132)).unwrap();
    wait_until("the new size", || terminal.ask("stty size") == "41 132");

    terminal.press("sh -c 'echo $$ >first; exec sleep 1000'\r");
    wait_for_program(&cluster, "first", "sleep");
    terminal.press("\x1a");
    terminal.until("Stopped");
    terminal.press("sh -c 'echo $$ >second; exec sleep 1000'\r");
    wait_for_program(&cluster, "second", "sleep");
    terminal.press("\x03");
    terminal.until("$ ");
    assert_eq!(terminal.ask("echo $?"), "130");

    // A shell with stopped jobs has to be told twice.
    terminal.press("sleep 1000 & exit 4\rexit 4\r");
    terminal.until(&format!("\nqsub: job {job} completed\nstatus 0, restored."));
    assert_eq!(cluster.finish(&job), Some(4));
    assert_eq!(cluster.attribute(&job, "interactive").unwrap(), "True");
    assert_eq!(cluster.sh("ls | grep -c STDIN").stdout, "0\n");
}

#[test]
fn an_idle_session_outlasts_every_timeout_and_frees_its_core_when_it_ends() {
    let cluster = Cluster::up(1, 1);
    let (terminal, _, job) = Terminal::log_in(&cluster, "qsub -I");
    cluster.qmgr("set server node_timeout = 2");
    // A job that no qsub attends shows when the longest of the server's timeouts has passed.
    let mut client = Client::at(ServerHome::new(cluster.dir().join("server")));
    let unattended = client.change(change::Kind::Submit(Submit {
        settings: vec![Setting::new("interactive", "True")],
        variables: vec![Variable::new("PBS_O_WORKDIR", "/tmp")],
        ..Default::default()
    }));
    let (unattended, began) = (unattended.unwrap().job_id, Instant::now());
    cluster.finish(&unattended);
    assert!(began.elapsed() > Duration::from_secs(3));

    assert_eq!(terminal.ask("echo hi"), "hi");
    terminal.press("exit\r");
    terminal.until("status 0, restored.");
    assert_eq!(cluster.finish(&job), Some(0));
    assert_eq!(cluster.finish(&cluster.qsub("", "exit 5")), Some(5));
}

#[test]
fn nothing_is_lost_or_repeated_while_the_server_and_the_mom_restart() {
    let cluster = Cluster::up(1, 1);
    let mut qsub = cluster.shell(&cluster.user, "exec qsub -I -x cat");
    let mut qsub = qsub.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, output) = (qsub.stdin.take().unwrap(), qsub.stdout.take().unwrap());
    const LINES: u32 = 400_000;
    let text: String = (0..LINES).map(|number| format!("{number}\n")).collect();
    thread::spawn(move || input.write_all(text.as_bytes()));
    let mut lines = BufReader::new(output).lines().map(Result::unwrap).skip(3);
    for number in 0..LINES {
        assert_eq!(lines.next().unwrap(), number.to_string());
        if number % 80_000 == 1000 {
            let daemon = if number % 160_000 == 1000 { "server" } else { "n1" };
            cluster.kill(daemon);
            cluster.restart(daemon);
        }
    }
    assert!(lines.last().unwrap().ends_with("completed") && qsub.wait().unwrap().success());
}

#[test]
fn a_command_needs_no_terminal_and_gives_qsub_its_streams_and_status() {
    let cluster = Cluster::up(1, 1);
    let Outcome { stdout, stderr, status } =
        cluster.sh("printf '~.\\nb' | qsub -I -x 'cat; tty; echo oh >&2; exit 7'");
    assert!(stdout.contains(" ready\n\n~.\nbnot a tty\n\nqsub: job "), "{stdout}");
    assert_eq!((stderr.as_str(), status), ("oh\n", 7));
    assert_eq!(cluster.sh("qsub -I -x yes | sed -n '4p;4q'").ok(), "y");
    cluster.finish("1");
    cluster.sh("qsub -I").fails(1, "must be a terminal");
    cluster.sh("qsub -I -S /no/shell -x true").fails(254, "exec of shell '/no/shell' failed");

    let terminal = Terminal::run(&cluster, "qsub -I -x 'test -t 0 && seq 30000; exit 9'");
    assert_eq!(terminal.until("30000\n\nqsub: job").lines().last(), Some("29999"));
    terminal.until("status 9, restored.");
}

#[test]
fn an_interrupt_while_the_job_waits_offers_to_delete_it() {
    let cluster = Cluster::up(1, 1);
    let (terminal, _, job) = Terminal::submit(&cluster, "qsub -I -h");
    let question = "Do you wish to terminate the job and exit (y|[n])? ";
    for (keys, reply) in [("\x03", question), ("what\r", "yes or no please"), ("n\r", "n\n")] {
        terminal.press(keys);
        terminal.until(reply);
    }
    cluster.sh(&format!("qrls {job}")).ok();
    terminal.until("$ ");

    let (second, _, queued) = Terminal::submit(&cluster, "qsub -I");
    second.press("\x03");
    second.until(question);
    second.press("y\r");
    second.until(&format!("Job {queued} is being deleted\nstatus 130, restored."));
    assert_eq!(cluster.state(&queued), "C");

    let (third, _, queued) = Terminal::submit(&cluster, "qsub -I");
    cluster.sh(&format!("qdel {queued}")).ok();
    third.until(&format!("qsub: job {queued} apparently deleted\n"));
    third.until("status 1, restored.");
}

#[test]
fn however_qsub_goes_its_job_ends_and_its_terminal_is_restored_if_it_can_be() {
    let cluster = Cluster::up(1, 5);
    cluster.qmgr("set server kill_delay = 0");
    let [left, terminated, hung_up, killed, deleted] =
        [(); 5].map(|()| Terminal::log_in(&cluster, "qsub -I"));
    let waiting = Terminal::submit(&cluster, "qsub -I -h");
    left.0.press("~.");
    left.0.until("status 1, restored.");
    kill(terminated.1, Signal::SIGTERM).unwrap();
    terminated.0.until("status 143, restored.");
    kill(killed.1, Signal::SIGKILL).unwrap();
    kill(waiting.1, Signal::SIGKILL).unwrap();
    cluster.admin(&format!("qdel {}", deleted.2)).ok();
    assert!(deleted.0.until("status 0, restored.").contains("deleted at request of"));
    drop(hung_up.0);
    for job in [&left.2, &terminated.2, &hung_up.2, &killed.2, &waiting.2] {
        cluster.finish(job);
    }
}

#[test]
fn a_qsub_that_dies_while_the_server_is_away_loses_its_job_and_the_others_keep_theirs() {
    let cluster = Cluster::up(1, 1);
    cluster.qmgr("set server node_timeout = 4");
    let (terminal, _, kept) = Terminal::submit(&cluster, "qsub -I -h");
    let (_terminal, qsub, lost) = Terminal::submit(&cluster, "qsub -I -h");
    cluster.kill("server");
    kill(qsub, Signal::SIGKILL).unwrap();
    cluster.restart("server");
    cluster.finish(&lost);
    assert!(cluster.attribute(&lost, "comment").unwrap().contains("qsub has gone"));
    cluster.sh(&format!("qrls {kept}")).ok();
    terminal.until("$ ");
}

#[test]
fn a_session_is_held_from_a_login_node_through_its_agent() {
    let cluster = Cluster::up(1, 1);
    let _login = cluster.login("login");
    let shown = cluster.sh_on("login", &cluster.user, "seq 200000 | qsub -I -x 'wc -l'").ok();
    assert!(shown.contains(" ready\n\n200000\n"), "{shown}");
}

#[test]
fn not_even_root_gets_anothers_terminal() {
    if lacks("root", is_root()) {
        return;
    }
    let cluster = Cluster::up(1, 1);
    let (_terminal, _, job) = Terminal::log_in(&cluster, "qsub -I");
    let mut client = Client::at(ServerHome::new(cluster.dir().join("server")));
    for purpose in [Purpose::Terminal(job.clone()), Purpose::Attend(job.clone())] {
        let opened = client.open(request::Kind::Tunnel(Open { purpose: Some(purpose) }));
        assert!(matches!(opened, Err(Error::Refused(why)) if why.is(Code::Unauthorized)));
    }
    cluster.sh(&format!("qpeek {job}")).fails(156, "an interactive job has no output file");
}

struct Stopped(Child);

impl Drop for Stopped {
    fn drop(&mut self) {
        let _ = kill(Pid::from_raw(self.0.id() as i32), Signal::SIGTERM);
        let _ = self.0.wait();
    }
}

#[test]
fn x_clients_reach_the_display_with_a_cookie_that_is_not_the_real_one() {
    if lacks(
        "Xvfb, xauth and xdpyinfo",
        ["Xvfb", "xauth", "xdpyinfo"].into_iter().all(is_installed),
    ) {
        return;
    }
    let (cluster, real) = (Cluster::up(1, 1), "00112233445566778899aabbccddeeff");
    cluster.sh(&format!("touch server.auth own.auth; xauth -f server.auth add :0 . {real}")).ok();
    let mut xvfb = Command::new("Xvfb");
    xvfb.args("-displayfd 1 -nolisten tcp -noreset -screen 0 321x123x24 -auth".split(' '));
    xvfb.arg(cluster.work().join("server.auth")).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut xvfb = Stopped(xvfb.spawn().unwrap());
    let number = BufReader::new(xvfb.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    cluster.write(
        "client",
        "echo $DISPLAY; for n in 1 2 3; do xdpyinfo | grep -o 321x123 & done; wait
         stat -c %a $XAUTHORITY; xauth list; env; echo $XAUTHORITY >$PBS_O_WORKDIR/authority
         XAUTHORITY=/dev/null xdpyinfo 2>/dev/null || echo kept out",
    );
    let shown = cluster.sh(&format!(
        "export DISPLAY=:{number} XAUTHORITY=$PWD/own.auth; xauth add $DISPLAY . {real}
         qsub -I -X -V -x \"sh $PWD/client\""
    ));
    let shown = shown.ok();
    assert!(
        shown.contains("ready\n\n127.0.0.1:") && shown.contains("321x123\n321x123\n321x123\n600\n"),
        "{shown}"
    );
    assert!(
        shown.contains("MIT-MAGIC-COOKIE-1") && shown.contains("kept out") && !shown.contains(real),
        "{shown}"
    );
    assert!(!fs::exists(cluster.read("authority").trim()).unwrap());
}

#[test]
fn qpeek_shows_and_follows_output_in_place_or_spooled_and_across_restarts() {
    let cluster = Cluster::up(1, 2);
    let config = format!("$rcpcmd {}\n", cluster.work().join("copy").display());
    cluster.write("copy", "#!/bin/sh\ncp \"$1\" \"${2#*:}\"\n");
    fs::write(cluster.dir().join("n1/mom_priv/config"), config).unwrap();
    let numbers =
        |range: std::ops::RangeInclusive<u32>| range.map(|n| format!("{n}\n")).collect::<String>();
    for (gate, host, daemon) in [("near", "", "server"), ("far", "elsewhere:", "n1")] {
        let at = cluster.work().join(gate).display().to_string();
        let script = format!(
            "seq 30; echo oh >&2; echo $$ >{at}.began; until [ -e {at} ]; do sleep 0.05; done; seq 31 40"
        );
        let job = cluster.qsub(&format!("-h -o {host}{at}.out"), &script);
        cluster.sh(&format!("qpeek {job}")).fails(170, "it is not running");
        let mut follower =
            cluster.shell(&cluster.user, &format!("exec qpeek -c -f {job} >{gate}.seen"));
        let mut follower = follower.spawn().unwrap();
        cluster.sh(&format!("qrls {job}")).ok();
        cluster.wait_at(gate);
        assert_eq!(fs::exists(format!("{at}.out")).unwrap(), host.is_empty());
        for (flags, shown) in [
            ("", numbers(1..=30)),
            ("-h", numbers(1..=10)),
            ("-ssh -t", numbers(21..=30)),
            ("-2", numbers(29..=30)),
            ("-e", "oh\n".into()),
        ] {
            assert_eq!(cluster.sh(&format!("qpeek {flags} {job}")).ok() + "\n", shown, "{flags}");
        }
        let seen = || fs::read_to_string(format!("{at}.seen")).unwrap_or_default();
        wait_until("the follower to catch up", || seen() == numbers(1..=30));
        cluster.kill(daemon);
        cluster.restart(daemon);
        // The last lines of a spooled file are out of reach once it has gone to another host.
        let mom = cluster.pid_of("n1");
        wait_until("the follower to be back", || {
            let readers = cluster.admin(&format!("pgrep -P {mom} -f '^pbs_reader'"));
            host.is_empty() || readers.status == 0
        });
        cluster.release(gate);
        assert!(follower.wait().unwrap().success());
        assert_eq!(seen(), numbers(1..=40));
        cluster.finish(&job);
    }
    assert_eq!(cluster.sh("qpeek -1 0").ok(), "40");
    cluster.sh("qpeek 1").fails(170, "its output went to elsewhere:");
}

#[test]
fn qpeek_serves_owners_and_operators_and_reads_only_what_the_owner_may() {
    if lacks("root", is_root()) {
        return;
    }
    let (cluster, bob) = (Cluster::up(1, 1), User::bob());
    let job = cluster.qsub_gated("-o out", "gate");
    cluster.wait_at("gate");
    let peek = format!("qpeek {job}");
    cluster.sh_as(&bob, &peek).fails(159, "only its owner and operators");
    cluster.qmgr(&format!("set server operators += {}@*", bob.name));
    assert_eq!(cluster.sh_as(&bob, &peek).ok(), "before");

    cluster.admin("echo secret >secret; chmod 640 secret").ok();
    cluster.sh("ln -sf secret out").ok();
    cluster.admin(&peek).fails(1, "Permission denied");
    cluster.sh("rm out; mkfifo out").ok();
    cluster.sh(&peek).fails(1, "it is not a plain file");
}
