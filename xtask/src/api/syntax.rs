//! Writes a signature from rustdoc's JSON much as Rust does, without what users cannot depend on: the
//! names of arguments, and the modules that types are defined in.

use serde_json::Value;

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// The variant of an enum, and its contents.
pub fn tagged(value: &Value) -> (&str, &Value) {
    let entry = value.as_object().and_then(|object| object.iter().next());
    entry.map_or((text(value), &Value::Null), |(tag, contents)| (tag, contents))
}

/// `parts` with `between` them and in the two `ends`, or nothing if there are none.
fn joined(ends: [&str; 2], between: &str, parts: impl IntoIterator<Item = String>) -> String {
    let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
    if parts.is_empty() { String::new() } else { ends.join(&parts.join(between)) }
}

fn word_if(flag: &Value, word: &'static str) -> &'static str {
    if flag == true { word } else { "" }
}

/// The JSON of a crate.
#[derive(Clone, Copy)]
pub struct Syntax<'a>(pub &'a Value);

impl Syntax<'_> {
    pub fn item(self, kind: &str, inner: &Value) -> String {
        let generics = self.parameters(&inner["generics"]["params"]);
        let head = match kind {
            "function" => self.function(inner, &generics),
            "struct_field" => self.of_type(inner),
            "impl" => {
                let of_trait = joined(["", " for "], "", [self.path(&inner["trait"])]);
                format!("impl{generics} {of_trait}{}", self.of_type(&inner["for"]))
            }
            _ => format!(
                "{}{kind}{generics}{}{}",
                word_if(&inner["is_dyn_compatible"], "dyn "),
                self.bounds(": ", &inner["bounds"]),
                joined([" = ", ""], "", [self.of_type(&inner["type"])])
            ),
        };
        let clause = |clause| match tagged(clause) {
            ("bound_predicate", it) => {
                self.of_type(&it["type"]) + &self.bounds(": ", &it["bounds"])
            }
            (_, other) => other.to_string(),
        };
        head + &joined(
            [" where ", ""],
            ", ",
            list(&inner["generics"]["where_predicates"]).map(clause),
        )
    }

    fn function(self, function: &Value, generics: &str) -> String {
        let words = [("is_const", "const "), ("is_async", "async "), ("is_unsafe", "unsafe ")];
        let words = words.map(|(flag, word)| word_if(&function["header"][flag], word)).concat();
        let input = |input: &Value| match text(&input[0]) {
            "self" => self.of_type(&input[1]).replacen("Self", "self", 1),
            _ => self.of_type(&input[1]),
        };
        let signature = &function["sig"];
        let inputs: Vec<_> = list(&signature["inputs"]).map(input).collect();
        format!("{words}fn{generics}({}){}", inputs.join(", "), self.output(&signature["output"]))
    }

    fn output(self, output: &Value) -> String {
        joined([" -> ", ""], "", [self.of_type(output)])
    }

    fn parameters(self, parameters: &Value) -> String {
        let parameter = |parameter: &Value| match tagged(&parameter["kind"]) {
            // It shows as `impl Trait` where it is used.
            (_, it) if it["is_synthetic"] == true => String::new(),
            (_, it) => [
                text(&parameter["name"]).into(),
                self.bounds(": ", &it["bounds"]),
                joined([": ", ""], " + ", list(&it["outlives"]).map(|it| text(it).into())),
                joined([": ", ""], "", [self.of_type(&it["type"])]),
                joined([" = ", ""], "", [self.of_type(&it["default"])]),
            ]
            .concat(),
        };
        joined(["<", ">"], ", ", list(parameters).map(parameter))
    }

    fn bounds(self, before: &str, bounds: &Value) -> String {
        let bound = |bound| match tagged(bound) {
            ("trait_bound", it) if it["modifier"] == "maybe" => {
                format!("?{}", self.path(&it["trait"]))
            }
            ("trait_bound", it) => {
                self.parameters(&it["generic_params"]) + &self.path(&it["trait"])
            }
            ("outlives", lifetime) => text(lifetime).into(),
            (_, captures) => {
                let names: Vec<_> = list(captures).map(|it| text(tagged(it).1)).collect();
                format!("use<{}>", names.join(", "))
            }
        };
        joined([before, ""], " + ", list(bounds).map(bound))
    }

    fn path(self, path: &Value) -> String {
        let defined_as = list(&self.0["paths"][path["id"].to_string()]["path"]).last();
        let name = text(defined_as.unwrap_or(&path["path"])).rsplit("::").next();
        name.unwrap_or_default().to_owned() + &self.arguments(&path["args"])
    }

    fn arguments(self, arguments: &Value) -> String {
        let (kind, it) = tagged(arguments);
        if kind == "parenthesized" {
            return format!("({}){}", self.types(&it["inputs"]), self.output(&it["output"]));
        }
        let argument = |argument| match tagged(argument) {
            ("type", it) => self.of_type(it),
            ("lifetime", it) => text(it).into(),
            (_, constant) => text(&constant["expr"]).into(),
        };
        let constraint = |it: &Value| match tagged(&it["binding"]) {
            ("equality", to) => format!("{} = {}", text(&it["name"]), self.of_type(&to["type"])),
            (_, bounds) => text(&it["name"]).to_owned() + &self.bounds(": ", bounds),
        };
        let all = list(&it["args"]).map(argument).chain(list(&it["constraints"]).map(constraint));
        joined(["<", ">"], ", ", all)
    }

    fn types(self, types: &Value) -> String {
        list(types).map(|it| self.of_type(it)).collect::<Vec<_>>().join(", ")
    }

    fn of_type(self, of: &Value) -> String {
        let (kind, it) = tagged(of);
        match kind {
            "" => String::new(),
            "generic" | "primitive" => text(it).into(),
            "resolved_path" => self.path(it),
            "tuple" => format!("({})", self.types(it)),
            "slice" => format!("[{}]", self.of_type(it)),
            "array" => format!("[{}; {}]", self.of_type(&it["type"]), text(&it["len"])),
            "borrowed_ref" => {
                let lifetime = joined(["", " "], "", [text(&it["lifetime"]).into()]);
                let mutable = word_if(&it["is_mutable"], "mut ");
                format!("&{lifetime}{mutable}{}", self.of_type(&it["type"]))
            }
            "impl_trait" => self.bounds("impl ", it),
            "dyn_trait" => {
                let traits = list(&it["traits"]).map(|it| self.path(&it["trait"]));
                joined(["dyn ", ""], " + ", traits.chain([text(&it["lifetime"]).into()]))
            }
            "qualified_path" => {
                format!("{}::{}", self.of_type(&it["self_type"]), text(&it["name"]))
            }
            "function_pointer" => self.function(it, &self.parameters(&it["generic_params"])),
            _ => panic!(
                "rustdoc has given a type of the kind {kind:?}, which has no syntax here yet"
            ),
        }
    }
}
