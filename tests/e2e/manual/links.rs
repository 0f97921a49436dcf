//! Every link of the manual leads somewhere, and every page can be found from the README.

use std::path::{Path, PathBuf};

use regex_lite::Regex;
use torsion_tests::{Page, checkout};

use super::pages;

/// A page's text without its code blocks, in which `#` and brackets mean something else.
fn prose(path: &str) -> String {
    Page::read(path).text.split("```").step_by(2).collect()
}

/// The file and the anchor of each link or image, but for those to the web.
fn links_of(path: &str) -> Vec<(PathBuf, String)> {
    let (link, prose) = (Regex::new(r"\]\(([^)#]*)#?([^)]*)\)").unwrap(), prose(path));
    let links = link.captures_iter(&prose).filter(|link| !link[1].contains("://"));
    let resolve = |target: &str| match target {
        "" => path.into(),
        _ => Path::new(path).with_file_name(target),
    };
    links.map(|link| (resolve(&link[1]), link[2].into())).collect()
}

/// As GitHub makes them from the headings.
fn anchors_of(path: &str) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|&letter| letter.is_alphanumeric() || "-_".contains(letter)).collect()
    };
    prose(path).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_and_anchor_resolves() {
    let mut broken = Vec::new();
    for page in pages() {
        for (file, anchor) in links_of(&page) {
            let has_anchor = || anchors_of(file.to_str().unwrap()).contains(&anchor);
            if !(checkout().join(&file).exists() && (anchor.is_empty() || has_anchor())) {
                broken.push(format!("{page}: {}#{anchor}", file.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_links_to_every_page() {
    let (links, mut unlisted) = (links_of("README.md"), pages());
    unlisted.retain(|page| page != "README.md" && links.iter().all(|(file, _)| file != page));
    assert!(unlisted.is_empty(), "{unlisted:?}");
}
