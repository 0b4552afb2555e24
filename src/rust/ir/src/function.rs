//! The table of element-wise functions.
//!
//! A row has the function's variant, its name and its arity. Each has one arm in the CPU backend's `simd/functions.rs`,
//! and one in the Vulkan backend's `shaders/table.glsl`, where its code is `FN_` followed by its name.

/// The groups of the table, by which kernels have the code of their functions.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Group {
    /// Products and norms have them too.
    Foldable,
    /// Every element-wise program has them.
    Common,
    /// Only programs that use one have them. They give R's values at zeros, poles and infinities.
    Rare,
}

macro_rules! functions {
    ($($group:ident { $($(#[$doc:meta])* $variant:ident $name:literal $arity:literal,)* })*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Function { $($($(#[$doc])* $variant,)*)* }

        impl Function {
            pub const ALL: &[Self] = &[$($(Self::$variant,)*)*];

            /// ggml's name for the operator.
            pub fn name(self) -> &'static str {
                match self { $($(Self::$variant => $name,)*)* }
            }

            /// The number of tensors that it takes. Any function may also read two scalars, `s` and `t`.
            #[inline]
            pub fn arity(self) -> usize {
                match self { $($(Self::$variant => $arity,)*)* }
            }

            fn group(self) -> Group {
                match self { $($(Self::$variant)|* => Group::$group,)* }
            }
        }
    };
}

functions! {
    Foldable {
        /// `s`
        Fill "FILL" 0,
        Add "ADD" 2,
        Sub "SUB" 2,
        Mul "MUL" 2,
        Div "DIV" 2,
        /// The larger, or NaN if either is.
        Max "MAX" 2,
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
    Common {
        /// The smaller, or NaN if either is.
        Min "MIN" 2,
        /// 1 or 0, or NaN if either argument is.
        Less "LESS" 2,
        /// 1 or 0, or NaN if either argument is.
        LessEqual "LESS_EQUAL" 2,
        /// 1 or 0, or NaN if either argument is.
        Equal "EQUAL" 2,
        /// 0 if either is 0, or else NaN if either is, or else 1.
        And "AND" 2,
        /// 1 if either is neither 0 nor NaN, or else NaN if either is, or else 0.
        Or "OR" 2,
        /// 1 or 0.
        IsNan "IS_NAN" 1,
        /// Halves go to the even neighbour.
        RoundEven "ROUND_EVEN" 1,
        Log1p "LOG1P" 1,
        /// The distribution function of the standard normal.
        NormalCdf "PNORM" 1,
        /// `x * y`, but 0 where `x` is, whatever `y` is, and also where `y` is 0 and `x` is infinite.
        Chain "CHAIN" 2,
        /// The second argument where the first is neither 0 nor NaN, and the third elsewhere, bit for bit.
        Select "SELECT" 3,
    }
    Rare {
        /// R's `^`.
        Pow "POW" 2,
        /// R's `%%`, which has the sign of `y`.
        Mod "MOD" 2,
        /// R's `%/%`, which goes with `Mod`.
        FloorDiv "FLOOR_DIV" 2,
        Log2 "LOG2" 1,
        Log10 "LOG10" 1,
        Tan "TAN" 1,
        SinPi "SINPI" 1,
        CosPi "COSPI" 1,
        TanPi "TANPI" 1,
        Asin "ASIN" 1,
        Acos "ACOS" 1,
        Atan "ATAN" 1,
        Sinh "SINH" 1,
        Cosh "COSH" 1,
        Asinh "ASINH" 1,
        Acosh "ACOSH" 1,
        Atanh "ATANH" 1,
        Gamma "GAMMA" 1,
        LogGamma "LGAMMA" 1,
        /// The derivative of order `s + 1` of `LogGamma`, for `s` of 0, 1 or 2.
        Polygamma "POLYGAMMA" 1,
    }
}

impl Function {
    /// Whether it may be folded into a product or a norm, as part of a prologue or an epilogue. The shaders of those
    /// must stay small, so only the kernel of element-wise programs has the other functions.
    pub fn folds(self) -> bool {
        self.group() == Group::Foldable
    }

    /// Whether its code is long, and so is kept apart from that of the others.
    pub fn is_rare(self) -> bool {
        self.group() == Group::Rare
    }

    /// Whether a program can compute it exactly in I32. Results that do not fit wrap around.
    pub fn takes_integers(self) -> bool {
        use Function::{Abs, Add, And, Equal, Fill, Less, LessEqual, Max, Min, Mul, Neg, Or, Select, Sgn, Sub};
        matches!(
            self,
            Fill | Add | Sub | Mul | Neg | Abs | Sgn | Min | Max | Less | LessEqual | Equal | And | Or | Select
        )
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|function| function.name() == name)
    }
}
