//! Arrays and their types, and the ways in and out.

use std::rc::Rc;

use ggmlrs_runtime::{Cell, Context, DType, Function, Layout, RANK, Result, Shape, Tensor, Term, same_device};

use crate::expression::{Expression, Flow, Node, Value};
use crate::{Home, Session, is_host};

/// R's kinds of number, in the order in which they are promoted. In all of them, NaN stands for a missing value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Logical,
    Integer,
    Real,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Type {
    pub kind: Kind,
    /// That of its values if they are real, and otherwise of real results from them.
    pub precision: DType,
    /// It came from plain values alone, and takes the precision and the device of any other array that it meets.
    pub is_plain: bool,
}

impl Type {
    pub fn plain(kind: Kind) -> Self {
        Self { kind, precision: DType::F64, is_plain: true }
    }

    /// A double holds every integer, and sums of them, exactly.
    pub fn storage(self) -> DType {
        match self.kind {
            Kind::Logical => DType::F32,
            Kind::Integer => DType::F64,
            Kind::Real => self.precision,
        }
    }

    pub fn with_kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    pub fn at_least(self, kind: Kind) -> Self {
        self.with_kind(self.kind.max(kind))
    }

    /// Sums of 16-bit floats stay in F32.
    pub fn accumulated(self) -> Self {
        Self { precision: self.precision.accumulator(), ..self }
    }

    /// What both are promoted to. The precision is that of the one with the better claim, or else one that holds both.
    pub fn joined(self, other: Self) -> Self {
        let claim = |side: Self| (!side.is_plain, side.kind == Kind::Real);
        let precision = match claim(self).cmp(&claim(other)) {
            std::cmp::Ordering::Less => other.precision,
            std::cmp::Ordering::Equal if other.precision == DType::F64 => DType::F64,
            std::cmp::Ordering::Equal if other.precision != self.precision => self.precision.accumulator(),
            _ => self.precision,
        };
        Self { kind: self.kind.max(other.kind), precision, is_plain: self.is_plain && other.is_plain }
    }
}

/// Its elements are stored as [`Type::storage`] says, or quantised.
#[derive(Clone)]
pub struct Array {
    pub(crate) expression: Expression,
    pub of: Type,
    /// The operation that cut it off from the parameters of a gradient.
    pub(crate) cut_by: Option<&'static str>,
}

impl Array {
    pub(crate) fn new(expression: Expression, of: Type) -> Self {
        Self { expression, of, cut_by: None }
    }

    pub fn number(value: f64, of: Type, home: Home) -> Self {
        let (dtype, mut bytes, mut rounded) = (of.storage(), [0; 8], [0.0]);
        dtype.encode(&[value], &mut bytes[..dtype.size()]);
        dtype.decode(&bytes[..dtype.size()], &mut rounded);
        Self::new(Node::leaf(Layout::packed(dtype, [1; RANK]), home, Some(Value::Number(rounded[0]))), of)
    }

    pub fn layout(&self) -> &Layout {
        self.expression.layout()
    }

    pub fn shape(&self) -> Shape {
        self.layout().shape
    }

    pub fn home(&self) -> &Home {
        &self.expression.home
    }

    pub fn is_abstract(&self) -> bool {
        self.expression.is_abstract
    }

    /// Its value, if that is one number which is known on the host.
    pub fn as_number(&self) -> Option<f64> {
        if let Some(Value::Number(number)) = self.expression.value() { Some(number) } else { None }
    }

    /// The type and the home of a result from several: a GPU goes before the host.
    pub fn common(arrays: &[&Self]) -> (Type, Home) {
        let of = arrays.iter().map(|array| array.of).reduce(Type::joined).expect("there is an array");
        let leader = arrays.iter().min_by_key(|array| (array.of.is_plain, is_host(array.home())));
        (of, leader.expect("there is an array").home().clone())
    }
}

/// Whether each element is not zero.
pub(crate) fn truth(x: Term) -> Term {
    x.apply(Function::Sgn).apply(Function::Abs)
}

/// Whole numbers, with those beyond R's integers missing, and no negative zero.
pub(crate) fn bounded(x: Term) -> Term {
    (x + 0.0).kept(x.apply(Function::Abs).affine(-1.0, 2f32.powi(31)), 0.5, f32::NAN)
}

impl Session {
    /// A new array, whose elements `fill` writes to the tensor that it is given.
    pub fn create(
        &self,
        layout: Layout,
        of: Type,
        home: Home,
        fill: impl FnOnce(&Tensor) -> Result<()>,
    ) -> Result<Array> {
        let cell = self.workspace.cell(&home.device(), layout.span())?;
        fill(&self.sheet().context().showing(layout, &cell))?;
        Ok(Array::new(Node::leaf(layout, home, Some(Value::Stored(Rc::new(cell)))), of))
    }

    /// Computes those that can be, as one graph.
    pub fn evaluate(&self, arrays: &[Array]) -> Result<()> {
        self.compute(arrays.iter().filter(|array| !array.is_abstract()).map(|array| &array.expression))
    }

