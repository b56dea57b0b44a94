//! Offsets against the versions that install their own headers, for the JIT that they had.

use std::fs;

use super::{
    layout::{LINE_ENTRY_BYTES, Offsets},
    versions::{V3_1, V3_2},
};
use crate::headers::{assert_values, installed};

fn assert_version(version: &str, offsets: Offsets) -> Option<()> {
    let folder = installed(&format!("ruby-{version}/include/ruby-{version}.0/x86_64-linux"))?;
    let mut files = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    let header = files.find(|it| it.is_file()).unwrap();
    let lines = u64::from(offsets.body_lines);
    let values = [
        ("sizeof(rb_control_frame_t)", offsets.frame_size.into()),
        ("sizeof(struct iseq_insn_info_entry)", LINE_ENTRY_BYTES),
        ("struct rb_iseq_constant_body, insns_info.body", lines),
        ("struct rb_iseq_constant_body, insns_info.size", lines + 16),
        ("struct rb_iseq_constant_body, insns_info.succ_index_table", lines + 24),
        ("struct RString, as.embed.ary", offsets.string_text.into()),
        ("RUBY_FL_SINGLETON", offsets.singleton.into()),
        ("tLAST_OP_ID", offsets.last_operator.into()),
    ];
    assert_values(&format!("#include \"{}\"", header.display()), &[], &values);
    Some(())
}

#[test]
fn version_3_1() {
    assert_version("3.1", V3_1);
}

#[test]
fn version_3_2() {
    assert_version("3.2", V3_2);
}
