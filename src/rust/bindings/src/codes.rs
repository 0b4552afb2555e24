//! ggmlR's numbers for operators, and the words in which it keeps their settings. The engine knows neither.

use extendr_api::{Robj, extendr, extendr_module};
use ggmlrs_runtime::{Function, Gate, Node, Op, Reduction, Result, ensure, error};

use crate::argument::Argument;
use crate::guard::guard;
use crate::runtime::{elements, new_vector};

const PARAMETER_BYTES: usize = 64;

const OPS: &str = "NONE DUP ADD ADD_ID ADD1 ACC SUB MUL DIV SQR SQRT LOG SIN COS SUM SUM_ROWS CUMSUM MEAN ARGMAX \
    COUNT_EQUAL REPEAT REPEAT_BACK CONCAT SILU_BACK NORM RMS_NORM RMS_NORM_BACK GROUP_NORM L2_NORM MUL_MAT MUL_MAT_ID \
    OUT_PROD SCALE SET CPY CONT RESHAPE VIEW PERMUTE TRANSPOSE GET_ROWS GET_ROWS_BACK SET_ROWS DIAG DIAG_MASK_INF \
    DIAG_MASK_ZERO SOFT_MAX SOFT_MAX_BACK ROPE ROPE_BACK CLAMP CONV_TRANSPOSE_1D IM2COL IM2COL_BACK IM2COL_3D CONV_2D \
    CONV_3D CONV_2D_DW CONV_TRANSPOSE_2D POOL_1D POOL_2D POOL_2D_BACK UPSCALE PAD PAD_REFLECT_1D ROLL ARANGE \
    TIMESTEP_EMBEDDING ARGSORT TOP_K LEAKY_RELU TRI FILL FLASH_ATTN_EXT FLASH_ATTN_BACK SSM_CONV SSM_SCAN WIN_PART \
    WIN_UNPART GET_REL_POS ADD_REL_POS RWKV_WKV6 GATED_LINEAR_ATTN RWKV_WKV7 SOLVE_TRI REL_POS_BIAS CAST_NUMERIC UNARY \
    MAP_CUSTOM1 MAP_CUSTOM2 MAP_CUSTOM3 CUSTOM CROSS_ENTROPY_LOSS CROSS_ENTROPY_LOSS_BACK OPT_STEP_ADAMW OPT_STEP_SGD \
    GLU SCATTER_ELEMENTS GATED_DELTA_NET";

const UNARY_OPS: &str = "ABS SGN NEG STEP TANH ELU RELU SIGMOID GELU GELU_QUICK SILU HARDSWISH HARDSIGMOID EXP EXPM1 \
    SOFTPLUS GELU_ERF XIELU FLOOR CEIL ROUND TRUNC";

fn code_in(table: &str, name: &str) -> Option<i32> {
    table.split(' ').position(|known| known == name).map(|code| code as i32)
}

pub fn op_code(op: &Op) -> i32 {
    let family = match op {
        Op::Glu { .. } => "GLU",
        Op::Reduce(Reduction::Sum) => "REPEAT_BACK",
        _ if code_in(UNARY_OPS, op.name()).is_some() => "UNARY",
        _ => op.name(),
    };
    // Gradients may hold operators that ggml lacks.
    code_in(OPS, family).or(code_in(OPS, "CUSTOM")).expect("the table has that name")
}

