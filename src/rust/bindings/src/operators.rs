//! The table of operators. An arm reads its arguments in the order of the R function's signature.

use extendr_api::{Robj, extendr, extendr_module};
use ggmlrs_ggml::{Context, Distribution, Recurrence, Target, Tensor, TensorNode, Volume, modes};
use ggmlrs_ir::{
    Attention, Composite, Convolution, Function, Op, Precision, RANK, Reduction, Resampling, Result, Rope, Shape,
    Window,
};

use crate::argument::{Argument, Arguments, must_be};
use crate::guard::guard;
use crate::handle::wrap;
use crate::rapi::length;

const STRIDE_NAMES: [&str; 4] = ["nb1", "nb2", "nb3", "nb4"];

fn build(name: &str, ctx: &Context, args: &mut Arguments, target: Target) -> Result<Tensor> {
    // These have a form for each rank, as `ggml_view_3d()` has, which R gives first.
    let has_ranks = matches!(name, "SET" | "ACC" | "RESHAPE" | "VIEW" | "CONV" | "CONV_DW" | "CONV_TRANSPOSE" | "POOL");
    let axes = if has_ranks { args.size("axes")? } else { 0 };
    // Most operators take the tensors `a`, or `a` and `b`, and then their settings.
    let of_a = |args: &mut Arguments, op: &dyn Fn(&mut Arguments) -> Result<Op>| {
        let a = args.tensor("a")?;
        ctx.apply_to(target, op(args)?, &[&a])
    };
    let of_a_and_b = |args: &mut Arguments, op: &dyn Fn(&mut Arguments) -> Result<Op>| {
        let [a, b] = args.tensors(["a", "b"])?;
        ctx.apply_to(target, op(args)?, &[&a, &b])
    };
    let a = |args: &mut Arguments| args.tensor("a");
    let shape_of = |args: &mut Arguments, name: &str| args.tensor(name).map(|like| like.layout().shape);
    match name {
        "SCALE" => ctx.unary(Function::Scale, &a(args)?, [args.float("s")?, -0.0], target),
        "SCALE_BIAS" => ctx.unary(Function::Scale, &a(args)?, [args.float("s")?, args.float("b")?], target),
        "XIELU" => ctx.xielu(&a(args)?, args.several(["alpha_n", "alpha_p", "beta", "eps"], Arguments::float)?),
        "GELU_BACK" => ctx.gelu_back(&a(args)?, &args.tensor("b")?),
        "SWIGLU_CLAMP" => {
            let (a, b) = (a(args)?, args.optional_tensor("b")?);
            ctx.swiglu_clamp(&with_optional(&[&a], &b), args.float("limit")?)
        }
        "OPT_STEP_ADAMW" => ctx.adamw_step(&args.tensors(["a", "grad", "m", "v", "adamw_params"])?),
        "RAND" => {
            let key = args.tensor("key")?;
            let distribution =
                args.choice("dist", &[Distribution::Uniform, Distribution::Gumbel, Distribution::Normal])?;
            let shape = shape_in(&args.take(), "dims")?;
            ctx.rand(&key, distribution, shape, args.take().whole("stream", 0..=u32::MAX.into())? as u32)
        }
        "CLAMP" => ctx.unary(Function::Clamp, &a(args)?, [args.float("min_val")?, args.float("max_val")?], target),
        "LEAKY_RELU" => ctx.unary(Function::LeakyRelu, &a(args)?, [args.float("negative_slope")?, 0.0], target),
        "FILL" => ctx.unary(Function::Fill, &a(args)?, [args.take().datum("c")? as f32, 0.0], target),
        "ADD1" => ctx.add1(&a(args)?, &args.tensor("b")?),
        "SILU_BACK" => of_a_and_b(args, &|_| Ok(Composite::SiluBack.into())),
        "GLU" => of_a(args, &|args| {
            Ok(Composite::Glu { gate: args.choice("op", &modes::GATES)?, swapped: args.flag("swapped")? }.into())
        }),
        "GLU_SPLIT" => of_a_and_b(args, &|args| {
            Ok(Composite::Glu { gate: args.choice("op", &modes::GATES)?, swapped: false }.into())
        }),

        "DUP" => ctx.dup(&a(args)?, target),
        "CONT" => ctx.cont(&a(args)?),
        "CAST" => ctx.cast(&a(args)?, args.take().dtype("type")?),
        "CPY" => ctx.cpy(&a(args)?, &args.tensor("b")?),
        "REPEAT" => of_a(args, &|args| Ok(Op::Tile(shape_of(args, "b")?))),
        "REPEAT_BACK" => of_a(args, &|args| Ok(Op::SumTiles(shape_of(args, "b")?))),

        "CONCAT" => ctx.concat(&a(args)?, &args.tensor("b")?, args.size("dim")?),
        "SET" | "ACC" => {
            let [a, b] = args.tensors(["a", "b"])?;
            ctx.set(&a, &b, &strides(args, axes)?, args.size("offset")?, name == "ACC")
        }
        "PAD" => ctx.pad(&a(args)?, [0; 4], args.several(["p0", "p1", "p2", "p3"], Arguments::count)?),
        "PAD_EXT" => ctx.pad(&a(args)?, counts(&args.take(), "lp")?, counts(&args.take(), "rp")?),
        "SCATTER_ELEMENTS" => {
            let operands = args.tensors(["data", "updates", "indices"])?;
            ctx.scatter_elements(operands.each_ref(), args.choice("reduction", &[false, true])?, args.size("axis")?)
        }
        "PAD_REFLECT" => {
            of_a(args, &|args| Ok(Composite::PadReflect { before: args.count("p0")?, after: args.count("p1")? }.into()))
        }
        "ROLL" => of_a(args, &|args| {
            Ok(Op::Roll { shifts: args.several(["shift0", "shift1", "shift2", "shift3"], Arguments::integer)? })
        }),
        "DIAG" => of_a(args, &|_| Ok(Composite::Diag.into())),
        "DIAG_MASK_INF" | "DIAG_MASK_ZERO" => {
            of_a(args, &|args| Ok(Op::DiagMask { past: args.count("n_past")?, infinite: name == "DIAG_MASK_INF" }))
        }
        "TRI" => of_a(args, &|args| args.choice("type", &modes::TRIANGLES)),
        "WIN_PART" => of_a(args, &|args| Ok(Composite::WinPart { side: args.count("w")? }.into())),
        "WIN_UNPART" => of_a(args, &|args| {
            let [width, height, side] = args.several(["w0", "h0", "w"], Arguments::count)?;
            Ok(Composite::WinUnpart { width, height, side }.into())
        }),

        "RESHAPE" => ctx.reshape(&a(args)?, args.shape(axes)?),
        "VIEW" => ctx.view(&a(args)?, args.shape(axes)?, &strides(args, axes)?, args.size("offset")?),
        "VIEW_TENSOR" => ctx.view_whole(&args.tensor("src")?),
        "TRANSPOSE" => ctx.transpose(&a(args)?),
        "PERMUTE" => ctx.permute(
            &a(args)?,
            [args.size("axis0")?, args.size("axis1")?, args.size("axis2")?, args.size("axis3")?, 4],
        ),

        "SUM" => ctx.sum(&a(args)?),
        "SUM_ROWS" => ctx.sum_rows(&a(args)?),
        "MEAN" => of_a(args, &|_| Ok(Composite::Mean.into())),
        "CUMSUM" => of_a(args, &|_| Ok(Op::Scan(Reduction::Sum))),
        "SOFT_MAX" => {
            let (a, mask) = (a(args)?, args.optional_tensor("mask")?);
            let op = Composite::ScaledSoftMax { scale: args.float("scale")?, max_bias: args.float("max_bias")? };
            ctx.apply_to(target, op, &with_optional(&[&a], &mask))
        }
        "SOFT_MAX_BACK" => of_a_and_b(args, &|args| {
            // The mask and its bias are constants, so the gradient does not depend on them.
            let [scale, _] = args.several(["scale", "max_bias"], Arguments::float)?;
            Ok(Composite::SoftMaxBack { scale }.into())
        }),
        "NORM" | "RMS_NORM" => of_a(args, &|args| Ok(Op::Norm { centre: name == "NORM", epsilon: args.float("eps")? })),
        "RMS_NORM_BACK" => of_a_and_b(args, &|args| Ok(Composite::RmsNormBack { epsilon: args.float("eps")? }.into())),
        "NORM_BACK" => ctx.norm_back(&a(args)?, &args.tensor("b")?, args.float("eps")?),
        "CROSS_ENTROPY_LOSS_BACK" => ctx.cross_entropy_back(&a(args)?, &args.tensor("b")?, &args.tensor("c")?),
        "L2_NORM" => of_a(args, &|args| Ok(Composite::L2Norm { epsilon: args.float("eps")? }.into())),
        "GROUP_NORM" => of_a(args, &|args| {
            Ok(Composite::GroupNorm { groups: args.count("n_groups")?, epsilon: args.float("eps")? }.into())
        }),
        "CROSS_ENTROPY_LOSS" => of_a_and_b(args, &|_| Ok(Composite::CrossEntropy.into())),

        "GET_ROWS" => ctx.get_rows(&a(args)?, &args.tensor("b")?),
        "GET_ROWS_BACK" => of_a_and_b(args, &|args| Ok(Op::AddRows(shape_of(args, "c")?))),
        "SET_ROWS" => ctx.set_rows(&a(args)?, &args.tensor("b")?, &args.tensor("c")?),
        "ARGMAX" => of_a(args, &|_| Ok(Op::ArgMax)),
        "ARGSORT" => of_a(args, &|args| Ok(Op::ArgSort { descending: args.integer("order")? != 0 })),
        "TOP_K" => of_a(args, &|args| Ok(Composite::TopK { count: args.count("k")? }.into())),
        "COUNT_EQUAL" => of_a_and_b(args, &|_| Ok(Op::CountEqual)),

        "MUL_MAT" => of_a_and_b(args, &|_| Ok(Op::MatMul(Precision::Mixed))),
        "OUT_PROD" => of_a_and_b(args, &|_| Ok(Composite::OutProd(Precision::Mixed).into())),
        "OUT_PROD_ROWSUM" => ctx.out_prod_rowsum(&a(args)?, &args.tensor("b")?),
        "MUL_MAT_ID" => ctx.apply(Op::IndexedMatMul, &args.tensors(["as", "b", "ids"])?.each_ref()),
        "FLASH_ATTN_EXT" => {
            let (operands, mask) = (args.tensors(["q", "k", "v"])?, args.optional_tensor("mask")?);
            let [scale, max_bias, soft_cap] = args.several(["scale", "max_bias", "logit_softcap"], Arguments::float)?;
            ctx.apply(
                Op::Attention(Attention { scale, max_bias, soft_cap }),
                &with_optional(&operands.each_ref(), &mask),
            )
        }

        "CONV" => ctx.convolve(Convolution::Dense, &a(args)?, &args.tensor("b")?, window(args, axes)?),
        "CONV_DW" => ctx.convolve(Convolution::Depthwise, &a(args)?, &args.tensor("b")?, window(args, axes)?),
        "CONV_TRANSPOSE" => ctx.convolve(Convolution::Transposed, &a(args)?, &args.tensor("b")?, window(args, axes)?),
        "CONV_TRANSPOSE_2D" => {
            let [a, b] = args.tensors(["a", "b"])?;
            let window = Window { stride: [positive(args, "stride")?; 2], ..Window::new(2) };
            ctx.convolve(Convolution::Transposed, &a, &b, window)
        }
        "IM2COL" => {
            let [a, b] = args.tensors(["a", "b"])?;
            let window = window(args, 2)?;
            let window = if args.flag("is_2D")? { window } else { window.along_first_axis() };
            ctx.im2col(&a, &b, window, args.take().dtype("dst_type")?)
        }
        "IM2COL_BACK" => {
            let [a, b] = args.tensors(["a", "b"])?;
            let (data, window) = (shape_in(&args.take(), "ne")?, window(args, 2)?);
            ctx.im2col_back(&a, &b, data, if args.flag("is_2D")? { window } else { window.along_first_axis() })
        }
        "CONV_3D" => ctx.conv_3d(&a(args)?, &args.tensor("b")?, &volume(args)?),
        "IM2COL_3D" => ctx.im2col_3d(&a(args)?, &args.tensor("b")?, &volume(args)?, args.take().dtype("dst_type")?),
        "COL2IM_1D" => ctx.col2im_1d(&a(args)?, positive(args, "s0")?, positive(args, "oc")?, args.count("p0")?),
        "POOL_2D_BACK" => {
            let [a, data] = args.tensors(["a", "af"])?;
            ctx.back("POOL_2D_BACK", pool(args, 2)?, &a, &[&data])
        }
        "POOL" => of_a(args, &|args| pool(args, axes)),
        "UPSCALE" => ctx.upscale(&a(args)?, positive(args, "scale_factor")?, resampling(&args.take())?),
        "INTERPOLATE" => of_a(args, &|args| {
            let shape = args.shape(4)?;
            Ok(Composite::Interpolate(resampling(&args.take())?, shape).into())
        }),

        "ARANGE" => ctx.arange(args.float("start")?, args.float("stop")?, args.float("step")?),
        "TIMESTEP_EMBEDDING" => {
            let timesteps = args.tensor("timesteps")?;
            let op = Composite::TimestepEmbedding { width: args.count("dim")?, max_period: args.float("max_period")? };
            ctx.apply(op, &[&timesteps])
        }
        "ROPE" | "ROPE_BACK" => {
            let (operands, factors) = (args.tensors(["a", "b"])?, args.optional_tensor("c")?);
            let op = Op::Rope(Box::new(rope(args, name == "ROPE_BACK")?));
            ctx.apply_to(target, op, &with_optional(&operands.each_ref(), &factors))
        }
        "GET_REL_POS" => ctx.get_rel_pos(&a(args)?, args.count("qh")?, args.count("kh")?),
        "ADD_REL_POS" => ctx.apply(Composite::AddRelPos, &args.tensors(["a", "pw", "ph"])?.each_ref()),

        "SSM_CONV" | "SSM_SCAN" | "RWKV_WKV6" | "RWKV_WKV7" | "GATED_LINEAR_ATTN" | "GATED_DELTA_NET" => {
            let recurrence = recurrence(name, args)?;
            let operands =
                recurrence.operand_names().iter().map(|name| args.tensor(name)).collect::<Result<Vec<_>>>()?;
            let operands = Vec::from_iter(&operands);
            // The form that ends in `_back` has one more operand.
            match args.left() {
                0 => ctx.recur(recurrence, &operands),
                _ => ctx.recur_back(recurrence, &operands, &args.tensor("grad")?),
            }
        }

        // A row of the table of functions needs no arm, unless it takes scalars.
        _ => match Function::from_name(name).expect("R names an operator that exists") {
            function if function.arity() == 1 => ctx.unary(function, &a(args)?, [0.0; 2], target),
            function => ctx.binary(function, &a(args)?, &args.tensor("b")?, target),
        },
    }
}

