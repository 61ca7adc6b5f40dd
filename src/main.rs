/// musl's own would map and unmap memory a hundred times in a run.
#[cfg(target_env = "musl")]
#[global_allocator]
static ALLOCATOR: dlmalloc::GlobalDlmalloc = dlmalloc::GlobalDlmalloc;

fn main() {
    cronlock::job::exit_like(cronlock::cli::main(std::env::args_os()))
}
