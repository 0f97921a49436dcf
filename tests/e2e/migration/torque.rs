//! A stopped Torque and Maui site, with its files as their daemons write them.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use quick_xml::escape::escape;
use torsion_tests::{Cluster, Outcome, User};

pub const SERVER: &str = "old.example.org";
pub const SUBMITTED: i64 = 1_700_000_000;

pub const QUEUED: i32 = 1;
pub const HELD: i32 = 2;
pub const RUNNING: i32 = 4;
pub const COMPLETE: i32 = 6;

const DUMP: &str = "#\n# Create queues and set their attributes.\n#\ncreate queue main\n\
                    set queue main queue_type = Execution\nset queue main enabled = True\n\
                    set queue main started = True\nset server scheduling = True\n\
                    set server default_queue = main\n";

pub struct Torque {
    /// It holds `torque`, `maui` and `torque.qmgr`.
    pub root: PathBuf,
    work: PathBuf,
}

#[derive(Clone)]
pub struct Job {
    /// `7`, `7[3]` or `7[]`
    id: String,
    queue: String,
    state: i32,
    /// Its hold is for its dependencies.
    awaits: bool,
    attributes: Vec<(String, String)>,
    variables: Vec<String>,
    script: String,
}

/// How far an array has come.
#[derive(Default)]
pub struct Array {
    pub range: String,
    pub total: i32,
    pub last_made: i32,
    pub succeeded: i32,
    pub failed: i32,
    pub slot_limit: Option<i32>,
}

impl Job {
    /// `name` may be such as `Resource_List.mem`.
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.attributes.retain(|(old, _)| old != name);
        self.attributes.push((name.into(), value.to_string()));
        self
    }

    pub fn numbered(self, number: u32) -> Self {
        Self { id: number.to_string(), ..self }
    }

    pub fn in_state(self, state: i32) -> Self {
        Self { state, ..self }
    }

    pub fn in_queue(self, queue: &str) -> Self {
        Self { queue: queue.into(), ..self }
    }

    pub fn with_script(self, script: &str) -> Self {
        Self { script: script.into(), ..self }
    }

    pub fn with_variable(mut self, assignment: &str) -> Self {
        self.variables.insert(1, assignment.into());
        self
    }

    /// 1 user, 2 other, 4 system
    pub fn held(self, holds: u32) -> Self {
        self.in_state(HELD).with("Hold_Types", holds)
    }

    pub fn after(self, dependencies: &str) -> Self {
        let job = self.held(4).with("depend", dependencies.replace("SERVER", SERVER));
        Self { awaits: true, ..job }
    }

    pub fn ended(self, status: i32) -> Self {
        self.in_state(COMPLETE).with("exit_status", status)
    }

    /// As Torque makes it from this template.
    pub fn member(&self, index: i32) -> Self {
        let mut member = Self { id: self.id.replace("[]", &format!("[{index}]")), ..self.clone() };
        for (name, value) in &mut member.attributes {
            if ["Job_Name", "Output_Path", "Error_Path"].contains(&name.as_str()) {
                *value += &format!("-{index}");
            }
        }
        member.variables.push(format!("PBS_ARRAYID={index}"));
        member.with("job_array_id", index)
    }

    fn stem(&self) -> String {
        format!("{}.{SERVER}", self.id.replace("[]", "").replace('[', "-").replace(']', ""))
    }

    fn substate(&self) -> i32 {
        match self.state {
            HELD if self.awaits => 22,
            state => [0, 10, 20, 30, 42, 50, 59][state as usize],
        }
    }

    fn xml(&self) -> String {
        let element = |name: &str, value: &str| match name.strip_suffix('?') {
            Some(defaulted) => format!("    <{defaulted} flags=\"5\">{value}</{defaulted}>\n"),
            None => format!("    <{name} flags=\"1\">{}</{name}>\n", escape(value)),
        };
        let mut attributes = element("Variable_List", &self.variables.join(","));
        for (name, value) in &self.attributes {
            attributes += &match name.split_once('.') {
                Some((list, item)) => format!("<{list}>\n{}</{list}>\n", element(item, value)),
                None => element(name, value),
            };
        }
        let Self { id, queue, state, .. } = self;
        format!(
            "<?xml version=\"1.0\"?>\n<job>\n  <version>131842</version>\n  <state>{state}</state>\n  \
             <substate>{}</substate>\n  <server_flags>33</server_flags>\n  <start_time>0</start_time>\n  \
             <jobid>{id}.{SERVER}</jobid>\n  <fileprefix>{}</fileprefix>\n  <queue>{queue}</queue>\n  \
             <destination_queue/>\n  <record_type>1</record_type>\n  <attributes>\n{attributes}  \
             </attributes>\n</job>\n",
            self.substate(),
            self.stem()
        )
    }

    /// As Torque 4.2 does on x86-64.
    fn binary(&self) -> Vec<u8> {
        let mut bytes = vec![0; 2240];
        put(&mut bytes, 0, &[0x2_0302, self.state, self.substate(), 33]);
        for (at, text) in [(40, format!("{}.{SERVER}", self.id)), (1149, self.queue.clone())] {
            bytes[at..at + text.len()].copy_from_slice(text.as_bytes());
        }
        let guard = |item: &String| {
            item.replace('\\', "\\\\").replace(',', "\\,").replace('\n', "\\\n") + "\n"
        };
        let variables = ("Variable_List".into(), self.variables.iter().map(guard).collect());
        for (name, value) in self.attributes.iter().chain([&variables]) {
            let (name, resource) = name.split_once('.').unwrap_or((name, ""));
            let value = match name {
                "Hold_Types" => ["n", "u", "o", "ou", "s", "su"][value.parse::<usize>().unwrap()],
                _ => value,
            };
            let texts = [name, resource, value]
                .map(|it| if it.is_empty() { "".into() } else { format!("{it}\0") });
            let [name, resource, value] = texts.each_ref().map(|text: &String| text.len() as i32);
            let mut head = vec![0; 88];
            put(&mut head, 64, &[88 + name + resource + value, name, resource, value, 1]);
            bytes.extend(head.into_iter().chain(texts.concat().into_bytes()));
        }
        let mut end = vec![0; 88];
        put(&mut end, 64, &[-711]);
        [bytes, end].concat()
    }
}

