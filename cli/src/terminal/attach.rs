//! `qsub -I`, from the submission until the job has ended.

use std::{
    ffi::OsString,
    io::{self, IsTerminal, Write},
    os::{fd::AsFd, unix::ffi::OsStringExt},
    path::PathBuf,
    rc::Rc,
    thread,
    time::Duration,
};

use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::signal::{Signal, raise},
};
use tokio::{
    fs::File,
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    net::UnixStream,
    signal::unix::{SignalKind, signal},
    sync::{Mutex, mpsc},
    task::spawn_blocking,
    time::timeout,
};
use torsion_client::Client;
use torsion_proto::{
    exit_status::SIGNAL_BASE,
    wire::{
        batch::{Control, change, control},
        terminal::{Begin, event::Kind},
        tunnel::open::Purpose,
    },
};

use super::{
    ERROR_STREAM, MAIN_STREAM,
    escapes::{Escapes, Wish},
    line::{Line, PIECE_BYTES, Side},
    modes::{self, Raw},
    progress::{Progress, Stage},
    x11::RealDisplay,
};
use crate::{
    commands::shared::console::{Console, LOCAL_ERROR, Outcome, Stop},
    tasks::signals::{Signals, asks_to_end, exit_code},
};

const ANSWER_LIMIT: Duration = Duration::from_secs(60);
/// An epilogue that takes longer is not waited for.
const EXIT_PATIENCE: Duration = Duration::from_secs(3);
/// A server that is away for longer deletes the job by itself once it is back.
const DELETE_PATIENCE: Duration = Duration::from_secs(2);

pub struct Attach {
    /// For `-x`.
    pub command: Option<OsString>,
    pub forwards_x11: bool,
    pub xauth: PathBuf,
}

enum Parting {
    /// With this status of its shell.
    Exited(u8),
    Killed,
    NeverStarted,
    /// The user has left, and qsub is to exit with this.
    Left(u8),
}

struct Session<'a> {
    job: &'a str,
    line: Line,
    progress: Progress,
    signals: Mutex<mpsc::UnboundedReceiver<Signal>>,
    has_terminal: bool,
}

pub fn attach(client: Client, job: &str, options: Attach, console: &mut Console) -> Outcome {
    let has_command = options.command.is_some();
    // Before any thread starts, so that none of them gets the signals.
    let signals = Mutex::new(catch_ending_signals()?);
    let progress = Progress::follow(&client, job);
    let parting = super::block_on(async {
        let has_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
        let session =
            Session { job, line: Line::new()?, progress: progress.clone(), signals, has_terminal };
        tokio::select! {
            error = session.line.keep_up(Side::Qsub, async || session.dial(&client).await) => Err(error),
            parting = session.see_through(options) => parting,
        }
    });
    let comment = progress.attribute("comment");
    let status = match parting {
        Ok(Parting::NeverStarted) => {
            let why = comment.map(|comment| format!("\n{comment}")).unwrap_or_default();
            return Err(Stop::local(format_args!("job {job} apparently deleted{why}")));
        }
        Ok(Parting::Left(status)) => {
            let _ = say(&format!("\nJob {job} is being deleted\n"));
            delete(client, job);
            return Err(Stop::failure(status, ""));
        }
        Err(error) => {
            delete(client, job);
            return Err(match error.kind() {
                io::ErrorKind::BrokenPipe => Stop::ReaderLeft,
                _ => Stop::local(format_args!("{error}; job {job} is being deleted")),
            });
        }
        Ok(Parting::Exited(status)) => status,
        Ok(Parting::Killed) => {
            match progress.attribute("exit_status").and_then(|s| s.parse::<i32>().ok()) {
                Some(status) if status > SIGNAL_BASE => exit_code(status - SIGNAL_BASE),
                _ => LOCAL_ERROR,
            }
        }
    };
    say(&format!("\nqsub: job {job} completed\n"))?;
    comment.inspect(|comment| console.notice(comment));
    // As in Torque, the last command that was typed into a shell is no concern of qsub's.
    if has_command && status != 0 { Err(Stop::failure(status, "")) } else { Ok(()) }
}

