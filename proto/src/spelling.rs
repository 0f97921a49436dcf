//! The guess behind every "did you mean".

const MOST_SLIPS: usize = 2;

/// The first of the names that `typed` is nearest to, if that is near enough to be a slip of the hand.
pub fn nearest<T: AsRef<str>>(typed: &str, known: impl IntoIterator<Item = T>) -> Option<T> {
    let length = typed.chars().count();
    // This also keeps a huge word from costing much.
    let alike = known.into_iter().filter(|name| name.as_ref().len().abs_diff(length) <= MOST_SLIPS);
    let scored = alike.map(|name| (strsim::osa_distance(name.as_ref(), typed), name));
    let (slips, name) = scored.min_by_key(|(slips, _)| *slips)?;
    (slips <= MOST_SLIPS && slips * 2 < length.max(name.as_ref().len())).then_some(name)
}

/// For the end of a message; empty if no name is near.
pub fn advice<T: AsRef<str>>(typed: &str, known: impl IntoIterator<Item = T>) -> String {
    let near = nearest(typed, known);
    near.map(|name| format!("; did you mean {}?", name.as_ref())).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::nearest;

    #[test]
    fn only_a_name_that_is_mostly_the_same_is_suggested() {
        let known = ["gpu", "batch", "walltime"];
        assert_eq!(nearest("bacth", known), Some("batch"));
        assert_eq!(nearest("waltim", known), Some("walltime"));
        assert_eq!(nearest("gpus", known), Some("gpu"));
        assert_eq!(nearest("g", known), None);
        assert_eq!(nearest("time", known), None);
    }
}
