//! The structure that docs/architecture.md describes, checked against the source.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// A module may use those before it, and no others.
const LAYERS: &str = "clock text digest files procfs users timing schedule store exit log \
    lock::model lock::rules lock::client lock backend job crontab firing fleet run config lint web cli";
/// A command's own flags, and the usual alias.
const COMMON_NAMES: [&str; 2] = ["Arguments", "Result"];

/// Each file's module path, and its text without its tests.
fn modules() -> BTreeMap<String, String> {
    fn read(folder: &Path, prefix: &str, into: &mut BTreeMap<String, String>) {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let name = path.file_stem().unwrap().to_str().unwrap();
            if path.is_dir() {
                read(&path, &format!("{prefix}{name}::"), into);
            } else if path.extension().is_some_and(|ending| ending == "rs")
                && !["lib", "main", "tests"].contains(&name)
            {
                let module = if name == "mod" {
                    prefix.trim_end_matches(':').into()
                } else {
                    format!("{prefix}{name}")
                };
                let text = fs::read_to_string(&path).unwrap();
                into.insert(module, text.split("#[cfg(test)]\nmod ").next().unwrap().into());
            }
        }
    }
    let mut modules = BTreeMap::new();
    read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), "", &mut modules);
    modules
}

/// The full paths that a module's `use` lines name.
fn imports(module: &str, text: &str) -> Vec<String> {
    let parent = module.rsplit_once("::").map_or("", |(parent, _)| parent);
    let mut paths = Vec::new();
    for statement in
        text.split("\nuse ").chain(text.split("\npub use ")).map(|rest| rest.split(';').next().unwrap())
    {
        let statement: String = statement.split_whitespace().collect();
        let Some((root, rest)) = statement.split_once("::") else { continue };
        let Some((_, base)) =
            [("crate", ""), ("super", parent), ("self", module)].into_iter().find(|(name, _)| *name == root)
        else {
            continue;
        };
        let (stem, names) = rest.split_once('{').unwrap_or(("", rest));
        let names = names.trim_end_matches('}').split(',').filter(|name| !name.is_empty());
        paths.extend(names.map(|name| format!("{base}::{stem}{name}").trim_start_matches(':').to_owned()));
    }
    paths
}

fn is_within(path: &str, module: &str) -> bool {
    path.strip_prefix(module).is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
}

#[test]
fn a_module_uses_only_lower_layers() {
    let layer = |path: &str| {
        LAYERS
            .split(' ')
            .position(|layer| is_within(path, layer))
            .unwrap_or_else(|| panic!("{path} has no layer"))
    };
    let mut upward = Vec::new();
    for (module, text) in modules() {
        upward.extend(
            imports(&module, &text)
                .into_iter()
                .filter(|path| layer(path) > layer(&module))
                .map(|path| format!("{module} uses {path}")),
        );
        let may_parse = ["cli", "config", "lint", "crontab"].iter().any(|layer| is_within(&module, layer));
        assert!(may_parse || !text.contains("use clap"), "{module} uses clap");
    }
    assert_eq!(upward, [""; 0]);
}

#[test]
fn no_files_use_each_other() {
    let modules = modules();
    // The file that defines what a path names, also where a parent exports it again.
    let file_of = |path: &str| {
        let module =
            modules.keys().filter(|module| is_within(path, module)).max_by_key(|module| module.len())?;
        let name = path.rsplit("::").next()?;
        let exported = imports(module, &modules[module])
            .into_iter()
            .find(|other| other.ends_with(&format!("::{name}")) && is_within(other, module));
        let is_folder_of_exports = !modules[module].contains("fn ");
        match exported {
            Some(other) => {
                modules.keys().filter(|module| is_within(&other, module)).max_by_key(|module| module.len())
            }
            None => Some(module).filter(|_| !is_folder_of_exports),
        }
    };
    let uses = |(module, text): (&String, &String)| {
        let files = imports(module, text).into_iter().filter_map(|path| file_of(&path).cloned());
        (module.clone(), files.filter(|file| file != module).collect::<BTreeSet<_>>())
    };
    // What is left once every file that leads nowhere, or that nothing leads to, has gone is in a cycle.
    let mut left: BTreeMap<_, _> = modules.iter().map(uses).collect();
    while let Some(end) = left.keys().find(|file| {
        !left[*file].iter().any(|used| left.contains_key(used))
            || !left.values().any(|used| used.contains(*file))
    }) {
        left.remove(&end.clone());
    }
    assert_eq!(left.keys().collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_types_name_means_one_thing() {
    let mut homes = BTreeMap::<_, Vec<_>>::new();
    for (module, text) in modules() {
        for line in text.lines().filter(|line| !line.starts_with([' ', '/'])) {
            let words: Vec<_> = line.split(|c: char| !c.is_alphanumeric()).collect();
            if let Some(pair) = words
                .windows(2)
                .find(|pair| ["struct", "enum", "trait", "type"].contains(&pair[0]) && !pair[1].is_empty())
            {
                homes.entry(pair[1].to_owned()).or_default().push(module.clone());
            }
        }
    }
    homes.retain(|name, modules| modules.len() > 1 && !COMMON_NAMES.contains(&name.as_str()));
    assert_eq!(homes, BTreeMap::new());
}