fn with_optional<'a>(tensors: &[&'a Tensor], optional: &'a Option<Tensor>) -> Vec<&'a Tensor> {
    tensors.iter().copied().chain(optional).collect()
}

fn positive(args: &mut Arguments, name: &str) -> Result<usize> {
    Ok(args.take().whole(name, 1..=i32::MAX.into())? as usize)
}

pub fn shape_in(extents: &Robj, name: &str) -> Result<Shape> {
    match length(extents) {
        count @ 1..=RANK => extents.extents(name, count),
        _ => Err(must_be(name, "one to five extents", extents)),
    }
}

/// One count for each of `N` axes, or one for all.
fn counts<const N: usize>(value: &Robj, name: &str) -> Result<[usize; N]> {
    let counts = value.sizes(name)?;
    let all = if let [each] = counts[..] { Some([each; N]) } else { <[usize; N]>::try_from(counts).ok() };
    let wanted = || must_be(name, &format!("1 or {N} whole numbers below 2^31"), value);
    all.filter(|all| all.iter().all(|&count| i32::try_from(count).is_ok())).ok_or_else(wanted)
}

fn volume(args: &mut Arguments) -> Result<Volume> {
    let channels = positive(args, "IC")?;
    let [stride, padding, dilation] = args.several(["s", "p", "d"], |args, name| counts(&args.take(), name))?;
    Ok(Volume { channels, stride, padding, dilation })
}

