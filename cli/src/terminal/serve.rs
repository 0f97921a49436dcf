//! An interactive job's first process. It runs as the owner, like a session of sshd: it waits for
//! qsub, starts the shell on a terminal like qsub's, and ends with the shell's status.

use std::{
    env,
    ffi::{OsStr, OsString},
    io,
    os::{
        fd::AsFd,
        unix::{ffi::OsStrExt, process::ExitStatusExt},
    },
    path::{Path, PathBuf},
    process::{ExitCode, Stdio},
};

use clap::Parser;
use nix::sys::{prctl, signal::Signal};
use tokio::{
    io::{AsyncRead, AsyncWriteExt},
    net::UnixStream,
    process::{Child, Command},
    signal::unix::{SignalKind, signal},
    task::spawn_local,
};
use torsion_client::task;
use torsion_proto::{
    exit_status, frame,
    host::socket,
    task::SOCKET_VARIABLE,
    wire::{
        task::{Empty, call},
        terminal::{Begin, Terminal, event::Kind},
    },
};

use super::{
    ERROR_STREAM, MAIN_STREAM,
    line::{Line, PIECE_BYTES, Side},
    modes,
    x11::Proxy,
};
use crate::tasks::signals::exit_code;

/// The most that a pipe holds; a terminal holds less.
const LEFTOVER_BYTES: usize = 1 << 20;

#[derive(Parser)]
struct Options {
    #[arg(long)]
    login: bool,
    /// For the shell to run after the login profile.
    #[arg(long)]
    prelude: Option<OsString>,
    shell: PathBuf,
}

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    let options = Options::parse_from(arguments);
    let _ = prctl::set_name(c"pbs_terminal");
    let status = super::block_on(async {
        outlast_signals()?;
        let line = Line::new()?;
        tokio::select! {
            error = line.keep_up(Side::Job, dial) => Err(error),
            status = serve(&options, &line) => Ok(status),
        }
    });
    status.unwrap_or(exit_status::NO_SHELL as u8).into()
}

/// qsig and qdel signal every process of the job, and what the others then print must be shown.
/// They are caught, since the shell would inherit their being ignored or blocked.
fn outlast_signals() -> io::Result<()> {
    use Signal::*;
    let caught = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGTSTP, SIGXCPU];
    caught.into_iter().try_for_each(|number| signal(SignalKind::from_raw(number as i32)).map(drop))
}

async fn dial() -> Option<UnixStream> {
    let stream = socket::connect(Path::new(&env::var_os(SOCKET_VARIABLE)?)).ok()?;
    stream.set_nonblocking(true).ok()?;
    let mut stream = UnixStream::from_std(stream).ok()?;
    let request =
        task::request(&env::var("PBS_JOBID").ok()?, 0, call::Kind::OfferTerminal(Empty {}));
    stream.write_all(&frame::encode(&request)).await.ok()?;
    Some(stream)
}

async fn serve(options: &Options, line: &Line) -> u8 {
    let begin = loop {
        if let Kind::Begin(begin) = line.hear().await {
            break begin;
        }
    };
    show_preamble(&begin, line);
    let status = run(options, &begin, line).await.unwrap_or_else(|error| {
        let why = format!("PBS: exec of shell '{}' failed: {error}\r\n", options.shell.display());
        line.write(ERROR_STREAM, why.as_bytes());
        exit_status::NO_SHELL as u8
    });
    line.end(MAIN_STREAM);
    line.end(ERROR_STREAM);
    line.tell(Kind::Exit(status.into()));
    line.settled().await;
    status
}

/// What the prologues printed is in the file that is our standard output.
fn show_preamble(begin: &Begin, line: &Line) {
    let mut text = vec![0; LEFTOVER_BYTES];
    let length = rustix::io::pread(io::stdout(), &mut text, 0).unwrap_or(0);
    // qsub's terminal is raw by now.
    let line_end: &[u8] = if begin.terminal.is_some() { b"\r\n" } else { b"\n" };
    let shown = text[..length].split(|&byte| byte == b'\n').collect::<Vec<_>>().join(line_end);
    line.write(MAIN_STREAM, &shown);
}

