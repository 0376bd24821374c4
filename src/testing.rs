//! Support for unit tests, and the test that keeps the JSON schemas in step with the types.

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run.
pub(crate) fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

/// Compares a generated file with the committed one. `KERNELFIT_BLESS=1` rewrites it.
pub(crate) fn assert_current(path: &str, generated: &str) {
    let path = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    if std::env::var_os("KERNELFIT_BLESS").is_some() {
        crate::files::write_atomically(&path, generated.as_bytes()).unwrap();
    }
    let committed = crate::files::read_text(&path).unwrap_or_default();
    assert!(
        committed == generated,
        "{} is out of date: run KERNELFIT_BLESS=1 cargo test --lib",
        path.display()
    );
}

fn assert_schema<T: schemars::JsonSchema>(name: &str) {
    let generator = schemars::generate::SchemaSettings::draft2020_12()
        .for_serialize()
        .into_generator();
    let schema = serde_json::to_string_pretty(&generator.into_root_schema_for::<T>()).unwrap();
    assert_current(&format!("docs/schema/{name}.json"), &(schema + "\n"));
}

#[test]
fn json_schemas_match_the_types() {
    assert_schema::<crate::Report>("check");
    assert_schema::<crate::Resolution>("resolve");
    assert_schema::<crate::Explanation>("explain");
    assert_schema::<crate::Inspection>("inspect");
    assert_schema::<crate::apply::Repair>("fix");
    assert_schema::<crate::setup::ProjectSetup>("setup");
    assert_schema::<crate::make::flags::Flags>("flags");
    assert_schema::<crate::make::lint::Lint>("lint");
    assert_schema::<crate::make::build::BuildPlan>("build");
    assert_schema::<crate::make::build::Built>("built");
    assert_schema::<crate::commands::site::Site>("index");
    assert_schema::<crate::commands::fleet::FleetReport>("fleet");
    assert_schema::<crate::commands::fleet::ModulesReport>("modules");
    assert_schema::<crate::commands::diff::Difference>("diff");
    assert_schema::<crate::make::retarget::RetargetPlan>("retarget");
    assert_schema::<crate::make::retarget::Retargeted>("retargeted");
    assert_schema::<crate::commands::verify::Verification>("verify");
    assert_schema::<crate::machine::snapshot::Snapshot>("gpus");
}
