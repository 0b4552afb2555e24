//! The operators. Their shape rules are in `rules`.

use std::sync::Arc;

use crate::control::{Control, GradientRule};
use crate::dtype::DType;
use crate::function::Function;
use crate::graph::Graph;
use crate::layout::Layout;
use crate::linear::Linear;
use crate::settings::{
    Attention, Convolution, Custom, Draws, Gate, Literal, Positions, Precision, Reduction, Resampling, Rope, Table,
    Window,
};
use crate::shape::{Shape, TensorType};

/// What a node does. Each operator but [`Op::Composite`] and [`Op::Call`] is a primitive, which has a lowering and a
/// gradient rule of its own.
///
/// A row lies along axis 0. Indices count from 0, and one that is out of range is an error when the graph runs.
#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    /// A value that is given when the graph runs.
    Input(TensorType),
    /// One value in every element.
    Constant(Literal, TensorType),
    /// The vector 0, 1, 2 and so on.
    Iota {
        dtype: DType,
        len: usize,
    },
    Table(Table),
    /// For each row of the input, a row of `len` random numbers. A row of the input is the key of a Philox generator,
    /// as two whole numbers below 2^24. Both are F32.
    Random {
        len: usize,
        draws: Draws,
    },

    /// The same elements in order.
    Reshape(Shape),
    /// Moves axis `i` to the position that entry `i` gives.
    Permute(Shape),
    /// The part of this shape that begins at `start`.
    Slice {
        start: Shape,
        shape: Shape,
    },
    /// The elements at these positions.
    Strided(Positions),
    /// The same values, through which no gradient flows.
    StopGradient,
    /// The values of the first input. Its cotangent also gives shares to other inputs, by a rule of the user's.
    WithGradient(Arc<GradientRule>),

    /// A function of the inputs, element by element. An input with a shorter axis is tiled to fill the longer one.
    Map {
        function: Function,
        scalars: [Literal; 2],
        dtype: DType,
    },
    /// A copy of the first input in this type.
    Convert(DType),
    /// Whole copies of the input, which fill this shape.
    Tile(Shape),
    /// The sum of the input's tiles of this shape.
    SumTiles(Shape),

    /// Joins any number of inputs along an axis.
    Concat {
        axis: usize,
    },
    /// The input at `start` within this shape, and `value` around it.
    Pad {
        start: Shape,
        shape: Shape,
        value: Literal,
    },
    /// The first input, with the second in place of the part that begins at `start`.
    UpdateSlice {
        start: Shape,
    },
    /// The first input, with the second written over its elements at these positions, or added to them.
    UpdateStrided {
        positions: Positions,
        add: bool,
    },
    /// Zeros of this shape, with the input's elements added at these positions. It is the transpose of `Strided`.
    Spread {
        positions: Positions,
        shape: Shape,
    },
    /// Moves elements up each axis. Those that pass the end come back at the start.
    Roll {
        shifts: [i32; 4],
    },
    /// Puts negative infinity, or else zero, in row `i` after the position `past + i`.
    DiagMask {
        past: usize,
        infinite: bool,
    },
    /// Keeps one triangle. In the `upper` one, the position in a row is above the row's number.
    Triangle {
        upper: bool,
        diagonal: bool,
    },

    /// Reduces along each axis where `shape` has 1.
    Reduce {
        reduction: Reduction,
        shape: Shape,
        dtype: DType,
    },
    /// The running reduction of each row.
    Scan(Reduction),
    /// The softmax of each row. A row of nothing but negative infinity gives zeros if `masked` is set, and else NaN.
    SoftMax {
        masked: bool,
        dtype: DType,
    },
    /// Scales each row to a mean square of 1, after taking off its mean if `centre` is set.
    Norm {
        centre: bool,
        epsilon: f32,
    },

    /// The rows of a table that indices name. Each further axis of the indices goes with the table's next batch axis.
    GetRows(DType),
    /// Zeros of this shape, with each row of the first input added to the row that its index names.
    AddRows(Shape),
    /// The inputs are rows, their indices and a table. It gives the table with those rows replaced, in order.
    SetRows,
    /// The position of the last largest element of each row. Axes 1 to 3 move down by one.
    ArgMax,
    /// The positions that sort each row.
    ArgSort {
        descending: bool,
    },
    /// The first `count` positions that a descending `ArgSort` gives.
    ArgTop {
        count: usize,
    },
    /// The number of places where two I32 inputs are equal.
    CountEqual,

    /// The dot product of each row of `a` with each row of `b`. Each batch of `a` serves a run of batches of `b`.
    MatMul(Precision),
    /// The inputs are matrices along axis 2, rows, and for each row the index of the matrix that multiplies it.
    IndexedMatMul,
    /// The squared distance from each row of `a` to each row of `b`, summed from their differences.
    Distance,
    /// The inputs are queries, keys, values and perhaps a mask, with the axes feature, position, head and batch. The
    /// result has head before position.
    Attention(Attention),
    /// The inputs are a kernel and data. After the window's axes, the data has its channel and then batches.
    Convolve(Convolution, Box<Window>, Precision),
    /// The gradient of a dense, 2-D [`Op::Convolve`] by its kernel. The inputs are the cotangent of its result, and its
    /// data. Neither has a fifth axis.
    FilterGradient(Box<Window>, Precision),
    /// The elements under each position of a window, as a row: the window's axes, and then the channel.
    Im2col(Box<Window>, DType),
    /// Turns rows by the positions of their tokens, which lie along axis 2. A third input divides the frequencies.
    Rope(Box<Rope>),

    Linear(Linear),
    Composite(Composite),
    /// Applies a nested graph to the inputs, and has that graph's outputs as its results.
    Call(Arc<Graph>),
    Control(Arc<Control>),

    // The last three are for ggml's mutable tensors. No pass may remove them, or move another node across them.
    /// The memory in which the input lies, from `offset` bytes after its first element. It may reach beyond the input.
    View {
        layout: Layout,
        offset: usize,
    },
    /// Writes the result of `op` over the input at position `target`, and has that input's type. Later nodes that read
    /// the same memory see the new values.
    Overwrite {
        op: Box<Op>,
        target: usize,
    },
    /// A user's shader.
    Custom(Custom, TensorType),
}

