//! What the compiler says about mistakes in the use of the macros.

/// `TRYBUILD=overwrite` renews the expected messages.
#[test]
fn errors_point_at_the_mistake() {
    trybuild::TestCases::new().compile_fail("ui/*.rs");
}
