//! Evaluating a module's expressions without Terraform, as far as they follow from the source.
//!
//! Whatever needs a secret or a function that is not covered is `None`. So is a resource, unless there is a plan.

use std::{
    cell::{Cell, OnceCell, RefCell},
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use hcl::{
    Value,
    edit::{
        Decorated, Ident,
        expr::{BinaryOperator, Expression, FuncCall, TraversalOperator},
        visit_mut::{VisitMut, visit_expr_mut},
    },
    eval::{Context, ErrorKind, Evaluate},
};
use tfrelay_config::{Expr, declarations::Arguments, module::Module};

use super::{
    functions::{self, FUNCTIONS, from_json},
    source::{Source, Values},
    terragrunt_functions::Place,
    unknowns::PlannedValues,
};
use crate::{
    files,
    request::{RunOptions, relative_path},
};

/// How deep references and module calls may go, and how many one root may follow.
const MOST_DEPTH: usize = 48;
const MOST_STEPS: usize = 200_000;
/// Of a file that is read, and of a local value.
const MOST_BYTES: usize = 1 << 20;

/// What the modules of one root share.
pub struct RootScope<'a> {
    pub source: &'a Source,
    pub options: &'a RunOptions,
    pub dir: PathBuf,
    pub module: Arc<Module>,
    planned: Option<&'a PlannedValues<'a>>,
    /// If the module stands for one file of Terragrunt's configuration.
    terragrunt: Option<&'a Place<'a>>,
    given: OnceCell<BTreeMap<String, Option<Value>>>,
    depth: Cell<usize>,
    steps: Cell<usize>,
}

/// One instance of a module.
pub struct Scope<'a> {
    pub root: &'a RootScope<'a>,
    pub module: Arc<Module>,
    /// As `path.module`.
    pub path: String,
    /// What its resources' addresses begin with.
    pub prefix: String,
    call: Option<(&'a Scope<'a>, &'a Arguments, Instance)>,
    /// `None` also while one is being worked out, which ends a cycle.
    known: RefCell<BTreeMap<(String, String), Option<Value>>>,
}

/// What `each` or `count` stands for.
pub type Instance = BTreeMap<(&'static str, &'static str), Value>;

impl<'a> RootScope<'a> {
    pub fn new(
        source: &'a Source,
        options: &'a RunOptions,
        dir: PathBuf,
        module: Arc<Module>,
    ) -> Self {
        Self {
            source,
            options,
            dir,
            module,
            planned: None,
            terragrunt: None,
            given: OnceCell::new(),
            depth: Cell::new(0),
            steps: Cell::new(0),
        }
    }

    /// With the plan's variables, modules and resources.
    pub fn after_plan(self, planned: &'a PlannedValues<'a>) -> Self {
        Self {
            planned: Some(planned),
            given: planned.variables().into(),
            ..self
        }
    }

    pub fn of_terragrunt(self, place: &'a Place<'a>) -> Self {
        Self {
            terragrunt: Some(place),
            ..self
        }
    }

    /// For a module that Terragrunt gives its variables.
    pub fn without_variables(self) -> Self {
        let unknown: Values = self
            .module
            .variables
            .keys()
            .map(|name| (name.clone(), None))
            .collect();
        Self {
            given: unknown.into(),
            ..self
        }
    }

