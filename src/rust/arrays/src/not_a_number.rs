//! Finds the operation that made the NaN in a result.
//!
//! While a site is set, new expressions remember it, and keep their operands when they are computed. The search starts
//! from the result and follows the NaN back, so it passes over those that a select or a zero cotangent has dropped.

use std::collections::{HashMap, HashSet};

use ggmlrs_ir::Function::IsNan;
use ggmlrs_ir::{DType, RANK, Reduction, Result};

use crate::array::Array;
use crate::expression::Expression;
use crate::profile::operation_name;
use crate::record::Gradients;
use crate::session::Session;
use crate::types::{Kind, Type};

/// Where in the user's code an expression was recorded.
#[derive(Clone, Copy)]
pub struct Site {
    /// The client knows what it stands for.
    pub number: u32,
    /// The expression is part of the gradient of what was recorded there.
    pub is_backward: bool,
}

impl Session {
    pub fn set_site(&self, number: Option<u32>) {
        self.site.set(number.map(|number| Site { number, is_backward: false }));
    }

    /// The earliest operation that gives a NaN from operands without one, and whose NaN reaches one of `arrays`.
    pub fn origin_of_nan(&self, arrays: &[Array]) -> Result<Option<(Site, String)>> {
        let mut answers: HashMap<(u64, usize), bool> = HashMap::new();
        let mut with_nan = |expressions: Vec<Expression>| {
            let mut found = Vec::new();
            for expression in expressions {
                let known = answers.get(&expression.key()).copied();
                let answer = known.map_or_else(|| self.has_nan(&expression), Ok)?;
                answers.insert(expression.key(), answer);
                found.extend(answer.then_some(expression));
            }
            Ok(found)
        };
        let mut waiting = with_nan(arrays.iter().map(|array| array.expression.clone()).collect())?;
        let mut visited = HashSet::new();
        let mut origins = Vec::new();
        while let Some(expression) = waiting.pop() {
            if !visited.insert(expression.key()) {
                continue;
            }
            let operands = expression.operands();
            // A NaN that is an operand of its own was in the data, or was written in the code.
            let is_computed = !operands.is_empty();
            let sources = with_nan(operands)?;
            if is_computed && sources.is_empty() {
                origins.extend(expression.source.site.map(|site| (expression, site)));
            }
            waiting.extend(sources);
        }
        let first = origins.into_iter().min_by_key(|(expression, _)| expression.key());
        Ok(first.map(|(expression, site)| (site, operation_name(&expression.source.op))))
    }

    fn has_nan(&self, expression: &Expression) -> Result<bool> {
        if !expression.layout().dtype.is_real() || expression.is_abstract() {
            return Ok(false);
        }
        let count = self.record(expression.backend(), Gradients::Stop, [expression], |[x]| {
            x.apply(IsNan).reduce(Reduction::Sum, [1; RANK]).cast(DType::F32)
        })?;
        self.compute([expression, &count])?;
        let mut value = [0.0];
        let count = Array::new(count, Type::chosen(Kind::Real, DType::F32));
        self.inspect(&count, |elements| elements.read_values(0, &mut value))?;
        Ok(value[0] > 0.0)
    }
}
