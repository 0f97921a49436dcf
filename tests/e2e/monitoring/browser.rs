//! Headless Chromium, driven through ChromeDriver.

use std::{
    io::{BufRead, BufReader},
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
    thread,
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use serde_json::{Value, json};
use tempfile::TempDir;
use torsion_tests::{is_installed, is_root, lacks, wait_until};

use super::exchange;

pub const ENTER: &str = "\u{e007}";
pub const RIGHT: &str = "\u{e014}";

/// The browser reaches for nothing beyond this machine.
const FLAGS: [&str; 9] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1280,600",
];

pub struct Browser {
    driver: Child,
    address: String,
    session: String,
    _files: TempDir,
}

impl Browser {
    pub fn start() -> Option<Self> {
        if lacks("chromedriver", is_installed("chromedriver")) {
            return None;
        }
        let (files, mut command) = (TempDir::new().unwrap(), Command::new("chromedriver"));
        command.arg("--port=0").env("HOME", files.path()).env("TMPDIR", files.path());
        let mut driver = command.process_group(0).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(driver.stdout.take().unwrap()).lines().map_while(Result::ok);
        let port =
            |line: String| Some(line.split_once("successfully on port ")?.1.replace('.', ""));
        let address = format!("127.0.0.1:{}", lines.find_map(port).unwrap());
        thread::spawn(|| lines.count());

        let mut browser = Self { driver, address, session: "/session".into(), _files: files };
        let flags: Vec<_> = FLAGS.into_iter().chain(is_root().then_some("--no-sandbox")).collect();
        let wanted = json!({
            "goog:chromeOptions": { "args": flags },
            "goog:loggingPrefs": { "browser": "WARNING" },
        });
        let session = browser.order("", json!({ "capabilities": { "alwaysMatch": wanted } }));
        browser.session = format!("/session/{}", session["sessionId"].as_str().unwrap());
        Some(browser)
    }

    pub fn open(&self, url: &str) {
        self.order("/url", json!({ "url": url }));
    }

    pub fn resize(&self, width: u32, height: u32) {
        let screen =
            json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        let command = json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": screen });
        self.order("/goog/cdp/execute", command);
    }

    /// Into whatever has the focus.
    pub fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|key| {
            ["keyDown", "keyUp"].map(|stroke| json!({ "type": stroke, "value": key }))
        });
        let keyboard = json!({ "type": "key", "id": "keys", "actions": Vec::from_iter(strokes) });
        self.order("/actions", json!({ "actions": [keyboard] }));
    }

    #[track_caller]
    pub fn value(&self, expression: &str) -> Value {
        self.order("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    #[track_caller]
    pub fn await_text(&self, text: &str) {
        let has_it = format!("document.body?.innerText.includes({})", json!(text));
        wait_until(text, || self.value(&has_it) == true);
    }

    /// Its errors and warnings since the last call, breaches of the content policy among them.
    pub fn complaints(&self) -> Value {
        self.order("/se/log", json!({ "type": "browser" }))
    }

    #[track_caller]
    fn order(&self, path: &str, body: Value) -> Value {
        let head = format!("POST {}{path} HTTP/1.1\r\nHost: {}", self.session, self.address);
        let answer = exchange(&self.address, &head, &body.to_string()).unwrap();
        assert_eq!(answer.status, 200, "{path} {body}: {}", answer.body);
        serde_json::from_str::<Value>(&answer.body).unwrap()["value"].take()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        killpg(Pid::from_raw(self.driver.id() as i32), Signal::SIGKILL).unwrap();
        self.driver.wait().unwrap();
    }
}
