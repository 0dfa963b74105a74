//! No run is ever lost.

use crate::{BINARY, Place, TRAIN, assert_failed};
use grpp_gpu::kernels::random::Key;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

const MODEL: &str = "run/model.safetensors";
const CHECKPOINT: &str = "run/checkpoint.safetensors";

fn start(place: &Place, arguments: &str) -> Child {
    place.command(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn start_and_await_checkpoint(place: &Place, arguments: &str) -> Child {
    let mut child = start(place, arguments);
    while !place.has(CHECKPOINT) {
        assert!(child.try_wait().unwrap().is_none(), "the run ended before its first checkpoint");
        std::thread::sleep(Duration::from_millis(2));
    }
    child
}

#[test]
fn a_run_killed_at_any_moment_resumes_to_the_same_weights() {
    let (unbroken, train) = (
        Place::new(),
        format!("{TRAIN} --epochs 4 --samples 3 --threads 1 --checkpoint-seconds 0.003").replace("cpu-f32", "cpu"),
    );
    let clock = Instant::now();
    unbroken.run(&train);
    let (length, mut from_checkpoint) = (clock.elapsed(), 0);
    for moment in 0..50 {
        let place = Place::new();
        let mut child = start(&place, &train);
        std::thread::sleep(length.mul_f64(Key(moment).with(0).uniform()));
        child.kill().unwrap();
        child.wait().unwrap();
        from_checkpoint += usize::from(place.has(CHECKPOINT));
        place.run(&format!("{train} --resume"));
        assert!(place.bytes(MODEL) == unbroken.bytes(MODEL) && place.has("run/report.html"), "moment {moment}");
    }
    assert!(from_checkpoint > 0);
}

#[test]
fn ctrl_c_saves_and_only_the_same_run_may_go_on() {
    let (place, train) = (Place::new(), format!("{TRAIN} --epochs 100000 --patience 0"));
    let child = start_and_await_checkpoint(&place, &train);
    place.fails(&format!("{train} --resume"), 1, "another run is using run");
    assert!(place.program("kill", &format!("-INT {}", child.id())).status().unwrap().success());
    assert_failed(child.wait_with_output().unwrap(), 1, "--out run --resume");

    let saved = place.bytes(CHECKPOINT);
    place.fails(&train, 1, "unfinished run");
    place.fails(&format!("{train} --resume --seed 1"), 1, "--seed was 0 and is now 1");
    place.write("events.csv", &(place.text("events.csv") + "s0,1e6,n0\n"));
    place.fails(&format!("{train} --resume"), 1, "the data is not the same");
    assert!(place.bytes(CHECKPOINT) == saved);
}

#[test]
fn a_model_is_replaced_only_when_asked_and_only_by_a_whole_one() {
    let place = Place::new();
    place.run(&format!("{TRAIN} --epochs 1"));
    let first = place.bytes(MODEL);
    place.fails(&format!("{TRAIN} --epochs 2"), 1, "--overwrite");
    place.fails(&format!("{TRAIN} --epochs 2 --resume"), 1, "--epochs was 1");
    place.fails(&format!("{TRAIN} --epochs 2 --overwrite --lr 1e30"), 1, "stopped being finite");
    assert!(place.bytes(MODEL) == first);
    place.run(&format!("{TRAIN} --epochs 2 --overwrite"));
    assert!(place.bytes(MODEL) != first);
    (0..2).for_each(|_| drop(place.run("train events.csv --model markov")));
    assert!(place.has("runs/events-markov/model.safetensors") && place.has("runs/events-markov-2/model.safetensors"));
}

#[test]
fn a_full_disk_leaves_the_last_checkpoint() {
    let (place, train) = (Place::new(), format!("{TRAIN} --epochs 100000 --patience 0"));
    let mut child = start_and_await_checkpoint(&place, &train);
    child.kill().unwrap();
    child.wait().unwrap();
    let saved = place.bytes(CHECKPOINT);
    let script = format!("trap '' XFSZ; ulimit -f 8; exec '{BINARY}' {train} --resume");
    assert_failed(place.program("sh", "-c").arg(script).output().unwrap(), 1, "checkpoint.safetensors: File too large");
    assert!(place.bytes(CHECKPOINT) == saved);
    let names = std::fs::read_dir(place.0.path().join("run")).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(names.filter(|name| name.to_string_lossy().contains("checkpoint")).count(), 1);
}