/// R gives a recurrence's setting before its operands.
fn recurrence(name: &str, args: &mut Arguments) -> Result<Recurrence> {
    Ok(match name {
        "SSM_CONV" => Recurrence::SsmConv,
        "SSM_SCAN" => Recurrence::SsmScan { kept: args.count("K")? },
        "RWKV_WKV6" => Recurrence::Wkv6,
        "RWKV_WKV7" => Recurrence::Wkv7,
        "GATED_LINEAR_ATTN" => Recurrence::GatedLinear { scale: args.float("scale")? },
        _ => Recurrence::GatedDelta { kept: args.count("K")? },
    })
}

/// Those of each axis but the first.
fn strides(args: &mut Arguments, axes: usize) -> Result<Vec<usize>> {
    STRIDE_NAMES[..axes - 1].iter().map(|name| args.size(name)).collect()
}

/// Reads the settings whose names are a letter and the number of an axis, such as `s0` and `s1`.
fn per_axis(args: &mut Arguments, letter: char, settings: &mut [usize]) -> Result<()> {
    for (axis, setting) in settings.iter_mut().enumerate() {
        *setting = args.count(&format!("{letter}{axis}"))?;
    }
    Ok(())
}

fn window(args: &mut Arguments, axes: usize) -> Result<Window> {
    let mut window = Window::new(axes);
    per_axis(args, 's', &mut window.stride[..axes])?;
    per_axis(args, 'p', &mut window.padding[..axes])?;
    per_axis(args, 'd', &mut window.dilation[..axes])?;
    Ok(Window { padding: window.padding.map(|at_each_end| 2 * at_each_end), ..window })
}

