//! `make bench`. Each figure is a median with its range, and what is compared runs interleaved.

#[path = "../tests/support/mod.rs"]
mod support;

mod cold;
mod fan_out;
mod fleet;
mod growth;
mod guards;
mod jobs;
mod measure;
mod monorepo;
mod preflight;
mod recorded;
mod refresh;
mod report;
mod scale;

fn main() {
    let wanted: Vec<String> = std::env::args()
        .skip(1)
        .filter(|arg| !arg.starts_with('-'))
        .collect();
    let all: [(&str, fn()); 26] = [
        ("start", jobs::start),
        ("report", report::compare),
        ("access", report::access),
        ("preflight", preflight::named_creates),
        ("bare", jobs::without_providers),
        ("secrets", guards::secrets),
        ("policies", guards::policies),
        ("cold", cold::stripped),
        ("unstripped", cold::unstripped),
        ("recipe", jobs::against_the_recipe),
        ("memory", jobs::large_source),
        ("wide", jobs::many_resources_and_aliases),
        ("drift", scale::drift),
        ("units", scale::light_units),
        ("terragrunt", scale::aws_units),
        ("listing", monorepo::listing),
        ("changed", monorepo::one_changed),
        ("roots", monorepo::against_a_loop),
        ("workers", fan_out::waiting_units),
        ("places", fleet::many_places),
        ("growth", growth::roots_and_resources),
        ("fleet", fleet::against_a_loop),
        ("refresh", refresh::against_terraform),
        ("throttled", refresh::throttled),
        ("invocations", refresh::sizes_and_invocations),
        ("drained", refresh::drained_apply),
    ];
    for (name, run) in all
        .into_iter()
        .filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|other| other == name))
    {
        println!("\n{name}");
        run();
    }
}
