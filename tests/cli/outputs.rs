//! No file of the user's is ever lost.

use crate::{BINARY, Place, assert_failed, succeeded};
use grpp_gpu::output::write_file;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

const TRAIN: &str = "train events.csv --model markov --device cpu";

fn trained() -> Place {
    let place = Place::new();
    place.run(&format!("{TRAIN} --out run"));
    place
}

#[test]
fn an_input_is_known_by_any_path_to_it() {
    let (place, path) = (trained(), |place: &Place, name: &str| place.0.path().join(name));
    let events = place.text("events.csv");
    fs::create_dir(path(&place, "splits")).unwrap();
    ["splits/train.csv", "splits/test.csv"].iter().for_each(|name| place.write(name, &events));
    symlink("events.csv", path(&place, "link.csv")).unwrap();
    symlink("new.csv", path(&place, "dangling.csv")).unwrap();
    for call in [
        "predict run splits --out splits/test.csv",
        "predict run splits --out splits/train.csv",
        "predict run events.csv --out link.csv",
        "predict run events.csv --out run/history.csv",
        "simulate syn-10d --out splits/../new.csv --truth dangling.csv",
    ] {
        place.fails(call, 2, "would replace");
    }
    let redirected = File::open(path(&place, "events.csv")).unwrap();
    assert_failed(place.command("predict run - --out events.csv").stdin(redirected).output().unwrap(), 2, "replace");
    assert!(["events.csv", "splits/train.csv", "splits/test.csv"].iter().all(|name| place.text(name) == events));
    (0..2).for_each(|_| drop(place.run("predict run splits --device cpu --out splits/next.csv")));
}

#[test]
fn a_file_with_the_name_of_a_result_is_not_replaced_unasked() {
    for name in ["report.html", "history.csv", "metrics.json", "unfinished.json"] {
        let place = Place::new();
        [name, ".lock"].iter().for_each(|name| place.write(name, "mine"));
        ["", "--resume"].iter().for_each(|flag| place.fails(&format!("{TRAIN} --out . {flag}"), 1, name));
        assert_eq!([place.text(name), place.text(".lock")], ["mine"; 2]);
        place.run(&format!("{TRAIN} --out . --overwrite"));
    }
    let place = Place::new();
    place.write("history.csv", "n0,n1\n");
    place.fails(&format!("{TRAIN} --graph history.csv --out . --overwrite"), 2, "would replace");
    place.write("comparison.html", "mine");
    place.fails("compare events.csv --models markov --device cpu --out .", 1, "comparison.html");
}

#[test]
fn links_and_permissions_outlast_success_and_failure() {
    let place = trained();
    let [kept, link] = ["kept.csv", "link.csv"].map(|name| place.0.path().join(name));
    place.write("kept.csv", "mine");
    fs::set_permissions(&kept, Permissions::from_mode(0o600)).unwrap();
    symlink("kept.csv", &link).unwrap();
    let predict = "predict run events.csv --device cpu --out link.csv";
    place.fails(&format!("{predict} --now 0"), 1, "after --now");
    assert_eq!(place.text("kept.csv"), "mine");
    place.run(predict);
    assert!(place.text("kept.csv").starts_with("sequence,") && link.is_symlink());
    assert_eq!(kept.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    fs::set_permissions(&kept, Permissions::from_mode(0o400)).unwrap();
    place.fails(predict, 1, "read-only");
}

#[test]
fn standard_output_by_name_is_added_to() {
    let place = trained();
    place.write("log", "mine\n");
    let script = format!("'{BINARY}' predict run events.csv --device cpu --out /dev/stdout >> log");
    succeeded(place.program("sh", "-c").arg(script).output().unwrap());
    assert!(place.text("log").starts_with("mine\nsequence,"));
}

#[test]
fn of_two_writers_at_once_the_one_that_succeeds_leaves_its_own_output() {
    let place = Place::new();
    let path = place.0.path().join("out.csv");
    write_file(&path, |first| {
        first.write_all(b"first").and_then(|()| first.flush())?;
        let second = write_file(&path, |second| {
            second.write_all(b"the second").and_then(|()| second.flush())?;
            Err(std::io::Error::other("failed"))
        });
        assert!(second.is_err());
        Ok(())
    })
    .unwrap();
    assert_eq!(place.text("out.csv"), "first");
}

#[test]
fn a_replaced_run_keeps_the_links_and_permissions_of_its_files() {
    let (place, again) = (trained(), format!("{TRAIN} --out run --overwrite --seed"));
    let [kept, link] = ["kept.json", "run/metrics.json"].map(|name| place.0.path().join(name));
    fs::rename(&link, &kept).and_then(|()| symlink(&kept, &link)).unwrap();
    fs::set_permissions(&kept, Permissions::from_mode(0o600)).unwrap();
    let first = place.text("kept.json");
    place.run(&format!("{again} 1"));
    assert!(link.is_symlink() && place.text("kept.json") != first);
    assert_eq!(kept.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    fs::set_permissions(&kept, Permissions::from_mode(0o400)).unwrap();
    place.fails(&format!("{again} 2"), 1, "read-only");
    assert!(!place.has("run/unfinished.json"));
}

#[test]
fn old_metrics_are_not_taken_for_those_of_a_run_that_broke_off() {
    let place = trained();
    let (run, again) = (place.0.path().join("run"), format!("{TRAIN} --out run --seed 1"));
    // This stops the run between its model and its metrics.
    fs::remove_file(run.join("report.html")).and_then(|()| fs::create_dir(run.join("report.html"))).unwrap();
    place.fails(&format!("{again} --overwrite"), 1, "report.html");
    fs::remove_dir(run.join("report.html")).unwrap();
    assert!(grpp_gpu::Run::open(&run).err().unwrap().to_string().contains("unfinished run"));
    place.run(&format!("{again} --resume"));
    assert_eq!(grpp_gpu::Run::open(&run).unwrap().metrics.identity.settings.seed, 1);
}
