#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| profd_symbols::fuzz::name(data));