/// An operator's settings as ggml lays them out. None if it has settings that are not shown here.
fn parameters(op: &Op) -> Option<Vec<u32>> {
    let floats = |values: &[f32]| values.iter().map(|value| value.to_bits()).collect();
    let counts = |values: &[usize]| values.iter().map(|&value| value as u32).collect();
    Some(match *op {
        Op::Map { function: Function::Scale, scalars } => floats(&[scalars[0]]),
        Op::Map { function: Function::Clamp | Function::LeakyRelu | Function::Fill, scalars } => floats(&scalars),
        Op::Map { .. } => code_in(UNARY_OPS, op.name()).into_iter().map(i32::cast_unsigned).collect(),
        Op::Glu { gate, swapped } => counts(&[Gate::ALL.iter().position(|&other| other == gate)?, swapped.into()]),
        Op::Concat { axis } => counts(&[axis]),
        Op::Roll { shifts } => shifts.map(i32::cast_unsigned).into(),
        Op::DiagMask { past, .. } => counts(&[past]),
        Op::ArgSort { descending } => counts(&[descending.into()]),
        Op::SoftMax { scale, max_bias } => floats(&[scale, max_bias]),
        Op::Norm { epsilon } | Op::RmsNorm { epsilon } | Op::RmsNormBack { epsilon } | Op::L2Norm { epsilon } => {
            floats(&[epsilon])
        }
        Op::GroupNorm { groups, epsilon } => vec![groups as u32, epsilon.to_bits()],
        Op::Attention(settings) => floats(&[settings.scale, settings.max_bias, settings.soft_cap]),
        Op::Pool(reduction, ref window) => {
            let settings = [window.size, window.stride, window.padding.map(|both| both / 2)];
            let settings = settings.iter().flat_map(|setting| &setting[..window.axes]).copied();
            counts(&Vec::from_iter([(reduction == Reduction::Sum).into()].into_iter().chain(settings)))
        }
        Op::Leaf
        | Op::Reshape
        | Op::Transpose
        | Op::Add1
        | Op::SiluBack
        | Op::Dup
        | Op::Cont
        | Op::Cpy
        | Op::Repeat
        | Op::RepeatBack
        | Op::Diag
        | Op::Sum
        | Op::SumRows
        | Op::Mean
        | Op::Scan(_)
        | Op::CrossEntropy
        | Op::GetRows
        | Op::GetRowsBack
        | Op::SetRows
        | Op::ArgMax
        | Op::CountEqual
        | Op::MulMat
        | Op::MulMatId
        | Op::OutProd => Vec::new(),
        _ => return None,
    })
}

fn parameter_bytes(tensor: &Node) -> Result<Vec<u8>> {
    let words = parameters(tensor.op())
        .ok_or_else(|| error!(Unsupported, "the settings of {} are not kept as op params.", tensor.op().name()))?;
    let mut bytes =
        if words.is_empty() { tensor.annotation() } else { words.into_iter().flat_map(u32::to_le_bytes).collect() };
    bytes.resize(PARAMETER_BYTES, 0);
    Ok(bytes)
}

#[extendr]
fn rs_op_name(op: Robj, unary: Robj) -> Robj {
    guard(|| {
        let names: Vec<&str> = if unary.flag("unary")? { UNARY_OPS } else { OPS }.split(' ').collect();
        Ok(names[op.whole("op", 0..=names.len() as i64 - 1)? as usize])
    })
}

#[extendr]
fn rs_unary_code(tensor: Robj) -> Robj {
    guard(|| {
        let name = tensor.tensor("tensor")?.op().name();
        code_in(UNARY_OPS, name)
            .ok_or_else(|| error!(Argument, "`tensor` must be the result of a unary operator, not of {name}."))
    })
}

#[extendr]
fn rs_get_op_params(tensor: Robj) -> Robj {
    guard(|| {
        let bytes = parameter_bytes(&*tensor.tensor("tensor")?)?;
        new_vector(PARAMETER_BYTES, |raw: &mut [u8]| {
            raw.copy_from_slice(&bytes);
            Ok(())
        })
    })
}

/// `params` are raw.
#[extendr]
fn rs_set_op_params(tensor: Robj, params: Robj) -> Robj {
    guard(|| {
        let (tensor, bytes) = (tensor.tensor("tensor")?, elements::<u8>(&params)?);
        ensure!(
            bytes.len() <= PARAMETER_BYTES,
            Argument,
            "`params` is too large: it has {} bytes, and the limit is {PARAMETER_BYTES}.",
            bytes.len()
        );
        ensure!(
            parameters(tensor.op()).is_some_and(|words| words.is_empty()),
            Unsupported,
            "the settings of {} are fixed when it is built. Build another.",
            tensor.op().name()
        );
        tensor.set_annotation(bytes.to_vec());
        Ok(())
    })
}

extendr_module! {
    mod codes;
    fn rs_op_name;
    fn rs_unary_code;
    fn rs_get_op_params;
    fn rs_set_op_params;
}
