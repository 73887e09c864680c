//! A value in a policy, as the set of texts or addresses that it matches.

use ipnet::IpNet;

#[derive(Debug, Clone, PartialEq, Eq)]
enum Token {
    Letter(char),
    /// `?`
    One,
    /// `*`
    Any,
    /// Such as `${aws:username}`. It may stand for any text.
    Variable(Box<str>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Shape {
    Tokens(Vec<Token>),
    Network(IpNet),
}

#[derive(Debug, Clone)]
pub struct Pattern {
    /// As written.
    pub text: String,
    shape: Shape,
}

#[derive(Clone, Copy, Default)]
pub struct Syntax {
    pub has_wildcards: bool,
    pub has_variables: bool,
    pub ignores_case: bool,
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.shape == other.shape
    }
}

impl Pattern {
    pub const ACTION: Syntax = Syntax {
        has_wildcards: true,
        has_variables: false,
        ignores_case: true,
    };

    pub fn new(text: &str, syntax: Syntax) -> Self {
        let (mut tokens, mut rest) = (Vec::with_capacity(text.len()), text);
        while let Some(letter) = rest.chars().next() {
            let variable = rest
                .strip_prefix("${")
                .filter(|_| syntax.has_variables)
                .and_then(|it| it.split_once('}'));
            rest = variable.map_or(&rest[letter.len_utf8()..], |(_, after)| after);
            tokens.push(match (variable, letter) {
                (Some((name, _)), _) => Token::Variable(name.into()),
                (_, '*') if syntax.has_wildcards => Token::Any,
                (_, '?') if syntax.has_wildcards => Token::One,
                _ if syntax.ignores_case => Token::Letter(letter.to_ascii_lowercase()),
                _ => Token::Letter(letter),
            });
        }
        Self {
            text: text.to_owned(),
            shape: Shape::Tokens(tokens),
        }
    }

    pub fn everything() -> Self {
        Self::new("*", Self::ACTION)
    }

    pub fn network(text: &str) -> Option<Self> {
        Some(Self {
            text: text.to_owned(),
            shape: Shape::Network(super::traffic::network(text)?),
        })
    }

    pub fn written_as(self, text: &str) -> Self {
        Self {
            text: text.to_owned(),
            ..self
        }
    }

    pub fn is_everything(&self) -> bool {
        matches!(&self.shape, Shape::Tokens(all) if !all.is_empty() && all.iter().all(|token| *token == Token::Any))
    }

    /// Whether it certainly matches all that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        match (&self.shape, &other.shape) {
            (Shape::Tokens(wide), Shape::Tokens(narrow)) => covers(wide, narrow),
            (Shape::Network(wide), Shape::Network(narrow)) => wide.contains(narrow),
            _ => false,
        }
    }

    /// Whether something may match both.
    pub fn overlaps(&self, other: &Self) -> bool {
        match (&self.shape, &other.shape) {
            (Shape::Tokens(one), Shape::Tokens(other)) => overlaps(one, other),
            _ => self.covers(other) || other.covers(self),
        }
    }
}

fn covers(wide: &[Token], narrow: &[Token]) -> bool {
    // After a mismatch, the last `*` takes one more token.
    let (mut at, mut taken, mut last_star) = (0, 0, None);
    while let Some(token) = narrow.get(taken) {
        (at, taken) = match (wide.get(at), last_star) {
            (Some(Token::Any), _) => *last_star.insert((at + 1, taken)),
            (Some(own), _)
                if own == token || (*own == Token::One && matches!(token, Token::Letter(_))) =>
            {
                (at + 1, taken + 1)
            }
            (_, Some((after_star, from))) => *last_star.insert((after_star, from + 1)),
            (_, None) => return false,
        };
    }
    wide[at..].iter().all(|token| *token == Token::Any)
}

fn overlaps(one: &[Token], other: &[Token]) -> bool {
    let stretches = |token: Option<&Token>| matches!(token, Some(Token::Any | Token::Variable(_)));
    // Whether some text matches both the tokens of `one` so far and the first `at` of `other`.
    let mut row = vec![false; other.len() + 1];
    row[0] = true;
    for own in one.iter().map(Some).chain([None]) {
        let mut next = vec![false; row.len()];
        for at in 0..row.len() {
            if !row[at] {
                continue;
            }
            let theirs = other.get(at);
            if stretches(own) || stretches(theirs) {
                next[at] = true;
                row.get_mut(at + 1)
                    .into_iter()
                    .for_each(|reached| *reached = true);
            } else if let Some((own, theirs)) = own.zip(theirs) {
                next[at + 1] |= own == theirs || *own == Token::One || *theirs == Token::One;
            }
        }
        if own.is_some() {
            row = next;
        }
    }
    row[other.len()]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn patterns_relate_as_the_texts_that_they_match_do(one in "[ab*?]{0,4}", other in "[ab*?]{0,4}") {
            let regex = |text: &str| regex::Regex::new(&format!("^{}$", text.replace('?', ".").replace('*', ".*"))).unwrap();
            let (first, second) = (regex(&one), regex(&other));
            // Every text of up to eight letters.
            let texts: Vec<_> = (1..512).map(|bits| format!("{bits:b}")[1..].replace('0', "a").replace('1', "b")).collect();
            let [one, other] = [one, other].map(|text| Pattern::new(&text, Pattern::ACTION));
            prop_assert_eq!(one.overlaps(&other), texts.iter().any(|text| first.is_match(text) && second.is_match(text)));
            prop_assert!(!one.covers(&other) || texts.iter().all(|text| first.is_match(text) || !second.is_match(text)));
            prop_assert!(one.covers(&one));
        }
    }
}
