//! Offsets against each version's headers.

use super::{
    layout::{
        CALL_TOP, CLASS_NAME, FRAME_CALLER, FRAME_FLAGS, FRAME_FUNCTION, FRAME_INSTRUCTION,
        FUNCTION_CLASS, FUNCTION_NAME, INSTRUCTION_LINE, STRING_TEXT,
    },
    versions,
};
use crate::headers::{assert_values, installed};

fn assert_version(folder: &str, version: (u32, u32)) -> Option<()> {
    let (root, offsets) = (installed(folder)?, versions::offsets(version).unwrap());
    let values = [
        ("zend_executor_globals, current_execute_data", offsets.globals_frame),
        ("zend_op_array, filename", offsets.function_file),
        ("zend_op_array, line_start", offsets.function_file + 8),
        ("zend_op_array, line_end", offsets.function_file + 12),
        ("zend_op_array, function_name", FUNCTION_NAME),
        ("zend_op_array, scope", FUNCTION_CLASS),
        ("zend_execute_data, opline", FRAME_INSTRUCTION),
        ("zend_execute_data, func", FRAME_FUNCTION),
        ("zend_execute_data, This.u1", FRAME_FLAGS),
        ("zend_execute_data, prev_execute_data", FRAME_CALLER),
        ("zend_class_entry, name", CLASS_NAME),
        ("zend_op, lineno", INSTRUCTION_LINE),
        ("zend_string, val", STRING_TEXT),
    ];
    let values =
        [&values.map(|(name, value)| (name, value.into()))[..], &[("ZEND_CALL_TOP", CALL_TOP)]]
            .concat();
    assert_values(
        "#include <php.h>",
        &[&root, &root.join("main"), &root.join("Zend"), &root.join("TSRM")],
        &values,
    );
    Some(())
}

#[test]
fn version_7_4() {
    assert_version("php-7.4/include/php", (7, 4));
}

#[test]
fn version_8_0() {
    assert_version("php-8.0/include/php", (8, 0));
}

#[test]
fn version_8_1() {
    assert_version("php-8.1/include/php", (8, 1));
}

#[test]
fn version_8_5() {
    assert_version("php-8.5/include/php", (8, 5));
}

#[test]
fn version_debian() {
    assert_version("debian/usr/include/php/20220829", (8, 2));
}
