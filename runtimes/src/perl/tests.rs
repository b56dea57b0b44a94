//! Offsets against each version's headers.

use std::{path::Path, process::Command};

use super::{
    layout::{
        CODE_DEPTH, CODE_FILE, CODE_FLAGS, CODE_GLOB, CODE_PACKAGE, CODE_SEQUENCE, CONTEXT_RETURN,
        CONTEXT_STATEMENT, GLOB_NAME, GLOB_PACKAGE, STACK_CONTEXTS, STACK_PREVIOUS, STACK_TOP,
        STATEMENT_FILE, STATEMENT_LINE, STATEMENT_SEQUENCE,
    },
    versions,
};
use crate::headers::{assert_values, installed, output};

fn assert_version(perl: &Path) {
    let script = r#"print "$Config{PERL_VERSION} ", grep -d, map "$_/CORE", @INC"#;
    let found = output(Command::new(perl).args(["-MConfig", "-e", script]));
    let (minor, folder) = found.split_once(' ').unwrap();
    let (offsets, [statement, stack]) = versions::offsets(minor.parse().unwrap()).unwrap();
    let fields = [
        ("sizeof(PERL_CONTEXT)", offsets.context_size),
        ("PERL_CONTEXT, blk_sub.cv", offsets.context_code),
        ("PERL_CONTEXT, blk_sub.retop", CONTEXT_RETURN),
        ("PERL_CONTEXT, blk_oldcop", CONTEXT_STATEMENT),
        ("PERL_SI, si_type", offsets.stack_type),
        ("PERL_SI, si_cxstack", STACK_CONTEXTS),
        ("PERL_SI, si_prev", STACK_PREVIOUS),
        ("PERL_SI, si_cxix", STACK_TOP),
        ("COP, cop_line", STATEMENT_LINE),
        ("COP, cop_file", STATEMENT_FILE),
        ("COP, cop_seq", STATEMENT_SEQUENCE),
        ("XPVCV, xcv_stash", CODE_PACKAGE),
        ("XPVCV, xcv_gv_u", CODE_GLOB),
        ("XPVCV, xcv_file", CODE_FILE),
        ("XPVCV, xcv_outside_seq", CODE_SEQUENCE),
        ("XPVCV, xcv_flags", CODE_FLAGS),
        ("XPVCV, xcv_depth", CODE_DEPTH),
        ("XPVGV, xiv_u", GLOB_NAME),
        ("XPVGV, xnv_u", GLOB_PACKAGE),
    ];
    let mut values = fields.map(|(name, value)| (name, value.into())).to_vec();
    values.extend([
        ("PerlInterpreter, Icurcop", statement),
        ("PerlInterpreter, Icurstackinfo", stack),
    ]);
    values.extend(
        Some(("struct xpvhv_with_aux, xhv_aux", offsets.package_extension.into()))
            .filter(|it| it.1 != 0),
    );
    assert_values("#include <EXTERN.h>\n#include <perl.h>", &[folder.as_ref()], &values);
}

#[test]
fn version_5_30() {
    installed("perl-5.30/bin/perl").inspect(|it| assert_version(it));
}

#[test]
fn version_5_32() {
    installed("perl-5.32/bin/perl").inspect(|it| assert_version(it));
}

#[test]
fn version_5_44() {
    installed("perl-5.44/bin/perl").inspect(|it| assert_version(it));
}

#[test]
fn version_debian() {
    assert_version("/usr/bin/perl".as_ref());
}
