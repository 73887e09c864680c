//! Dividing a fleet's units among its waves.

use std::collections::{BTreeMap, BTreeSet};

use pathfinding::prelude::dfs_reach;

use crate::{
    base::{error::Result, ids::UnitName},
    request::Fleet,
    unit::{graph::UnitGraph, place::Place},
};

/// A unit that a run applies.
pub struct Candidate<'a> {
    pub name: &'a UnitName,
    pub place: &'a Place,
    pub has_changes: bool,
}

/// Returns each unit's wave, from 0. `order` says what each unit's apply waits for.
///
/// Only the places that change are counted, since a canary that changes nothing proves nothing. They fill the waves in
/// the fleet's order, except that a place comes after whatever it waits for.
pub fn assign(
    fleet: &Fleet,
    units: &[Candidate<'_>],
    order: &UnitGraph,
) -> Result<BTreeMap<UnitName, usize>> {
    let changing: BTreeSet<_> = units
        .iter()
        .filter(|unit| unit.has_changes)
        .map(|unit| unit.place)
        .collect();
    let sizes = fleet.wave_sizes(changing.len());
    let sorted = in_order_of_places(fleet, units, order)?;

    let mut waves_of_places: BTreeMap<&Place, usize> = BTreeMap::new();
    let mut waves: BTreeMap<UnitName, usize> = BTreeMap::new();
    for unit in &sorted {
        let mut wave = order.0[unit.name]
            .iter()
            .filter_map(|other| waves.get(other))
            .copied()
            .max()
            .unwrap_or(0);
        if unit.has_changes {
            let next = wave_at(&sizes, waves_of_places.len());
            wave = wave.max(*waves_of_places.entry(unit.place).or_insert(next));
        }
        waves.insert(unit.name.clone(), wave);
    }

    // A unit without changes goes as late as it can, so that the canary does not wait for it.
    let last = waves.values().copied().max().unwrap_or(0);
    let dependents = order.reversed();
    for unit in sorted.iter().rev().filter(|unit| !unit.has_changes) {
        let latest = dependents.0[unit.name]
            .iter()
            .map(|other| waves[other])
            .min()
            .unwrap_or(last);
        waves.insert(unit.name.clone(), latest);
    }
    Ok(waves)
}

/// The wave of the place at that position.
fn wave_at(sizes: &[usize], position: usize) -> usize {
    let ends = sizes.iter().scan(0, |end: &mut usize, size| {
        *end = end.saturating_add(*size);
        Some(*end)
    });
    ends.take_while(|end| *end <= position).count()
}

/// Each unit comes right after those of its dependencies that no earlier place has needed.
fn in_order_of_places<'a>(
    fleet: &Fleet,
    units: &'a [Candidate<'a>],
    order: &UnitGraph,
) -> Result<Vec<&'a Candidate<'a>>> {
    let ranks: BTreeMap<Place, usize> = Place::all_of(fleet).into_iter().zip(0..).collect();
    let mut by_place: Vec<_> = units.iter().collect();
    // A place that has left the fleet is destroyed last.
    by_place.sort_by_key(|unit| ranks.get(unit.place).copied().unwrap_or(usize::MAX));

    let mut needed_by: BTreeMap<&UnitName, usize> = BTreeMap::new();
    for (turn, unit) in by_place.iter().enumerate() {
        let not_yet_needed = |name: &&UnitName| {
            let others = order.0.get(*name).into_iter().flatten();
            others
                .filter(|other| !needed_by.contains_key(other))
                .collect::<Vec<_>>()
        };
        let needed: Vec<_> = dfs_reach(unit.name, not_yet_needed).collect();
        needed
            .into_iter()
            .for_each(|name| _ = needed_by.entry(name).or_insert(turn));
    }
    let depths: BTreeMap<_, usize> = order.sorted()?.into_iter().zip(0..).collect();
    by_place.sort_by_key(|unit| (needed_by[unit.name], depths[unit.name]));
    Ok(by_place)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fleet(places: usize, waves: Option<&[&str]>) -> Fleet {
        let texts = |texts: &[&str]| texts.iter().map(ToString::to_string).collect();
        let workspaces = (0..places).rev().map(|at| format!("w{at}")).collect();
        Fleet {
            workspaces: Some(workspaces),
            waves: waves.map(texts),
            ..Fleet::default()
        }
    }

    fn sizes(fleet: &Fleet, has_changes: impl Fn(usize) -> bool) -> Vec<Vec<usize>> {
        let places = Place::all_of(fleet);
        let names: Vec<_> = places.iter().map(|place| place.unit_name("a")).collect();
        let candidate = |at| Candidate {
            name: &names[at],
            place: &places[at],
            has_changes: has_changes(at),
        };
        let units: Vec<_> = (0..places.len()).map(candidate).collect();
        let order = UnitGraph(
            names
                .iter()
                .map(|name| (name.clone(), BTreeSet::new()))
                .collect(),
        );
        let waves = assign(fleet, &units, &order).unwrap();
        let in_wave = |wave| {
            (0..places.len())
                .filter(|at| waves[&names[*at]] == wave)
                .collect()
        };
        (0..=*waves.values().max().unwrap()).map(in_wave).collect()
    }

    #[test]
    fn the_places_that_change_fill_the_waves_in_the_fleets_order() {
        assert_eq!(sizes(&fleet(3, None), |_| true), [vec![0], vec![1, 2]]);
        assert_eq!(sizes(&fleet(3, Some(&["100%"])), |_| true), [[0, 1, 2]]);
        assert_eq!(
            sizes(&fleet(2, Some(&["1", "5", "9"])), |_| true),
            [[0], [1]]
        );
        assert_eq!(
            sizes(&fleet(6, Some(&["1", "30%"])), |at| at > 1),
            [vec![2], vec![3, 4], vec![0, 1, 5]]
        );
    }

    #[test]
    fn no_unit_comes_before_what_it_waits_for_and_the_canary_is_one_place_that_changes() {
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let fleet = fleet(random.usize(1..7), Some(&["1", "2"]));
            let places = Place::all_of(&fleet);
            let mut specs: Vec<_> = places
                .iter()
                .flat_map(|place| ["a", "b"].map(|folder| (place.unit_name(folder), place)))
                .collect();
            random.shuffle(&mut specs);
            let mut order = UnitGraph::default();
            for (at, (name, _)) in specs.iter().enumerate() {
                let earlier = specs[..at].iter().filter(|_| random.u8(..5) == 0);
                order.0.insert(
                    name.clone(),
                    earlier.map(|(other, _)| other.clone()).collect(),
                );
            }
            let units: Vec<_> = specs
                .iter()
                .map(|(name, place)| Candidate {
                    name,
                    place,
                    has_changes: random.bool(),
                })
                .collect();

            let waves = assign(&fleet, &units, &order).unwrap();
            for (name, others) in &order.0 {
                assert!(
                    others.iter().all(|other| waves[other] <= waves[name]),
                    "seed {seed}"
                );
            }
            let changing = |wave| {
                let in_wave = units
                    .iter()
                    .filter(|unit| unit.has_changes && waves[unit.name] == wave);
                in_wave
                    .map(|unit| unit.place)
                    .collect::<BTreeSet<_>>()
                    .len()
            };
            assert_eq!(
                changing(0),
                usize::from(units.iter().any(|unit| unit.has_changes)),
                "seed {seed}"
            );
            assert!(changing(1) <= 3, "seed {seed}");
        }
    }
}
