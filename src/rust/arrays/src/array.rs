//! Arrays: expressions with R's types.

use ggmlrs_ir::{DType, Layout, RANK, Shape};

use crate::expression::{Contents, Expression, SharedBackend, is_host};
use crate::types::Type;

/// Its elements are stored as [`Type::storage`] says, or quantised, or as bytes.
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

    pub fn number(value: f64, of: Type, backend: SharedBackend) -> Self {
        let contents = Contents::Number(of.storage().round(value));
        Self::new(Expression::input(Layout::packed(of.storage(), [1; RANK]), backend, contents), of)
    }

    /// The same type and history, with other elements.
    pub(crate) fn with_expression(&self, expression: Expression) -> Self {
        Self { expression, of: self.of, cut_by: self.cut_by }
    }

    pub fn layout(&self) -> &Layout {
        self.expression.layout()
    }

    pub fn shape(&self) -> Shape {
        self.layout().shape
    }

    /// It lies on this backend's device, and is computed by this backend.
    pub fn backend(&self) -> &SharedBackend {
        self.expression.backend()
    }

    /// Whether it depends on the argument of a compiled function or of a loop's body, and so has no values.
    pub fn is_abstract(&self) -> bool {
        self.expression.is_abstract()
    }

    /// Whether it is a transposed quantised matrix, which has bytes only the other way round.
    pub fn is_transposed_quantised(&self) -> bool {
        self.layout().block_axis() == 1
    }

    /// The type in which its elements are picked or rearranged. Bytes stay so.
    pub(crate) fn moved_type(&self) -> DType {
        if self.layout().dtype == DType::U8 { DType::U8 } else { self.of.storage() }
    }

    /// An array like it that has no values, and so holds no memory.
    pub fn emptied(&self) -> Self {
        Self::new(Expression::placeholder(*self.layout(), self.backend().clone(), 0), self.of)
    }

    /// Its value, if that is one number which is known on the host.
    pub fn as_number(&self) -> Option<f64> {
        self.expression.number()
    }

    /// The type and the backend of a result from several. A GPU goes before the host.
    pub(crate) fn common(arrays: &[&Self]) -> (Type, SharedBackend) {
        let of = arrays.iter().map(|array| array.of).reduce(Type::joined).expect("there is an array");
        let leader = arrays.iter().min_by_key(|array| (array.of.is_plain, is_host(array.backend())));
        (of, leader.expect("there is an array").backend().clone())
    }
}
