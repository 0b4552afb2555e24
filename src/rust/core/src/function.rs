//! The table of element-wise functions.
//!
//! Each row has one arm in the CPU backend's `math.rs` and one in `shaders/functions.glsl`, where its code is
//! `FN_` and its name.

macro_rules! functions {
    ($($(#[$doc:meta])* $variant:ident $name:literal $arity:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Function { $($(#[$doc])* $variant,)* }

        impl Function {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// ggml's name for the operator.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The number of tensors that it takes. Any function may also read two scalars, `s` and `t`.
            pub fn arity(self) -> usize {
                match self { $(Self::$variant => $arity,)* }
            }
        }
    };
}

functions! {
    /// `s`
    Fill "FILL" 0,
    Add "ADD" 2,
    Sub "SUB" 2,
    Mul "MUL" 2,
    Div "DIV" 2,
    /// The larger, or NaN if either is.
    Max "MAX" 2,
    /// `x` where `y` is at least `s`, and `t` elsewhere.
    Keep "KEEP" 2,
    /// `x * s + t`
    Scale "SCALE" 1,
    /// To the interval from `s` to `t`.
    Clamp "CLAMP" 1,
    /// With the slope `s` below zero.
    LeakyRelu "LEAKY_RELU" 1,
    Abs "ABS" 1,
    Sgn "SGN" 1,
    Neg "NEG" 1,
    Step "STEP" 1,
    Sqr "SQR" 1,
    Sqrt "SQRT" 1,
    Floor "FLOOR" 1,
    Ceil "CEIL" 1,
    /// Halves go away from zero.
    Round "ROUND" 1,
    Trunc "TRUNC" 1,
    Exp "EXP" 1,
    Expm1 "EXPM1" 1,
    Log "LOG" 1,
    Sin "SIN" 1,
    Cos "COS" 1,
    Tanh "TANH" 1,
    Sigmoid "SIGMOID" 1,
    Softplus "SOFTPLUS" 1,
    Relu "RELU" 1,
    Elu "ELU" 1,
    Silu "SILU" 1,
    /// The tanh form.
    Gelu "GELU" 1,
    GeluErf "GELU_ERF" 1,
    GeluQuick "GELU_QUICK" 1,
    HardSigmoid "HARDSIGMOID" 1,
    HardSwish "HARDSWISH" 1,
}

impl Function {
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|function| function.name() == name)
    }
}
