#[global_allocator]
static ALLOCATOR: cronlock::job::Arena = cronlock::job::Arena::new();

fn main() {
    cronlock::job::exit_like(cronlock::cli::main(std::env::args_os()))
}
