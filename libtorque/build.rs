//! Gives the library Torque's soname, so that programs linked against Torque's find it.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libtorque.so.2");
}
