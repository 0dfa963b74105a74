//! Builds batches ahead of the device that uses them.

use crate::Result;
use std::ops::Range;
use std::sync::mpsc::sync_channel;

/// Calls `consume(index, build(index))` in order, while `builders` threads work ahead. With none, which suits a CPU
/// whose cores are all busy with the step, each is built when it is needed.
pub fn prefetch<T: Send>(
    indices: Range<usize>,
    builders: usize,
    build: impl Fn(usize) -> T + Sync,
    mut consume: impl FnMut(usize, T) -> Result<()>,
) -> Result<()> {
    if builders == 0 {
        return indices.into_iter().try_for_each(|index| consume(index, build(index)));
    }
    std::thread::scope(|scope| {
        let start = |builder: usize| {
            let ((sender, receiver), indices, build) = (sync_channel(1), indices.clone(), &build);
            scope.spawn(move || indices.skip(builder).step_by(builders).all(|index| sender.send(build(index)).is_ok()));
            receiver
        };
        let receivers: Vec<_> = (0..builders).map(start).collect();
        let mut turns = indices.clone().zip(receivers.iter().cycle());
        turns.try_for_each(|(index, receiver)| consume(index, receiver.recv().expect("a batch builder panicked")))
    })
}

#[cfg(test)]
mod tests {
    use super::prefetch;
    use crate::Error;

    #[test]
    fn batches_come_in_order_from_any_number_of_threads_and_an_error_stops_them() {
        for builders in [0, 1, 3, 8, 40] {
            let mut seen = Vec::new();
            let result = prefetch(
                5..30,
                builders,
                |index| index * index,
                |index, built| {
                    seen.push((index, built));
                    if index == 20 { Err(Error::Interrupted) } else { Ok(()) }
                },
            );
            assert!(matches!(result, Err(Error::Interrupted)));
            assert_eq!(seen, (5..=20).map(|index| (index, index * index)).collect::<Vec<_>>());
        }
    }
}
