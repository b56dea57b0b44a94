//! A system-wide profiling daemon.

fn main() -> std::process::ExitCode {
    profd::main()
}
