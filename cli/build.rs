//! How the binary is linked. Most of a qsub's time goes into loading it.

use std::{env, fs, path::PathBuf, process::Command};

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed=link/hot.ld");
    if variable("CARGO_CFG_TARGET_ENV") != "gnu" {
        return;
    }
    // Loading `libgcc_s.so` would add a tenth.
    println!("cargo::rustc-link-lib=static:-bundle,+whole-archive=gcc_eh");
    // Not every linker reads such a script. Packed relocations would save a little more, but the
    // binary would then not load with a glibc before 2.36.
    let order = format!("-T{}/link/hot.ld", variable("CARGO_MANIFEST_DIR"));
    if variable("PROFILE") == "release" && works(&order) {
        println!("cargo::rustc-link-arg-bins={order}");
    }
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

/// Whether an empty program that is linked with this argument runs here.
fn works(argument: &str) -> bool {
    let program = PathBuf::from(variable("OUT_DIR")).join("trial");
    let source = program.with_extension("rs");
    let mut build = Command::new(variable("RUSTC"));
    build.arg(&source).arg("-o").arg(&program).arg(format!("-Clink-arg={argument}"));
    build.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    build.args(variable("CARGO_ENCODED_RUSTFLAGS").split_terminator('\x1f'));
    let succeeds = |command: &mut Command| command.output().is_ok_and(|it| it.status.success());
    variable("HOST") == variable("TARGET")
        && fs::write(&source, "fn main() {}").is_ok()
        && succeeds(&mut build)
        && succeeds(&mut Command::new(&program))
}
