//! `preview_pull_request`, with a preview function that is slow and then lies.

use std::sync::{Arc, Mutex};

use super::*;
use crate::support::{
    forge::{Forge, Kind, TOKEN},
    http::{Server, json_of, respond_json},
};

#[test]
fn a_preview_is_continued_and_cannot_choose_its_comment_or_its_link() {
    let (world, head) = (World::new(), "a".repeat(40));
    let forge = Forge::start(Kind::Gitlab, &head);
    forge.state().is_from_fork = true;
    let (preview, aws, store) = (world.sandbox(&[]), world.aws.clone(), world.store.clone());
    let requests = Arc::new(Mutex::new(Vec::new()));
    let seen = requests.clone();
    let lambda = Server::start(move |request| {
        let (request, mut seen) = (json_of(request.body()), seen.lock().unwrap());
        seen.push(request.clone());
        let key = format!("{store}/reports/{}/summary.json", text(&request["run_id"]));
        let mut answer = preview.invoke(&request).ok();
        if seen.len() == 1 {
            aws.delete(&key);
            answer["status"] = json!("in_progress");
        } else {
            aws.put(
                &key,
                aws.read(&key)
                    .replace("\"stg\"", "\"prod\"")
                    .replace("console.aws.amazon.com", "forged.invalid"),
            );
        }
        respond_json(200, &answer)
    });
    let commenting = world.sandbox(&[
        ("TFRELAY_ALLOW", "preview_pull_request"),
        ("TFRELAY_PREVIEW_FUNCTION", "preview"),
        ("AWS_ENDPOINT_URL_LAMBDA", &lambda.url()),
        ("TFRELAY_ALLOW_FORKS", "true"),
        ("TFRELAY_FORGE", "gitlab"),
        ("TFRELAY_FORGE_URL", &forge.api()),
        ("TFRELAY_FORGE_REPOSITORY", "acme/infra"),
        ("GITLAB_TOKEN", TOKEN),
    ]);
    let request = json!({"command": "preview_pull_request", "stack": "stg", "pull_request": "7"});
    let mut job = world.lambda_action(&request, &world.artifact(world.root(&saying("one")).zip()));
    job["inputArtifacts"][0]["revision"] = json!(head);
    let action = world.follow(job, |event| drop(commenting.invoke(event).ok()));

    assert_eq!(
        (action.jobs, &action.variables()["status"]),
        (2, &json!("commented"))
    );
    let [first, second] = requests.lock().unwrap().clone().try_into().unwrap();
    assert_eq!(first, second);
    assert_eq!(forge.states(&head, "tfrelay/stg"), ["pending", "success"]);
    let [comment] = forge.own_comments().try_into().unwrap();
    assert_has(
        &comment,
        &["### `stg`", "console.aws.amazon.com", "terraform_data.a"],
    );
    assert!(
        !comment.contains("forged") && !comment.contains("prod"),
        "{comment}"
    );
}
