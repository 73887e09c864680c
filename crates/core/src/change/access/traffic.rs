//! Sets of packets, by protocol, port and address.

use std::net::IpAddr;

use ipnet::IpNet;

const MOST_PARTS: usize = 10_000;

/// Both ends belong to it.
pub type Span = (u128, u128);

#[derive(Clone, PartialEq, Eq)]
pub struct Traffic {
    /// The direction, with the address family or a peer that has no address. Traffic of two spaces never overlaps.
    pub space: String,
    /// Protocols, ports and addresses.
    pub spans: [Span; 3],
}

/// A CIDR block, or one address.
pub fn network(text: &str) -> Option<IpNet> {
    text.parse()
        .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
        .ok()
        .map(|network: IpNet| network.trunc())
}

pub fn addresses(network: IpNet) -> (&'static str, Span) {
    match network {
        IpNet::V4(it) => (
            "ipv4",
            (
                it.network().to_bits().into(),
                it.broadcast().to_bits().into(),
            ),
        ),
        IpNet::V6(it) => ("ipv6", (it.network().to_bits(), it.broadcast().to_bits())),
    }
}

impl Traffic {
    pub fn overlaps(&self, other: &Self) -> bool {
        self.spans
            .iter()
            .zip(&other.spans)
            .all(|(one, other)| one.0 <= other.1 && other.0 <= one.1)
            && self.space == other.space
    }

    fn cut(mut self, other: &Self, outside: &mut Vec<Self>) {
        if !self.overlaps(other) {
            return outside.push(self);
        }
        for (at, (from, to)) in other.spans.into_iter().enumerate() {
            let (own_from, own_to) = self.spans[at];
            let ends = [
                (own_from < from).then(|| (own_from, from - 1)),
                (to < own_to).then(|| (to + 1, own_to)),
            ];
            for span in ends.into_iter().flatten() {
                self.spans[at] = span;
                outside.push(self.clone());
            }
            self.spans[at] = (own_from.max(from), own_to.min(to));
        }
    }
}

/// `None` if what is left falls into too many parts.
pub fn without<'a>(
    mut parts: Vec<Traffic>,
    others: impl IntoIterator<Item = &'a Traffic>,
) -> Option<Vec<Traffic>> {
    for other in others {
        if parts.iter().any(|part| part.overlaps(other)) {
            std::mem::take(&mut parts)
                .into_iter()
                .for_each(|part| part.cut(other, &mut parts));
        }
        if parts.len() > MOST_PARTS {
            return None;
        }
    }
    Some(parts)
}
