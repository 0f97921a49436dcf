//! `maui.cfg`.

use torsion_scheduler::config::{self, Severity};

use crate::promises::is_one_line;

pub fn run(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let reading = config::read("maui.cfg", &text);
    let absent = config::absent_nodes("maui.cfg", &text, &["n1".into(), "gpu01.lab".into()]);
    let lines = text.split(['\n', '\r']).count();
    for finding in reading.findings.iter().chain(&absent) {
        is_one_line(finding);
        assert!((1..=lines).contains(&finding.line), "{finding}");
    }
    let has_error = reading.findings.iter().any(|finding| finding.severity == Severity::Error);
    assert_eq!(reading.policy.is_none(), has_error);
    if !text.contains(['\r', '\u{feff}']) {
        let from_windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        assert_eq!(config::read("maui.cfg", &from_windows).findings, reading.findings);
    }
}
