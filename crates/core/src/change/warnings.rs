//! What a reviewer should know before approving.

use std::collections::HashSet;

use super::{
    Plan, ResourceChange,
    access::{AccessChange, Effect},
    graph::Dependencies,
    missing_dependency,
};
use crate::{
    base::{
        text,
        warning::{Warning, WarningCode, unknown_format},
    },
    request::RunOptions,
    terraform::{action::Action, address::config_address},
    unit::PlanNotes,
};

/// Endings of types whose data goes with them.
const STATEFUL: &[&str] = &[
    "_bucket",
    "_db_instance",
    "_database",
    "_database_instance",
    "_rds_cluster",
    "_rds_global_cluster",
    "_docdb_cluster",
    "_neptune_cluster",
    "_redshift_cluster",
    "_redshiftserverless_namespace",
    "_dynamodb_table",
    "_dynamodb_global_table",
    "_timestreamwrite_table",
    "_keyspaces_table",
    "_bigquery_dataset",
    "_bigquery_table",
    "_volume",
    "_disk",
    "_file_system",
    "_snapshot",
    "_kms_key",
    "_kms_replica_key",
    "_kms_crypto_key",
    "_key_vault",
    "_secretsmanager_secret",
    "_sqs_queue",
    "_kinesis_stream",
    "_msk_cluster",
    "_mq_broker",
    "_elasticache_cluster",
    "_elasticache_replication_group",
    "_memorydb_cluster",
    "_opensearch_domain",
    "_elasticsearch_domain",
    "_ecr_repository",
    "_codecommit_repository",
    "_backup_vault",
    "_glacier_vault",
    "_cloudwatch_log_group",
    "_cognito_user_pool",
    "_route53_zone",
    "_storage_account",
    "_persistent_volume_claim",
];

/// Beginnings of types that often take longer than an invocation, after `aws_`.
const SLOW: &[&str] = &[
    "db_instance",
    "rds_cluster",
    "rds_cluster_instance",
    "rds_global_cluster",
    "docdb_cluster",
    "docdb_cluster_instance",
    "neptune_cluster",
    "neptune_cluster_instance",
    "redshift_cluster",
    "eks_cluster",
    "eks_node_group",
    "elasticache_cluster",
    "elasticache_replication_group",
    "memorydb_cluster",
    "opensearch_domain",
    "elasticsearch_domain",
    "msk_cluster",
    "mq_broker",
    "emr_cluster",
    "cloudfront_distribution",
    "directory_service_directory",
    "mwaa_environment",
    "dms_replication_instance",
    "fsx_lustre_file_system",
    "fsx_windows_file_system",
    "fsx_ontap_file_system",
    "fsx_openzfs_file_system",
    "networkfirewall_firewall",
    "imagebuilder_image",
];

/// Types whose whole purpose is to run a program or a function.
pub fn runs_code(kind: &str) -> bool {
    [
        "external",
        "local_command",
        "shell_script",
        "toolbox_external",
        "aws_lambda_invocation",
    ]
    .contains(&kind)
}

pub fn is_slow(change: &ResourceChange) -> bool {
    change.action.touches_infrastructure()
        && change
            .kind
            .strip_prefix("aws_")
            .is_some_and(|kind| SLOW.contains(&kind))
}

pub fn of(plan: &Plan, graph: &Dependencies) -> Vec<Warning> {
    let mut warnings = Vec::new();
    let mut about = |code: WarningCode,
                     test: &dyn Fn(&ResourceChange) -> bool,
                     say: &dyn Fn(String) -> String| {
        let addresses: Vec<_> = plan
            .changes
            .iter()
            .filter(|change| test(change))
            .map(ResourceChange::step_name)
            .collect();
        warnings.extend((!addresses.is_empty()).then(|| code.says(say(text::list(addresses, 10)))));
    };
    about(
        WarningCode::UnknownAction,
        &|change| change.unknown_action.is_some(),
        &|which| {
            format!(
                "tfrelay does not know the action planned for {which}, and counts it as a replace."
            )
        },
    );
    about(
        WarningCode::StatefulDestroy,
        &|change| {
            change.action.destroys() && STATEFUL.iter().any(|ending| change.kind.ends_with(ending))
        },
        &|which| format!("Data may be lost for good with {which}."),
    );
    let provisioned: HashSet<&String> = plan.provisioned.iter().collect();
    let provisions = |change: &ResourceChange| {
        !provisioned.is_empty()
            && change.action.touches_infrastructure()
            && change.action != Action::Update
            && provisioned.contains(&config_address(&change.address))
    };
    about(WarningCode::RunsCode, &provisions, &|which| {
        format!("Provisioners run commands as the apply role for {which}.")
    });
    about(
        WarningCode::RunsCode,
        &|change| change.action == Action::Invoke,
        &|which| {
            format!(
                "An action runs as the apply role, and the plan cannot show what it does: {which}."
            )
        },
    );
    about(WarningCode::SlowOperation, &is_slow, &|which| {
        format!(
            "One operation can outlast a Lambda invocation for {which}. A function hands such an apply to CodeBuild. Without a project, it refuses to create one of these."
        )
    });
    if !plan.external_programs.is_empty() {
        let which = text::list(&plan.external_programs, 10);
        warnings.push(WarningCode::RunsCode.says(format!(
            "A program runs at plan, and perhaps as the apply role, for {which}."
        )));
    }
    warnings.extend(
        missing_dependency::find(plan, graph)
            .into_iter()
            .map(|message| WarningCode::MissingDependency.says(message)),
    );
    warnings.extend(plan.failed_checks.iter().map(|(address, message)| {
        WarningCode::FailedCheck.says(format!("{address} fails: {message}"))
    }));
    warnings
}

