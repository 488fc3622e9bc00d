//! The shape of the libraries: folders import in one direction, and a type's methods lie together.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// From the lowest layer up. A folder may import only from lower layers.
type Layers = &'static [&'static [&'static str]];

const CORE: Layers = &[
    &["base"],
    &["engine"],
    &["driver", "team"],
    &["transfer"],
    &["collective", "p2p"],
    &["actor", "am", "darc", "recovery", "region"],
    &["telemetry"],
    &["world"],
];

const LAMELLAE: Layers = &[
    &["sys"],
    &["contract"],
    &["libmpi", "net", "rings"],
    &["control"],
    &["bootstrap", "launch"],
    &["membership"],
    &["transports"],
    &["auto", "conformance"],
];

/// The files that may lie outside a layer.
const ROOT_FILES: [&str; 2] = ["lib.rs", "fuzz.rs"];

/// One file, without its comments and its tests.
struct Source {
    /// From the crate's `src`.
    path: PathBuf,
    code: String,
}

impl Source {
    fn new(path: impl Into<PathBuf>, text: &str) -> Self {
        let before_tests = text.split("\nmod tests {").next().unwrap();
        let lines = before_tests.lines().filter(|line| !line.trim_start().starts_with("//"));
        Self { path: path.into(), code: lines.collect::<Vec<_>>().join("\n") }
    }

    fn folder(&self) -> &str {
        self.path.iter().next().unwrap().to_str().unwrap()
    }

    /// The names that it takes from the crate's root: folders, and what the root re-exports.
    fn names_from_root(&self) -> BTreeSet<&str> {
        let depth = self.path.iter().count() - usize::from(self.path.ends_with("mod.rs"));
        let mut names = BTreeSet::new();
        for root in ["crate::".into(), "super::".repeat(depth)] {
            for rest in self.code.split(&root).skip(1) {
                names.extend(first_segments(rest));
            }
        }
        names
    }
}

fn leading_name(text: &str) -> &str {
    text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
}

/// The first name of each path in a use tree, such as `a` and `c` of `{a::{x, y}, c}`.
fn first_segments(tree: &str) -> Vec<&str> {
    if !tree.starts_with('{') {
        return vec![leading_name(tree)];
    }
    let (mut names, mut depth) = (Vec::new(), 0);
    for (at, c) in tree.char_indices() {
        depth += i32::from(c == '{') - i32::from(c == '}');
        match depth {
            0 => break,
            1 if c == '{' || c == ',' => names.push(leading_name(&tree[at + 1..])),
            _ => {}
        }
    }
    names
}

fn read_crate(folder: &str) -> Vec<Source> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
    let (mut sources, mut unread) = (Vec::new(), vec![root.clone()]);
    while let Some(path) = unread.pop() {
        if path.file_stem().is_some_and(|name| name == "tests" || name == "model") {
            continue;
        }
        if path.is_dir() {
            unread.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else {
            let text = fs::read_to_string(&path).unwrap();
            sources.push(Source::new(path.strip_prefix(&root).unwrap(), &text));
        }
    }
    assert!(sources.len() > 10, "{folder} has moved");
    sources
}

/// The folder that each name in the crate's root comes from.
fn folders_by_name(lib: &Source) -> BTreeMap<&str, &str> {
    let mut folders = BTreeMap::new();
    for line in lib.code.split(';') {
        if let Some((_, tree)) = line.split_once("\npub use ") {
            let last = tree.find('{').unwrap_or_else(|| tree.rfind(':').unwrap() + 1);
            for name in first_segments(&tree[last..]) {
                folders.insert(name, leading_name(tree));
            }
        }
    }
    folders
}

fn imports_against(layers: Layers, sources: &[Source]) -> Vec<String> {
    let layer_of = |folder: &str| layers.iter().position(|layer| layer.contains(&folder));
    let lib = sources.iter().find(|source| source.folder() == "lib.rs").unwrap();
    let (re_exports, mut faults) = (folders_by_name(lib), Vec::new());
    for source in sources.iter().filter(|source| !ROOT_FILES.contains(&source.folder())) {
        let path = source.path.display();
        let Some(own_layer) = layer_of(source.folder()) else {
            faults.push(format!("{path} is in no layer"));
            continue;
        };
        for name in source.names_from_root() {
            let folder = re_exports.get(name).copied().unwrap_or(name);
            if folder != source.folder() && layer_of(folder).is_some_and(|it| it >= own_layer) {
                faults.push(format!("{path} imports {name} from {folder}"));
            }
        }
    }
    faults
}

/// The types that have inherent methods in several files, apart from those that `may_be_spread`.
fn spread_types(sources: &[Source], may_be_spread: &[&str]) -> Vec<String> {
    let mut faults = BTreeSet::new();
    for source in sources {
        for line in source.code.lines().filter(|line| line.starts_with("impl")) {
            let without_generics = strip_generics(line);
            let ["impl", name, "{"] = without_generics.split_whitespace().collect::<Vec<_>>()[..]
            else {
                continue;
            };
            let defines = |keyword| {
                let mut definitions = source.code.split(keyword).skip(1);
                definitions.any(|rest| leading_name(rest) == name)
            };
            if !["struct ", "enum "].into_iter().any(defines) && !may_be_spread.contains(&name) {
                faults.insert(format!("{} adds methods to {name}", source.path.display()));
            }
        }
    }
    faults.into_iter().collect()
}

fn strip_generics(line: &str) -> String {
    let (mut stripped, mut depth) = (String::new(), 0);
    for c in line.replace("->", "").chars() {
        depth += i32::from(c == '<');
        if depth == 0 {
            stripped.push(c);
        }
        depth -= i32::from(c == '>');
    }
    stripped
}

#[test]
fn folders_import_only_from_lower_layers() {
    assert_eq!(imports_against(CORE, &read_crate("lamellar-core/src")), [""; 0]);
    assert_eq!(imports_against(LAMELLAE, &read_crate("lamellae/src")), [""; 0]);
}

/// The exceptions are public types, whose many calls are grouped by topic.
#[test]
fn methods_lie_in_the_file_of_their_type() {
    assert_eq!(spread_types(&read_crate("lamellar-core/src"), &["Team", "MemoryRegion"]), [""; 0]);
    assert_eq!(spread_types(&read_crate("lamellae/src"), &[]), [""; 0]);
}

#[test]
fn the_checks_find_faults() {
    let sources = [
        Source::new("lib.rs", "mod low;\npub use high::{Top, Other};\npub use low::Floor;"),
        Source::new(
            "low/mod.rs",
            "use super::high::x;\n// crate::peer\nimpl<T: Fn() -> u8> Top<T> {",
        ),
        Source::new("low/a.rs", "use crate::{Floor, low::{peer, b}, Other};\nimpl Drop for Top {"),
        Source::new("high/mod.rs", "struct Top;\nimpl Top {\n    crate::low::f(crate::peer::G)"),
        Source::new("stray.rs", ""),
    ];
    assert_eq!(
        imports_against(&[&["low"], &["high", "peer"]], &sources),
        [
            "low/mod.rs imports high from high",
            "low/a.rs imports Other from high",
            "high/mod.rs imports peer from peer",
            "stray.rs is in no layer",
        ]
    );
    assert_eq!(spread_types(&sources, &[]), ["low/mod.rs adds methods to Top"]);
}
