//! Training under mpirun.

use crate::{Place, TRAIN};

#[cfg(not(feature = "mpi"))]
#[test]
fn a_build_without_mpi_refuses_to_be_a_rank() {
    crate::assert_failed(
        Place::new().command(TRAIN).env("OMPI_COMM_WORLD_SIZE", "4").output().unwrap(),
        2,
        "--features mpi",
    );
}

#[cfg(feature = "mpi")]
mod with_mpi {
    use super::*;
    use crate::common::{assert_near, ring, table};
    use crate::{BINARY, succeeded};
    use std::process::{Command, Stdio};

    fn mpirun(place: &Place, ranks: usize, arguments: &str) -> Command {
        let mut command =
            place.program("mpirun", &format!("-n {ranks} --oversubscribe --bind-to none --mca btl self,vader"));
        command
            .env("OMPI_ALLOW_RUN_AS_ROOT", "1")
            .env("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")
            .env("OMPI_MCA_mpi_yield_when_idle", "1");
        command.arg(BINARY).args(arguments.split_whitespace()).args(["--threads", "1"]);
        command
    }

    fn place() -> Place {
        let place = Place::new();
        place.write("events.csv", &table(&ring(100, 20, 200)));
        place
    }

    fn assert_same_run(found: &Place, expected: &Place) {
        let [found_weights, expected_weights] = [found, expected].map(|place| {
            let values = grpp_gpu::Model::open(&place.0.path().join("run")).unwrap().values;
            values.dense.into_iter().chain(values.nodes).map(f64::from).collect::<Vec<_>>()
        });
        assert!(grpp_gpu::check::relative_error(&found_weights, &expected_weights) < 1e-4);
        let [found, expected] = [found, expected]
            .map(|place| serde_json::from_str::<serde_json::Value>(&place.text("run/metrics.json")).unwrap());
        for name in grpp_gpu::Metrics::NAMES {
            assert_near(found["test"][name].as_f64().unwrap(), expected["test"][name].as_f64().unwrap(), 1e-4);
        }
    }

    #[test]
    fn ranks_match_one_process() {
        for (ranks, flags) in [
            (2, "--samples 0"),
            (2, "--samples 20 --batch-events 400"),
            (3, "--model rmtpp --samples 20 --batch-events 40"),
        ] {
            let (alone, shared, train) = (place(), place(), format!("{TRAIN} --epochs 2 {flags}"));
            alone.run(&train);
            assert_eq!(
                succeeded(mpirun(&shared, ranks, &train).output().unwrap()).matches("accuracy_given_time").count(),
                1
            );
            assert_same_run(&shared, &alone);
        }
    }

    #[test]
    fn a_dead_rank_ends_the_job_and_any_number_can_resume_it() {
        let (alone, shared, train) =
            (place(), place(), format!("{TRAIN} --epochs 6 --patience 0 --checkpoint-seconds 0"));
        alone.run(&train);
        let mut job = mpirun(&shared, 2, &train).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        while !shared.has("run/checkpoint.safetensors") {
            assert!(job.try_wait().unwrap().is_none());
            std::thread::yield_now();
        }
        assert!(shared.program("pkill", &format!("-KILL -n -P {}", job.id())).status().unwrap().success());
        assert!(!job.wait().unwrap().success() && !shared.has("run/metrics.json"));
        succeeded(mpirun(&shared, 3, &format!("{train} --resume")).output().unwrap());
        assert_same_run(&shared, &alone);
    }
}