/// Those that need more than the plan's JSON.
pub fn of_notes(plan: &Plan, notes: &PlanNotes, options: &RunOptions) -> Vec<Warning> {
    let is_provisioned = |change: &ResourceChange| {
        change.action == Action::Delete
            && notes
                .provisioned_on_removal
                .iter()
                .any(|from| is_named(change, from))
    };
    let missing = missing_programs(plan, notes).into_iter().map(|(owner, program)| {
        WarningCode::MissingProgram.says(format!(
            "{owner} starts {program}, which is not installed where the plan ran. The apply is refused if it lacks it too."
        ))
    });
    let runs = |change: &&ResourceChange| {
        is_provisioned(change)
            || (change.action.touches_infrastructure() && runs_code(&change.kind))
    };
    let programs: Vec<_> = plan
        .changes
        .iter()
        .filter(runs)
        .map(|change| &change.address)
        .chain(&plan.other_programs)
        .collect();
    let code = (!programs.is_empty()).then(|| {
        WarningCode::RunsCode.says(format!(
            "Code may run as the apply role for {}.",
            text::list(programs, 10)
        ))
    });
    let is_known_partial = options.targets.is_some()
        || notes
            .warnings
            .iter()
            .any(|warning| warning.code == WarningCode::PartialPlan);
    let partial =
        (!plan.deferred.is_empty() || (plan.is_incomplete && !is_known_partial)).then(|| {
            let which = if plan.deferred.is_empty() {
                "some changes".into()
            } else {
                text::list(&plan.deferred, 10)
            };
            WarningCode::PartialPlan.says(format!("Terraform leaves {which} to a later plan."))
        });
    // `failed_check` has it already.
    let is_check = |warning: &Warning| {
        plan.failed_checks
            .iter()
            .any(|(_, it)| !it.is_empty() && warning.message.ends_with(it))
    };
    let noted = notes
        .warnings
        .iter()
        .filter(|warning| !is_check(warning))
        .cloned();
    code.into_iter()
        .chain(missing)
        .chain(partial)
        .chain(unknown_format("plan has keys", &plan.unknown_keys))
        .chain(noted)
        .collect()
}

pub fn of_access(plan: &Plan, access: &[AccessChange]) -> Option<Warning> {
    let wider = access.iter().filter(|it| it.effect != Effect::Narrows);
    let mut wider: Vec<_> = wider.map(|it| &plan.cause_of(it).1.address).collect();
    wider.dedup();
    let which = text::list(&wider, 10);
    (!wider.is_empty()).then(|| {
        WarningCode::WidensAccess.says(format!("Access widens, or may widen, with {which}."))
    })
}

fn is_named(change: &ResourceChange, address: &str) -> bool {
    format!(".{}", config_address(&change.address)).ends_with(&format!(".{address}"))
}

/// Each program that the plan's apply starts and that the plan did not find, after what starts it.
pub fn missing_programs<'a>(plan: &Plan, notes: &'a PlanNotes) -> Vec<&'a (String, String)> {
    let starts = |action| {
        matches!(
            action,
            Action::Create | Action::Replace | Action::Delete | Action::Invoke | Action::Read
        )
    };
    let will_start = |(owner, _): &&(String, String)| {
        plan.changes
            .iter()
            .any(|change| starts(change.action) && is_named(change, owner))
    };
    notes
        .missing_programs
        .iter()
        .filter(will_start)
        .chain(&notes.missing_hook_programs)
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::change::testing::plan;

    #[test]
    fn types_warn_by_what_happens_to_them() {
        use WarningCode::{SlowOperation, StatefulDestroy};
        for (address, action, expected) in [
            (
                "aws_db_instance.a",
                "delete,create",
                &[StatefulDestroy, SlowOperation][..],
            ),
            ("aws_db_instance.a", "create", &[SlowOperation]),
            ("aws_db_instance.a", "forget", &[]),
            ("aws_s3_bucket.a", "delete", &[StatefulDestroy]),
            ("aws_s3_bucket_policy.a", "delete", &[]),
        ] {
            let found = of(
                &plan(&[(address, action, json!({}))]),
                &Dependencies::default(),
            );
            assert_eq!(
                found.iter().map(|warning| warning.code).collect::<Vec<_>>(),
                expected,
                "{address} {action}"
            );
        }
    }
}
