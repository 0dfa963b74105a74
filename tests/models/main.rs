//! What a user relies on in a fitted model.

mod answers;
mod awkward_data;
#[path = "../common/mod.rs"]
mod common;
mod recovery;
mod repeatable;
mod saved;
mod terms;
mod truths;
