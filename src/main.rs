fn main() {
    cronlock::cli::main(std::env::args_os()).imitate()
}