    pub fn scope(&'a self) -> Scope<'a> {
        Scope {
            root: self,
            module: self.module.clone(),
            path: ".".into(),
            prefix: String::new(),
            call: None,
            known: RefCell::default(),
        }
    }

    /// The values that are given for its variables.
    pub fn given(&self) -> &BTreeMap<String, Option<Value>> {
        self.given.get_or_init(|| {
            self.source
                .given_variables(self.options, &self.dir, &self.module)
        })
    }

    /// Where a path leads from Terraform's working folder, if that is in the source.
    pub fn resolve(&self, path: &str) -> Option<PathBuf> {
        let tree = &self.source.tree;
        let inside = self.dir.join(path);
        Some(
            tree.join(relative_path(
                ".",
                inside.strip_prefix(tree).ok()?.to_str()?,
            )?)
            .components()
            .collect(),
        )
    }

    /// Some of Terragrunt's functions start from the unit, and some from the file that calls them.
    pub fn places_of(&self, path: &str) -> Vec<PathBuf> {
        let beside_file = self
            .terragrunt
            .and_then(|place| self.resolve(place.file.parent()?.join(path).to_str()?));
        self.resolve(path).into_iter().chain(beside_file).collect()
    }

    pub fn has_hit_limit(&self) -> bool {
        self.steps.get() >= MOST_STEPS
    }

    /// `None` past the limits.
    pub fn deeper<T>(&self, work: impl FnOnce() -> Option<T>) -> Option<T> {
        self.steps.set(self.steps.get() + 1);
        let depth = self.depth.replace(self.depth.get() + 1);
        if depth >= MOST_DEPTH {
            self.steps.set(MOST_STEPS);
        }
        let result = (!self.has_hit_limit()).then(work).flatten();
        self.depth.set(depth);
        result
    }
}

impl<'a> Scope<'a> {
    pub fn value(&self, code: &Expr, instance: &Instance) -> Option<Value> {
        self.evaluate(code.tree()?.clone(), instance)
    }

    pub fn evaluate(&self, mut expression: Expression, instance: &Instance) -> Option<Value> {
        if let Expression::String(text) = &expression {
            return Some(text.as_str().into());
        }
        let mut resolver = Resolver {
            scope: self,
            instance,
            context: FUNCTIONS.clone(),
            count: 0,
        };
        resolver.visit_expr_mut(&mut expression);
        hcl::Expression::from(expression)
            .evaluate(&resolver.context)
            .ok()
    }

    /// Those of a block with these arguments. `None` if that cannot be told.
    pub fn instances(&self, arguments: &Arguments) -> Option<Vec<Instance>> {
        let each = |key: String, value: Value| {
            [(("each", "key"), key.into()), (("each", "value"), value)].into()
        };
        let value = |name: &str| {
            arguments
                .get(name)
                .map(|code| self.value(code, &Instance::new()))
        };
        Some(match (value("for_each"), value("count")) {
            (Some(all), _) => match all? {
                Value::Object(map) => map.into_iter().map(|(key, item)| each(key, item)).collect(),
                Value::Array(set) => set
                    .into_iter()
                    .map(|item| Some(each(functions::text(&item)?, item)))
                    .collect::<Option<_>>()?,
                _ => return None,
            },
            (_, Some(count)) => {
                let count = functions::text(&count?)?.parse::<u16>().ok()?;
                (0..count)
                    .map(|index| [(("count", "index"), index.into())].into())
                    .collect()
            }
            _ => vec![Instance::new()],
        })
    }

    /// The `path.module` of a call, if its module lies in the source.
    pub fn local_path(&self, arguments: &Arguments) -> Option<String> {
        let source = functions::text(&self.value(arguments.get("source")?, &Instance::new())?)?
            .replace('\\', "/");
        let dir = self
            .root
            .resolve(&format!("{}/{source}", self.path))
            .filter(|_| source.starts_with('.'))?;
        // Terraform follows links here.
        let dir = dir.canonicalize().ok()?;
        let shared = self
            .root
            .dir
            .ancestors()
            .position(|above| dir.starts_with(above))?;
        let below = dir
            .strip_prefix(self.root.dir.ancestors().nth(shared)?)
            .ok()?;
        Some(
            Path::new(&"../".repeat(shared))
                .join(below)
                .to_str()?
                .trim_end_matches('/')
                .to_owned(),
        )
    }

    pub fn dir(&self) -> PathBuf {
        self.root
            .resolve(&self.path)
            .unwrap_or_else(|| self.root.dir.clone())
    }

