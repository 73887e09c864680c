//! Leaving in a run's plans only what was really changed outside Terraform.

use crate::{
    base::error::Result,
    change::{
        Plan,
        access::{AccessChange, Surroundings, declared::Declared},
        outside::Refresh,
    },
    request::items,
    run::{manifest::Manifest, mode::PlanMode},
};

/// Returns, for each unit of a drift check, what its drift has done to access.
pub fn keep_real_changes(
    manifest: &mut Manifest,
    plans: &mut [Plan],
    mode: PlanMode,
) -> Result<Vec<Vec<AccessChange>>> {
    let ignore = items(&manifest.options.ignore).to_vec();
    for plan in plans.iter_mut().filter(|_| mode == PlanMode::Drift) {
        plan.is_check = true;
        plan.keep_drifted_changes(&ignore);
    }
    let declared = Declared::of(plans);
    let mut found = Vec::new();
    for (at, plan) in plans.iter().enumerate() {
        let unit = &manifest.units[at];
        let identity = manifest.identity_of(&unit.spec)?;
        let refresh = Refresh::new(plan, &declared, Surroundings::of(unit, &identity));
        if plan.is_check {
            let outside = refresh.outside_changes(Some(&unit.spec.accepted_access));
            found
                .push(plan.drift_among(outside, &ignore, |at, drift| refresh.access_of(at, drift)));
        } else if plan.only_refreshes {
            found.push((plan.drift.clone(), Vec::new()));
            manifest.units[at].spec.accepted_access = refresh.undeclared_access();
        } else {
            found.push((refresh.outside_changes(None), Vec::new()));
        }
    }
    let (drifts, access): (Vec<_>, Vec<_>) = found.into_iter().unzip();
    plans
        .iter_mut()
        .zip(drifts)
        .for_each(|(plan, drift)| plan.drift = drift);
    Ok(access)
}
