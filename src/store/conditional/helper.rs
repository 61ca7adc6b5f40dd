//! Programs that the user's own AWS profile or kubeconfig names to get a login from.

use std::io::{self, Read};
use std::process::{Command, Stdio};

const MAX_OUTPUT_BYTES: u64 = 1 << 20;

/// What the program printed. It gets none of the job's streams.
pub fn output_of(command: &mut Command) -> io::Result<Vec<u8>> {
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let mut output = Vec::new();
    let read = child.stdout.take().map(|stdout| stdout.take(MAX_OUTPUT_BYTES).read_to_end(&mut output));
    match child.wait() {
        Ok(status) if !status.success() => Err(io::Error::other(format!("it ended with {status}"))),
        // While a job runs, the supervisor reaps every child, so then the output must speak for itself.
        _ => read.transpose().map(|_| output),
    }
}
