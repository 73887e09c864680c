//! Putting the plan's roles in place of the code's, in a provider's settings.

use rmpv::Value;
use tfrelay_core::unit::plan_roles::PlanRoles;

use super::protobuf::{fields, message, value_of};

const CONFIG: u32 = 2;

/// `request` is that of `ConfigureProvider`. All else in it passes unharmed.
pub fn replace_roles(request: &[u8], roles: &PlanRoles) -> Vec<u8> {
    let replaced = || {
        let mut packed = value_of(value_of(request, CONFIG)?, 1)?;
        let mut config = rmpv::decode::read_value(&mut packed).ok()?;
        let assumed = attribute(&mut config, "assume_role")?;
        let chain = match assumed {
            Value::Array(chain) => chain.as_mut_slice(),
            one => std::slice::from_mut(one),
        };
        for arn in chain.iter_mut().filter_map(|it| attribute(it, "role_arn")) {
            if let Some(at_plan) = arn.as_str().and_then(|arn| roles.in_place_of(arn)) {
                *arn = at_plan.into();
            }
        }
        let mut packed = Vec::new();
        rmpv::encode::write_value(&mut packed, &config).ok()?;
        let mut replaced = message(&[(CONFIG, &message(&[(1, &packed)]))]);
        for field in fields(request)?.iter().filter(|it| it.number != CONFIG) {
            replaced.extend(field.whole);
        }
        Some(replaced)
    };
    let replaced = (!roles.is_empty()).then(replaced).flatten();
    replaced.unwrap_or_else(|| request.to_vec())
}

fn attribute<'a>(object: &'a mut Value, name: &str) -> Option<&'a mut Value> {
    let Value::Map(attributes) = object else {
        return None;
    };
    let found = attributes
        .iter_mut()
        .find(|(key, _)| key.as_str() == Some(name));
    found.map(|(_, value)| value)
}
