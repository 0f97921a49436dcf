//! Where the C library and its headers are installed, and `pbs-config`, which tells.

use std::{
    env,
    ffi::OsString,
    fs,
    io::{self, Write},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::Result;
use clap::Parser;
use torsion_proto::host::files;

use crate::commands::shared::{
    arguments,
    console::{Console, Outcome, Stop},
};

const TORQUE_VERSION: &str = "6.1.3";
const SONAME: &str = "libtorque.so.2";
/// What `-ltorque` looks for, and what cargo builds.
const LINK_NAME: &str = "libtorque.so";
const HEADERS: [(&str, &str); 4] = [
    ("pbs_error.h", include_str!("../../../libtorque/include/pbs_error.h")),
    ("pbs_ifl.h", include_str!("../../../libtorque/include/pbs_ifl.h")),
    ("tm.h", include_str!("../../../libtorque/include/tm.h")),
    ("tm_.h", include_str!("../../../libtorque/include/tm_.h")),
];

/// Fills `include/`, and `lib/` if the library came with this binary.
pub fn install(prefix: &Path) -> Result<()> {
    let (include, lib) = (prefix.join("include"), prefix.join("lib"));
    for (name, text) in HEADERS {
        files::replace(&include.join(name), text, 0o644)?;
    }
    let binary = env::current_exe()?;
    let installed = lib_directory(prefix_of(&binary)).join(SONAME);
    let places = [binary.with_file_name(LINK_NAME), binary.with_file_name(SONAME), installed];
    if let Some(library) = places.iter().find(|place| place.is_file()) {
        files::replace(&lib.join(SONAME), fs::read(library)?, 0o755)?;
        match symlink(SONAME, lib.join(LINK_NAME)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            linked => linked?,
        }
    }
    Ok(())
}

fn prefix_of(binary: &Path) -> &Path {
    binary.ancestors().nth(2).unwrap_or(Path::new("/"))
}

/// Packages put the library where their distribution has the others.
fn lib_directory(prefix: &Path) -> PathBuf {
    let packaged = [format!("lib/{}-linux-gnu", env::consts::ARCH), "lib64".into()];
    let found = packaged.iter().map(|lib| prefix.join(lib)).find(|lib| lib.join(SONAME).exists());
    found.unwrap_or_else(|| prefix.join("lib"))
}

/// Shows how to build a program against libtorque: cc $(pbs-config --cflags) x.c $(pbs-config --libs)
#[derive(Parser)]
#[command(name = "pbs-config")]
#[group(required = true)]
pub struct Options {
    /// The directory that holds bin, include and lib
    #[arg(long)]
    prefix: bool,
    /// The compiler's flags
    #[arg(long)]
    cflags: bool,
    /// The linker's flags
    #[arg(long)]
    libs: bool,
    /// The directory that holds the library
    #[arg(long)]
    libdir: bool,
}

pub fn pbs_config(words: Vec<OsString>, console: &mut Console) -> Outcome {
    // Build scripts compare this one, so it is a bare number, and that of the Torque it stands for.
    if words.iter().any(|word| word == "--version") {
        return Err(Stop::Answer(format!("{TORQUE_VERSION}\n")));
    }
    let options: Options = arguments::parse(words)?;
    let binary = env::current_exe().map_err(Stop::local)?;
    let prefix = prefix_of(&binary);
    let mut words = Vec::new();
    if options.prefix {
        words.push(prefix.display().to_string());
    }
    if options.libdir {
        words.push(lib_directory(prefix).display().to_string());
    }
    if options.cflags {
        let packaged = Some(prefix.join("include/torque")).filter(|include| include.is_dir());
        let include = holding(
            packaged.unwrap_or(prefix.join("include")),
            "tm.h",
            "`torsion up` installs it",
        )?;
        words.push(format!("-I{include}"));
    }
    if options.libs {
        let remedy = "`cargo build --release` makes it, and `torsion up` installs it if it lies \
                      beside the torsion binary";
        let lib = holding(lib_directory(prefix), LINK_NAME, remedy)?;
        words.push(format!("-L{lib} -ltorque -Wl,-rpath,{lib}"));
    }
    Ok(writeln!(console.out, "{}", words.join(" "))?)
}

fn holding(directory: PathBuf, file: &str, remedy: &str) -> Outcome<String> {
    match directory.join(file).exists() {
        true => Ok(directory.display().to_string()),
        false => Err(Stop::local(format_args!("{} has no {file}; {remedy}", directory.display()))),
    }
}