impl Session<'_> {
    async fn dial(&self, client: &Client) -> Option<UnixStream> {
        self.progress.reaches(Stage::Started).await;
        let (mut client, purpose) = (client.another(), Purpose::Terminal(self.job.into()));
        // The job speaks only when spoken to, so the buffer is empty.
        let stream = spawn_blocking(move || client.tunnel(purpose)).await.ok()?.ok()?.into_inner();
        stream.set_nonblocking(true).ok()?;
        UnixStream::from_std(stream).ok()
    }

    async fn see_through(&self, options: Attach) -> io::Result<Parting> {
        let display =
            options.forwards_x11.then(|| RealDisplay::find(&options.xauth)).transpose()?;
        let mut keyboard = BufReader::new(duplicate(io::stdin())?);
        say(&format!("qsub: waiting for job {} to start\n", self.job))?;
        let parting = match self.wait_for_start(&mut keyboard).await? {
            Some(parting) => parting,
            None => {
                say(&format!("qsub: job {} ready\n\n", self.job))?;
                self.converse(keyboard, options.command, display.map(Rc::new)).await?
            }
        };
        if let Parting::Left(_) = parting {
            return Ok(parting);
        }
        let over = async {
            self.progress.reaches(Stage::Exiting).await;
            timeout(EXIT_PATIENCE, self.progress.reaches(Stage::Over)).await
        };
        tokio::select! {
            _ = over => {}
            _ = self.ending_signal() => {}
        }
        Ok(parting)
    }

    /// `None` once the job is there. What is typed meanwhile is left for its shell.
    async fn wait_for_start(&self, keyboard: &mut BufReader<File>) -> io::Result<Option<Parting>> {
        loop {
            let signal = tokio::select! {
                () = self.line.met() => return Ok(None),
                () = self.progress.reaches(Stage::Exiting) => return Ok(Some(Parting::NeverStarted)),
                signal = self.ending_signal() => signal,
            };
            let leaves = signal != Signal::SIGINT
                || !self.has_terminal
                || tokio::select! {
                    answer = ask_to_terminate(keyboard) => answer?,
                    _ = self.ending_signal() => true,
                };
            if leaves {
                return Ok(Some(Parting::Left(exit_code(signal as i32))));
            }
        }
    }

    async fn converse(
        &self,
        keyboard: BufReader<File>,
        command: Option<OsString>,
        display: Option<Rc<RealDisplay>>,
    ) -> io::Result<Parting> {
        let line = &self.line;
        let mut resized = signal(SignalKind::window_change())?;
        let mut continued = signal(SignalKind::from_raw(Signal::SIGCONT as i32))?;
        let raw = self.has_terminal.then(Raw::enter).transpose()?;
        line.tell(Kind::Begin(Begin {
            terminal: raw.as_ref().map(Raw::describe),
            command: command.map(|command| command.into_vec().into()),
            display: display.as_ref().map(|display| display.offer.clone()),
        }));
        let until_end = async {
            loop {
                tokio::select! {
                    biased;
                    event = line.hear() => match (event, &display) {
                        (Kind::Exit(status), _) => return Ok(Parting::Exited(status as u8)),
                        (Kind::XClient(stream), Some(display)) => display.clone().admit(line.clone(), stream),
                        _ => {}
                    },
                    () = self.progress.reaches(Stage::Exiting) => {
                        line.cut(MAIN_STREAM);
                        line.cut(ERROR_STREAM);
                        return Ok(Parting::Killed);
                    }
                    _ = resized.recv() => line.tell(Kind::Resize(modes::size())),
                    _ = continued.recv() => {
                        raw.iter().for_each(Raw::resume);
                        line.tell(Kind::Resize(modes::size()));
                    }
                }
            }
        };
        let (screen, errors) = (duplicate(io::stdout())?, duplicate(io::stderr())?);
        let shown = async {
            let (output, errors) =
                (line.receive_into(MAIN_STREAM, screen), line.receive_into(ERROR_STREAM, errors));
            tokio::try_join!(until_end, output, errors).map(|(parting, ..)| parting)
        };
        tokio::select! {
            parting = shown => parting,
            () = self.pass_keys(keyboard, raw.as_ref()) => Ok(Parting::Left(LOCAL_ERROR)),
            signal = self.ending_signal() => Ok(Parting::Left(exit_code(signal as i32))),
        }
    }

    /// Until the user leaves, or the terminal hangs up.
    async fn pass_keys(&self, mut keyboard: BufReader<File>, raw: Option<&Raw>) {
        let Some(raw) = raw else {
            self.line.send_from(MAIN_STREAM, keyboard).await;
            self.line.end(MAIN_STREAM);
            return std::future::pending().await;
        };
        let (mut escapes, mut keys) = (Escapes::default(), vec![0; PIECE_BYTES]);
        while let Ok(length @ 1..) = keyboard.read(&mut keys).await {
            let mut for_job = Vec::new();
            for wish in keys[..length].iter().filter_map(|&key| escapes.take(key, &mut for_job)) {
                if wish == Wish::Leave {
                    return;
                }
                raw.pause();
                let _ = raise(Signal::SIGTSTP);
                raw.resume();
            }
            self.line.write(MAIN_STREAM, &for_job);
            self.line.room(MAIN_STREAM).await;
        }
    }

    async fn ending_signal(&self) -> Signal {
        self.signals.lock().await.recv().await.unwrap_or(Signal::SIGTERM)
    }
}

fn catch_ending_signals() -> Outcome<mpsc::UnboundedReceiver<Signal>> {
    let (signals, (sender, receiver)) = (Signals::catch()?, mpsc::unbounded_channel());
    thread::spawn(move || {
        loop {
            let _ =
                poll(&mut [PollFd::new(signals.arrival(), PollFlags::POLLIN)], PollTimeout::NONE);
            let _ = signals
                .take()
                .filter(|&signal| asks_to_end(signal))
                .map(|signal| sender.send(signal));
        }
    });
    Ok(receiver)
}

async fn ask_to_terminate(keyboard: &mut BufReader<File>) -> io::Result<bool> {
    say("Do you wish to terminate the job and exit (y|[n])? ")?;
    loop {
        let mut answer = Vec::new();
        match timeout(ANSWER_LIMIT, keyboard.read_until(b'\n', &mut answer)).await {
            Err(_) => return say("Timeout -- deleting job").map(|()| true),
            Ok(Err(_) | Ok(0)) => return Ok(true),
            Ok(Ok(_)) => {}
        }
        match answer.trim_ascii().first() {
            Some(b'y' | b'Y') => return Ok(true),
            Some(b'n' | b'N') | None => return Ok(false),
            Some(_) => say("yes or no please\n")?,
        }
    }
}

fn delete(client: Client, job: &str) {
    let action = Some(control::Action::Delete(control::Delete::default()));
    let control = Control { jobs: vec![job.into()], action, ..Control::default() };
    let _ = client.with_patience(DELETE_PATIENCE).change(change::Kind::Control(control));
}

fn say(text: &str) -> io::Result<()> {
    io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush())
}

/// Read and written on other threads: making it non-blocking would do so for the user's shell too.
fn duplicate(stream: impl AsFd) -> io::Result<File> {
    Ok(File::from_std(stream.as_fd().try_clone_to_owned()?.into()))
}
