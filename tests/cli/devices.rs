//! Choosing a device.

use crate::common::adapter;
use crate::{Place, assert_failed, succeeded};
use serde_json::{Value, json};
use std::process::{Command, Stdio};

const TRAIN: &str = "train events.csv --model rmtpp --dim 8 --lr 0.01";

/// With a cache of its own.
fn command(place: &Place, arguments: &str) -> Command {
    let mut command = place.command(arguments);
    command.env("XDG_CACHE_HOME", place.0.path().join("cache"));
    command
}

fn variant(place: &Place, arguments: &str) -> Value {
    let metrics: Value = serde_json::from_str(&succeeded(command(place, arguments).output().unwrap())).unwrap();
    metrics["train"]["recipe"]["variant"].clone()
}

#[test]
fn adapters_have_numbers_and_matrix_units_can_be_left_off() {
    let (place, Some(adapter)) = (Place::new(), adapter()) else { return };
    let listed = place.json("devices --device gpu:0 --dim 8 --json");
    assert_eq!(
        (&listed[0]["device"], &listed[0]["name"], &listed[1]),
        (&json!("gpu:0"), &json!(adapter.info().name), &Value::Null)
    );
    place.fails(&format!("{TRAIN} --device gpu:99"), 2, "there is no gpu:99");
    place.fails(&format!("{TRAIN} --device gpu:first"), 2, "gpu:N");

    let train = |device: &str| variant(&place, &format!("{TRAIN} --epochs 1 --json --device {device}"));
    assert!(train("cpu").is_null());
    assert_eq!(train("gpu-f32").get("matrix_units"), Some(&Value::Null));
    if !adapter.info().hardware_gpu {
        assert_eq!(train("gpu:0"), json!(adapter.richest(true)));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_resumed_run_keeps_its_variant_and_ends_as_an_unbroken_one() {
    let (place, Some(_)) = (Place::new(), adapter()) else { return };
    let train = |flags: &str| format!("{TRAIN} --epochs 12 --patience 0 --checkpoint-seconds 0 --json {flags}");
    let unbroken = variant(&place, &train("--device gpu-f32 --out whole"));
    let mut run = command(&place, &train("--device gpu-f32 --out run"))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    while !place.has("run/checkpoint.safetensors") {
        assert!(run.try_wait().unwrap().is_none());
        std::thread::yield_now();
    }
    run.kill().unwrap();
    assert!(!run.wait().unwrap().success());
    // By itself, this device would take matrix units where there are any.
    assert_eq!(variant(&place, &train("--device gpu --out run --resume")), unbroken);
    assert!(place.bytes("run/model.safetensors") == place.bytes("whole/model.safetensors"));
}

#[cfg(target_os = "linux")]
#[test]
fn a_step_past_the_limit_on_memory_is_refused_before_any_work() {
    let place = Place::new();
    place.write("events.csv", &crate::common::table(&crate::common::ring(20, 3000, 6)));
    let flags = "--device cpu --threads 2 --dim 512 --window 2048 --batch-events 1000000 --out run";
    let script = format!("ulimit -v 3000000; exec {} train events.csv {flags}", crate::BINARY);
    assert_failed(place.program("sh", "-c").arg(script).output().unwrap(), 1, "would fit");
    assert!(!place.has("run"));
}
