//! The table of operators. An arm reads its arguments in the order of the R function's signature.

use extendr_api::{Robj, extendr, extendr_module};
use ggmlrs_runtime::{
    Attention, Context, Convolution, Filter, Flag, Function, Gate, Node, Op, Pairing, Reduction, Resampling, Result,
    Rope, Target, Tensor, Window, ensure,
};

use crate::argument::{Argument, Arguments, must_be};
use crate::guard::guard;
use crate::handle::wrap;

const STRIDE_NAMES: [&str; 3] = ["nb1", "nb2", "nb3"];

fn build(name: &str, ctx: &Context, args: &mut Arguments, target: Target) -> Result<Tensor> {
    let a = |args: &mut Arguments| args.tensor("a");
    match name {
        "SCALE" => ctx.unary(Function::Scale, &a(args)?, [args.float("s")?, -0.0], target),
        "CLAMP" => ctx.unary(Function::Clamp, &a(args)?, [args.float("min_val")?, args.float("max_val")?], target),
        "LEAKY_RELU" => ctx.unary(Function::LeakyRelu, &a(args)?, [args.float("negative_slope")?, 0.0], target),
        "FILL" => ctx.fill(&a(args)?, args.take().datum("c")? as f32),
        "ADD1" => ctx.add1(&a(args)?, &args.tensor("b")?),
        "SILU_BACK" => ctx.silu_back(&a(args)?, &args.tensor("b")?),
        "GLU" => {
            let a = a(args)?;
            ctx.glu(args.choice("op", &Gate::ALL)?, &a, None, args.flag("swapped")?)
        }
        "GLU_SPLIT" => {
            let [a, b] = args.tensors(["a", "b"])?;
            ctx.glu(args.choice("op", &Gate::ALL)?, &a, Some(&b), false)
        }

        "DUP" => ctx.dup(&a(args)?, target),
        "CONT" => ctx.cont(&a(args)?),
        "CAST" => ctx.cast(&a(args)?, args.take().dtype("type")?),
        "CPY" => ctx.cpy(&a(args)?, &args.tensor("b")?),
        "REPEAT" => ctx.repeat(&a(args)?, &args.tensor("b")?),
        "REPEAT_BACK" => ctx.repeat_back(&a(args)?, &args.tensor("b")?),

        "CONCAT" => ctx.concat(&a(args)?, &args.tensor("b")?, args.size("dim")?),
        "SET" | "ACC" => {
            let [a, b] = args.tensors(["a", "b"])?;
            ctx.set(&a, &b, &strides(args)?, args.size("offset")?, name == "ACC")
        }
        "PAD" => ctx.pad(&a(args)?, args.several(["p0", "p1", "p2", "p3"], Arguments::count)?),
        "PAD_REFLECT" => ctx.pad_reflect(&a(args)?, args.count("p0")?, args.count("p1")?),
        "ROLL" => ctx.roll(&a(args)?, args.several(["shift0", "shift1", "shift2", "shift3"], Arguments::integer)?),
        "DIAG" => ctx.diag(&a(args)?),
        "DIAG_MASK_INF" | "DIAG_MASK_ZERO" => {
            ctx.diag_mask(&a(args)?, args.count("n_past")?, name == "DIAG_MASK_INF", target)
        }
        "TRI" => {
            let (a, code) = (a(args)?, args.choice("type", &[0, 1, 2, 3])?);
            ctx.tri(&a, code < 2, code % 2 == 0)
        }
        "WIN_PART" => ctx.win_part(&a(args)?, args.count("w")?),
        "WIN_UNPART" => ctx.win_unpart(&a(args)?, args.count("w0")?, args.count("h0")?, args.count("w")?),

        "RESHAPE" => ctx.reshape(&a(args)?, args.shape(args.left())?),
        "VIEW" => ctx.view(&a(args)?, args.shape(args.left() / 2)?, &strides(args)?, args.size("offset")?),
        "VIEW_TENSOR" => ctx.view_whole(&args.tensor("src")?),
        "TRANSPOSE" => ctx.transpose(&a(args)?),
        "PERMUTE" => ctx.permute(
            &a(args)?,
            [args.size("axis0")?, args.size("axis1")?, args.size("axis2")?, args.size("axis3")?, 4],
        ),

        "SUM" => ctx.sum(&a(args)?),
        "SUM_ROWS" => ctx.sum_rows(&a(args)?),
        "MEAN" => ctx.mean(&a(args)?),
        "CUMSUM" => ctx.scan(Reduction::Sum, &a(args)?),
        "SOFT_MAX" => ctx.soft_max(
            &a(args)?,
            args.optional_tensor("mask")?.as_ref(),
            args.float("scale")?,
            args.float("max_bias")?,
            target,
        ),
        "SOFT_MAX_BACK" => {
            // The mask and its bias are constants, so the gradient does not depend on them.
            let ([a, b], [scale, _]) =
                (args.tensors(["a", "b"])?, args.several(["scale", "max_bias"], Arguments::float)?);
            ctx.soft_max_back(&a, &b, scale, target)
        }
        "NORM" | "RMS_NORM" => ctx.norm(&a(args)?, name == "NORM", args.float("eps")?, target),
        "RMS_NORM_BACK" => ctx.rms_norm_back(&a(args)?, &args.tensor("b")?, args.float("eps")?),
        "L2_NORM" => ctx.l2_norm(&a(args)?, args.float("eps")?, target),
        "GROUP_NORM" => ctx.group_norm(&a(args)?, args.count("n_groups")?, args.float("eps")?, target),
        "CROSS_ENTROPY_LOSS" => ctx.cross_entropy(&a(args)?, &args.tensor("b")?),

        "GET_ROWS" => ctx.get_rows(&a(args)?, &args.tensor("b")?),
        "GET_ROWS_BACK" => ctx.get_rows_back(&a(args)?, &args.tensor("b")?, &args.tensor("c")?),
        "SET_ROWS" => ctx.set_rows(&a(args)?, &args.tensor("b")?, &args.tensor("c")?),
        "ARGMAX" => ctx.argmax(&a(args)?),
        "ARGSORT" => ctx.argsort(&a(args)?, args.integer("order")? != 0),
        "TOP_K" => ctx.top_k(&a(args)?, args.count("k")?),
        "COUNT_EQUAL" => ctx.count_equal(&a(args)?, &args.tensor("b")?),

        "MUL_MAT" => ctx.mul_mat(&a(args)?, &args.tensor("b")?),
        "OUT_PROD" => ctx.out_prod(&a(args)?, &args.tensor("b")?),
        "MUL_MAT_ID" => ctx.mul_mat_id(&args.tensor("as")?, &args.tensor("b")?, &args.tensor("ids")?),
        "FLASH_ATTN_EXT" => {
            let (operands, mask) = (args.tensors(["q", "k", "v"])?, args.optional_tensor("mask")?);
            let [scale, max_bias, soft_cap] = args.several(["scale", "max_bias", "logit_softcap"], Arguments::float)?;
            ctx.attention(operands.each_ref(), mask.as_ref(), Attention { scale, max_bias, soft_cap })
        }

        "CONV" | "CONV_DW" | "CONV_TRANSPOSE" => {
            let kind = match name {
                "CONV" => Convolution::Dense,
                "CONV_DW" => Convolution::Depthwise,
                _ => Convolution::Transposed,
            };
            ctx.convolve(kind, &a(args)?, &args.tensor("b")?, window(args.left() / 3, args)?)
        }
        "CONV_TRANSPOSE_2D" => {
            let ([a, b], stride) =
                (args.tensors(["a", "b"])?, args.take().whole("stride", 1..=i32::MAX.into())? as usize);
            ctx.convolve(Convolution::Transposed, &a, &b, Window { stride: [stride; 2], ..Window::new(2) })
        }
        "IM2COL" => {
            let ([a, b], mut window) = (args.tensors(["a", "b"])?, window(2, args)?);
            if !args.flag("is_2D")? {
                (window.axes, window.stride[1], window.dilation[1], window.padding[1]) = (1, 1, 1, 0);
            }
            ctx.im2col(&a, &b, window, args.take().dtype("dst_type")?)
        }
        "POOL" => pool(ctx, args),
        "UPSCALE" => {
            let (a, factor) = (a(args)?, args.take().whole("scale_factor", 1..=i32::MAX.into())? as usize);
            let shape =
                std::array::from_fn(|axis| a.layout().shape[axis].saturating_mul(if axis < 2 { factor } else { 1 }));
            ctx.interpolate(&a, shape, resampling(&args.take())?)
        }
        "INTERPOLATE" => ctx.interpolate(&a(args)?, args.shape(4)?, resampling(&args.take())?),

        "ARANGE" => ctx.arange(args.float("start")?, args.float("stop")?, args.float("step")?),
        "TIMESTEP_EMBEDDING" => {
            ctx.timestep_embedding(&args.tensor("timesteps")?, args.count("dim")?, args.float("max_period")?)
        }
        "ROPE" | "ROPE_BACK" => ctx.rope(
            &a(args)?,
            &args.tensor("b")?,
            args.optional_tensor("c")?.as_ref(),
            rope(args, name == "ROPE_BACK")?,
            target,
        ),
        "GET_REL_POS" => ctx.get_rel_pos(&a(args)?, args.count("qh")?, args.count("kh")?),
        "ADD_REL_POS" => ctx.add_rel_pos(&a(args)?, &args.tensor("pw")?, &args.tensor("ph")?),

        // A row of the engine's table of functions needs no arm, unless it takes scalars.
        _ => match Function::from_name(name).expect("R names an operator that exists") {
            function if function.arity() == 1 => ctx.unary(function, &a(args)?, [0.0; 2], target),
            function => ctx.binary(function, &a(args)?, &args.tensor("b")?, target),
        },
    }
}

