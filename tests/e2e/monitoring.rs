//! The dashboard and the metrics.

mod browser;
mod dashboard;
mod in_a_browser;
mod metrics;

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::{Child, Stdio},
};

use torsion_tests::{Cluster, User, wait_for};

#[derive(Debug)]
struct Answer {
    status: u16,
    /// In lower case.
    head: String,
    body: String,
}

/// `head` is the request's first line and its headers, as they are to be sent.
fn exchange(address: &str, head: &str, body: &str) -> io::Result<Answer> {
    let mut stream = BufReader::new(TcpStream::connect(address)?);
    let request = format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    stream.get_mut().write_all(request.as_bytes())?;
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if stream.read_line(&mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let (head, mut body) = (head.to_lowercase(), String::new());
    let length = head.lines().find_map(|line| line.strip_prefix("content-length:")).unwrap();
    stream.take(length.trim().parse().unwrap()).read_to_string(&mut body)?;
    Ok(Answer { status: head[9..12].parse().unwrap(), head, body })
}

fn get(address: &str, path: &str) -> io::Result<Answer> {
    exchange(address, &format!("GET {path} HTTP/1.1\r\nHost: {address}"), "")
}

/// A running `torsion web`.
struct Web {
    process: Child,
    address: String,
    token: String,
}

impl Web {
    fn start(cluster: &Cluster, user: &User, command: &str) -> Self {
        let mut command = cluster.shell(user, &format!("exec {command}"));
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let url = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let (address, token) = url.strip_prefix("http://").unwrap().split_once("/?token=").unwrap();
        Self { process, address: address.into(), token: token.into() }
    }

    fn of(cluster: &Cluster, user: &User) -> Self {
        Self::start(cluster, user, "torsion web")
    }

    fn with_token(&self, path: &str) -> String {
        format!("{path}{}token={}", if path.contains('?') { '&' } else { '?' }, self.token)
    }

    /// Once it has all that it asks the server for.
    fn page(&self, path: &str) -> Answer {
        wait_for("a whole page", || {
            let answer = get(&self.address, &self.with_token(path)).unwrap();
            (!answer.body.contains(" data-incomplete")).then_some(answer)
        })
    }

    /// The words of a page, with one space between any two.
    fn text(&self, path: &str) -> String {
        let (tag, page) = (regex_lite::Regex::new("<[^>]*>").unwrap(), self.page(path).body);
        tag.replace_all(&page, " ").split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// Waits until the page says all of this.
    #[track_caller]
    fn says(&self, path: &str, phrases: &[&str]) -> String {
        wait_for(&format!("{path} to say {phrases:?}"), || {
            Some(self.text(path)).filter(|text| phrases.iter().all(|phrase| text.contains(phrase)))
        })
    }
}

impl Drop for Web {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}
