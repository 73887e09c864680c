//! Working out arguments about access that a plan leaves unknown, though they follow from what it knows.
//!
//! Terraform defers an `aws_iam_policy_document` whenever a resource that it names has any change
//! (hashicorp/terraform-provider-aws#32166). And a dynamic block that is empty looks like one that is not known.

use std::{collections::BTreeMap, path::Path};

use hcl::{
    Value,
    edit::expr::{Expression, TraversalOperator},
};
use serde_json::Value as Json;
use tfrelay_config::{Expr, declarations::Arguments};
use tfrelay_core::{
    terraform::{
        action::Action,
        address::{self, config_address, split_module},
    },
    unit::Evaluated,
};

use super::{
    functions::{self, from_json},
    scope::{Instance, RootScope, Scope, subscript},
    source::{Source, Values},
};
use crate::{
    change::{
        Plan, ResourceChange,
        access::{COMPUTED_BLOCKS, DOCUMENTS, document},
        value::Val,
    },
    engine::{Context, Planned, modules::installed_modules},
    error::Result,
};

/// What a plan knows of a root's values.
pub struct PlannedValues<'a> {
    json: &'a Json,
    module_dirs: BTreeMap<String, String>,
    /// By address.
    resources: BTreeMap<String, &'a Json>,
    deferred_documents: BTreeMap<String, &'a Val>,
}

/// `dir` is the root's folder, after `init`.
pub fn evaluate_unknowns(
    cx: &Context,
    dir: &Path,
    plan: &Plan,
    planned: &Planned,
) -> Result<Evaluated> {
    let is_dynamic = |name: &&&str| {
        planned
            .notes
            .dynamic_blocks
            .iter()
            .any(|block| block.ends_with(**name))
    };
    let documents = plan
        .changes
        .iter()
        .filter(|it| it.action == Action::Read && it.kind == document::DATA_SOURCE);
    let deferred_documents: BTreeMap<_, _> = documents
        .map(|it| (address::canonical(&it.address).into(), &it.after))
        .collect();
    let names = DOCUMENTS
        .iter()
        .filter(|_| !deferred_documents.is_empty())
        .chain(COMPUTED_BLOCKS.iter().filter(is_dynamic));
    let unknown =
        |change: &ResourceChange, name: &str| *change.after.get(name).unmarked() == Val::Unknown;
    let of_change = |change| {
        names
            .clone()
            .filter(move |name| unknown(change, name))
            .map(move |name| (change, *name))
    };
    let wanted: Vec<_> = plan
        .changes
        .iter()
        .filter(|change| change.is_of_aws_provider())
        .flat_map(of_change)
        .collect();
    if wanted.is_empty() {
        return Ok(Evaluated::new());
    }

    // What nests too deep for the parser stays unknown.
    let json: Json = serde_json::from_slice(&planned.json).unwrap_or_default();
    let mut resources = BTreeMap::new();
    let mut modules = vec![
        &json["planned_values"]["root_module"],
        &json["prior_state"]["values"]["root_module"],
    ];
    while let Some(module) = modules.pop() {
        modules.extend(module["child_modules"].as_array().into_iter().flatten());
        for resource in module["resources"].as_array().into_iter().flatten() {
            // The planned values come last, and win.
            let address = address::canonical(resource["address"].as_str().unwrap_or_default());
            resources.insert(address.into_owned(), &resource["values"]);
        }
    }
    let planned = PlannedValues {
        json: &json,
        module_dirs: installed_modules(dir)?,
        resources,
        deferred_documents,
    };
    let source = Source::new(cx.tree.clone(), None);
    let module = source.module(dir, cx.options.engine())?;

    let mut evaluated = Evaluated::new();
    for (change, name) in wanted.into_iter().filter(|_| json.is_object()) {
        let root = RootScope::new(&source, &cx.options, dir.to_owned(), module.clone())
            .after_plan(&planned);
        let bare = config_address(&change.address);
        let resource = split_module(&bare).1;
        let found = steps_of(&change.address).and_then(|steps| {
            in_module(&root.scope(), &steps, &|scope, key| {
                if plan.may_name(&bare, name) {
                    return Some(Some(
                        argument(scope, resource, key, name)?.as_str()?.to_owned(),
                    ));
                }
                has_no_blocks(scope, resource, key, name)?.then_some(None)
            })
        });
        if let Some(value) = found {
            evaluated
                .entry(change.address.clone())
                .or_default()
                .insert(name.to_owned(), value);
        }
    }
    Ok(evaluated)
}

