//! ONNX's text syntax: what is parsed must print, and what is printed must parse and be printed the same.
#![no_main]

use sardonyx_onnx::{from_text, to_text};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(model) = from_text(text, None) else { return };
    let printed = to_text(&model).expect("a parsed model prints");
    let again = from_text(&printed, None).expect("a printed model parses");
    assert_eq!(to_text(&again).expect("it prints again"), printed);
});
