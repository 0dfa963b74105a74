//! How large a batch a device has room for.

use super::Settings;
use crate::kernels::{Device, NEIGHBOURS, QUAD};
use crate::{Error, Result};

impl Settings {
    /// The largest batch, up to `wanted`, that the device has room for.
    pub(crate) fn largest_batch(
        &self,
        device: &mut dyn Device,
        nodes: usize,
        samples: usize,
        wanted: usize,
    ) -> Result<usize> {
        let (d, points, row) = (self.dim, self.points + 1, self.dim * if self.model.is_grpp() { 1 } else { 2 } + QUAD);
        let columns = if samples == 0 { nodes } else { nodes.min(samples + 128) };
        // Weights, their average and Adam's two moments.
        let held = 4 * (nodes * row + 24 * d * d);
        let mut batch = wanted;
        loop {
            // A batch ends with a whole window.
            let events = batch + self.window;
            let touched = if samples == 0 { nodes } else { nodes.min(events * (NEIGHBOURS + 2) + samples) };
            let column_rows = if samples == 0 {
                (events.div_ceil(128) * nodes).min(1 << 17) + 2 * nodes
            } else {
                (events / 128 + 2) * columns
            };
            let by_event = [7 * d + 16, points * d, 2 * self.window + 2, columns.div_ceil(32)];
            let largest = (events * by_event.into_iter().max().unwrap_or(0)).max(touched.max(column_rows) * row);
            let total = held + events * ((36 + 4 * points) * d + 3 * self.window) + 2 * (touched + column_rows) * row;
            if largest <= device.info().max_elements && device.has_room(4 * total) {
                return Ok(batch);
            }
            if batch <= 16 {
                let [total, held, largest, limit] = [total, held, largest, device.info().max_elements]
                    .map(|numbers| numbers as f64 / f64::from(1 << 18));
                return Err(Error::Device(format!(
                    "this job does not fit {}: even the smallest batch needs {total:.0} MiB, {held:.0} of them for the weights of {nodes} nodes, \
                 and a buffer of {largest:.1} MiB where the device allows {limit:.1}. Lower --dim, --window or --samples, or use another device",
                    device.info().name
                )));
            }
            batch /= 2;
        }
    }
}
