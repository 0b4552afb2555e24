//! Operators that compute or move one element at a time.

use super::{
    Named, Op, Target, broadcasts, check_float, check_floats, check_real, check_shapes, check_twins,
    check_whole_blocks, check_writable, named_after,
};
use crate::{Context, DType, Function, Layout, Result, Shape, Tensor};

/// The activation of a gated linear unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    Relu,
    Gelu,
    Silu,
    /// That of gpt-oss, which also bounds both operands and adds 1 to the second.
    BoundedSilu,
    GeluErf,
    GeluQuick,
}

impl Gate {
    /// In the order of ggml's codes.
    pub const ALL: [Self; 6] = [Self::Relu, Self::Gelu, Self::Silu, Self::BoundedSilu, Self::GeluErf, Self::GeluQuick];

    /// That of [`Self::BoundedSilu`].
    pub(crate) const LIMIT: f32 = 7.0;

    pub(crate) fn function(self) -> Function {
        match self {
            Self::Relu => Function::Relu,
            Self::Gelu => Function::Gelu,
            Self::Silu => Function::Silu,
            Self::GeluErf => Function::GeluErf,
            Self::GeluQuick | Self::BoundedSilu => Function::GeluQuick,
        }
    }

    pub fn name(self) -> &'static str {
        ["REGLU", "GEGLU", "SWIGLU", "SWIGLU_OAI", "GEGLU_ERF", "GEGLU_QUICK"][self as usize]
    }
}

impl Context {
    /// A function of one tensor, with the scalars that its row in the table describes.
    pub fn unary(&self, function: Function, a: &Tensor, scalars: [f32; 2], target: Target) -> Result<Tensor> {
        assert_eq!(function.arity(), 1, "{function:?} is not unary");
        check_float("a", a)?;
        self.like_first(Op::Map { function, scalars }, &[a], target)
    }

    /// A function of two tensors, with `b` tiled to the shape of `a`.
    pub fn binary(&self, function: Function, a: &Tensor, b: &Tensor, target: Target) -> Result<Tensor> {
        assert_eq!(function.arity(), 2, "{function:?} is not binary");
        check_float("a", a)?;
        check_float("b", b)?;
        check_tiles(("b", b), ("a", a))?;
        self.like_first(Op::Map { function, scalars: [0.0; 2] }, &[a, b], target)
    }

    /// A function with a result of any real type. Each extent of an input is 1 or that of the result.
    pub fn map(&self, function: Function, scalars: [f32; 2], dtype: DType, inputs: &[&Tensor]) -> Result<Tensor> {
        assert!(function.arity() == inputs.len() && dtype.is_real(), "{function:?} cannot give {dtype} from these");
        let operands = [("a", inputs[0]), ("b", inputs[inputs.len() - 1])];
        operands.iter().try_for_each(|(argument, tensor)| check_real(argument, tensor))?;
        let [first, second] = operands.map(|(_, tensor)| tensor.layout().shape);
        let shape = std::array::from_fn(|axis| if first[axis] == 1 { second[axis] } else { first[axis] });
        check_shapes(broadcasts(&second, &shape, 0), &operands, "along each axis they must match, or one be 1")?;
        self.node(Layout::new(dtype, shape)?, Op::Map { function, scalars }, inputs)
    }

    /// `value` in every element of a real type.
    pub fn full(&self, dtype: DType, shape: Shape, value: f32) -> Result<Tensor> {
        self.node(Layout::new(dtype, shape)?, Op::Map { function: Function::Fill, scalars: [value, 0.0] }, &[])
    }

    pub fn add1(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        check_floats(&[("a", a), ("b", b)])?;
        check_shapes(b.layout().elements() == 1, &[("b", b)], "it must have one element")?;
        self.like_first(Op::Add1, &[a, b], Target::New)
    }

    /// `value` in the type and shape of `a`.
    pub fn fill(&self, a: &Tensor, value: f32) -> Result<Tensor> {
        check_float("a", a)?;
        self.like_first(Op::Map { function: Function::Fill, scalars: [value, 0.0] }, &[a], Target::New)
    }

    /// The gate of `a` times `b`. Without `b`, the two are the halves of each row of `a`, unless they are `swapped`.
    pub fn glu(&self, gate: Gate, a: &Tensor, b: Option<&Tensor>, swapped: bool) -> Result<Tensor> {
        let (op, width) = (Op::Glu { gate, swapped }, a.layout().shape[0]);
        if let Some(b) = b {
            check_twins(a, b)?;
            return self.like_first(op, &[a, b], Target::New);
        }
        check_float("a", a)?;
        check_shapes(width.is_multiple_of(2), &[("a", a)], "its first extent must be even")?;
        self.shaped(op, &[a], a.layout().with_extent(0, width / 2).shape)
    }

    /// The gradient `a` times the slope of SiLU at `b`.
    pub fn silu_back(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        check_twins(a, b)?;
        self.like_first(Op::SiluBack, &[a, b], Target::New)
    }

    pub fn cast(&self, a: &Tensor, dtype: DType) -> Result<Tensor> {
        Ok(named_after(self.node(Layout::new(dtype, a.layout().shape)?, Op::Cpy, &[a])?, a, "copy"))
    }

    pub fn dup(&self, a: &Tensor, target: Target) -> Result<Tensor> {
        check_whole_blocks(("a", a))?;
        self.like_first(Op::Dup, &[a], target)
    }

    pub fn cont(&self, a: &Tensor) -> Result<Tensor> {
        check_whole_blocks(("a", a))?;
        Ok(named_after(self.like_first(Op::Cont, &[a], Target::New)?, a, "cont"))
    }

    /// Writes the elements of `a`, in order, over those of `b`. The result is a view of `b`.
    pub fn cpy(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let (from, to) = (a.layout(), b.layout());
        check_shapes(
            from.elements() == to.elements(),
            &[("a", a), ("b", b)],
            "they must have the same number of elements",
        )?;
        check_writable("b", b)?;
        let result = self.alias(*to, Op::Cpy, &[a, b], b, 0)?;
        Ok(match b.name().is_empty() {
            true => named_after(result, a, "copy"),
            false => named_after(result, b, &format!("copy of {}", a.name())),
        })
    }

    /// Tiles `a` to the shape of `b`.
    pub fn repeat(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        check_tiles(("a", a), ("b", b))?;
        self.shaped(Op::Repeat, &[a], b.layout().shape)
    }

    /// Tiles `a` to a shape that is known to suit it.
    pub fn tiled(&self, a: &Tensor, shape: Shape) -> Result<Tensor> {
        assert!(a.layout().tiles(&shape), "{} does not tile {shape:?}", a.label());
        if a.layout().shape == shape { Ok(a.clone()) } else { self.shaped(Op::Repeat, &[a], shape) }
    }

    /// Adds up the tiles of `a` that have the shape of `b`.
    pub fn repeat_back(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        check_real("a", a)?;
        check_tiles(("b", b), ("a", a))?;
        self.shaped(Op::RepeatBack, &[a], b.layout().shape)
    }
}

fn check_tiles(part: Named, whole: Named) -> Result<()> {
    let rule = format_args!("each extent of `{}` must divide that of `{}`", part.0, whole.0);
    check_shapes(part.1.layout().tiles(&whole.1.layout().shape), &[whole, part], rule)
}