fn pool(args: &mut Arguments, axes: usize) -> Result<Op> {
    let reduction = modes::pooling(args.integer("op")?);
    let mut window = Window::new(axes);
    per_axis(args, 'k', &mut window.size[..axes])?;
    per_axis(args, 's', &mut window.stride[..axes])?;
    for (axis, name) in ["p0", "p1"].into_iter().enumerate().take(axes) {
        let padding = args.take();
        padding.whole(name, 0..=i32::MAX.into())?;
        window.padding[axis] = modes::pooling_padding(axes, padding.number(name)?);
    }
    Ok(Composite::Pool(reduction, Box::new(window)).into())
}

fn resampling(mode: &Robj) -> Result<Resampling> {
    let wanted = "a `GGML_SCALE_MODE_*` with any flags, of which antialiasing needs bilinear";
    modes::resampling(mode.integer("mode")?).ok_or_else(|| must_be("mode", wanted, mode))
}

fn rope(args: &mut Arguments, backward: bool) -> Result<Rope> {
    let dims = args.count("n_dims")?;
    let sections = args.take().sizes("sections")?;
    let mode = args.take();
    Ok(Rope {
        dims,
        pairing: modes::pairing(mode.integer("mode")?).ok_or_else(|| must_be("mode", "a `GGML_ROPE_TYPE_*`", &mode))?,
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
        let context = ctx.handle::<Context>("ctx")?;
        let target = if inplace.flag("inplace")? { Target::InPlace } else { Target::New };
        let mut arguments = Arguments::new(&arguments);
        let result = build(name.key(), &context, &mut arguments, target)?;
        assert_eq!(arguments.left(), 0, "{} ignored some arguments", name.key());
        Ok(wrap::<TensorNode>(result))
    })
}

