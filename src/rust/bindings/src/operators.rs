//! The table of operators. An arm reads its arguments in the order of the R function's signature.

use extendr_api::{Robj, extendr, extendr_module};
use ggmlrs_core::{Context, Function, Node, Result, Target, Tensor};

use crate::argument::{Argument, Arguments};
use crate::guard::guard;
use crate::handle::wrap;

fn build(name: &str, ctx: &Context, args: &mut Arguments, target: Target) -> Result<Tensor> {
    match name {
        "SCALE" => ctx.unary(Function::Scale, &args.tensor("a")?, [args.float("s")?, -0.0], target),
        "CLAMP" => {
            ctx.unary(Function::Clamp, &args.tensor("a")?, [args.float("min_val")?, args.float("max_val")?], target)
        }
        "LEAKY_RELU" => {
            ctx.unary(Function::LeakyRelu, &args.tensor("a")?, [args.float("negative_slope")?, 0.0], target)
        }

        "DUP" => ctx.dup(&args.tensor("a")?, target),
        "CONT" => ctx.cont(&args.tensor("a")?),
        "CPY" => ctx.cpy(&args.tensor("a")?, &args.tensor("b")?),
        "REPEAT" => ctx.repeat(&args.tensor("a")?, &args.tensor("b")?),
        "CONCAT" => ctx.concat(&args.tensor("a")?, &args.tensor("b")?, args.size("dim")?),
        "GET_ROWS" => ctx.get_rows(&args.tensor("a")?, &args.tensor("b")?),

        "RESHAPE" => ctx.reshape(&args.tensor("a")?, args.shape(args.left())?),
        "VIEW" => view(ctx, args),
        "VIEW_TENSOR" => ctx.view_whole(&args.tensor("src")?),
        "TRANSPOSE" => ctx.transpose(&args.tensor("a")?),
        "PERMUTE" => ctx.permute(
            &args.tensor("a")?,
            [args.size("axis0")?, args.size("axis1")?, args.size("axis2")?, args.size("axis3")?, 4],
        ),

        "SUM" => ctx.sum(&args.tensor("a")?),
        "SUM_ROWS" => ctx.sum_rows(&args.tensor("a")?),
        "MEAN" => ctx.mean(&args.tensor("a")?),
        "SOFT_MAX" => ctx.soft_max(&args.tensor("a")?, target),
        "NORM" => ctx.norm(&args.tensor("a")?, true, args.float("eps")?, target),
        "RMS_NORM" => ctx.norm(&args.tensor("a")?, false, args.float("eps")?, target),

        "MUL_MAT" => ctx.mul_mat(&args.tensor("a")?, &args.tensor("b")?),

        // A row of the engine's table of functions needs no arm, unless it takes scalars.
        _ => match Function::from_name(name).expect("R names an operator that exists") {
            function if function.arity() == 1 => ctx.unary(function, &args.tensor("a")?, [0.0; 2], target),
            function => ctx.binary(function, &args.tensor("a")?, &args.tensor("b")?, target),
        },
    }
}

/// After `a` come the extents, a stride for each but the first, and the offset.
fn view(ctx: &Context, args: &mut Arguments) -> Result<Tensor> {
    let a = args.tensor("a")?;
    let rank = args.left() / 2;
    let shape = args.shape(rank)?;
    let strides: Vec<usize> =
        ["nb1", "nb2", "nb3"][..rank - 1].iter().map(|name| args.size(name)).collect::<Result<_>>()?;
    ctx.view(&a, shape, &strides, args.size("offset")?)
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

extendr_module! {
    mod operators;
    fn rs_operator;
}