/// An operator that is written once in terms of others, in `passes::expand`. Lowering and gradients both use that.
#[derive(Clone, Debug, PartialEq)]
pub enum Composite {
    /// The positions along an axis that a vector of indices names.
    Gather { axis: usize },
    /// The transpose of `Gather`: zeros with the extent `len`, and the input's parts added at their indices.
    ScatterAdd { axis: usize, len: usize },
    /// The inputs are a value, indices along an axis, and the parts to put there. The last part for an index stays.
    Update { axis: usize },
    /// Gives the positions of the `count` largest elements of each row, and as a second result those elements.
    TopK { count: usize },

    /// The gate of `a` times `b`. With one input, the two are the halves of each row, unless they are `swapped`.
    Glu { gate: Gate, swapped: bool },
    /// The gradient `a` times the slope of SiLU at `b`.
    SiluBack,

    /// The mean of each row.
    Mean,
    /// The softmax of `a * scale + mask`, where the mask is optional. See [`Attention::max_bias`].
    ScaledSoftMax { scale: f32, max_bias: f32 },
    /// The gradient of the input of a softmax, from the gradient `a` of its result `b`.
    SoftMaxBack { scale: f32 },
    /// The gradient of the input `b` of an RMS norm, from the gradient `a` of its result.
    RmsNormBack { epsilon: f32 },
    /// Divides each row by its length, or by `epsilon` if that is more.
    L2Norm { epsilon: f32 },
    /// Centres and scales runs of the planes along axis 2. Runs have the least length that needs no more `groups`.
    GroupNorm { groups: usize, epsilon: f32 },
    /// The mean over rows of the cross-entropy of the softmax of `a`, against the probabilities `b`.
    CrossEntropy,

    /// The gradients of an [`Op::Attention`] that has only a scale. The inputs are the queries, the keys, the values,
    /// the cotangent with the axes of the queries, and perhaps a mask. The first four have one width and one number of
    /// batches, and no fifth axis. For each head of the queries, the result has the rows of all three gradients.
    AttentionBack { scale: f32 },

