//! ggmlR's numbers for operators, and their op params.

use extendr_api::{Robj, extendr, extendr_module};
use ggmlrs_ggml::codes;
use ggmlrs_runtime::error;

use crate::argument::Argument;
use crate::guard::guard;
use crate::rapi::elements;

#[extendr]
fn rs_op_name(op: Robj, unary: Robj) -> Robj {
    guard(|| {
        let names = codes::operator_names(unary.flag("unary")?);
        Ok(names[op.whole("op", 0..=names.len() as i64 - 1)? as usize])
    })
}

#[extendr]
fn rs_unary_code(tensor: Robj) -> Robj {
    guard(|| {
        let tensor = tensor.tensor("tensor")?;
        let name = tensor.operator();
        codes::unary_code(&tensor)
            .ok_or_else(|| error!(Argument, "`tensor` must be the result of a unary operator, not of {name}."))
    })
}

#[extendr]
fn rs_get_op_params(tensor: Robj) -> Robj {
    guard(|| codes::op_params(&*tensor.tensor("tensor")?))
}

/// `params` are raw.
#[extendr]
fn rs_set_op_params(tensor: Robj, params: Robj) -> Robj {
    guard(|| codes::set_op_params(&*tensor.tensor("tensor")?, elements::<u8>(&params)?))
}

extendr_module! {
    mod codes;
    fn rs_op_name;
    fn rs_unary_code;
    fn rs_get_op_params;
    fn rs_set_op_params;
}