#[extendr]
fn rs_gradients(ctx: Robj, loss: Robj, params: Robj) -> Robj {
    guard(|| {
        let context = ctx.handle::<Context>("ctx")?;
        let gradients = context.gradients(&loss.tensor("loss")?, &params.handles::<TensorNode>("params")?)?;
        Ok(extendr_api::List::from_values(gradients.into_iter().map(wrap::<TensorNode>)))
    })
}

#[extendr]
fn rs_set_precision(tensor: Robj, key: Robj) -> Robj {
    guard(|| {
        let precision = if key.key() == "f16" { Precision::Rounded } else { Precision::Exact };
        tensor.tensor("tensor")?.set_precision(precision).map(|()| &tensor)
    })
}

/// Changes a setting of a tensor that has been made, and gives that tensor.
#[extendr]
fn rs_amend(tensor: Robj, key: Robj, value: Robj) -> Robj {
    guard(|| {
        match key.key() {
            "rope_offset" => {
                tensor.tensor("a")?.set_rope_offset(value.whole("n_offs", 0..=i32::MAX.into())? as usize)?
            }
            "exact_attention" => tensor.tensor("tensor")?.set_exact_attention(value.flag("prec")?)?,
            key => tensor.tensor("tensor")?.add_sinks(&value.tensor("sinks")?, key == "attention_sinks")?,
        }
        Ok(&tensor)
    })
}

extendr_module! {
    mod operators;
    fn rs_operator;
    fn rs_gradients;
    fn rs_set_precision;
    fn rs_amend;
}