    pub fn child<'c>(&'c self, name: &str, instance: Instance) -> Option<Scope<'c>> {
        let arguments = self.module.declarations.calls.get(name)?;
        let key = instance
            .get(&("each", "key"))
            .or(instance.get(&("count", "index")));
        let prefix = format!(
            "{}module.{name}{}.",
            self.prefix,
            key.map(subscript).unwrap_or_default()
        );
        let path = match self.root.planned {
            Some(planned) => planned.module_dir(&prefix)?.to_owned(),
            None => self.local_path(arguments)?,
        };
        let module = self
            .root
            .source
            .module(&self.root.resolve(&path)?, self.root.options.engine())
            .ok()?;
        Some(Scope {
            root: self.root,
            module,
            path,
            prefix,
            call: Some((self, arguments, instance)),
            known: RefCell::default(),
        })
    }

    fn reference(&self, kind: &str, name: &str) -> Option<Value> {
        let key = (kind.to_owned(), name.to_owned());
        if let Some(known) = self.known.borrow().get(&key) {
            return known.clone();
        }
        self.known.borrow_mut().insert(key.clone(), None);
        let value = self.root.deeper(|| match (kind, name) {
            ("var", _) => self.variable(name),
            ("local", _) => {
                self.value(self.module.declarations.locals.get(name)?, &Instance::new())
            }
            ("path", "module") => Some(self.path.as_str().into()),
            ("path", "root") => Some(".".into()),
            ("path", "cwd") => Some(self.root.dir.to_str()?.into()),
            ("terraform", "workspace") => Some(
                self.root
                    .options
                    .workspace
                    .as_deref()
                    .unwrap_or("default")
                    .into(),
            ),
            _ => self.output(kind.strip_prefix("module.")?, name),
        });
        let value = value.filter(|value| value.to_string().len() < MOST_BYTES);
        self.known.borrow_mut().insert(key, value.clone());
        value
    }

    fn output(&self, call: &str, name: &str) -> Option<Value> {
        let child = self.child(call, Instance::new())?;
        child.value(
            child.module.declarations.outputs.get(name)?.get("value")?,
            &Instance::new(),
        )
    }

    fn variable(&self, name: &str) -> Option<Value> {
        let declared = self
            .module
            .variables
            .get(name)
            .filter(|it| !it.is_secret())?;
        let kind = declared.kind.as_deref().unwrap_or("any");
        let given = match &self.call {
            Some((caller, arguments, instance)) => {
                arguments.get(name).map(|code| caller.value(code, instance))
            }
            None => self.root.given().get(name).cloned(),
        };
        let value =
            given.unwrap_or_else(|| Some(from_json(&declared.default.as_ref()?.value()?)))?;
        match (kind, functions::text(&value)) {
            // Terraform fills in the optional attributes of an object, which a `lookup` would otherwise miss.
            _ if kind.contains("optional")
                && value.as_array().is_none_or(|items| !items.is_empty()) =>
            {
                None
            }
            // Unless it is nullable, the default takes the place of a null.
            _ if value.is_null()
                && declared
                    .default
                    .as_ref()
                    .is_some_and(|it| it.text() != "null") =>
            {
                None
            }
            ("string", Some(text)) => Some(text.into()),
            ("number" | "bool", Some(text)) => Some(from_json(&serde_json::from_str(&text).ok()?)),
            _ => Some(value),
        }
    }
}

/// An instance's key, as its address has it.
pub fn subscript(key: &Value) -> String {
    format!("[{}]", serde_json::json!(key))
}

/// Puts a variable in the place of each reference that is known, and of each call that needs more than its arguments.
/// The rest stay, and fail only if they are evaluated.
struct Resolver<'r> {
    scope: &'r Scope<'r>,
    instance: &'r Instance,
    context: Context<'static>,
    count: usize,
}