async fn run(options: &Options, begin: &Begin, line: &Line) -> io::Result<u8> {
    let mut shell = options.command(begin.command.as_deref().map(OsStr::from_bytes));
    let mut _proxy = None;
    if let Some(display) = &begin.display {
        shell.env_remove("DISPLAY");
        match Proxy::open(display, line.clone()).await {
            Ok(proxy) => {
                shell.env("DISPLAY", &proxy.name).env("XAUTHORITY", &proxy.authority);
                _proxy = Some(proxy);
            }
            Err(error) => {
                line.write(ERROR_STREAM, format!("PBS: cannot forward X11: {error}\r\n").as_bytes())
            }
        }
    }
    match &begin.terminal {
        Some(terminal) => on_terminal(shell, terminal, line).await,
        None => on_pipes(shell, line).await,
    }
}

async fn on_terminal(mut shell: Command, terminal: &Terminal, line: &Line) -> io::Result<u8> {
    let (pty, far_side) = pty_process::open().map_err(io::Error::other)?;
    modes::imitate(&far_side, terminal)?;
    shell.env("TERM", &terminal.name);
    let child = pty_process::Command::from(shell).spawn(far_side).map_err(io::Error::other)?;
    let (handle, (screen, keyboard)) = (pty.as_fd().try_clone_to_owned()?, pty.into_split());
    let follow_keys = async {
        line.receive_or_drop(MAIN_STREAM, keyboard).await;
        std::future::pending().await
    };
    let follow_size = async {
        loop {
            if let Kind::Resize(size) = line.hear().await {
                let _ = modes::resize(&handle, size);
            }
        }
    };
    let status = tokio::select! {
        status = wait(child, relay(line, MAIN_STREAM, screen)) => status,
        never = follow_keys => never,
        never = follow_size => never,
    };
    send_leftovers(line, MAIN_STREAM, &handle);
    status
}

async fn on_pipes(mut shell: Command, line: &Line) -> io::Result<u8> {
    let mut child =
        shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
    let ((input, mut output), mut errors) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
    let feeding = line.clone();
    spawn_local(async move { feeding.receive_or_drop(MAIN_STREAM, input).await });
    let relays = async {
        tokio::join!(relay(line, MAIN_STREAM, &mut output), relay(line, ERROR_STREAM, &mut errors))
            .0
    };
    let status = wait(child, relays).await;
    send_leftovers(line, MAIN_STREAM, &output);
    send_leftovers(line, ERROR_STREAM, &errors);
    status
}

/// Never returns: it is the shell's exit that ends the job, not the end of its output.
async fn relay(line: &Line, stream: u32, source: impl AsyncRead + Unpin) -> io::Result<u8> {
    line.send_from(stream, source).await;
    std::future::pending().await
}

async fn wait(mut shell: Child, meanwhile: impl Future<Output = io::Result<u8>>) -> io::Result<u8> {
    let status = tokio::select! {
        status = shell.wait() => status?,
        never = meanwhile => return never,
    };
    Ok(status.code().map_or_else(|| exit_code(status.signal().unwrap_or(0)), |code| code as u8))
}

/// What is there now, without waiting for its end: processes that the shell left may hold it open.
fn send_leftovers(line: &Line, stream: u32, source: impl AsFd) {
    let (mut buffer, mut left) = ([0; PIECE_BYTES], LEFTOVER_BYTES);
    while left > 0
        && let Ok(length @ 1..) = rustix::io::read(&source, &mut buffer)
    {
        line.write(stream, &buffer[..length]);
        left = left.saturating_sub(length);
    }
}

impl Options {
    fn command(&self, command: Option<&OsStr>) -> Command {
        let mut shell = Command::new(&self.shell);
        let mut name = OsString::from(if self.login { "-" } else { "" });
        name.push(self.shell.file_name().unwrap_or_default());
        shell.arg0(name);
        let prelude = self.prelude.clone().filter(|_| self.login);
        if prelude.is_some() || command.is_some() {
            let mut line = prelude.unwrap_or_default();
            line.push(command.unwrap_or(OsStr::new("exec \"$SHELL\"")));
            shell.arg("-c").arg(line);
        }
        shell
    }
}
