//! The commands of docs/guide.md, as they are printed.

use crate::{BINARY, Place, succeeded};
use std::path::Path;

#[test]
fn the_guide_runs() {
    let blocks = include_str!("../../docs/guide.md").split("```sh\n").skip(1);
    let script: String = blocks.map(|block| block.split("```").next().unwrap()).collect();
    let path = format!("{}:{}", Path::new(BINARY).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let place = Place::new();
    succeeded(place.program("sh", "-ec").arg(script).env("PATH", path).output().unwrap());
    assert!(
        place.text("forecast.csv").starts_with("sequence,expected_events,")
            && place.text("forecast.csv").lines().count() > 3
    );
    assert_eq!(place.text("influence.dot").matches("->").count(), 20);
}
