//! A terminal's settings: read at qsub's, given to the job's, and put back afterwards.

use std::{env, io, os::fd::AsFd};

use rustix::termios::{
    self, InputModes, LocalModes, OptionalActions, OutputModes, SpecialCodeIndex as Code, Termios,
    Winsize,
};
use torsion_proto::wire::terminal::{Size, Terminal};

/// In the order of `Terminal.control_characters`.
const CODES: [Code; 14] = [
    Code::VINTR,
    Code::VQUIT,
    Code::VERASE,
    Code::VKILL,
    Code::VEOF,
    Code::VSTART,
    Code::VSTOP,
    Code::VSUSP,
    Code::VEOL,
    Code::VEOL2,
    Code::VREPRINT,
    Code::VDISCARD,
    Code::VWERASE,
    Code::VLNEXT,
];

/// qsub's terminal, which passes every key on until this is dropped.
pub struct Raw(Termios);

impl Raw {
    pub fn enter() -> io::Result<Self> {
        let raw = Self(termios::tcgetattr(io::stdin())?);
        raw.resume();
        Ok(raw)
    }

    pub fn resume(&self) {
        let mut raw = self.0.clone();
        raw.make_raw();
        set(&raw);
    }

    pub fn pause(&self) {
        set(&self.0);
    }

    /// As it was before.
    pub fn describe(&self) -> Terminal {
        let Termios { input_modes, output_modes, local_modes, special_codes, .. } = &self.0;
        let names = (input_modes.iter_names().map(|(name, _)| name))
            .chain(output_modes.iter_names().map(|(name, _)| name))
            .chain(local_modes.iter_names().map(|(name, _)| name));
        Terminal {
            name: env::var("TERM").unwrap_or_else(|_| "dumb".into()),
            size: Some(size()),
            modes: names.map(String::from).collect(),
            control_characters: CODES.iter().map(|&code| special_codes[code]).collect(),
        }
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        self.pause();
    }
}

/// What has been typed ahead is kept. A terminal that has hung up needs no settings.
fn set(settings: &Termios) {
    let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, settings);
}

pub fn size() -> Size {
    termios::tcgetwinsize(io::stdin()).map_or_else(
        |_| Size::default(),
        |size| Size {
            rows: size.ws_row.into(),
            columns: size.ws_col.into(),
            width: size.ws_xpixel.into(),
            height: size.ws_ypixel.into(),
        },
    )
}

pub fn resize(pty: impl AsFd, size: Size) -> io::Result<()> {
    let [ws_row, ws_col, ws_xpixel, ws_ypixel] =
        [size.rows, size.columns, size.width, size.height].map(|length| length as u16);
    Ok(termios::tcsetwinsize(pty, Winsize { ws_row, ws_col, ws_xpixel, ws_ypixel })?)
}

pub fn imitate(pty: impl AsFd, terminal: &Terminal) -> io::Result<()> {
    let (mut settings, names) =
        (termios::tcgetattr(&pty)?, || terminal.modes.iter().map(String::as_str));
    settings.input_modes = names().filter_map(InputModes::from_name).collect();
    settings.output_modes = names().filter_map(OutputModes::from_name).collect();
    settings.local_modes = names().filter_map(LocalModes::from_name).collect();
    for (code, &character) in CODES.into_iter().zip(&terminal.control_characters) {
        settings.special_codes[code] = character;
    }
    termios::tcsetattr(&pty, OptionalActions::Now, &settings)?;
    resize(pty, terminal.size.unwrap_or_default())
}