/// All the arguments that are left, but for an offset.
fn strides(args: &mut Arguments) -> Result<Vec<usize>> {
    STRIDE_NAMES[..args.left() - 1].iter().map(|name| args.size(name)).collect()
}

/// The settings whose names are a letter and the number of an axis.
fn per_axis(letter: char, axes: usize, to: &mut [usize; 2], args: &mut Arguments) -> Result<()> {
    (0..axes).try_for_each(|axis| args.count(&format!("{letter}{axis}")).map(|value| to[axis] = value))
}

fn window(axes: usize, args: &mut Arguments) -> Result<Window> {
    let mut window = Window::new(axes);
    per_axis('s', axes, &mut window.stride, args)?;
    per_axis('p', axes, &mut window.padding, args)?;
    per_axis('d', axes, &mut window.dilation, args)?;
    Ok(Window { padding: window.padding.map(|one_end| 2 * one_end), ..window })
}

fn pool(ctx: &Context, args: &mut Arguments) -> Result<Tensor> {
    let (a, is_mean, axes) = (args.tensor("a")?, args.integer("op")? != 0, args.left() / 3);
    let mut window = Window::new(axes);
    per_axis('k', axes, &mut window.size, args)?;
    per_axis('s', axes, &mut window.stride, args)?;
    for (axis, name) in ["p0", "p1"].into_iter().enumerate().take(axes) {
        // In two dimensions, ggml takes half an element to mean one at the far end.
        let padding = args.take();
        let whole = padding.whole(name, 0..=i32::MAX.into())? as usize;
        window.padding[axis] = 2 * whole + usize::from(axes == 2 && padding.number(name)?.fract() >= 0.5);
    }
    ctx.pool(if is_mean { Reduction::Sum } else { Reduction::Max }, &a, window)
}

