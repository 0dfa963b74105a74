//! A device that runs each op on two devices and compares what they write. The reference's results then replace the
//! other's, so that each kernel is judged alone.

use super::{Findings, relative_error};
use crate::Result;
use crate::kernels::{Argument, Counters, Device, DeviceInfo, Ids, Mat, Op, Timing};
use rustc_hash::FxHashSet;

/// Outputs that each device leaves in a state of its own.
const USED_UP: [(&str, &str); 2] = [("lstm_backward", "d_out"), ("nhp_backward", "d_state")];

pub struct Mirror<'a> {
    tested: &'a mut dyn Device,
    reference: Box<dyn Device>,
    /// The buffers that hold indices.
    lists: FxHashSet<usize>,
    findings: &'a mut Findings,
    case: String,
    failure: Result<()>,
}

impl<'a> Mirror<'a> {
    pub fn new(tested: &'a mut dyn Device, findings: &'a mut Findings, case: String) -> Self {
        let mut reference = crate::cpu::open_f64(crate::cpu::Options { poison: true, ..Default::default() });
        // With stacks of one height, a handle means the same on both.
        while reference.mark() < tested.mark() {
            reference.alloc(1, 1);
        }
        Self { tested, reference, lists: FxHashSet::default(), findings, case, failure: Ok(()) }
    }

    fn compare(&mut self, op: Op) -> Result<()> {
        let matrices = op.arguments().into_iter().filter_map(|(name, argument)| match argument {
            Argument::Matrix(Some(view)) if !self.lists.contains(&view.buffer) && view.size() > 0 => {
                Some((name, view.cast()))
            }
            _ => None,
        });
        let matrices: Vec<(&str, Mat)> = matrices.collect();
        let before: Vec<Vec<f64>> =
            matrices.iter().map(|matrix| self.reference.read(matrix.1)).collect::<Result<_>>()?;
        self.reference.execute(op);
        self.tested.execute(op);
        let mut written = Vec::new();
        for ((name, matrix), before) in matrices.into_iter().zip(before) {
            let expected = self.reference.read(matrix)?;
            if bytemuck::cast_slice::<_, u64>(&expected) == bytemuck::cast_slice::<_, u64>(&before) {
                continue;
            }
            if !USED_UP.contains(&(op.name(), name)) {
                let defined = self.tested.read(matrix)?.into_iter().zip(expected).filter(|pair| pair.1.is_finite());
                let (found, expected): (Vec<f64>, Vec<f64>) = defined.unzip();
                self.findings.note(op.name(), relative_error(&found, &expected), || format!("{name}; {}", self.case));
            }
            written.push(matrix.flat());
        }
        written.into_iter().try_for_each(|all| self.reference.read(all).map(|values| self.tested.write(all, &values)))
    }
}

impl Device for Mirror<'_> {
    fn info(&self) -> &DeviceInfo {
        self.tested.info()
    }

    fn alloc(&mut self, rows: usize, cols: usize) -> Mat {
        self.lists.remove(&self.mark());
        self.tested.alloc(rows, cols);
        self.reference.alloc(rows, cols)
    }

    fn upload_ids(&mut self, values: &[u32], cols: usize) -> Ids {
        self.lists.insert(self.mark());
        self.tested.upload_ids(values, cols);
        self.reference.upload_ids(values, cols)
    }

    fn write(&mut self, into: Mat, values: &[f64]) {
        self.tested.write(into, values);
        self.reference.write(into, values);
    }

    fn read(&mut self, from: Mat) -> Result<Vec<f64>> {
        self.submit().and_then(|()| self.reference.read(from))
    }

    fn execute(&mut self, op: Op) {
        if self.failure.is_ok() {
            self.failure = self.compare(op);
        }
    }

    fn submit(&mut self) -> Result<()> {
        std::mem::replace(&mut self.failure, Ok(()))
    }

    fn has_room(&mut self, bytes: usize) -> bool {
        self.tested.has_room(bytes)
    }

    fn mark(&self) -> usize {
        self.reference.mark()
    }

    fn release(&mut self, mark: usize) {
        self.tested.release(mark);
        self.reference.release(mark);
    }

    fn counters(&self) -> Counters {
        self.tested.counters()
    }

    fn timings(&mut self) -> &mut Option<Vec<Timing>> {
        self.tested.timings()
    }
}
