//! What ggml's type codes stand for.

use extendr_api::{Robj, extendr, extendr_module};

use crate::argument::Argument;
use crate::guard::guard;

#[extendr]
fn rs_type_property(dtype: Robj, key: Robj) -> Robj {
    guard(|| {
        let dtype = dtype.dtype("type")?;
        Ok(match key.key() {
            "name" => Robj::from(dtype.name()),
            "block_len" => (dtype.block_len() as f64).into(),
            "block_bytes" => (dtype.size() as f64).into(),
            key => unreachable!("a type has no property {key}"),
        })
    })
}

extendr_module! {
    mod types;
    fn rs_type_property;
}
