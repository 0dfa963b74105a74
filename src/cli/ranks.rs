//! The processes of an MPI job, where the `mpi` feature is built in.

use grpp_gpu::{Context, Peers, Result};

/// What mpirun and srun tell each process that they start. srun alone sets the last, unlike a batch script's shell.
const JOB_SIZES: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];

fn job_size() -> usize {
    JOB_SIZES.iter().find_map(|name| std::env::var(name).ok()?.parse().ok()).unwrap_or(1)
}

/// Runs `work` with the job's ranks, and this one's number among those on its machine.
pub fn with_peers(work: impl FnOnce(&dyn Peers, usize) -> Result<()>) -> Result<()> {
    match job_size() {
        0 | 1 => work(Context::QUIET.peers, 0),
        size => job::run(size, work),
    }
}

#[cfg(not(feature = "mpi"))]
mod job {
    use grpp_gpu::{Error, Peers, Result};

    pub fn run(size: usize, _: impl FnOnce(&dyn Peers, usize) -> Result<()>) -> Result<()> {
        Err(Error::Setting(format!(
            "started as one of {size} MPI ranks, but this grpp-gpu was built without MPI, so each would train alone. \
             Build it with --features mpi, or run it without mpirun"
        )))
    }
}

#[cfg(feature = "mpi")]
mod job {
    use grpp_gpu::{Error, Peers, Result};
    use mpi::collective::SystemOperation;
    use mpi::datatype::PartitionMut;
    use mpi::topology::SimpleCommunicator;
    use mpi::traits::{Communicator, CommunicatorCollectives};

    struct World(SimpleCommunicator);

    /// The bytes that each rank sends in one call, and where they land.
    struct Round {
        counts: Vec<i32>,
        starts: Vec<i32>,
    }

    /// MPI counts in i32, so messages that add up to more than 2 GiB go in several calls.
    fn rounds(lengths: &[u64]) -> impl Iterator<Item = Round> {
        let most = i32::MAX as u64 / lengths.len() as u64;
        (0..lengths.iter().copied().max().unwrap_or(0)).step_by(most as usize).map(move |sent| {
            let counts: Vec<i32> = lengths.iter().map(|length| length.saturating_sub(sent).min(most) as i32).collect();
            let starts = counts.iter().scan(0, |end, count| Some(std::mem::replace(end, *end + count))).collect();
            Round { counts, starts }
        })
    }

    #[test]
    fn messages_past_two_gibibytes_go_whole_in_rounds_that_fit() {
        let lengths = [5 << 30, 0, 7, 900 << 20, 900 << 20, 900 << 20];
        let mut sent = [0u64; 6];
        for Round { counts, starts } in rounds(&lengths) {
            assert!(starts[5].checked_add(counts[5]).is_some() && starts.is_sorted());
            sent.iter_mut().zip(counts).for_each(|(sent, count)| *sent += u64::try_from(count).unwrap());
        }
        assert_eq!(sent, lengths);
    }

    impl Peers for World {
        fn rank(&self) -> usize {
            self.0.rank() as usize
        }

        fn count(&self) -> usize {
            self.0.size() as usize
        }

        fn sum(&self, values: &mut [f32]) {
            self.0.all_reduce_into(&values.to_vec()[..], values, SystemOperation::sum());
        }

        fn gather(&self, bytes: &[u8]) -> Vec<Vec<u8>> {
            let mut lengths = vec![0u64; self.count()];
            self.0.all_gather_into(&(bytes.len() as u64), &mut lengths[..]);
            let (mut gathered, mut rest) = (vec![Vec::new(); self.count()], bytes);
            for Round { counts, starts } in rounds(&lengths) {
                let own = rest.split_off(..counts[self.rank()] as usize).expect("within the length that was sent");
                let mut all = vec![0u8; counts.iter().sum::<i32>() as usize];
                self.0.all_gather_varcount_into(own, &mut PartitionMut::new(&mut all[..], &counts[..], &starts[..]));
                for (into, (&start, &count)) in gathered.iter_mut().zip(starts.iter().zip(&counts)) {
                    into.extend(&all[start as usize..][..count as usize]);
                }
            }
            gathered
        }
    }

    pub fn run(size: usize, work: impl FnOnce(&dyn Peers, usize) -> Result<()>) -> Result<()> {
        let (universe, _) = mpi::initialize_with_threading(mpi::Threading::Funneled).expect("the first use of MPI");
        let world = World(universe.world());
        if world.count() != size {
            return Err(Error::Setting(format!(
                "{size} tasks were started, but MPI sees {}; under srun, pass --mpi=pmix",
                world.count()
            )));
        }
        let turn = world.0.split_shared(0).rank() as usize;
        // The others would wait for ever for a rank that has failed.
        match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(&world, turn))) {
            Ok(Ok(())) => Ok(()),
            Ok(Err(error)) => world.0.abort(crate::cli::report(&error).into()),
            Err(_) => world.0.abort(1),
        }
    }
}
