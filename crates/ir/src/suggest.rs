//! Errors about names that a user typed.

use crate::{Error, error};

/// Names in backquotes, with an ellipsis in place of all but the first dozen.
pub fn quoted<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const MOST_LISTED: usize = 12;
    let mut listed: Vec<String> =
        names.into_iter().take(MOST_LISTED + 1).map(|name| format!("`{name}`")).collect();
    if let Some(surplus) = listed.get_mut(MOST_LISTED) {
        *surplus = "…".to_owned();
    }
    listed.join(", ")
}

/// Says that the model has no `what` called `name`, and gives the nearest of the `known` names, or else all.
pub fn unknown_name<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
    let known: Vec<&str> = known.into_iter().collect();
    let likeness = |other: &str| strsim::jaro_winkler(&name.to_lowercase(), &other.to_lowercase());
    let nearest = known
        .iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
        .filter(|nearest| likeness(nearest) > 0.8);
    error!(InvalidInput, "the model has no {what} `{name}`").with_note(match nearest {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None if known.is_empty() => format!("it has no {what}s"),
        None => format!("its {what}s are {}", quoted(known)),
    })
}
