//! ggmlR's numbers for operators, and the words in which it keeps their settings. The graph knows neither.

use ggmlrs_ir::{Composite, Function, Op, Reduction, Result, ensure, error};

use crate::modes::GATES;
use crate::tensor::TensorNode;

/// The size of a tensor's op params.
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

const WITHOUT_SETTINGS: &str = "NONE RESHAPE TRANSPOSE SILU_BACK DUP CONT CPY REPEAT REPEAT_BACK DIAG SUM SUM_ROWS MEAN \
    CUMSUM CROSS_ENTROPY_LOSS GET_ROWS GET_ROWS_BACK SET_ROWS ARGMAX COUNT_EQUAL MUL_MAT MUL_MAT_ID OUT_PROD";

fn code_in(table: &str, name: &str) -> Option<i32> {
    table.split(' ').position(|known| known == name).map(|code| code as i32)
}

/// The names of the operators, or of the unary ones, in the order of their codes.
pub fn operator_names(unary: bool) -> Vec<&'static str> {
    if unary { UNARY_OPS } else { OPS }.split(' ').collect()
}

pub fn unary_code(tensor: &TensorNode) -> Option<i32> {
    code_in(UNARY_OPS, tensor.operator())
}

pub fn op_code(tensor: &TensorNode) -> i32 {
    let family = match tensor.operator() {
        _ if matches!(tensor.op(), Op::Composite(Composite::Glu { .. })) => "GLU",
        "SWIGLU_CLAMP" => "GLU",
        _ if unary_code(tensor).is_some() => "UNARY",
        "REDUCE_SUM" => "REPEAT_BACK",
        name => name,
    };
    // Gradients may hold operators that ggml lacks.
    code_in(OPS, family).or(code_in(OPS, "CUSTOM")).expect("the table has that name")
}

/// An operator's settings as ggml lays them out. There are none to give if it has settings that are not shown here.
fn parameters(tensor: &TensorNode) -> Option<Vec<u32>> {
    let floats = |values: &[f32]| values.iter().map(|value| value.to_bits()).collect();
    let counts = |values: &[usize]| values.iter().map(|&value| value as u32).collect();
    Some(match *tensor.op().inner() {
        Op::Map { function: Function::Scale, scalars, .. } => floats(&[scalars[0].0 as f32]),
        Op::Map { function: Function::Clamp | Function::LeakyRelu | Function::Fill, scalars, .. } => {
            floats(&scalars.map(|scalar| scalar.0 as f32))
        }
        Op::Map { .. } => unary_code(tensor).into_iter().map(i32::cast_unsigned).collect(),
        Op::Constant(value, _) => floats(&[value.0 as f32]),
        Op::Concat { axis } => counts(&[axis]),
        Op::Roll { shifts } => shifts.map(i32::cast_unsigned).into(),
        Op::DiagMask { past, .. } => counts(&[past]),
        Op::ArgSort { descending } => counts(&[descending.into()]),
        Op::Attention(settings) => floats(&[settings.scale, settings.max_bias, settings.soft_cap]),
        Op::Norm { epsilon, .. }
        | Op::Composite(Composite::RmsNormBack { epsilon } | Composite::L2Norm { epsilon }) => floats(&[epsilon]),
        Op::Composite(Composite::GroupNorm { groups, epsilon }) => vec![groups as u32, epsilon.to_bits()],
        Op::Composite(Composite::ScaledSoftMax { scale, max_bias }) => floats(&[scale, max_bias]),
        Op::Composite(Composite::Glu { gate, swapped }) => {
            counts(&[GATES.iter().position(|&other| other == gate)?, swapped.into()])
        }
        Op::Composite(Composite::Pool(reduction, ref window)) => {
            let settings = [window.size, window.stride, window.padding.map(|both| both / 2)];
            let settings = settings.iter().flat_map(|setting| &setting[..window.axes]).copied();
            counts(&Vec::from_iter([(reduction == Reduction::Sum).into()].into_iter().chain(settings)))
        }
        _ if WITHOUT_SETTINGS.split(' ').any(|name| name == tensor.operator()) => Vec::new(),
        _ => return None,
    })
}

/// The operator's settings or, if it has none, the bytes that the user has kept there.
pub fn op_params(tensor: &TensorNode) -> Result<Vec<u8>> {
    let words = parameters(tensor)
        .ok_or_else(|| error!(Unsupported, "the settings of {} are not kept as op params.", tensor.operator()))?;
    let mut bytes =
        if words.is_empty() { tensor.annotation() } else { words.into_iter().flat_map(u32::to_le_bytes).collect() };
    bytes.resize(PARAMETER_BYTES, 0);
    Ok(bytes)
}

pub fn set_op_params(tensor: &TensorNode, bytes: &[u8]) -> Result<()> {
    ensure!(
        bytes.len() <= PARAMETER_BYTES,
        Argument,
        "`params` is too large: it has {} bytes, and the limit is {PARAMETER_BYTES}.",
        bytes.len()
    );
    ensure!(
        parameters(tensor).is_some_and(|words| words.is_empty()),
        Unsupported,
        "the settings of {} are fixed when it is built. Build another.",
        tensor.operator()
    );
    tensor.set_annotation(bytes.to_vec());
    Ok(())
}