fn resampling(mode: &Robj) -> Result<Resampling> {
    const ALIGN_CORNERS: i32 = 1 << 8;
    const ANTIALIASED_LINEAR: i32 = 1 << 9 | 1;
    let code = mode.integer("mode")?;
    let filter = match code & !ALIGN_CORNERS {
        0 => Filter::Nearest,
        1 => Filter::Linear,
        2 => Filter::Cubic,
        ANTIALIASED_LINEAR => Filter::Antialiased,
        _ => {
            return Err(must_be(
                "mode",
                "a `GGML_SCALE_MODE_*` with any flags, of which antialiasing needs bilinear",
                mode,
            ));
        }
    };
    Ok(Resampling { filter, align_corners: code & ALIGN_CORNERS != 0 })
}

fn rope(args: &mut Arguments, backward: bool) -> Result<Rope> {
    let (dims, sections, mode) = (args.count("n_dims")?, args.take().sizes("sections")?, args.take());
    let pairing = match mode.integer("mode")? {
        0 => Pairing::Neighbours,
        2 => Pairing::Halves,
        8 => Pairing::Sections,
        24 => Pairing::Vision,
        40 => Pairing::Interleaved,
        _ => return Err(must_be("mode", "a `GGML_ROPE_TYPE_*`", &mode)),
    };
    Ok(Rope {
        dims,
        pairing,
        sections: sections.first_chunk().copied().unwrap_or_default(),
        original_context: args.count("n_ctx_orig")?,
        base: args.float("freq_base")?,
        frequency_scale: args.float("freq_scale")?,
        extrapolation: args.float("ext_factor")?,
        attention_factor: args.float("attn_factor")?,
        betas: args.several(["beta_fast", "beta_slow"], Arguments::float)?,
        backward,
    })
}

#[extendr]
fn rs_operator(name: Robj, ctx: Robj, arguments: Robj, inplace: Robj) -> Robj {
    guard(|| {
        let (context, mut arguments) = (ctx.handle::<Context>("ctx")?, Arguments::new(&arguments));
        let target = if inplace.flag("inplace")? { Target::InPlace } else { Target::New };
        let result = build(name.key(), &context, &mut arguments, target)?;
        assert_eq!(arguments.left(), 0, "{} ignored some arguments", name.key());
        Ok(wrap::<Node>(result))
    })
}

#[extendr]
fn rs_gradients(ctx: Robj, loss: Robj, params: Robj) -> Robj {
    guard(|| {
        let gradients =
            ctx.handle::<Context>("ctx")?.gradients(&loss.tensor("loss")?, &params.handles::<Node>("params")?)?;
        // They are wanted after a computation, even if they are not the roots of its graph.
        gradients.iter().for_each(|gradient| gradient.set_flag(Flag::Output));
        Ok(extendr_api::List::from_values(gradients.into_iter().map(wrap::<Node>)))
    })
}

#[extendr]
fn rs_set_precision(tensor: Robj, key: Robj) -> Robj {
    guard(|| {
        let node = tensor.tensor("tensor")?;
        let is_product = matches!(node.op(), Op::MulMat | Op::OutProd);
        ensure!(is_product, Argument, "`tensor` must be the result of a product, not of {}.", node.op().name());
        let flags = if key.key() == "f16" { [Flag::Rounded, Flag::Exact] } else { [Flag::Exact, Flag::Rounded] };
        node.set_flag(flags[0]);
        node.clear_flag(flags[1]);
        Ok(&tensor)
    })
}

extendr_module! {
    mod operators;
    fn rs_operator;
    fn rs_gradients;
    fn rs_set_precision;
}
