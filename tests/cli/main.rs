//! The command line, as a user runs it.

mod commands;
#[path = "../common/mod.rs"]
mod common;
mod devices;
#[cfg(unix)]
mod guide;
#[cfg(unix)]
mod outputs;
#[cfg(unix)]
mod ranks;
#[cfg(unix)]
mod runs;

use serde_json::Value;
use std::process::{Command, Output};

const BINARY: &str = env!("CARGO_BIN_EXE_grpp-gpu");
const TRAIN: &str = "train events.csv --dim 16 --device cpu-f32 --out run";

/// A folder with `events.csv` in it.
struct Place(tempfile::TempDir);

impl Place {
    fn new() -> Self {
        let place = Self(tempfile::tempdir().unwrap());
        place.write("events.csv", &common::table(&common::ring(60, 20, 6)));
        place
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::write(self.0.path().join(name), text).unwrap();
    }

    fn bytes(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.0.path().join(name)).unwrap()
    }

    fn text(&self, name: &str) -> String {
        String::from_utf8(self.bytes(name)).unwrap()
    }

    fn has(&self, name: &str) -> bool {
        self.0.path().join(name).exists()
    }

    fn program(&self, program: &str, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).args(arguments.split_whitespace());
        command
    }

    fn command(&self, arguments: &str) -> Command {
        self.program(BINARY, arguments)
    }

    #[track_caller]
    fn run(&self, arguments: &str) -> String {
        succeeded(self.command(arguments).output().unwrap())
    }

    fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run(arguments)).unwrap()
    }

    #[track_caller]
    fn fails(&self, arguments: &str, status: i32, words: &str) {
        assert_failed(self.command(arguments).output().unwrap(), status, words);
    }
}

#[track_caller]
fn succeeded(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn assert_failed(output: Output, status: i32, words: &str) {
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(status) && errors.contains(words) && output.stdout.is_empty(),
        "{}: {errors}",
        output.status
    );
}
