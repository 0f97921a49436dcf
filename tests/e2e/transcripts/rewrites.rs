//! Each difference of docs/differences.md that the recordings show, as rewrites that undo it.

/// Each starts with the steps that it is for, as a pattern of `FILE:LINE user$ command`.
#[derive(Clone, Copy)]
pub enum Rewrite {
    /// A pattern in the recorded outcome, once masked, and what takes its place.
    Theirs(&'static str, &'static str, &'static str),
    /// The same, in Torsion's outcome.
    Ours(&'static str, &'static str, &'static str),
    /// The same, but only if the recorded outcome has no such text itself.
    Added(&'static str, &'static str, &'static str),
    /// The order of lines does not count.
    Sorted(&'static str),
}
use Rewrite::*;

const MAUIS: &str = r"^maui.*\$ (?:show|check|set|release|runjob|canceljob)";

#[rustfmt::skip]
pub const DIFFERENCES: &[(&str, &[Rewrite])] = &[
    ("A usage mistake", &[
        Theirs(r"\$ (?:q|pbsnodes)", r"(?s)\[stderr\]\n(?:.*\n)?(?i:usage):.*\[exit [12]\]", "[stderr]\nONE LINE\n[exit 2]"),
        Ours("", r"\[stderr\]\n\w+: (?:unexpected argument|invalid value|the following required|the argument|illegal -).*\n\[exit 2\]", "[stderr]\nONE LINE\n[exit 2]"),
        Theirs("momctl$", r"(?s)  (no command specified)\nUSAGE.*\n\[", "momctl: $1: give one of -c, -C, -d, -l, -q, -r and -s\n["),
        Theirs("pipefail", r"\[(qsub: illegal -\w) .*", "$1"),
        Ours("pipefail", r"(qsub: illegal -\w) .*", "$1"),
        Theirs("pipefail", "^Cannot find", "qsub: Cannot find"),
        Theirs("sleep.sh sleep.sh", r"\[index issues\]\n", "qsub: 'sleep.sh' is a second script; give a script its arguments with -F"),
        Theirs(r"qsub -I$", r":\t(.*)\n\t", ": $1"),
    ]),
    ("qsub as root", &[
        Theirs("", r"qsub can not be run as root\n\[exit 1\]", "qsub: submit error (Bad UID for job execution)\n[exit 177]"),
    ]),
    ("Another server's name", &[
        Theirs("batch@nosuchhost", r"(?s)Can not resolve.*\(errno=15010\) (.*?)\n", "qsub: submit error ($1)\n"),
    ]),
    ("A request that no node could ever meet", &[
        Theirs("procs=17|pmem=4000gb", r"\d+\.head\n\[exit 0\]", "[stderr]\nqsub: submit error (Job exceeds queue resource limits)\n[exit 190]"),
        Theirs("^maui-jobs", r"(?m)^ *11[ .].*\n", ""),
        Theirs("^maui-jobs.*showq$", r"(?s)4 Idle Jobs(.*)Jobs: 12(.*)Idle Jobs: 4", "3 Idle Jobs${1}Jobs: 11${2}Idle Jobs: 3"),
        Theirs("^maui-jobs.*showq -i", r"4(  Total Backlog:  )137.00(.*)8.56", "3${1}136.00${2}8.50"),
    ]),
    ("A refusal's words", &[
        Theirs("qorder 3 999|(?:qsig|qrun) 999|-W bogus", r" MSG=(?:cannot locate job|detected presence of an unknown attribute)", ""),
        Theirs(r"\$ qsub -l nodes=", r"feasible nodes \(nodes file is empty.*feature\)", "feasible nodes: WHAT IS MISSING"),
        Ours(r"\$ qsub -l nodes=", r"feasible nodes: needs \d+ nodes? with .*, found \d", "feasible nodes: WHAT IS MISSING"),
        Theirs("qsub -l nodes=0", "Invalid Syntax", r#"the node count must be a whole number from 1 up, not "0""#),
        Theirs("qsub -l nodes=1:ppn=0", "Invalid Syntax", r#"ppn must be a whole number from 1 up, not "0""#),
        Theirs("qsub -u bob", "ruserok failed.*head", "alice cannot run a job as bob"),
        Theirs("qrerun 3", r"additional permissions.*\)", "only an operator may do this"),
        Theirs("qrun 10", "job allocation request.*available", "needs 2 nodes with 8 cores each, found 0 free"),
        Added("", r"(?m) MSG=.*?(\)| \d+\.head)?$", "$1"),
        Ours("qalter -l (?:bogus|walltime=abc)|-W bogus|np=abc", r" (?:Resource_List\.\w+|bogus|np)\b", ""),
        Theirs(r"\$ (?:qsig|qrun) 999", r"999\.head", "999"),
        Theirs(r"\$ qorder", r" \n", "\n"),
        Theirs("qrun -H nosuch", r"in hostlist 'nosuch...' for job", " nosuch"),
    ]),
    ("`--version`", &[Theirs("--version", r"Commit: .*\n", "")]),
    ("No server", &[
        Theirs("^server-down", r"(?s)\nUnable.*'head'\.\n(\w+: cannot connect to server) .*\[exit", "$1\n[exit"),
        Ours("^server-down", r"(cannot connect to server) \S+ \(errno=111\).*", "$1"),
    ]),
    ("qhold, qrls or qalter of an unknown job", &[
        Ours(r"\$ q(?:hold|rls|alter) .*999", r"\[stderr\]\n\w+: Unknown Job Id Error 999\n", ""),
    ]),
    ("qrls of a job without that hold", &[
        Theirs(r"\$ qrls", r"\[stderr\]\n.*slot limit in effect.*\n\[exit 70\]", "[exit 0]"),
    ]),
    ("A held member of an array", &[
        Theirs(r"^job-control.*qstat -t", r"(0 H batch +\n6\[3\].*) H ", "$1 Q "),
    ]),
    ("`qalter -l walltime` of a running job", &[Theirs(r"\$ qalter", r"\[exit 124\]", "[exit 0]")]),
    ("qorder", &[Theirs(r"^job-control.*\$ qstat$", r"(?m)^(3\.head.*\n)(4\.head.*\n)", "$2$1")]),
    ("`qrun -H`", &[Theirs("^job-control.*exec_host.start_count'", "NODE/1x", "NODE/4x")]),
    ("qrerun of a finished job", &[
        Theirs("qrerun 0", r"\[exit 0\]", "[stderr]\nqrerun: Request invalid for state of job 0.head\n[exit 170]"),
        Theirs("qstat 0 4", "00:00:00 Q", "00:00:00 C"),
    ]),
    ("`qdel all`", &[Theirs("qdel all", r"(?s)\[stderr\].*\[exit 159\]", "[exit 0]")]),
    ("`qselect -l walltime.gt.01:00:00`", &[Ours("qselect -l", r"8\.head\n", "")]),
    ("`qstat '6[]'`", &[Theirs(r"\$ qstat (?:-f )?'6\[\]'(?:$| \| grep)", r"(?m)^(?:Job Id: )?\d\.head.*\n", "")]),
    ("`qstat -x` with several ids", &[Theirs("qstat -x 0 3", r"</Data>\n<\?xml.*\n<Data>", "")]),
    ("Elapsed time of a suspended job, a waiting job or an array", &[
        Theirs(r"\$ qstat", " S  01:00:00", " S  ELAPSED"),
        Theirs(r"\$ qstat", " ([RW])  01:00:00", " $1       -- "),
    ]),
    ("`Time Use` of a job that has just started", &[
        Theirs("qstat (?:0 4|0 1 2|3 4 5)", "       0 R", "00:00:00 R"),
    ]),
    ("A job's `comment`", &[
        Ours("", r"    comment = (?:Not Running|Suspended at|Job killed|Job deleted at|prologue failed).*\n(?:\t.*\n)*", ""),
        Ours("", r"<comment>Not Running[^<]*</comment>", ""),
        Ours("qstat -s", r"   Not Running.*", "    -- "),
        Theirs("sched_hint", r"    sched_hint = .*\n", ""),
    ]),
    ("Attributes that Torque leaves out", &[
        Ours(r"qstat -f (?:-x )?'6\[1\]'", r"    Hold_Types = n\n|<Hold_Types>n</Hold_Types>", ""),
        Ours(r"qstat -f '6\[\]'", r"    qtime = .*\n", ""),
        Ours(r"^qstat-full.*qstat -f 2", r"    Walltime.Remaining = .*\n", ""),
        Ours("", r"(?m)^.*\bserver_name = head\n", ""),
    ]),
    ("Attributes about Torque's own workings", &[
        Theirs("", r"(?m)^\s(?:   )?(?:substate|hashname|queue_rank|Resource_List.neednodes|net_counter) = .*\n", ""),
        Theirs(r"qmgr -c 'list", r"\tresources_assigned.\w+ = 0b?\n", ""),
    ]),
    ("`exit_status` of a job that was deleted before it started", &[
        Ours(r"qstat -f (?:14|10)\b", r"    exit_status = 271\n", ""),
    ]),
    ("`exit_status` of a job that is queued again", &[
        Theirs("", r"(job_state = Q\n)    exit_status = (?:0|-14)\n", "$1"),
    ]),
    ("A dependency on a finished job", &[
        Theirs("^dependencies", r"(?s)\[stderr\].*\[exit 208\]", "ID\n[exit 0]"),
        Ours(r"^dependencies.*after\w*:(?:17|22)\.head", r"^(?:23|2[5-8]|30)\.head", "ID"),
        Theirs("^dependencies.*qstat -f 2[49]", "job_state = H", "job_state = C"),
        Ours("^accounting.*';A;'", r"DATE;A;2[49].*\n", ""),
        Ours("sendmail-input", r"ARGS.*\n.*\nSubject: PBS JOB 2[49].*\n(?:.+\n)*\n(?:.+\n)*\n", ""),
    ]),
    ("`depend` of a finished job", &[Theirs("", r"(job_state = C\n)    depend = before.*\n", "$1")]),
    ("The slots of a suspended job", &[
        Theirs("^pbsnodes", r"1x/6\[1\]", "1x/2.head,1x/6[1]"),
    ]),
    ("A node's `status`", &[
        Theirs(r"^pbsnodes|list node", r"\b(?:n?sessions|nusers|idletime|gres|netload|varattr|cpuclock)=[^,]*,", ""),
    ]),
    ("A refused `pbsnodes -o`", &[Theirs("pbsnodes -o", r"\[exit 0\]", "[exit 1]")]),
    ("`pbsnodes -r`", &[Theirs("pbsnodes -l$", r"n2 +down\n", "")]),
    ("qmgr reading a pipe", &[Theirs(r"\| qmgr", r"(?s)^Max open.*?\nServer", "Server")]),
    ("qmgr's `print node`", &[
        Theirs("print node", r"set node n2 (?:state|status) .*\n", ""),
        Ours("print node", r"set node n2 (?:power_state|mom_\w+_port) .*\n", ""),
    ]),
    ("A node whose name does not resolve", &[
        Theirs("create node nosuchhost", r"(?s)\[stderr\].*\[exit 2\]", "[exit 0]"),
        Ours("server_priv/nodes", r"nosuchhost\n", ""),
    ]),
    ("A job's environment", &[
        Ours("^job-environment", r"(?m)^(?:HYDRA_|OMPI_|PRTE_|UCX_|PBS_ARRAY_|PBS_LIVE_|PBS_MOMSOCKET|PBS_SERVER_HOME|TORSION_BIN|TMPDIR).*\n", ""),
        Ours("^pbsdsh", r" (?:HYDRA_|OMPI_|PRTE_|UCX_|PBS_(?:LIVE_|MOMSOCKET|SERVER_HOME|[GM]..FILE|NODEFILE|NP)|TORSION_BIN|TMPDIR|LOGNAME|SHELL|USER)\w*", ""),
        Theirs("^pbsdsh", r"(?m)NODEFILE=$", "NODEFILE=FILE"),
        Ours("hooks.log", r" (?:PBS_GPUFILE|PBS_SERVER_HOME|PBS_TMPDIR|TMPDIR|TORSION_BIN)=\S*", ""),
        Theirs("hooks.log", "HOST PBS_NODENUM=1", "HOST PBS_NODEFILE=FILE PBS_NODENUM=1"),
    ]),
    ("The shell's and the node's complaints in a job's errors", &[
        Ours("^exit-status", r" < /dev/null|(nosuch' failed): No such file or directory", "$1"),
    ]),
    ("pbsdsh", &[
        Theirs("^pbsdsh", r"exit status (3|254)\nstatus 0", "exit status $1\nstatus $1"),
        Ours("^pbsdsh", r" +pbsdsh --tasks.*\n", ""),
        Theirs(r"\$ pbsdsh$", r"(?s)\.\.\.\](\n.*)Where -c.*\[exit", "...$1[exit"),
    ]),
    ("Q, D, A and R records", &[
        Ours("^accounting", r"(?m) ?user=alice owner=alice@head$", ""),
        Theirs("^accounting", r";Q;1\[3\]", ";Q;1[]"),
    ]),
    ("tracejob", &[
        Theirs("tracejob", r".*(?:Not sending email|Job sent signal|_logs/).*\n|\[stderr\]\n", ""),
        Ours(r"alice\$ tracejob", r"DATEA .*\n", ""),
    ]),
    ("The server's log", &[
        Theirs("server_logs", r".*Not sending email.*\n|\.\d+;\d+;PBS_Server\.\d+", ""),
        Ours("server_logs", r";\d+;PBS_Server", ""),
        Theirs("server_logs", r"enqueuing.*(\n.*)root@head", "Job Queued at request of alice@head, owner = alice@head, queue = batch${1}Scheduler"),
    ]),
    ("The end of an interactive shell", &[Theirs("script -qec", r"\nlogout\n", "\nexit\n")]),
    ("An interactive job's attributes", &[
        Theirs("^job-environment.*qstat -f 3", r"(?s)/dev/pts/N(.*)/dev/pts/N(.*)265", "HOST:/home/alice/STDIN.e3${1}HOST:/home/alice/STDIN.o3${2}4"),
    ]),
    ("Mail about an aborted job", &[
        Theirs("sendmail-input", r"Job exceeded.*\nSee.*", "Job killed: walltime N exceeded limit 5"),
        Theirs("sendmail-input", r"Job cannot be executed\nSee.*", "prologue failed on HOST (exit status 1)"),
    ]),
    ("`nodes=1:ppn=8+1:ppn=N` on two free nodes", &[
        Ours(r"^failure-multi-req.* [013]\.head", r"R\n.*exec_host = NODE/8x\+NODE/[124]x\n", "Q\n"),
    ]),
    ("`procs=12` with 6 cores free", &[
        Theirs(r"^failure-procs.*(?:Resource_List|6\.head)", r"R\n.*exec_host = NODE/1x\n", "Q\n"),
        Theirs("^failure-procs", r"NODE/1x\n", "NODE/8x+NODE/4x\n"),
        Theirs("^failure-procs.*showq",
            r"(?s)(\d +alice)    Running     1 SPAN  DATE\n\n     2 Active Jobs      11(.*)68.75(.*QUEUETIME\n\n)\n0 Idle Jobs(.*)Active Jobs: 2   Idle Jobs: 0",
            "\n     1 Active Job       10${2}62.50$3$1       Idle    12 SPAN  DATE\n\n1 Idle Job ${4}Active Jobs: 1   Idle Jobs: 1"),
    ]),
    ("The end of a preemptor", &[
        Theirs("^failure-suspend.*qstat", r" S (.*\n.*)00:00:00 R (.*\n.* C )", " R $1       0 Q $2"),
        Theirs("^failure-suspend.*showq",
            r"(?s)(\d +alice)    Running(    16 SPAN  DATE\n)(\d +alice)  Suspended(.*)2 Active Jobs(.*QUEUETIME\n\n)\n0 Idle Jobs(.*)Active Jobs: 2   Idle Jobs: 0",
            "$3    Running${4}1 Active Job $5$1       Idle$2\n1 Idle Job ${6}Active Jobs: 1   Idle Jobs: 1"),
    ]),
    ("A refusal by one of Maui's commands", &[
        Theirs(MAUIS, r"(?s)^(?:\[stderr\]\n)?\n*(?:ERROR:|job cannot run|user alice is not).*", "REFUSED"),
        Ours(MAUIS, r"^\[stderr\]\n\w+: .*\n\[exit 1\]\n", "REFUSED"),
    ]),
    ("setspri of a running job", &[Theirs("setspri (?:-r 500|0) 3", r"(?s)^.*adjusted.*", "REFUSED")]),
    ("`schedctl -s`", &[Theirs("schedctl", r" at iteration \d+", "")]),
    ("Maui's holds", &[Theirs("^maui-admin.*qstat 3", " Q ", " H ")]),
    ("Jobs over `MAXIJOB`", &[
        Theirs("^maui-jobs.*showq$", r"((?:.* Hold .*\n)+)((?:.+\n)+)", "$2$1"),
        Ours("showq -b", r".*MAXIJOB allows.*\n", ""),
        Ours("^maui-admin.*showq -i", r"(?s) +9  PRIORITY[^\n]*\n(.*)Jobs: 2(.*)16.00(.*)1.00 Hours", "${1}Jobs: 1${2}8.00${3}0.50 Hours"),
    ]),
    ("The reason in `showq -b`", &[
        Theirs("showq -b", "'Hold'|active", "HELD"),
        Ours("showq -b", r"Hold_Types is .*|it waits for other jobs.*", "HELD"),
    ]),
    ("`showbf -d`", &[Theirs("showbf -d", "no procs available", "  2 procs available for SPAN")]),
    ("Reservations", &[
        Theirs("setres", r"(?m)^NODE:1$", "NODE:8"),
        Theirs("showres -n", r"N/A    1", "N/A    8"),
        Sorted("showres"),
    ]),
];
