//! Makes one graph for any size of batch, from graphs for three sizes.
//!
//! They must have the same nodes. A constant that differs among them becomes a formula of the batch's size, which must
//! give all three. So `[37, 6]`, `[46, 6]` and `[131, 6]` become `[n, 6]`, and the divisor of a mean becomes `n`.

use ggmlrs_ir::{DType, Error, Result, ensure, error};

use super::Draft;
use super::writer::{Constant, integer, new_node};
use crate::element::Element;
use crate::proto::{Attribute, Extent, Graph, Node, ValueInfo};

const SYMBOL: &str = "batch";
const DOUBLE: Element = Element::Real(DType::F64);

/// The powers of the size that a constant may be linear in.
const POWERS: [f64; 5] = [1.0, -1.0, 2.0, 0.5, -0.5];

fn irregular() -> Error {
    error!(
        Unsupported,
        "the function depends on the size of the batch in a way that cannot be written, as a loop over the samples, a \
         causal mask, positions, a quantile, a running maximum or `log(nrow(x))` does. Leave out `batch`."
    )
}

/// Says that a value is `(slope * size^power + offset)^outer`.
struct Formula {
    power: f64,
    slope: f64,
    offset: f64,
    outer: f64,
}

impl Formula {
    fn through(values: [f64; 3], sizes: &[usize], element: Element) -> Option<Self> {
        if values.iter().all(|value| value.to_bits() == values[0].to_bits()) {
            return Some(Self { power: 1.0, slope: 0.0, offset: values[0], outer: 1.0 });
        }
        let tolerance = if element == Element::Real(DType::F32) { 2e-7 } else { 1e-13 };
        let fitted = |power: f64, outer: f64| {
            let x = [0, 1, 2].map(|at| (sizes[at] as f64).powf(power));
            let y = values.map(|value| value.powf(1.0 / outer));
            // A line through rounded points would be far out at other sizes, so its offset is 0 or its terms are whole.
            let slope = ((y[2] - y[0]) / (x[2] - x[0])).round();
            let lines = [(slope, (y[0] - slope * x[0]).round()), (y[0] / x[0], 0.0)];
            let is_on = |(slope, offset): (f64, f64), at: usize| {
                (slope * x[at] + offset - y[at]).abs() <= 2.0 * tolerance * y[at].abs()
            };
            let (slope, offset) = lines.into_iter().find(|&line| line.0 != 0.0 && (0..3).all(|at| is_on(line, at)))?;
            Some(Self { power, slope, offset, outer })
        };
        POWERS.iter().find_map(|&power| fitted(power, 1.0)).or_else(|| fitted(1.0, -1.0))
    }
}

/// The nodes and constants that compute a constant from the batch's size.
fn computed(constant: &Constant, formulas: &[Formula], nodes: &mut Vec<Node>, constants: &mut Vec<Constant>) {
    let mut value = String::from("/size");
    for (step, operator) in ["Pow", "Mul", "Add", "Pow"].into_iter().enumerate() {
        let operands = Vec::from_iter(formulas.iter().map(|it| [it.power, it.slope, it.offset, it.outer][step]));
        if operator == "Pow" && operands.iter().all(|&power| power == 1.0) {
            continue;
        }
        let [operand, result] = ["operand", "result"].map(|role| format!("{}/{role}{step}", constant.name));
        constants.push(Constant::new(operand.clone(), DOUBLE, &constant.dims, &operands));
        nodes.push(new_node(operator, vec![value, operand], vec![result.clone()], Vec::new()));
        value = result;
    }
    nodes.push(new_node("Cast", vec![value], vec![constant.name.clone()], vec![cast_to(constant.element)]));
}

fn cast_to(element: Element) -> Attribute {
    integer("to", element.code().into())
}

fn extents(info: &mut ValueInfo) -> &mut Vec<Extent> {
    let tensor = info.of.as_mut().and_then(|of| of.tensor.as_mut());
    &mut tensor.and_then(|tensor| tensor.shape.as_mut()).expect("a port has a shape").extents
}

/// Opens the extents that differ. It gives the name and an axis of the first port that has the batch.
fn open_extents(ports: &mut [ValueInfo], others: &mut [ValueInfo], sizes: &[usize]) -> Option<(String, usize)> {
    let mut found = None;
    for (port, other) in ports.iter_mut().zip(others) {
        let name = port.name.clone();
        for (axis, (extent, other)) in extents(port).iter_mut().zip(extents(other)).enumerate() {
            let is_batch = [extent.value, other.value] == [0, 1].map(|at| Some(sizes[at] as i64));
            if extent != other {
                *extent = Extent { value: None, symbol: if is_batch { SYMBOL } else { "" }.into() };
            }
            found = found.or(is_batch.then(|| (name.clone(), axis)));
        }
    }
    found
}

pub fn merged(mut drafts: Vec<Draft>, sizes: &[usize]) -> Result<Graph> {
    let Draft { mut graph, constants } = drafts.remove(0);
    if drafts.is_empty() {
        return Ok(Graph { initializers: constants.into_iter().map(Constant::into_tensor).collect(), ..graph });
    }
    if drafts.iter().any(|other| other.graph.nodes != graph.nodes) {
        return Err(irregular());
    }
    open_extents(&mut graph.outputs, &mut drafts[0].graph.outputs, sizes);
    let (input, axis) = open_extents(&mut graph.inputs, &mut drafts[0].graph.inputs, sizes).ok_or_else(irregular)?;
    let names = |names: &[&str]| names.iter().map(|&name| name.into()).collect();
    let mut nodes = vec![
        new_node("Shape", vec![input], names(&["/shape"]), Vec::new()),
        new_node("Gather", names(&["/shape", "/axis"]), names(&["/count"]), Vec::new()),
        new_node("Cast", names(&["/count"]), names(&["/size"]), vec![cast_to(DOUBLE)]),
    ];
    let mut kept = vec![Constant::new("/axis".into(), Element::INT64, &[], &[axis as f64])];
    for (position, constant) in constants.into_iter().enumerate() {
        let others = [0, 1].map(|draft| &drafts[draft].constants[position]);
        if others.iter().all(|&other| *other == constant) {
            kept.push(constant);
            continue;
        }
        ensure!(others.iter().all(|other| other.dims == constant.dims), Unsupported, "{}", irregular());
        let values = [&constant, others[0], others[1]].map(Constant::values);
        let formula = |at: usize| Formula::through(values.each_ref().map(|own| own[at]), sizes, constant.element);
        let formulas: Option<Vec<Formula>> = (0..values[0].len()).map(formula).collect();
        computed(&constant, &formulas.ok_or_else(irregular)?, &mut nodes, &mut kept);
    }
    nodes.append(&mut graph.nodes);
    Ok(Graph { nodes, initializers: kept.into_iter().map(Constant::into_tensor).collect(), ..graph })
}
