//! What word processors and web pages make of hyphens and quotes, which is hard to see.

pub const RETYPE_DASH: &str = "retype it as a plain hyphen (-)";

pub fn is_typographic_dash(c: char) -> bool {
    matches!(c, '\u{2010}'..='\u{2015}' | '\u{2212}' | '\u{fe63}' | '\u{ff0d}')
}

pub fn is_curly_quote(c: char) -> bool {
    matches!(c, '\u{2018}'..='\u{201f}')
}
