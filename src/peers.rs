//! The other processes that share a training run.

use crate::progress::{Progress, Silent};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Every rank must make the same calls in the same order.
pub trait Peers {
    fn rank(&self) -> usize;
    fn count(&self) -> usize;
    /// Replaces `values` with their sum over all ranks.
    fn sum(&self, values: &mut [f32]);
    /// Every rank's bytes, in order of rank.
    fn gather(&self, bytes: &[u8]) -> Vec<Vec<u8>>;
}

impl dyn Peers + '_ {
    /// Every rank's numbers, in order of rank.
    pub fn gather_all<T: bytemuck::Pod>(&self, values: &[T]) -> Vec<Vec<T>> {
        self.gather(bytemuck::cast_slice(values)).iter().map(|bytes| bytemuck::pod_collect_to_vec(bytes)).collect()
    }

    /// Rank 0's value.
    pub fn agree<T: Serialize + DeserializeOwned>(&self, value: T) -> T {
        let all = self.gather(&serde_json::to_vec(&value).expect("plain numbers"));
        serde_json::from_slice(&all[0]).expect("what was just written")
    }
}

/// Whom long work reports to, and shares with.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub progress: &'a dyn Progress,
    pub peers: &'a dyn Peers,
}

impl<'a> Context<'a> {
    pub const QUIET: Self = Self { progress: &Silent, peers: &Alone };

    pub fn alone(progress: &'a dyn Progress) -> Self {
        Self { progress, peers: &Alone }
    }
}

pub struct Alone;

impl Peers for Alone {
    fn rank(&self) -> usize {
        0
    }

    fn count(&self) -> usize {
        1
    }

    fn sum(&self, _: &mut [f32]) {}

    fn gather(&self, bytes: &[u8]) -> Vec<Vec<u8>> {
        vec![bytes.to_vec()]
    }
}
