//! What ggml's type codes stand for, whether or not a tensor can have them here.

use extendr_api::{Robj, extendr, extendr_module};

use crate::argument::{Argument, must_be};
use crate::guard::guard;

/// Each code, with its name and the elements and bytes of a block.
const TYPES: [(i32, &str, u16, u16); 34] = [
    (0, "f32", 1, 4),
    (1, "f16", 1, 2),
    (2, "q4_0", 32, 18),
    (3, "q4_1", 32, 20),
    (6, "q5_0", 32, 22),
    (7, "q5_1", 32, 24),
    (8, "q8_0", 32, 34),
    (9, "q8_1", 32, 36),
    (10, "q2_K", 256, 84),
    (11, "q3_K", 256, 110),
    (12, "q4_K", 256, 144),
    (13, "q5_K", 256, 176),
    (14, "q6_K", 256, 210),
    (15, "q8_K", 256, 292),
    (16, "iq2_xxs", 256, 66),
    (17, "iq2_xs", 256, 74),
    (18, "iq3_xxs", 256, 98),
    (19, "iq1_s", 256, 50),
    (20, "iq4_nl", 32, 18),
    (21, "iq3_s", 256, 110),
    (22, "iq2_s", 256, 82),
    (23, "iq4_xs", 256, 136),
    (24, "i8", 1, 1),
    (25, "i16", 1, 2),
    (26, "i32", 1, 4),
    (27, "i64", 1, 8),
    (28, "f64", 1, 8),
    (29, "iq1_m", 256, 56),
    (30, "bf16", 1, 2),
    (34, "tq1_0", 256, 54),
    (35, "tq2_0", 256, 66),
    (39, "mxfp4", 32, 17),
    (40, "nvfp4", 64, 36),
    (41, "q1_0", 128, 18),
];

#[extendr]
fn rs_type_property(dtype: Robj, key: Robj) -> Robj {
    guard(|| {
        let known = dtype.integer("type").ok().and_then(|code| TYPES.into_iter().find(|row| row.0 == code));
        let (_, name, elements, bytes) =
            known.ok_or_else(|| must_be("type", "a type code such as `GGML_TYPE_F32`", &dtype))?;
        Ok(match key.key() {
            "name" => Robj::from(name),
            "block_len" => f64::from(elements).into(),
            "block_bytes" => f64::from(bytes).into(),
            key => unreachable!("a type has no property {key}"),
        })
    })
}

extendr_module! {
    mod types;
    fn rs_type_property;
}
