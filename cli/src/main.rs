fn main() -> std::process::ExitCode {
    torsion::main()
}