fn put(bytes: &mut [u8], at: usize, numbers: &[i32]) {
    let numbers: Vec<u8> = numbers.iter().flat_map(|number| number.to_le_bytes()).collect();
    bytes[at..at + numbers.len()].copy_from_slice(&numbers);
}

impl Torque {
    /// With the queue `main`, and no nodes.
    pub fn beside(cluster: &Cluster) -> Self {
        let torque = Self { root: cluster.work().join("old"), work: cluster.work() };
        torque.write("torque.qmgr", DUMP);
        torque.write("torque/server_name", "old\n");
        torque.write("torque/server_priv/server.lock", "4194304\n");
        torque.write("maui/maui.cfg", "QUEUETIMEWEIGHT 1\n");
        torque.set_next_number(500);
        torque
    }

    pub fn write(&self, file: &str, content: impl AsRef<[u8]>) {
        let path = self.root.join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn write_program(&self, file: &str, content: &str) {
        self.write(file, content);
        fs::set_permissions(self.root.join(file), Permissions::from_mode(0o500)).unwrap();
    }

    pub fn add_to_dump(&self, lines: &str) {
        self.write(
            "torque.qmgr",
            fs::read_to_string(self.root.join("torque.qmgr")).unwrap() + lines,
        );
    }

    pub fn set_next_number(&self, number: u64) {
        self.write(
            "torque/server_priv/serverdb",
            format!(
                "<server_db>\n<numjobs>0</numjobs>\n<nextjobid>{number}</nextjobid>\n<attributes>\n\
                 <scheduling>true</scheduling>\n</attributes>\n</server_db>"
            ),
        );
    }

    /// Ann's, in the queue `main`. It adds its id to the file `ran`.
    pub fn job(&self, id: impl ToString) -> Job {
        let (id, work, user) = (id.to_string(), self.work.display(), User::ann().name);
        let (number, here) = (id.trim_end_matches("[]"), torsion_proto::host::name());
        let attributes = [
            ("Job_Name", "work".into()),
            ("Job_Owner", format!("{user}@login")),
            ("server", SERVER.into()),
            ("Checkpoint", "u".into()),
            ("ctime", SUBMITTED.to_string()),
            ("Error_Path", format!("{here}:{work}/work.e{number}")),
            ("Output_Path", format!("{here}:{work}/work.o{number}")),
            ("Rerunable", "1".into()),
            ("Resource_List.nodect", "1".into()),
            ("Resource_List.neednodes", "1".into()),
            ("euser", user),
            ("queue_rank", "7".into()),
            ("fault_tolerant", "false".into()),
        ];
        Job {
            queue: "main".into(),
            state: QUEUED,
            awaits: false,
            attributes: attributes.map(|(name, value)| (name.into(), value)).into(),
            variables: vec![
                "PBS_O_QUEUE=main".into(),
                format!("PBS_O_WORKDIR={work}"),
                format!("PBS_O_SERVER={SERVER}"),
            ],
            script: format!("echo ${{PBS_JOBID%%.*}} >>{work}/ran\n"),
            id,
        }
    }

    /// Returns the path of its file.
    pub fn add(&self, job: Job) -> PathBuf {
        self.store("jobs", &job, job.xml().into())
    }

    /// As with `use_jobs_subdirs`.
    pub fn add_in_subdirectory(&self, job: Job) {
        let digit = job.id.split('[').next().unwrap().chars().last().unwrap();
        self.store(&format!("jobs/{digit}"), &job, job.xml().into());
    }

    pub fn add_binary(&self, job: Job) -> PathBuf {
        self.store("jobs", &job, job.binary())
    }

    fn store(&self, directory: &str, job: &Job, content: Vec<u8>) -> PathBuf {
        let stem = format!("torque/server_priv/{directory}/{}", job.stem());
        if !job.id.ends_with(']') || job.id.ends_with("[]") {
            self.write(&format!("{stem}.SC"), &job.script);
        }
        let file = format!("{stem}.{}", if job.id.ends_with("[]") { "TA" } else { "JB" });
        self.write(&file, content);
        self.root.join(file)
    }

    pub fn add_array(&self, template: &Job, array: Array) {
        let Array { range, total, last_made, succeeded, failed, slot_limit } = array;
        let (done, slot_limit) = (succeeded + failed, slot_limit.unwrap_or(-1));
        self.add(template.clone().with("job_array_request", &range));
        self.write(
            &format!("torque/server_priv/arrays/{}.AR", template.stem()),
            format!(
                "<?xml version=\"1.0\"?>\n<array>\n<struct_version>4</struct_version>\n\
                 <number_jobs>{total}</number_jobs>\n<slot_limit>{slot_limit}</slot_limit>\n\
                 <jobs_done>{done}</jobs_done>\n<number_started>{done}</number_started>\n\
                 <number_failed>{failed}</number_failed>\n\
                 <number_successful>{succeeded}</number_successful>\n\
                 <highest_id_created>{last_made}</highest_id_created>\n<range>{range}</range>\n</array>\n"
            ),
        );
    }

    /// Of the members 1 to `total`, only the first has been made.
    pub fn add_binary_array(&self, template: &Job, total: i32, slot_limit: i32) {
        self.add_binary(template.clone());
        self.add_binary(template.member(1));
        let mut bytes = vec![0; 3300];
        put(&mut bytes, 0, &[4, total + 1, total, slot_limit]);
        put(&mut bytes, 3264, &[1]);
        put(&mut bytes, 3268 + 24, &[2, total]);
        self.write(&format!("torque/server_priv/arrays/{}.AR", template.stem()), bytes);
    }

    pub fn command(&self) -> String {
        format!("torsion {}", self.arguments())
    }

    pub fn arguments(&self) -> String {
        let root = self.root.display();
        format!("migrate {root}/torque --qmgr {root}/torque.qmgr --maui {root}/maui")
    }

    pub fn plan(&self, cluster: &Cluster) -> Outcome {
        cluster.admin(&self.command())
    }

    pub fn apply(&self, cluster: &Cluster) -> Outcome {
        cluster.admin(&format!("{} --apply", self.command()))
    }
}

/// Any change to a file or directory moves its ctime.
pub fn fingerprint(path: &Path) -> Vec<(PathBuf, [i64; 2], Vec<u8>)> {
    let found = path.symlink_metadata().unwrap();
    let content = fs::read(path).unwrap_or_default();
    let mut all = vec![(path.into(), [found.ctime(), found.ctime_nsec()], content)];
    for entry in fs::read_dir(path).into_iter().flatten() {
        all.extend(fingerprint(&entry.unwrap().path()));
    }
    all.sort();
    all
}
