//! Explaining a requirement that a run does not meet, in terms of the caller's inputs.

use sardonyx_dim::{Registers, Symbol};
use sardonyx_ir::{Error, Origin, Requirement, error};

use crate::plan::{Plan, Store};

pub(crate) fn broken_requirement(plan: &Plan, registers: &Registers, requirement: &Requirement) -> Error {
    let Requirement { condition, node, reason, .. } = requirement;
    let mut symbols: Vec<Symbol> = Vec::new();
    condition.for_each_symbol(&mut |symbol| {
        if !symbols.contains(symbol) {
            symbols.push(symbol.clone());
        }
    });
    let (mut values, mut inputs, mut only_sizes) = (Vec::new(), Vec::new(), true);
    for symbol in &symbols {
        let binding =
            plan.schedule.segments.iter().flat_map(|segment| &segment.bindings).find(|x| x.symbol == *symbol);
        let outer =
            || plan.schedule.outer.iter().find(|(outer, _)| outer == symbol).map(|&(_, register)| register);
        let value = binding
            .map(|binding| binding.register)
            .or_else(outer)
            .and_then(|register| registers.get(register));
        values.extend(value.map(|value| format!("{} is {value}", symbol.name())));
        if let Some(binding) =
            binding.filter(|x| matches!(plan.stores[plan.slots[x.slot].store], Store::Input(_)))
        {
            only_sizes &= matches!(binding.origin, Origin::Axis(_));
            let quoted = format!("`{}`", binding.value);
            inputs.extend((!inputs.contains(&quoted)).then_some(quoted));
        }
    }
    let fault = match condition.as_upper_bound() {
        _ if !only_sizes => "has an unsuitable value",
        Some((small, large)) if small.as_symbol().is_some() && large.as_const().is_some() => "is too long",
        Some((small, large)) if large.as_symbol().is_some() && small.as_const().is_some() => "is too short",
        _ => "has an unsuitable size",
    };
    let subject = match inputs.as_slice() {
        [] => "the data leads to a size that the model cannot take".to_owned(),
        [input] => format!("input {input} {fault}"),
        several => format!("inputs {} do not fit together", several.join(" and ")),
    };
    error!(InvalidInput, "{subject}: {}", values.join(", "))
        .with_note(format!("node `{node}` needs {condition}: {reason}"))
}
