//! An op's fields as a list of names and values, by which shaders find them.

use super::random::Purpose;
use super::{Activation, Function, Ids, Mat, View};

#[derive(Clone, Copy, Debug)]
pub enum Argument {
    Matrix(Option<View<()>>),
    Word(u32),
}

/// Each has a name, and an index if its field is an array.
#[derive(Clone, Default)]
pub struct Arguments(Vec<(&'static str, usize, Argument)>);

impl Arguments {
    pub fn find(&self, name: &str, index: usize) -> Option<Argument> {
        self.0.iter().find(|found| found.1 == index && found.0 == name).map(|found| found.2)
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().map(|argument| argument.0)
    }

    pub fn matrices(&self) -> impl Iterator<Item = (&'static str, View<()>)> {
        self.0.iter().filter_map(|&(name, _, argument)| match argument {
            Argument::Matrix(matrix) => Some((name, matrix?)),
            Argument::Word(_) => None,
        })
    }
}

pub trait Field {
    fn list(self, name: &'static str, into: &mut Arguments);
}

macro_rules! fields {
    ($($kind:ty: $value:ident => $argument:expr;)*) => {$(
        impl From<$kind> for Argument {
            fn from($value: $kind) -> Self {
                $argument
            }
        }

        impl Field for $kind {
            fn list(self, name: &'static str, into: &mut Arguments) {
                into.0.push((name, 0, self.into()));
            }
        }
    )*};
}

fields! {
    Mat: value => Self::Matrix(Some(value.cast()));
    Ids: value => Self::Matrix(Some(value.cast()));
    Option<Mat>: value => Self::Matrix(value.map(View::cast));
    Option<Ids>: value => Self::Matrix(value.map(View::cast));
    usize: value => Self::Word(value as u32);
    u32: value => Self::Word(value);
    bool: value => Self::Word(value.into());
    f64: value => Self::Word((value as f32).to_bits());
    Function: value => Self::Word(value as u32);
    Activation: value => Self::Word(value as u32);
    Purpose: value => Self::Word(value as u32);
}

impl<T: Into<Argument>> Field for Vec<T> {
    fn list(self, name: &'static str, into: &mut Arguments) {
        into.0.extend(self.into_iter().enumerate().map(|(index, value)| (name, index, value.into())));
    }
}

impl<T: Into<Argument>, const N: usize> Field for [T; N] {
    fn list(self, name: &'static str, into: &mut Arguments) {
        Vec::from(self).list(name, into);
    }
}
