//! Checks that the modules of each crate import one way.

use anyhow::{Context, Result, ensure};
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use syn::visit::{self, Visit};
use syn::{Attribute, Item, ItemMod, ItemUse, UseTree};

/// The top-level modules of each crate. Each may import only those before it.
const LAYERS: &[(&str, &[&str])] = &[
    ("format", &["model", "codec", "file", "summary"]),
    ("settings", &["parse", "limits", "plan", "settings", "variables", "protocol"]),
    ("platform", &["os", "cuda"]),
    ("collector", &["error", "os", "cuda", "pipeline", "sources", "session", "api"]),
    ("analysis", &["span", "times", "names", "stacks", "read", "scope", "query"]),
    (
        "interchange",
        &[
            "source",
            "telemetry",
            "metadata_events",
            "perfetto",
            "kineto",
            "parquet",
            "profile",
            "import",
        ],
    ),
    ("cli", &["os", "render", "input", "commands"]),
];

pub fn check() -> Result<()> {
    let mut complaints = Vec::new();
    for (name, layers) in LAYERS {
        let found = check_crate(&cuwake_tests::workspace_root().join(name).join("src"), layers)?;
        complaints.extend(found.into_iter().map(|complaint| format!("{name}/src/{complaint}")));
    }
    ensure!(
        complaints.is_empty(),
        "the layers in xtask/src/layers.rs are broken:\n{}",
        complaints.join("\n")
    );
    Ok(())
}

fn check_crate(source: &Path, layers: &[&str]) -> Result<Vec<String>> {
    let (mut imports, mut complaints) = (Imports::default(), Vec::new());
    let root = ["lib.rs", "main.rs"].iter().map(|name| source.join(name)).find(|it| it.exists());
    let root = parse(&root.context("the crate has no root")?)?;
    // The module that each name in the crate's root comes from.
    let mut homes = BTreeMap::new();
    for item in &root.items {
        match item {
            Item::Use(item) => {
                for path in paths_of(&item.tree) {
                    let home = path.iter().find(|it| *it != "crate").cloned();
                    homes.extend(path.last().cloned().zip(home));
                }
            }
            Item::Mod(module) if module.content.is_none() && !is_test(&module.attrs) => {
                let name = module.ident.to_string();
                if !layers.contains(&name.as_str()) {
                    complaints.push(format!("{name} is not among the layers"));
                }
                imports.add_module(source, vec![name])?;
            }
            _ => {}
        }
    }
    let rank = |name: &String| layers.iter().position(|layer| layer == name);
    for (from, name) in &imports.found {
        let to = rank(name).or_else(|| rank(homes.get(name)?));
        if let Some(to) = to.filter(|&to| rank(&from[0]).is_some_and(|own| own < to)) {
            complaints.push(format!("{} imports the later layer {}", from.join("/"), layers[to]));
        }
    }
    complaints.dedup();
    Ok(complaints)
}

#[derive(Default)]
struct Imports {
    /// The path of the module that is being visited.
    module: Vec<String>,
    /// The modules that it declares in files of their own.
    children: Vec<Vec<String>>,
    /// Each importing module, with the name in the crate's root that it imports.
    found: Vec<(Vec<String>, String)>,
}

impl Imports {
    fn add_module(&mut self, source: &Path, module: Vec<String>) -> Result<()> {
        let base = source.join(module.join("/"));
        let file = Some(base.with_extension("rs")).filter(|it| it.exists());
        self.module = module;
        self.visit_file(&parse(&file.unwrap_or(base.join("mod.rs")))?);
        std::mem::take(&mut self.children)
            .into_iter()
            .try_for_each(|it| self.add_module(source, it))
    }

    fn add_path(&mut self, path: &[String]) {
        let supers = path.iter().take_while(|it| *it == "super").count();
        let in_root = match path {
            [first, name, ..] if first == "crate" => Some(name),
            _ => path.get(supers).filter(|_| supers == self.module.len()),
        };
        self.found.extend(in_root.map(|name| (self.module.clone(), name.clone())));
    }
}

impl Visit<'_> for Imports {
    fn visit_item_mod(&mut self, item: &ItemMod) {
        if !is_test(&item.attrs) {
            self.module.push(item.ident.to_string());
            self.children.extend(item.content.is_none().then(|| self.module.clone()));
            visit::visit_item_mod(self, item);
            self.module.pop();
        }
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        paths_of(&item.tree).iter().for_each(|path| self.add_path(path));
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add_path(&Vec::from_iter(path.segments.iter().map(|it| it.ident.to_string())));
        visit::visit_path(self, path);
    }
}

fn parse(path: &Path) -> Result<syn::File> {
    let parsed = || anyhow::Ok(syn::parse_file(&fs::read_to_string(path)?)?);
    parsed().with_context(|| path.display().to_string())
}

fn is_test(attributes: &[Attribute]) -> bool {
    let conditions = attributes.iter().filter(|it| it.path().is_ident("cfg"));
    conditions.filter_map(|it| it.parse_args::<syn::Ident>().ok()).any(|it| it == "test")
}

fn paths_of(tree: &UseTree) -> Vec<Vec<String>> {
    match tree {
        UseTree::Path(path) => {
            let rests = paths_of(&path.tree).into_iter();
            rests.map(|rest| [vec![path.ident.to_string()], rest].concat()).collect()
        }
        UseTree::Name(name) => vec![vec![name.ident.to_string()]],
        UseTree::Rename(rename) => vec![vec![rename.ident.to_string()]],
        UseTree::Glob(_) => vec![Vec::new()],
        UseTree::Group(group) => group.items.iter().flat_map(paths_of).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_crate_keeps_to_its_layers() {
        check().unwrap();
    }

    #[test]
    fn each_way_to_import_a_later_layer_is_found() {
        for (code, is_allowed) in [
            ("use crate::{first::A, last::{B, C}};", false),
            ("use crate::Exported;", false),
            ("use super::super::last;", false),
            ("fn f() { crate::last::g() }", false),
            ("use crate::first::A; use super::last;", true),
            ("#[cfg(test)] mod tests { use crate::last; }", true),
        ] {
            let source = tempfile::tempdir().unwrap();
            fs::create_dir(source.path().join("middle")).unwrap();
            for (file, text) in [
                ("lib.rs", "mod first; mod last; mod middle; pub use last::Exported;"),
                ("first.rs", ""),
                ("last.rs", "use crate::middle;"),
                ("middle/mod.rs", "mod inner;"),
                ("middle/inner.rs", code),
            ] {
                fs::write(source.path().join(file), text).unwrap();
            }
            let complaints = check_crate(source.path(), &["first", "middle", "last"]).unwrap();
            let expected = (!is_allowed).then_some("middle/inner imports the later layer last");
            assert_eq!(complaints, Vec::from_iter(expected), "{code}");
        }
    }
}
