//! The build script. It lists man/ and completions/ for `src/cli/manual.rs` to include.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets it"));
    for folder in ["man", "completions"] {
        println!("cargo::rerun-if-changed={folder}");
        fs::write(out.join(format!("{folder}.rs")), table_of(folder.as_ref())?)?;
    }
    Ok(())
}

/// Source text for a slice with each file's name and text.
fn table_of(folder: &Path) -> io::Result<String> {
    let mut rows = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if !name.starts_with('.') {
            rows.push(format!(
                "Document {{ name: {name:?}, text: {:?} }},\n",
                fs::read_to_string(entry.path())?
            ));
        }
    }
    rows.sort();
    Ok(format!("&[\n{}]\n", rows.concat()))
}
