//! Modules depend one way, and import from each other rather than through `lib.rs`.

use std::fs;
use std::path::Path;

/// From the bottom. Each may use only those before it.
const LAYERS: &str = "time report error planted counters surroundings datatype op config group jobs \
    peers topology communicator matching event choice recorder journal link p2p collective rma \
                      dynamic finalize diagnosis control engine";

fn check(path: &Path, below: &[&str]) {
    if let Ok(entries) = fs::read_dir(path) {
        return entries.for_each(|entry| check(&entry.unwrap().path(), below));
    }
    let text = fs::read_to_string(path).unwrap();
    for line in text.lines().filter(|line| !line.trim_start().starts_with("//")) {
        for used in line.split("crate::").skip(1) {
            let module = used.split(|it: char| !it.is_alphanumeric()).next().unwrap();
            assert!(below.contains(&module), "{}: {line}", path.display());
        }
    }
}

#[test]
fn no_module_uses_one_above_it() {
    let layers: Vec<_> = LAYERS.split_whitespace().collect();
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        if name != "lib" {
            let place = layers.iter().position(|layer| *layer == name).expect(name);
            check(&path, &layers[..=place]);
        }
    }
}