/// Each name of an address, with its key.
type Steps = [(String, Option<Value>)];

fn steps_of(address: &str) -> Option<Box<Steps>> {
    let Expression::Traversal(traversal) = Expr::parse(address).tree()?.clone() else {
        return None;
    };
    let mut steps = vec![(traversal.expr.as_variable()?.as_str().to_owned(), None)];
    for step in &traversal.operators {
        match step.value() {
            TraversalOperator::GetAttr(name) => steps.push((name.as_str().to_owned(), None)),
            TraversalOperator::Index(key) => {
                steps.last_mut()?.1 = Some(from_json(&Expr::parse(&key.to_string()).value()?))
            }
            _ => return None,
        }
    }
    Some(steps.into())
}

/// Calls `work` with the scope of the resource's module, and the resource's key.
fn in_module<T>(
    scope: &Scope<'_>,
    steps: &Steps,
    work: &dyn Fn(&Scope<'_>, Option<&Value>) -> Option<T>,
) -> Option<T> {
    match steps {
        [(word, _), (call, key), rest @ ..] if word == "module" => {
            let instance = instance_of(
                scope,
                scope.module.declarations.calls.get(call)?,
                key.as_ref(),
            );
            in_module(&scope.child(call, instance)?, rest, work)
        }
        _ => work(scope, steps.last()?.1.as_ref()),
    }
}

/// It lacks `each.value` if that cannot be told.
fn instance_of(scope: &Scope<'_>, arguments: &Arguments, key: Option<&Value>) -> Instance {
    let Some(key) = key else {
        return Instance::new();
    };
    if key.is_number() {
        return [(("count", "index"), key.clone())].into();
    }
    let mut all = scope.instances(arguments).into_iter().flatten();
    all.find(|it| it.get(&("each", "key")) == Some(key))
        .unwrap_or_else(|| [(("each", "key"), key.clone())].into())
}

fn argument(scope: &Scope<'_>, resource: &str, key: Option<&Value>, name: &str) -> Option<Value> {
    let arguments = scope
        .module
        .declarations
        .resources
        .get(resource)
        .filter(|_| scope.module.is_understood())?;
    scope.value(arguments.get(name)?, &instance_of(scope, arguments, key))
}

fn has_no_blocks(
    scope: &Scope<'_>,
    resource: &str,
    key: Option<&Value>,
    name: &str,
) -> Option<bool> {
    let declared = &scope.module.declarations;
    let instance = instance_of(scope, declared.resources.get(resource)?, key);
    let is_empty = |code: &Expr| match scope.value(code, &instance) {
        Some(Value::Array(items)) => items.is_empty(),
        Some(Value::Object(map)) => map.is_empty(),
        _ => false,
    };
    Some(
        scope.module.is_understood()
            && declared
                .dynamic_blocks
                .get(&format!("{resource}.{name}"))?
                .iter()
                .all(is_empty),
    )
}

impl PlannedValues<'_> {
    pub fn variables(&self) -> Values {
        let all = self.json["variables"].as_object().into_iter().flatten();
        all.map(|(name, variable)| (name.clone(), Some(from_json(&variable["value"]))))
            .collect()
    }

    /// Of the module whose resources' addresses begin with `prefix`.
    pub fn module_dir(&self, prefix: &str) -> Option<&str> {
        let bare = config_address(prefix);
        let calls: Vec<_> = bare.split('.').skip(1).step_by(2).collect();
        self.module_dirs.get(&calls.join(".")).map(String::as_str)
    }

    /// Only a text, since the plan's JSON leaves the unknown parts of a collection out.
    pub fn attribute(
        &self,
        scope: &Scope<'_>,
        resource: &str,
        key: Option<Value>,
        name: &str,
    ) -> Option<String> {
        let address = format!(
            "{}{resource}{}",
            scope.prefix,
            key.as_ref().map(subscript).unwrap_or_default()
        );
        let Some(arguments) = self.deferred_documents.get(&address) else {
            return Some(self.resources.get(&address)?[name].as_str()?.to_owned());
        };
        let merged = |name: &str| {
            let documents = scope
                .root
                .deeper(|| argument(scope, resource, key.as_ref(), name))?;
            documents.as_array()?.iter().map(functions::text).collect()
        };
        document::render(arguments, merged).filter(|_| ["json", "minified_json"].contains(&name))
    }
}
