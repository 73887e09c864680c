//! Which item of an old list a new item is compared with.

use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::value::Val;

/// An index to show, the old item and the new one. A missing item is null.
pub type Pair<'a> = (usize, &'a Val, &'a Val);
pub type Pairing = for<'a> fn(&'a [Val], &'a [Val]) -> Vec<Pair<'a>>;

/// Of the two lengths multiplied. Matching by content takes about that many steps.
const MOST_STEPS: usize = 4_000_000;

/// From the front, but for an end that the two have in common.
pub fn by_position<'a>(old: &'a [Val], new: &'a [Val]) -> Vec<Pair<'a>> {
    let same_end = if old.len() == new.len() {
        0
    } else {
        old.iter()
            .rev()
            .zip(new.iter().rev())
            .take_while(|(a, b)| a == b)
            .count()
    };
    let (old_front, new_front) = (&old[..old.len() - same_end], &new[..new.len() - same_end]);
    let item = |items: &'a [Val], at: usize| items.get(at).unwrap_or(&Val::Null);
    let front = (0..old_front.len().max(new_front.len()))
        .map(|at| (at, item(old_front, at), item(new_front, at)));
    front
        .chain(
            new.iter()
                .enumerate()
                .skip(new_front.len())
                .map(|(at, same)| (at, same, same)),
        )
        .collect()
}

/// A plan does not say which lists are sets. So equal items are matched in their order, and one that has moved shows
/// as removed and added.
pub fn by_content<'a>(old: &'a [Val], new: &'a [Val]) -> Vec<Pair<'a>> {
    let is_one_block = matches!((old, new), ([_], [only]) if !is_network_rule(only));
    if is_one_block || old == new || !(1..=MOST_STEPS).contains(&(old.len() * new.len())) {
        return by_position(old, new);
    }
    let [old_keys, new_keys] =
        [old, new].map(|items| items.iter().map(content).collect::<Vec<_>>());
    let (mut partners, mut removed) = (vec![None; new.len()], Vec::new());
    for step in capture_diff_slices(Algorithm::Myers, &old_keys, &new_keys) {
        let (tag, olds, news) = step.as_tag_tuple();
        let are_edits = olds.len() == news.len() && olds.clone().all(|at| old[at].text().is_some());
        match tag == DiffTag::Equal || are_edits {
            true => news
                .zip(olds)
                .for_each(|(at, partner)| partners[at] = Some(partner)),
            false => removed.extend(olds),
        }
    }
    for (at, partner) in partners
        .iter_mut()
        .enumerate()
        .filter(|(_, partner)| partner.is_none())
    {
        let is_its_past = |other: &usize| match old_keys[*other] == new_keys[at] {
            is_equal if is_network_rule(&new[at]) => is_equal,
            is_equal => !is_equal && is_edit_of(&new[at], &old[*other]),
        };
        *partner = removed
            .iter()
            .position(is_its_past)
            .map(|found| removed.remove(found));
    }
    let pair = |(at, partner): (usize, Option<usize>)| match partner {
        Some(other) if old_keys[other] == new_keys[at] => (at, &new[at], &new[at]),
        _ => (
            at,
            partner.map_or(&Val::Null, |other| &old[other]),
            &new[at],
        ),
    };
    removed
        .iter()
        .map(|at| (*at, &old[*at], &Val::Null))
        .chain(partners.into_iter().enumerate().map(pair))
        .collect()
}

/// Such rules are sets, and one means nothing unless all of it is seen.
fn is_network_rule(item: &Val) -> bool {
    *item.get("from_port") != Val::Null
}

/// Providers turn null into an empty value and back as they like.
fn filled(item: &Val) -> impl Iterator<Item = &(Box<str>, Val)> {
    let entries = if let Val::Map(entries) = item {
        &entries[..]
    } else {
        &[]
    };
    let is_off = move |value: &Val| value.text() == Some("false") && is_network_rule(item);
    entries
        .iter()
        .filter(move |(_, value)| !value.is_empty() && value.text() != Some("") && !is_off(value))
}

fn content(item: &Val) -> String {
    match item {
        Val::Map(_) => {
            filled(item).fold("{".to_owned(), |all, (key, it)| {
                all + &format!("{key:?}{}", content(it))
            }) + "}"
        }
        Val::List(items) => format!("[{}]", items.iter().map(content).collect::<String>()),
        other => format!("{other:?}"),
    }
}

/// Whether at least half of what is known of `new` is as in `old`.
fn is_edit_of(new: &Val, old: &Val) -> bool {
    let known = || filled(new).filter(|(_, value)| *value != Val::Unknown);
    let same = known().filter(|(key, value)| old.get(key) == value).count();
    same > 0 && 2 * same >= known().count()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    fn pairs(old: Value, new: Value) -> Vec<[Value; 2]> {
        let [old, new] = [old, new].map(|list| {
            let item = |item| Val::marked(item, &Value::Null, &Value::Null, &Default::default());
            list.as_array()
                .unwrap()
                .iter()
                .map(item)
                .collect::<Vec<_>>()
        });
        by_content(&old, &new)
            .iter()
            .map(|(_, old, new)| [old, new].map(|it| it.to_json(&Value::Null)))
            .collect()
    }

    #[test]
    fn a_new_rule_shows_whole_and_an_edited_block_as_an_edit() {
        let rule = |port: u8, description: Value| json!({"from_port": port, "cidr": "any", "description": description});
        let (ssh, web) = (rule(22, Value::Null), rule(80, Value::Null));
        assert_eq!(
            pairs(json!([rule(80, json!(""))]), json!([ssh, web])),
            [[Value::Null, ssh.clone()], [web.clone(), web.clone()]]
        );
        assert_eq!(
            pairs(json!([web]), json!([ssh])),
            [[web, Value::Null], [Value::Null, ssh]]
        );

        let block = |name: &str, size: u8| json!({"name": name, "size": size});
        assert_eq!(
            pairs(
                json!([block("a", 1), block("b", 2)]),
                json!([block("c", 3), block("a", 4), block("b", 2)])
            ),
            [
                [Value::Null, block("c", 3)],
                [block("a", 1), block("a", 4)],
                [block("b", 2), block("b", 2)]
            ]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(2000))]

        #[test]
        fn every_item_is_shown_once_and_no_change_of_order_is_hidden(
            lists in prop::array::uniform2(prop::collection::vec((0..2, 0..2), 1..4)),
        ) {
            let [old, new] = lists.map(|list| list.iter().map(|(a, b)| json!({"a": a, "b": b})).collect::<Vec<_>>());
            let found = pairs(json!(old), json!(new));
            for (side, items) in [&old, &new].into_iter().enumerate() {
                let mut shown: Vec<_> = found.iter().filter(|it| !it[side].is_null()).map(|it| it[side].to_string()).collect();
                let mut all: Vec<_> = items.iter().map(Value::to_string).collect();
                [&mut shown, &mut all].into_iter().for_each(|texts| texts.sort());
                prop_assert_eq!(shown, all);
            }
            prop_assert_eq!(found.iter().all(|[before, after]| before == after), old == new);
        }
    }
}
