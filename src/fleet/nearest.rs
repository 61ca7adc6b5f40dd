//! The name that was probably meant.

/// One that differs by a slip of the fingers, or else one that holds `wanted`, as a derived key
/// holds the name of its program.
pub(super) fn nearest<'a>(wanted: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let wanted = wanted.to_lowercase();
    let slips = (wanted.chars().count() / 3).max(1);
    let scored = names.filter_map(|name| {
        let lower = name.to_lowercase();
        let distance = strsim::osa_distance(&wanted, &lower);
        (distance <= slips || lower.contains(&wanted)).then_some((distance, name))
    });
    scored.min().map(|(_, name)| name)
}