    /// As [`Op::MatMul`] of the transposed inputs.
    OutProd(Precision),
    /// The F32 [`Op::MatMul`] of two matrices that are quantised to bytes. The inputs are the first matrix in
    /// [panels](crate::passes::expand::bytes) and its codings, and an F32 matrix and its codings. That one is rounded
    /// to bytes first. A coding is a scale and a whole zero, by which a byte stands for `(byte - zero) * scale`. The
    /// first matrix has one for each row, whose zero is from -255 to 255, with the sum and the largest of the row's bytes
    /// after it. The second has one for each row, or one for all, whose zero is from 0 to 255.
    ByteMatMul,

    /// Mirrors each row about its first and its last element.
    PadReflect { before: usize, after: usize },
    /// The matrices that have the input's rows on their diagonals.
    Diag,
    /// Cuts axes 1 and 2 into squares, padded with zeros, and lists those along axis 3.
    WinPart { side: usize },
    /// Undoes `WinPart`.
    WinUnpart { width: usize, height: usize, side: usize },
    /// The maximum or, for a sum, the mean. Padding counts in the mean of a 2-D window, and not in that of a 1-D one.
    Pool(Reduction, Box<Window>),
    /// The gradient of a `Pool` of maxima. The inputs are the cotangent, the data and the result. A tie is shared.
    MaxPoolBack(Box<Window>),
    /// Picks some positions along axis 0, and exchanges axes 1 and 2. So it gives the taps of a transposed convolution.
    PickTaps(Arc<[usize]>),
    /// Resamples the first four axes to these extents.
    Interpolate(Resampling, Shape),

    /// The F32 vector `start`, `start + step` and so on.
    Arange { start: f32, step: f32, len: usize },
    /// A row of `width` cosines and sines for each timestep.
    TimestepEmbedding { width: usize, max_period: f32 },
    /// For each key and query along one `side` of an image, the input's row for the distance between them.
    GetRelPos { side: usize },
    /// Adds to scores, for each key in a square, a term for its column and one for its line.
    AddRelPos,
}

impl From<Composite> for Op {
    fn from(composite: Composite) -> Self {
        Self::Composite(composite)
    }
}

impl From<Control> for Op {
    fn from(control: Control) -> Self {
        Self::Control(Arc::new(control))
    }
}

impl Op {
    pub fn map(function: Function, scalars: [f64; 2], dtype: DType) -> Self {
        Self::Map { function, scalars: scalars.map(Literal), dtype }
    }

    /// The operator that computes its values: itself, unless it overwrites.
    pub fn inner(&self) -> &Self {
        if let Self::Overwrite { op, .. } = self { op } else { self }
    }

