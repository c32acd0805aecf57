//! A line for each thing that users can name, in the form `path: signature`.
//!
//! Where it would break users to add a part, such as a variant to an exhaustive enum, the whole has the
//! names of its parts in its own line.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use super::syntax::{Syntax, list, tagged, text};

/// The automatic traits that a stable compiler lets users name.
const AUTO_TRAITS: [&str; 5] = ["Send", "Sync", "Unpin", "UnwindSafe", "RefUnwindSafe"];

/// An item, and the JSON of the crate that defines it.
#[derive(Clone, Copy)]
struct Item<'a> {
    home: &'a Value,
    json: &'a Value,
}

impl<'a> Item<'a> {
    fn get(home: &'a Value, id: &Value) -> Option<Self> {
        Some(Self { home, json: home["index"].get(id.to_string())? })
    }

    fn children(self, ids: &'a Value) -> impl Iterator<Item = Self> {
        list(ids).filter_map(move |id| Self::get(self.home, id))
    }

    fn name(self) -> &'a str {
        text(&self.json["name"])
    }

    fn is_exhaustive(self) -> bool {
        !list(&self.json["attrs"]).any(|attribute| attribute == "non_exhaustive")
    }
}

struct Listing<'a> {
    crates: &'a [Value],
    /// The path under which each item was met first. Its other paths refer to that.
    seen: HashMap<*const Value, String>,
    lines: BTreeSet<String>,
}

/// Each of `crates` comes after those that it depends on.
pub fn of(crates: &[Value]) -> BTreeSet<String> {
    let mut listing = Listing { crates, seen: HashMap::new(), lines: BTreeSet::new() };
    for root in crates.iter().filter_map(|home| Item::get(home, &home["root"])) {
        listing.add(root.name().into(), root);
    }
    listing.lines
}

impl<'a> Listing<'a> {
    fn add(&mut self, path: String, item: Item<'a>) {
        if let Some(first) = self.seen.get(&std::ptr::from_ref(item.json)) {
            self.lines.insert(format!("{path}: {first}"));
            return;
        }
        self.seen.insert(item.json, path.clone());
        let ((kind, inner), syntax) = (tagged(&item.json["inner"]), Syntax(item.home));
        let parts: Vec<Item> = match (kind, tagged(&inner["kind"])) {
            ("module", _) => return self.add_contents(&path, item),
            ("enum", _) => item.children(&inner["variants"]).collect(),
            ("trait", _) => item.children(&inner["items"]).collect(),
            (_, ("tuple", fields)) => item.children(fields).collect(),
            (_, (_, shape)) => item.children(&shape["fields"]).collect(),
        };
        let (_, shape) = tagged(&inner["kind"]);
        let is_whole = item.is_exhaustive()
            && shape["has_stripped_fields"] != true
            && !list(shape).any(Value::is_null);
        let is_required = |part: &&Item| part.json["inner"]["function"]["has_body"] != true;
        let names: Vec<_> = parts.iter().filter(is_required).map(|part| part.name()).collect();
        let all_parts = match kind {
            "enum" | "struct" | "variant" | "trait" if is_whole => {
                format!(" {{{}}}", names.join(", "))
            }
            _ => String::new(),
        };
        self.lines.insert(format!("{path}: {}{all_parts}", syntax.item(kind, inner)));
        parts.into_iter().for_each(|part| self.add(format!("{path}::{}", part.name()), part));
        let impls = item.children(&inner["impls"]).chain(item.children(&inner["implementations"]));
        impls.for_each(|block| self.add_impl(&path, block));
    }

    fn add_impl(&mut self, path: &str, block: Item<'a>) {
        let (inner, syntax) = (&block.json["inner"]["impl"], Syntax(block.home));
        let is_unstable =
            inner["is_synthetic"] == true && !AUTO_TRAITS.contains(&text(&inner["trait"]["path"]));
        if is_unstable || inner["is_negative"] == true || !inner["blanket_impl"].is_null() {
            return;
        }
        let (header, is_inherent) = (syntax.item("impl", inner), inner["trait"].is_null());
        for member in block.children(&inner["items"]) {
            let (kind, inner) = tagged(&member.json["inner"]);
            if is_inherent || kind == "assoc_type" {
                let (name, signature) = (member.name(), syntax.item(kind, inner));
                self.lines.insert(format!("{path}::{name}: {signature} in {header}"));
            }
        }
        if !is_inherent {
            self.lines.insert(format!("{path}: {header}"));
        }
    }

    fn add_contents(&mut self, path: &str, module: Item<'a>) {
        // A module's own items come first, so that `prelude` does not give an item its name.
        let mut items: Vec<_> = module.children(&module.json["inner"]["module"]["items"]).collect();
        items.sort_by_key(|item| tagged(&item.json["inner"]).0 == "module");
        for item in items {
            let ("use", import) = tagged(&item.json["inner"]) else {
                self.add(format!("{path}::{}", item.name()), item);
                continue;
            };
            let name = format!("{path}::{}", text(&import["name"]));
            match self.find(module.home, &import["id"]) {
                Some(found) if import["is_glob"] == true => self.add_contents(path, found),
                Some(found) => self.add(name, found),
                None => _ = self.lines.insert(format!("{name}: {}", text(&import["source"]))),
            }
        }
    }

    /// The item that `home` knows by `id`, in whichever of our crates it is defined.
    fn find(&self, home: &'a Value, id: &Value) -> Option<Item<'a>> {
        let wanted = &home["paths"][id.to_string()];
        let look_in = |other: &'a Value| {
            let is_it =
                |known: &Value| known["path"] == wanted["path"] && known["kind"] == wanted["kind"];
            let (id, _) = other["paths"].as_object()?.iter().find(|(_, known)| is_it(known))?;
            Some(Item { home: other, json: other["index"].get(id)? })
        };
        Item::get(home, id).or_else(|| self.crates.iter().find_map(look_in))
    }
}
