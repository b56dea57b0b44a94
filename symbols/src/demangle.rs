use std::borrow::Cow;
use std::fmt::{self, Write};

/// Substitutions let a short C++ name expand exponentially.
pub(crate) const LONGEST_NAME: usize = 64 << 10;

/// A linkage name as people read it: Rust without its hash, and C++. Any other name is left as it is.
pub fn demangle(name: &str) -> Cow<'_, str> {
    if !name.starts_with('_') {
        return name.into();
    }
    let (symbol, suffix) = name.split_at(name.find('@').unwrap_or(name.len()));
    rust(symbol).or_else(|| cpp(symbol)).map_or(name.into(), |text| (text + suffix).into())
}

fn rust(symbol: &str) -> Option<String> {
    let mut text = Bounded::default();
    write!(text, "{:#}", rustc_demangle::try_demangle(symbol).ok()?).ok()?;
    Some(text.0)
}

fn cpp(symbol: &str) -> Option<String> {
    // Without this, a C function called `_f` or `i` would be read as a type.
    if !symbol.starts_with("_Z") && !symbol.starts_with("__Z") {
        return None;
    }
    let mut text = Bounded::default();
    let options = cpp_demangle::DemangleOptions::new();
    cpp_demangle::Symbol::new(symbol).ok()?.structured_demangle(&mut text, &options).ok()?;
    // An empty parameter pack leaves its comma behind.
    Some(text.0.replace(", >", ">"))
}

#[derive(Default)]
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > LONGEST_NAME { Err(fmt::Error) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn reads_rust_and_cpp_and_leaves_the_rest() {
        for (mangled, expected) in [
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("_ZN4core3fmt5write17h0123456789abcdefE.llvm.123", "core::fmt::write"),
            ("_RNvCs1234_7mycrate4main", "mycrate::main"),
            ("_ZN5shape4areaEi", "shape::area(int)"),
            ("_ZN5shape4areaEi.cold", "shape::area(int) [clone .cold]"),
            ("_Znwm@plt", "operator new(unsigned long)@plt"),
            ("_ZN4PassIiJEE3runEv", "Pass<int>::run()"),
            ("_start", "_start"),
            ("i", "i"),
            ("_ZN5cut", "_ZN5cut"),
        ] {
            assert_eq!(demangle(mangled), expected);
        }
    }
}
