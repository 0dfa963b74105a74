//! Work runs in a pool of threads, while the caller's thread sleeps without the GIL and wakes to report and to look
//! for Ctrl-C. The workers never touch Python, so a busy interpreter cannot slow them.

use super::keywords::{Keywords, reworded, take_last};
use crate::{Device, DeviceChoice, Error, Progress, Result};
use clap::Args;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

const TICK: Duration = Duration::from_millis(100);
/// As much as the main thread has, on which the command line works.
const STACK_BYTES: usize = 8 << 20;

#[derive(Args)]
struct Compute {
    #[arg(long, default_value = "auto")]
    device: DeviceChoice,
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
}

/// A device that is opened when it is first needed, and stays open.
pub struct Slot {
    choice: DeviceChoice,
    device: Option<Box<dyn Device>>,
    /// Of the current call. The device leaves its notes there.
    board: Arc<Board>,
}

impl Slot {
    pub fn open(&mut self) -> Result<&mut dyn Device> {
        let board = self.board.clone();
        let open = || self.choice.open_noting(0, Box::new(move |line| board.note(line)));
        let device = self.device.take().map_or_else(open, Ok)?;
        Ok(&mut **self.device.insert(device))
    }
}

#[pyclass(frozen, module = "grpp_gpu._native")]
pub struct Session {
    pool: ThreadPool,
    slot: Mutex<Slot>,
}

#[pymethods]
impl Session {
    #[new]
    fn new(keywords: Keywords) -> PyResult<Self> {
        let Compute { device, threads } = take_last(keywords)?;
        let pool = ThreadPoolBuilder::new().num_threads(threads.map_or(0, usize::from)).stack_size(STACK_BYTES);
        let pool = pool.build().map_err(|error| PyRuntimeError::new_err(error.to_string()))?;
        Ok(Self { pool, slot: Mutex::new(Slot { choice: device, device: None, board: Arc::default() }) })
    }
}

impl Session {
    /// An exception from `listener` or from a signal handler stops the work, and is raised once it has stopped.
    pub fn run<T: Send>(
        &self,
        listener: &Bound<PyAny>,
        work: impl FnOnce(&mut Slot, &dyn Progress) -> Result<T> + Send,
    ) -> PyResult<T> {
        let py = listener.py();
        let mut guard = self.slot.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner);
        let board = &*guard.board.clone();
        *board.lock() = State::default();
        let (slot, mut raised) = (&mut *guard, Ok(()));
        let (sender, mut receiver) = mpsc::channel();
        let result = self.pool.in_place_scope(|scope| {
            scope.spawn(move |_| drop(sender.send(work(slot, board))));
            loop {
                let receiver = &mut receiver;
                let received = py.detach(move || receiver.recv_timeout(TICK));
                let working = matches!(received, Err(RecvTimeoutError::Timeout));
                raised = std::mem::replace(&mut raised, Ok(())).and_then(|()| board.report(listener, working));
                board.lock().stop = raised.is_err();
                if !working {
                    break received;
                }
            }
        });
        let result = result.expect("the scope passes a panic on");
        if matches!(result, Err(Error::Device(_) | Error::Interrupted)) {
            // It may be lost, or hold half a step.
            guard.device = None;
        }
        raised.and_then(|()| Ok(result?))
    }
}

/// Where the work leaves its progress for the caller's thread.
#[derive(Default)]
struct Board(Mutex<State>);

#[derive(Default)]
struct State {
    stage: String,
    done: usize,
    total: usize,
    notes: Vec<String>,
    stop: bool,
}

impl Board {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn report(&self, listener: &Bound<PyAny>, working: bool) -> PyResult<()> {
        listener.py().check_signals()?;
        let mut state = self.lock();
        let (notes, bar) = (std::mem::take(&mut state.notes), (state.stage.clone(), state.done, state.total));
        drop(state);
        notes.iter().try_for_each(|note| listener.call_method1("note", (reworded(note),)).map(drop))?;
        if working && bar.2 > 0 {
            listener.call_method1("show", bar)?;
        }
        Ok(())
    }
}

impl Progress for Board {
    fn begin(&self, stage: &str, total: usize) {
        let mut state = self.lock();
        (state.stage, state.done, state.total) = (stage.to_owned(), 0, total);
    }

    fn advance(&self, units: usize) -> Result<()> {
        let mut state = self.lock();
        state.done += units;
        if state.stop { Err(Error::Interrupted) } else { Ok(()) }
    }

    fn note(&self, line: &str) {
        self.lock().notes.push(line.to_owned());
    }
}
