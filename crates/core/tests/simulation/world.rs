//! What really exists, and who did what to it. The checks read this, and never a journal.

use std::collections::BTreeMap;

use jiff::Timestamp;
use tfrelay_core::{
    change::{Plan, ResourceChange, value::Val},
    run::rescue::OpenRescue,
    terraform::{
        action::Action,
        lock::{Lock, LockInfo},
        state::{Revision, State},
    },
};

pub type Millis = i64;

pub fn timestamp(time: Millis) -> Timestamp {
    Timestamp::from_millisecond(1_800_000_000_000 + time).unwrap()
}

/// A unit, and a resource in it.
pub type Address = (usize, u8);

pub fn name_of((unit, resource): Address) -> String {
    format!("thing.u{unit}r{resource}")
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Values {
    pub size: u32,
    /// Changing it forces a replace.
    pub zone: u32,
}

/// One unit's configuration.
pub type Config = BTreeMap<u8, Values>;
/// The object that each resource of a unit stands for.
pub type Resources = BTreeMap<u8, u32>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Actor {
    Person,
    Run(usize),
}

#[derive(Debug, Clone, Copy)]
pub struct Change {
    pub address: Address,
    pub action: Action,
    pub before: Option<(u32, Values)>,
    pub after: Option<Values>,
    /// It comes from an upstream unit, so a provisional plan does not know it.
    pub size_is_unknown: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Mutation {
    pub actor: Actor,
    pub process: Option<usize>,
    pub address: Address,
    /// A create, an update or a delete.
    pub action: Action,
    pub object: u32,
    pub after: Option<Values>,
}

#[derive(Default)]
pub struct Backend {
    pub serial: u64,
    pub resources: Resources,
    pub writer: Option<Actor>,
    /// With the Terraform that took it, or `None` for a person's.
    pub lock: Option<(LockInfo, Option<usize>)>,
    pub marker: Option<OpenRescue>,
}

#[derive(Default)]
pub struct World {
    pub objects: BTreeMap<u32, Values>,
    pub backends: Vec<Backend>,
    pub history: Vec<Mutation>,
    serial_number: u32,
}

impl Backend {
    pub fn revision(&self) -> Revision {
        Revision {
            lineage: String::new(),
            serial: self.serial,
        }
    }

    pub fn write(&mut self, resources: Resources, actor: Actor) {
        (self.serial, self.resources, self.writer) = (self.serial + 1, resources, Some(actor));
    }

    pub fn read_lock(&self) -> Lock {
        self.lock
            .as_ref()
            .map_or(Lock::Free, |(lock, _)| Lock::Held(lock.clone()))
    }
}

impl World {
    pub fn unique(&mut self) -> u32 {
        self.serial_number += 1;
        self.serial_number
    }

    pub fn state(&self, unit: usize) -> State {
        let backend = &self.backends[unit];
        let ids = backend
            .resources
            .iter()
            .map(|(resource, id)| (name_of((unit, *resource)), Some(id.to_string())));
        State {
            revision: backend.revision(),
            ids: ids.collect(),
            ..State::default()
        }
    }

    /// A unit's one output is the id of its first resource.
    pub fn output(&self, unit: usize) -> Option<u32> {
        self.backends[unit].resources.get(&0).copied()
    }

    /// The unit's resources as a refresh finds them.
    pub fn refreshed(&self, unit: usize) -> Config {
        let resources = self.backends[unit].resources.iter();
        resources
            .filter_map(|(resource, id)| Some((*resource, *self.objects.get(id)?)))
            .collect()
    }

    pub fn plan(&self, unit: usize, config: &Config) -> Vec<Change> {
        let change = |resource: u8| {
            let id = self.backends[unit].resources.get(&resource);
            let before = id.and_then(|id| Some((*id, *self.objects.get(id)?)));
            let after = config.get(&resource).copied();
            let action = match (before, after) {
                (None, None) => return None,
                (None, Some(_)) => Action::Create,
                (Some(_), None) => Action::Delete,
                (Some((_, old)), Some(new)) if old.zone != new.zone => Action::Replace,
                (Some((_, old)), Some(new)) if old.size != new.size => Action::Update,
                _ => return None,
            };
            Some(Change {
                address: (unit, resource),
                action,
                before,
                after,
                size_is_unknown: false,
            })
        };
        (0..8).filter_map(change).collect()
    }

    /// Does one step, and notes it in `resources`.
    pub fn mutate(&mut self, mut mutation: Mutation, resources: &mut Resources) -> u32 {
        if mutation.action == Action::Create {
            mutation.object = self.unique();
        }
        match mutation.after {
            Some(values) => {
                self.objects.insert(mutation.object, values);
                resources.insert(mutation.address.1, mutation.object);
            }
            None => {
                self.objects.remove(&mutation.object);
                resources.remove(&mutation.address.1);
            }
        }
        self.history.push(mutation);
        mutation.object
    }

    /// A person's own `terraform apply`.
    pub fn apply_by_hand(&mut self, unit: usize, config: &Config) {
        let (steps, mut resources) = (
            steps_of(&self.plan(unit, config), Actor::Person, None),
            self.backends[unit].resources.clone(),
        );
        for step in &steps {
            self.mutate(*step, &mut resources);
        }
        if !steps.is_empty() {
            self.backends[unit].write(resources, Actor::Person);
        }
    }
}

pub fn steps_of(changes: &[Change], actor: Actor, process: Option<usize>) -> Vec<Mutation> {
    let mut steps = Vec::new();
    for change in changes {
        let object = change.before.map_or(0, |(id, _)| id);
        let step = Mutation {
            actor,
            process,
            address: change.address,
            action: change.action,
            object,
            after: change.after,
        };
        if change.action == Action::Replace {
            steps.extend([
                Mutation {
                    action: Action::Delete,
                    after: None,
                    ..step
                },
                Mutation {
                    action: Action::Create,
                    ..step
                },
            ]);
        } else {
            steps.push(step);
        }
    }
    steps
}

/// As tfrelay reads it from Terraform's JSON.
pub fn parsed(changes: &[Change]) -> Plan {
    let number = |number: u32| Val::Literal(number.to_string().into());
    let object = |id: Val, size: Val, zone: u32| {
        Val::Map(
            [
                ("id".into(), id),
                ("size".into(), size),
                ("zone".into(), number(zone)),
            ]
            .into(),
        )
    };
    let parse = |change: &Change| ResourceChange {
        before: change.before.map_or(Val::Null, |(id, old)| {
            object(number(id), number(old.size), old.zone)
        }),
        after: change.after.map_or(Val::Null, |new| {
            let id = change
                .before
                .filter(|_| change.action == Action::Update)
                .map_or(Val::Unknown, |(id, _)| number(id));
            object(
                id,
                if change.size_is_unknown {
                    Val::Unknown
                } else {
                    number(new.size)
                },
                new.zone,
            )
        }),
        ..ResourceChange::new(name_of(change.address), String::new(), change.action)
    };
    Plan {
        changes: changes.iter().map(parse).collect(),
        ..Plan::default()
    }
}