impl Resolver<'_> {
    fn declare(&mut self, value: Value) -> Expression {
        self.count += 1;
        let name = Ident::new(format!("tfrelay_{}", self.count));
        self.context
            .declare_var(name.as_str(), functions::with_sorted_keys(value));
        name.into()
    }

    /// The value that a traversal starts with, and how many of its steps that takes.
    fn start(&self, root: &str, steps: &[&str]) -> Option<(Value, usize)> {
        match (root, steps) {
            ("each" | "count", [name, ..]) => self
                .instance
                .iter()
                .find(|(key, _)| **key == (root, *name))
                .map(|(_, value)| (value.clone(), 1)),
            ("module", [call, output, ..]) => {
                Some((self.scope.reference(&format!("module.{call}"), output)?, 2))
            }
            ("var" | "local" | "path" | "terraform", [name, ..]) => {
                Some((self.scope.reference(root, name)?, 1))
            }
            _ => None,
        }
    }

    /// The same, for an attribute of a resource or a data source.
    fn planned(
        &self,
        root: &str,
        steps: &[Decorated<TraversalOperator>],
    ) -> Option<(Value, usize)> {
        let planned = self.scope.root.planned?;
        let labels = if root == "data" { 2 } else { 1 };
        let (mut address, mut key) = (root.to_owned(), None);
        for (at, step) in steps.iter().enumerate() {
            match step.value() {
                TraversalOperator::GetAttr(label) if at < labels => {
                    address += &format!(".{}", label.as_str())
                }
                TraversalOperator::GetAttr(name) => {
                    return Some((
                        planned.attribute(self.scope, &address, key, name)?.into(),
                        at + 1,
                    ));
                }
                TraversalOperator::Index(index) if at == labels => {
                    key = Some(
                        hcl::Expression::from(index.clone())
                            .evaluate(&self.context)
                            .ok()?,
                    );
                }
                _ => break,
            }
        }
        None
    }

    fn call(&self, call: &FuncCall) -> Option<Value> {
        let mut arguments = call
            .args
            .iter()
            .map(|it| hcl::Expression::from(it.clone()).evaluate(&self.context));
        // Any other failure may be one of this evaluator alone.
        let is_absent = |result: &hcl::eval::EvalResult<Value>| {
            result.as_ref().is_err_and(|error| {
                matches!(error.kind(), ErrorKind::NoSuchKey(_) | ErrorKind::Index(_))
            })
        };
        let root = self.scope.root;
        match call.name.name.as_str() {
            _ if call.name.is_namespaced() => None,
            "try" => arguments.find(|result| !is_absent(result))?.ok(),
            "can" => arguments
                .next()
                .filter(|it| it.is_ok() || is_absent(it))
                .map(|it| it.is_ok().into()),
            "abspath" => Some(
                root.resolve(arguments.next()?.ok()?.as_str()?)?
                    .to_str()?
                    .into(),
            ),
            "file" if root.terragrunt.is_none() => {
                let file = root.resolve(arguments.next()?.ok()?.as_str()?)?;
                (file.metadata().ok()?.len() < MOST_BYTES as u64)
                    .then(|| files::read_text(&file).ok())?
                    .map(Value::from)
            }
            name => root
                .terragrunt?
                .call(name, &arguments.collect::<Result<Vec<_>, _>>().ok()?)
                .map(Value::from),
        }
    }
}

impl VisitMut for Resolver<'_> {
    fn visit_expr_mut(&mut self, node: &mut Expression) {
        visit_expr_mut(self, node);
        match node {
            Expression::Traversal(traversal) => {
                let names = traversal
                    .operators
                    .iter()
                    .map_while(|step| match step.value() {
                        TraversalOperator::GetAttr(name) => Some(name.as_str()),
                        _ => None,
                    });
                let names: Vec<_> = names.collect();
                let Some(root) = traversal.expr.as_variable() else {
                    return;
                };
                let start = self
                    .start(root, &names)
                    .or_else(|| self.planned(root, &traversal.operators));
                let Some((value, steps)) = start else { return };
                traversal.expr = self.declare(value);
                traversal.operators.drain(..steps);
            }
            // The evaluator panics on a remainder by zero.
            Expression::BinaryOp(it)
                if *it.operator == BinaryOperator::Mod
                    && it
                        .rhs_expr
                        .as_number()
                        .is_none_or(|by| by.as_u64().is_none_or(|by| by == 0)) =>
            {
                *node = Ident::new("unknown").into();
            }
            Expression::FuncCall(call) => {
                if let Some(value) = self.call(call) {
                    *node = self.declare(value);
                }
            }
            _ => {}
        }
    }
}
