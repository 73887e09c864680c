//! Seeded trees, edits, reverts and interleaved releases: `only: changed` ends in the states that `only: all` does.

use fastrand::Rng;

use super::*;

const UNITS: usize = 3;
const STEPS: usize = 3;

/// The source of one stack. Its files that may change are in `Commit`.
struct Tree {
    is_terragrunt: bool,
    /// For each unit, the earlier one whose output it uses, and the files that it reads.
    units: Vec<(Option<usize>, Vec<&'static str>)>,
}

/// A number in each of `FILES`.
type Commit = [u8; 5];

const FILES: [&str; 5] = [
    "shared.txt",
    "u0/own.txt",
    "u2/own.txt",
    "modules/inner/number.txt",
    "README.md",
];

impl Tree {
    fn generate(rng: &mut Rng, is_terragrunt: bool) -> Self {
        let unit = |at: usize| {
            let upstream = (at > 0 && rng.bool()).then(|| rng.usize(..at));
            (
                upstream,
                FILES[..3].iter().copied().filter(|_| rng.bool()).collect(),
            )
        };
        Self {
            is_terragrunt,
            units: (0..UNITS).map(unit).collect(),
        }
    }

    /// Its states' names begin with `stack`.
    fn files(&self, world: &World, stack: &str, commit: Commit) -> Files {
        let mut files = Files::default()
            .with(
                "modules/inner/main.tf",
                "output \"n\" { value = file(\"${path.module}/number.txt\") }",
            )
            .with(
                "modules/outer/main.tf",
                format!(
                    "variable \"v\" {{}}\n{INNER}{}",
                    holding("\"${var.v}${module.m.n}\"")
                ),
            );
        for (at, (upstream, reads)) in self.units.iter().enumerate() {
            let read: String = reads
                .iter()
                .map(|file| format!("${{file(\"../{file}\")}}"))
                .collect();
            let own = if self.is_terragrunt {
                let dependency = upstream
                    .map(|it| format!("dependency \"up\" {{ config_path = \"../u{it}\" }}\n"));
                let output = upstream.map_or("", |_| "${dependency.up.outputs.out}");
                let source = "terraform { source = \"../modules//outer\" }";
                let code = format!(
                    "{}{source}\ninputs = {{ v = \"x{read}{output}\" }}",
                    dependency.unwrap_or_default()
                );
                let backend = world
                    .named_root(&format!("{stack}{at}"), "")
                    .0
                    .remove("settings.tf")
                    .unwrap();
                let backend = String::from_utf8(backend).unwrap();
                let generate = format!(
                    "generate \"b\" {{\n path = \"b.tf\"\n if_exists = \"overwrite\"\n contents = <<E\n{backend}E\n}}\n"
                );
                Files::default().with("terragrunt.hcl", generate + &code)
            } else {
                let data = upstream
                    .map(|it| format!("READ({stack}{it})"))
                    .unwrap_or_default();
                let output = upstream
                    .map(|it| format!("${{R.{stack}{it}.outputs.out}}"))
                    .unwrap_or_default();
                let (call, number) = if at == 1 {
                    (INNER.replace("../", "../modules/"), "${module.m.n}")
                } else {
                    Default::default()
                };
                let main = data + &call + &holding(&format!("\"x{read}{output}{number}\""));
                world.named_root(&format!("{stack}{at}"), &code(world, &main))
            };
            files = files.with_folder(&format!("u{at}"), own);
        }
        FILES
            .iter()
            .zip(commit)
            .fold(files, |files, (name, number)| {
                files.with(name, number.to_string())
            })
    }
}

const INNER: &str = "module \"m\" { source = \"../inner\" }\n";

fn compare(seed: u64, is_terragrunt: bool) {
    let mut rng = Rng::with_seed(seed);
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let tree = Tree::generate(&mut rng, is_terragrunt);
    let plan = |only: &str, commit: Commit| {
        let request =
            json!({"units": "u*", "stack": only, "only": only, "deferred": "non_destructive"});
        world
            .plan(&sandbox, &tree.files(&world, only, commit), request)
            .ok()
    };
    let apply = |plan: &Value| sandbox.invoke(&World::apply_of(plan));
    let mut commit = Commit::default();
    apply(&plan("changed", commit)).ok();

    for step in 0..STEPS {
        let (mut first, mut second) = (commit, commit);
        first[rng.usize(..FILES.len())] += 1;
        // It reverts the first, or goes on from it.
        if rng.bool() {
            second = first;
        }
        second[rng.usize(..FILES.len())] += 1;
        let waiting = [first, second].map(|commit| plan("changed", commit));
        apply(&waiting[0]).ok();
        let is_applied = match apply(&waiting[1]) {
            Ending::Returned(answer) if answer["status"] == "applied" => true,
            // The first release has changed the state of a unit that this one defers.
            Ending::Returned(answer) if answer["status"] == "needs_approval" => false,
            refused => {
                refused.failure("stale_plan");
                false
            }
        };
        if !is_applied {
            apply(&plan("changed", second)).ok();
        }
        commit = second;

        apply(&plan("all", commit)).ok();
        let [changed, all] = ["changed", "all"].map(|stack| {
            Vec::from_iter((0..UNITS).map(|at| output(&world, &format!("{stack}{at}"))))
        });
        assert!(
            changed == all && all.iter().all(Value::is_string),
            "seed {seed}, step {step}: {changed:?} and {all:?}"
        );
    }
}

/// `RELEASE_SEEDS=20` tries that many.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("RELEASE_SEEDS").map_or(1, |count| count.parse().unwrap())
}

#[test]
fn plain_roots_end_as_if_all_were_planned() {
    seeds().for_each(|seed| compare(seed, false));
}

#[test]
fn terragrunt_units_end_as_if_all_were_planned() {
    seeds().for_each(|seed| compare(seed, true));
}
