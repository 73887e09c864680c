fn main() -> std::process::ExitCode {
    tfrelay::main()
}