    /// Whether reading its values would lose a gradient.
    pub fn is_watched(&self, array: &Array) -> bool {
        self.watcher(&array.expression).is_some()
    }

    /// Computes it, and shows `read` a contiguous tensor of its elements.
    pub fn inspect<T>(&self, array: &Array, read: impl FnOnce(&Tensor) -> Result<T>) -> Result<T> {
        let whole = self.whole(array)?;
        self.compute([&array.expression, &whole])?;
        let cell = self.cell_of(&whole)?;
        read(&self.sheet().context().showing(Layout::packed(whole.layout().dtype, array.shape()), &cell))
    }

    /// A node that is not a view, and has the same elements in order.
    pub(crate) fn whole(&self, array: &Array) -> Result<Expression> {
        let (layout, origin) = (array.layout(), array.expression.origin());
        if layout.is_contiguous() && layout.elements() == origin.layout().elements() {
            return Ok(origin);
        }
        let dtype = array.of.storage();
        self.lift(array.home(), Flow::Stopped, [&array.expression], |[x]| x.then(|context, x| context.cast(x, dtype)))
    }

    /// Computes a node that is not a view. A number gets a cell of its own.
    pub(crate) fn cell_of(&self, node: &Expression) -> Result<Rc<Cell>> {
        self.compute([node])?;
        match node.value().expect("it was computed") {
            Value::Stored(cell) => Ok(cell),
            Value::Number(number) => {
                let cell = self.workspace.cell(&node.home.device(), node.layout().span())?;
                self.sheet().context().showing(*node.layout(), &cell).fill(number).map(|()| Rc::new(cell))
            }
        }
    }

    /// Its elements as `dtype`, for an operation on `home`.
    pub(crate) fn operand(&self, array: &Array, dtype: DType, home: &Home) -> Result<Expression> {
        if let Some(number) = array.as_number() {
            let of = Type { kind: Kind::Real, precision: dtype, is_plain: true };
            return Ok(Array::number(number, of, home.clone()).expression);
        }
        if array.layout().dtype == dtype {
            return Ok(array.expression.clone());
        }
        self.lift(array.home(), Flow::Open, [&array.expression], |[x]| x.cast(dtype))
    }

    /// The result of the operation `name`, whose formula is given each input in a type of its own.
    pub(crate) fn derive<const N: usize>(
        &self,
        name: &'static str,
        (of, home): (Type, Home),
        inputs: [(&Array, DType); N],
        formula: impl for<'a> FnOnce([Term<'a>; N]) -> Term<'a>,
    ) -> Result<Array> {
        let operands =
            inputs.iter().map(|&(array, dtype)| self.operand(array, dtype, &home)).collect::<Result<Vec<_>>>()?;
        let flow = if of.kind == Kind::Real { Flow::Open } else { Flow::Stopped };
        let operands = std::array::from_fn(|index| &operands[index]);
        let expression = self.lift(&home, flow, operands, |terms| formula(terms).cast(of.storage()))?;
        let is_cut = flow == Flow::Stopped && inputs.iter().any(|(array, _)| self.is_watched(array));
        let cut_by = if is_cut { Some(name) } else { inputs.iter().find_map(|(array, _)| array.cut_by) };
        Ok(Array { expression, of, cut_by })
    }

    /// As [`Self::derive`], from one array that is given in the type of the result.
    pub(crate) fn transform(
        &self,
        name: &'static str,
        x: &Array,
        of: Type,
        formula: impl for<'a> FnOnce(Term<'a>) -> Term<'a>,
    ) -> Result<Array> {
        self.derive(name, (of, x.home().clone()), [(x, of.storage())], |[x]| formula(x))
    }

    /// As R's `as.logical()`, `as.integer()` and `as.double()`.
    pub fn cast(&self, x: &Array, of: Type) -> Result<Array> {
        let (name, from) = (if of.kind == Kind::Logical { "as.logical" } else { "as.integer" }, x.of.storage());
        match of.kind {
            kind if kind >= x.of.kind => self.transform(name, x, of, |x| x),
            Kind::Logical => self.derive(name, (of, x.home().clone()), [(x, from)], |[x]| truth(x)),
            _ => self.transform(name, x, of, |x| bounded(x.apply(Function::Trunc))),
        }
    }

    /// The same values on `home`. They are copied at once, unless a function is being traced.
    pub fn moved(&self, x: &Array, home: &Home) -> Result<Array> {
        if std::sync::Arc::ptr_eq(x.home(), home) {
            return Ok(x.clone());
        }
        let is_turned = x.layout().block_axis() == 1;
        let source = if is_turned { self.permuted(x, [1, 0, 2, 3, 4])? } else { x.clone() };
        let copy = self.lift(home, Flow::Open, [&source.expression], |[x]| x.then(Context::cont))?;
        if !self.is_tracing() && !copy.is_abstract && !same_device(&x.home().device(), &home.device()) {
            self.compute([&copy])?;
        }
        let copy = Array { expression: copy, ..source };
        if is_turned { self.permuted(&copy, [1, 0, 2, 3, 4]) } else { Ok(copy) }
    }
}
