//! Units that only wait, in one function and on ten workers.

use crate::{
    measure::{figure, interleaved, seconds},
    support::{deployment::Deployment, *},
};

const UNITS: usize = 40;
const WAIT_SECONDS: u32 = 30;

pub fn waiting_units() {
    let deployment = Deployment::prepare();
    let world = &deployment.world;
    deployment.set_inputs(json!({"fan_out": 10}), json!({}));
    deployment.commit(&Files::default().with("README.md", ""));
    deployment.apply();
    let store = deployment.store();
    let alone = world.sandbox(&[("TFRELAY_BUCKET", &store), ("TFRELAY_PARALLEL_UNITS", "2")]);

    let plan = || {
        let (main, run) = (
            format!(
                "resource \"terraform_data\" \"a\" {{\n provisioner \"local-exec\" {{ command = \"sleep {WAIT_SECONDS}\" }}\n}}"
            ),
            world::unique(),
        );
        let root = |files: Files, at| {
            files.with_folder(
                &format!("r{at}"),
                world
                    .root(&main)
                    .replacing("settings.tf", "main.tfstate", &format!("{run}-{at}")),
            )
        };
        let source = format!("{store}/sources/{run}.zip");
        world
            .aws
            .put(&source, (0..UNITS).fold(Files::default(), root).zip());
        World::apply_of(
            &alone
                .finish(
                    &json!({"command": "plan", "source": format!("s3://{source}"), "units": "*"}),
                )
                .ok(),
        )
    };
    let time = |apply: &dyn Fn(&Value) -> Ending| {
        let request = plan();
        seconds(|| assert_eq!(apply(&request).ok()["add"], UNITS))
    };
    let [spread, single] = interleaved(
        1,
        [
            ("apply of 40 units that wait 30 s, on 10 workers", &|| {
                time(&|request| deployment.finish("infra-apply", request))
            }),
            ("the same in one function", &|| {
                time(&|request| alone.finish(request))
            }),
        ],
    );
    figure(
        "the workers' speed over the function's",
        single / spread,
        "",
    );
}
