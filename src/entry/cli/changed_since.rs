//! `units --changed-since`: two states of the user's repository, compared as a release would compare them.

use std::{collections::BTreeMap, path::Path};

use tfrelay_core::{
    base::ids::UnitName,
    stack::changed_since::{Forecast, forecast},
};

use super::git;
use crate::{
    discover::Found,
    error::{Code, Result},
    job::{Delivery, Job},
    request::SourceRequest,
};

pub type Forecasts = BTreeMap<UnitName, (Forecast, String)>;

pub async fn compare(
    job: &Job,
    request: &SourceRequest,
    folder: Option<&Path>,
    revision: &str,
) -> Result<(Found, Forecasts)> {
    let folder = folder.ok_or_else(|| {
        Code::InvalidRequest.error(
            "--changed-since needs git's history, and a zip has none",
            "Run it in a clone of the repository, without --source.",
        )
    })?;
    let copies = tempfile::tempdir()?;
    let [then, now] = git::check_out_both(folder, revision, copies.path())?;
    let units_in = async |copy| {
        let delivery = Delivery::from_folder(Some(copy));
        job.units(request, &delivery, true)
            .await
            .map(|(found, _)| found)
    };
    let found = units_in(now).await?;
    let had_nothing = [
        Code::DirNotFound,
        Code::NoTerraformFiles,
        Code::UnknownStack,
    ];
    let earlier = match units_in(then).await {
        Err(error) if had_nothing.contains(&error.code) => Found::default(),
        earlier => {
            earlier.map_err(|error| error.noting(format!("That is how it was at {revision}.")))?
        }
    };
    let Found { units, roots, .. } = earlier;
    let with_reads = units.into_iter().map(|unit| {
        let reads = roots
            .get(&unit.name)
            .into_iter()
            .flat_map(|root| root.reads.keys());
        let states = reads.filter_map(|(_, state)| state.clone()).collect();
        (unit, states)
    });
    let forecasts = forecast(with_reads.collect(), found.units.clone());
    Ok((found, forecasts))
}
