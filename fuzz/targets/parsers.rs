//! Every format that Sardonyx reads. The first byte chooses the parser, in the order that `seeds.py` knows.
#![no_main]

use sardonyx::{Bytes, tools};
use sardonyx_cli::tensors;
use sardonyx_dim::{Cond, Dim, Symbol};

/// What is written must read back, and then be written the same.
fn model(bytes: Bytes) {
    let Ok(model) = tools::load_bytes(bytes, None) else { return };
    drop(model.to_string());
    model.graph.initializers.iter().filter(|x| x.value.len() < 1 << 20).for_each(|x| drop(x.value.load()));
    let Ok(saved) = tools::to_bytes(&model) else { return };
    let again = tools::load_bytes(saved.clone().into(), None).expect("a saved model loads");
    assert_eq!(tools::to_bytes(&again).expect("it saves again"), saved);
}

/// The text of a formula must mean what the formula does. A lone symbol is printed as its bare name.
fn formula(text: &str) {
    let size = |symbol: &Symbol| Some(symbol.name().bytes().map(i64::from).sum::<i64>() % 7);
    drop(Cond::parse(text).map(|condition| condition.to_string()));
    if let Ok(dim) = Dim::parse(text)
        && dim.as_symbol().is_none()
        && let Ok(again) = Dim::parse(&dim.to_string())
        && let Some((first, second)) = dim.evaluate(&size).zip(again.evaluate(&size))
        && !text.contains("broadcast")
    {
        assert_eq!(first, second, "`{text}` is printed as `{dim}`");
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((parser, data)) = data.split_first() else { return };
    let (bytes, text) = (Bytes::from(data.to_vec()), String::from_utf8_lossy(data));
    match parser % 7 {
        0 => model(bytes),
        1 => formula(&text),
        2 => drop(tensors::parse_literal(&text)),
        kind => drop(tensors::parse(["pb", "npz", "safetensors", "json"][usize::from(kind) - 3], bytes)),
    }
});
