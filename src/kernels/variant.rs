//! The ways in which a GPU can run the same ops.

use serde::{Deserialize, Serialize};

/// The default needs nothing that WGSL does not promise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Variant {
    /// Sums across invocations use subgroup operations.
    pub subgroups: bool,
    /// Recurrences keep their weights in registers.
    pub held_weights: bool,
    /// Large products take tiles of 64 x 128, not 64 x 64.
    pub wide_tiles: bool,
    /// The side of the cooperative matrices on which training steps multiply, in f16.
    pub matrix_units: Option<usize>,
}

impl Variant {
    /// Whether it needs nothing that `other` lacks.
    pub fn is_within(self, other: Self) -> bool {
        (self.subgroups <= other.subgroups && self.held_weights <= other.held_weights)
            && self.wide_tiles <= other.wide_tiles
            && self.matrix_units.is_none_or(|side| Some(side) == other.matrix_units)
    }
}

impl std::fmt::Display for Variant {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let named =
            [(self.subgroups, "subgroups"), (self.held_weights, "held weights"), (self.wide_tiles, "wide tiles")];
        let units = self.matrix_units.map(|side| format!("{side} x {side} matrix units"));
        let parts: Vec<&str> = named.iter().filter(|part| part.0).map(|part| part.1).chain(units.as_deref()).collect();
        formatter.pad(&if parts.is_empty() { "portable".to_owned() } else { parts.join(", ") })
    }
}
