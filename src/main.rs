fn main() {
    cronlock::job::exit_like(cronlock::cli::main(std::env::args_os()))
}
