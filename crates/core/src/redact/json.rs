//! The texts in a JSON document, without holding it as a tree.

/// Visits each key, string and number, and those of each string that is a document itself.
pub fn each_text(json: &str, visit: &mut impl FnMut(&str)) {
    let mut rest = json;
    loop {
        let (between, quoted) = rest.split_at(rest.find('"').unwrap_or(rest.len()));
        let numbers = between.split(|letter: char| !letter.is_ascii_digit() && letter != '.');
        numbers
            .filter(|number| !number.is_empty())
            .for_each(&mut *visit);

        let mut strings = serde_json::Deserializer::from_str(quoted).into_iter::<String>();
        let Some(Ok(text)) = strings.next() else {
            return;
        };
        visit(&text);
        if text.trim_start().starts_with(['{', '[']) {
            each_text(&text, visit);
        }
        rest = &quoted[strings.byte_offset()..];
    }
}