    /// Its name in messages and reports, which is ggml's where ggml has the operator.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Input(_) => "NONE",
            Self::Constant(..) => "FILL",
            Self::Iota { .. } => "IOTA",
            Self::Table(_) => "TABLE",
            Self::Random { .. } => "RANDOM",
            Self::WithGradient(_) => "WITH_GRADIENT",
            Self::Reshape(_) => "RESHAPE",
            Self::Permute(_) => "PERMUTE",
            Self::Slice { .. } | Self::Strided(_) | Self::StopGradient | Self::View { .. } => "VIEW",
            Self::Map { function, .. } => function.name(),
            Self::Convert(_) => "CPY",
            Self::Tile(_) => "REPEAT",
            Self::SumTiles(_) => "REPEAT_BACK",
            Self::Concat { .. } => "CONCAT",
            Self::Pad { .. } => "PAD",
            Self::UpdateSlice { .. } | Self::UpdateStrided { add: false, .. } => "SET",
            Self::UpdateStrided { add: true, .. } => "ACC",
            Self::Spread { .. } => "VIEW_BACK",
            Self::Roll { .. } => "ROLL",
            Self::DiagMask { infinite: true, .. } => "DIAG_MASK_INF",
            Self::DiagMask { infinite: false, .. } => "DIAG_MASK_ZERO",
            Self::Triangle { .. } => "TRI",
            Self::Reduce { reduction: Reduction::Sum, .. } => "REDUCE_SUM",
            Self::Reduce { reduction: Reduction::Max, .. } => "REDUCE_MAX",
            Self::Reduce { reduction: Reduction::Product, .. } => "REDUCE_PRODUCT",
            Self::Scan(Reduction::Sum) => "CUMSUM",
            Self::Scan(Reduction::Max) => "CUMMAX",
            Self::Scan(Reduction::Product) => "CUMPROD",
            Self::SoftMax { .. } => "SOFT_MAX",
            Self::Norm { centre: true, .. } => "NORM",
            Self::Norm { centre: false, .. } => "RMS_NORM",
            Self::GetRows(_) => "GET_ROWS",
            Self::AddRows(_) => "GET_ROWS_BACK",
            Self::SetRows => "SET_ROWS",
            Self::ArgMax => "ARGMAX",
            Self::ArgSort { .. } | Self::ArgTop { .. } => "ARGSORT",
            Self::CountEqual => "COUNT_EQUAL",
            Self::MatMul(_) => "MUL_MAT",
            Self::IndexedMatMul => "MUL_MAT_ID",
            Self::Distance => "DISTANCE",
            Self::Attention(_) => "FLASH_ATTN_EXT",
            Self::Convolve(Convolution::Dense, ..) => "CONV_2D",
            Self::Convolve(Convolution::Depthwise, ..) => "CONV_2D_DW",
            Self::Convolve(Convolution::Transposed, window, _) if window.axes == 1 => "CONV_TRANSPOSE_1D",
            Self::Convolve(Convolution::Transposed, ..) => "CONV_TRANSPOSE_2D",
            Self::FilterGradient(..) => "CONV_2D_BACK",
            Self::Im2col(..) => "IM2COL",
            Self::Rope(rope) if rope.backward => "ROPE_BACK",
            Self::Rope(_) => "ROPE",
            Self::Linear(linear) => linear.name(),
            Self::Composite(composite) => composite.name(),
            Self::Call(_) => "CALL",
            Self::Control(control) => control.name(),
            Self::Overwrite { op, .. } => op.name(),
            Self::Custom(..) => "CUSTOM",
        }
    }
}

impl Composite {
    fn name(&self) -> &'static str {
        match self {
            Self::Gather { .. } => "GATHER",
            Self::ScatterAdd { .. } => "SCATTER_ADD",
            Self::Update { .. } => "UPDATE",
            Self::TopK { .. } => "TOP_K",
            Self::Glu { gate, .. } => gate.name(),
            Self::SiluBack => "SILU_BACK",
            Self::Mean => "MEAN",
            Self::ScaledSoftMax { .. } => "SOFT_MAX",
            Self::SoftMaxBack { .. } => "SOFT_MAX_BACK",
            Self::RmsNormBack { .. } => "RMS_NORM_BACK",
            Self::L2Norm { .. } => "L2_NORM",
            Self::GroupNorm { .. } => "GROUP_NORM",
            Self::CrossEntropy => "CROSS_ENTROPY_LOSS",
            Self::AttentionBack { .. } => "FLASH_ATTN_BACK",
            Self::OutProd(_) => "OUT_PROD",
            Self::PadReflect { .. } => "PAD_REFLECT_1D",
            Self::Diag => "DIAG",
            Self::WinPart { .. } => "WIN_PART",
            Self::WinUnpart { .. } => "WIN_UNPART",
            Self::Pool(_, window) if window.axes == 1 => "POOL_1D",
            Self::Pool(..) => "POOL_2D",
            Self::MaxPoolBack(_) => "POOL_2D_BACK",
            Self::PickTaps(_) => "PICK_TAPS",
            Self::ByteMatMul => "BYTE_MUL_MAT",
            Self::Interpolate(..) => "UPSCALE",
            Self::Arange { .. } => "ARANGE",
            Self::TimestepEmbedding { .. } => "TIMESTEP_EMBEDDING",
            Self::GetRelPos { .. } => "GET_REL_POS",
            Self::AddRelPos => "ADD_REL_POS",
        }
    }
}
