//! A device that runs each op on two devices and compares what they write. The reference's results then replace the
//! other's, so that each kernel is judged alone.

use super::findings::{Comparison, Findings, nudged};
use crate::Result;
use crate::kernels::random::Key;
use crate::kernels::{Counters, Device, DeviceInfo, Half, Ids, Mat, Op, Rounding, Timing};
use rustc_hash::FxHashSet;

/// Outputs that each device leaves in a state of its own.
const USED_UP: [(&str, &str); 2] = [("lstm_backward", "d_out"), ("nhp_backward", "d_state")];

/// Outputs that are logarithms. WGSL promises only an absolute accuracy for those near 0, and that is a relative
/// one for what they are the logarithm of.
const LOGARITHMS: [(&str, &str); 4] =
    [("excite", "scores"), ("event", "nll"), ("softmax", "nll"), ("softmax", "log_total")];

pub struct Mirror<'a> {
    tested: &'a mut dyn Device,
    reference: Box<dyn Device>,
    /// The buffers that hold indices.
    lists: FxHashSet<usize>,
    findings: &'a mut Findings,
    case: String,
    failure: Result<()>,
    /// Passes a step's leave to round on to the tested device.
    pub may_round: bool,
    half: Option<Half>,
}

impl<'a> Mirror<'a> {
    pub fn new(tested: &'a mut dyn Device, findings: &'a mut Findings, case: String) -> Self {
        let mut reference = crate::cpu::open_f64(crate::cpu::Options { poison: true, ..Default::default() });
        reference.pad_to(tested.mark());
        Self {
            tested,
            reference,
            lists: FxHashSet::default(),
            findings,
            case,
            failure: Ok(()),
            may_round: false,
            half: None,
        }
    }

    fn compare(&mut self, op: Op) -> Result<()> {
        let arguments = op.arguments();
        let matrices = arguments.matrices().filter(|(_, view)| !self.lists.contains(&view.buffer) && view.size() > 0);
        let matrices: Vec<(&str, Mat)> = matrices.map(|(name, view)| (name, view.cast())).collect();
        let half = self.half.filter(|_| op.multiply_adds() > 0);
        let reference = &mut *self.reference;
        let read_all = |device: &mut dyn Device| -> Result<Vec<Vec<f64>>> {
            matrices.iter().map(|(_, matrix)| device.read(matrix.flat())).collect()
        };
        let before = read_all(reference)?;
        reference.execute(op);
        self.tested.execute(op);
        let after = read_all(reference)?;
        let mut written = Vec::new();
        for (index, &(name, matrix)) in matrices.iter().enumerate() {
            let [old, expected] = [&before, &after].map(|all| matrix.pick(&all[index]).collect::<Vec<f64>>());
            if bytemuck::cast_slice::<_, u64>(&expected) == bytemuck::cast_slice::<_, u64>(&old) {
                continue;
            }
            written.push((matrix.flat(), &after[index]));
            if USED_UP.contains(&(op.name(), name)) {
                continue;
            }
            let defined = |values: &[f64]| -> Vec<f64> {
                values.iter().zip(&expected).filter(|pair| pair.1.is_finite()).map(|pair| *pair.0).collect()
            };
            let again = |key: Key| {
                for ((_, matrix), before) in matrices.iter().zip(&before) {
                    reference.write(matrix.flat(), &nudged(before, key.with(matrix.buffer), matrix.offset));
                }
                reference.execute(op);
                let moved = reference.read(matrix);
                matrices.iter().zip(&after).for_each(|((_, matrix), after)| reference.write(matrix.flat(), after));
                Ok(defined(&moved?))
            };
            let (found, expected) = (&defined(&self.tested.read(matrix)?), &defined(&expected));
            let least_size = LOGARITHMS.contains(&(op.name(), name)).into();
            let comparison = Comparison { check: op.name(), half, found, expected, least_size };
            self.findings.note(comparison, || format!("{name}; {}", self.case), again)?;
        }
        written.into_iter().for_each(|(all, values)| self.tested.write(all, values));
        Ok(())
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

    fn round_products(&mut self, rounding: Option<Rounding>) -> Option<Half> {
        let rounding = rounding.filter(|_| self.may_round).map(|rounding| Rounding { is_sampled: true, ..rounding });
        self.half = self.tested.round_products(rounding);
        self.half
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
