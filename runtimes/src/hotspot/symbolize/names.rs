//! Spells names as Java does, and the same in every run.

use std::sync::LazyLock;

use regex::Regex;

/// The address of a hidden class, and the serial numbers of the classes that the JDK generates.
static RUN_DETAIL: LazyLock<Regex> = LazyLock::new(|| {
    let kinds = [
        r"[+/]0x[0-9a-f]+$",
        r"(\$\$Lambda)\$[0-9]+",
        r"(\$Proxy|^jdk/proxy|/Generated[A-Za-z]+Accessor)[0-9]+",
    ];
    Regex::new(&kinds.join("|")).expect("the pattern is well-formed")
});

/// `class` is in the JVM's own form, such as `java/util/Map$Entry`.
pub(super) fn method_name(class: &str, method: &str) -> String {
    format!("{}.{method}", dotted(class))
}

fn dotted(class: &str) -> String {
    RUN_DETAIL.replace_all(class, "$1$2").replace('/', ".")
}

/// Such as `new byte[]`. An array's own name is a bracket for each dimension, and then a descriptor.
pub(super) fn class_name(class: &str) -> String {
    let element = class.trim_start_matches('[');
    let dimensions = class.len() - element.len();
    let element = match element {
        _ if dimensions == 0 => element,
        "B" => "byte",
        "C" => "char",
        "D" => "double",
        "F" => "float",
        "I" => "int",
        "J" => "long",
        "S" => "short",
        "Z" => "boolean",
        _ => element.strip_prefix('L').unwrap_or(element).trim_end_matches(';'),
    };
    format!("new {}{}", dotted(element), "[]".repeat(dimensions))
}

/// A class file names only the last part. By convention, the folders are those of its package.
pub(super) fn source_path(class: &str, file: &str) -> String {
    match RUN_DETAIL.replace_all(class, "$1$2").rsplit_once('/') {
        Some((package, _)) if !file.contains('/') => format!("{package}/{file}"),
        _ => file.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_generated_class_has_the_same_name_in_every_run() {
        for (class, expected) in [
            ("shop/Cart$Item2", "shop.Cart$Item2.run"),
            ("shop/Cart$$Lambda$14", "shop.Cart$$Lambda.run"),
            ("shop/Cart$$Lambda$14+0x0000000800c03000", "shop.Cart$$Lambda.run"),
            ("shop/Cart$$Lambda+0x00007f1c2c003000", "shop.Cart$$Lambda.run"),
            (
                "java/lang/invoke/LambdaForm$MH+0x0000000800c00400",
                "java.lang.invoke.LambdaForm$MH.run",
            ),
            ("jdk/proxy2/$Proxy31", "jdk.proxy.$Proxy.run"),
            ("sun/reflect/GeneratedMethodAccessor7", "sun.reflect.GeneratedMethodAccessor.run"),
        ] {
            assert_eq!(method_name(class, "run"), expected);
        }
    }

    #[test]
    fn a_source_file_lies_in_the_folder_of_its_package() {
        assert_eq!(source_path("com/shop/Cart$Item", "Cart.java"), "com/shop/Cart.java");
        assert_eq!(source_path("Main", "Main.java"), "Main.java");
    }
}
