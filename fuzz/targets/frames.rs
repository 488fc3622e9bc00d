#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| lamellar_fuzz::run(lamellae::fuzz::frames, input));
