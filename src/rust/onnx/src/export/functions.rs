//! The element-wise functions, as formulas of ONNX's operators.

use ggmlrs_ir::Function;

use super::writer::{Named, Writer};

/// `x`, `y` and `z` are the operands, and `s` and `t` the scalars. `Number` turns a test into 0 or 1. A name in
/// capitals is another function of the table, of one operand.
fn formula(function: Function) -> Option<&'static str> {
    use Function::*;
    Some(match function {
        Fill => "s",
        Add => "Add(x, y)",
        Sub => "Sub(x, y)",
        Mul => "Mul(x, y)",
        Div => "Div(x, y)",
        Max => "Max(x, y)",
        Min => "Min(x, y)",
        Pow => "Pow(x, y)",
        Scale => "Add(Mul(x, s), t)",
        Clamp => "Min(Max(x, s), t)",
        Abs => "Abs(x)",
        Neg => "Neg(x)",
        Sgn => "Where(Equal(x, x), Sign(x), x)",
        Step => "Where(Equal(x, x), Number(Greater(x, 0)), x)",
        Sqr => "Mul(x, x)",
        Sqrt => "Sqrt(x)",
        Floor => "Floor(x)",
        Ceil => "Ceil(x)",
        Trunc => "Where(Less(x, 0), Ceil(x), Floor(x))",
        Round => "Where(Equal(Abs(Sub(x, Round(x))), 0.5), Add(x, Mul(Sign(x), 0.5)), Round(x))",
        RoundEven => "Round(x)",
        Mod => "Where(Equal(Abs(y), inf), Where(Less(Mul(x, y), 0), y, x), Sub(x, Mul(Floor(Div(x, y)), y)))",
        FloorDiv => "Floor(Div(x, y))",

        Exp => "Exp(x)",
        Expm1 => "Where(Less(Abs(x), 0.5), Mul(Tanh(Mul(x, 0.5)), Add(Exp(x), 1)), Sub(Exp(x), 1))",
        Log => "Log(x)",
        // Near 0 it is twice the inverse hyperbolic tangent of x / (2 + x), whose series converges fast.
        Log1p => "Where(Less(Abs(x), 0.01), Mul(2, AtanhSeries(Div(x, Add(x, 2)))), Log(Add(x, 1)))",
        Log2 => "Div(Log(x), Log(2))",
        Log10 => "Div(Log(x), Log(10))",
        Sin => "Sin(x)",
        Cos => "Cos(x)",
        Tan => "Div(Sin(x), Cos(x))",
        SinPi => "Where(Equal(x, Round(x)), Sub(x, x), Sin(Mul(pi, Sub(x, Mul(2, Round(Div(x, 2)))))))",
        CosPi => "SINPI(Add(x, 0.5))",
        TanPi => "Div(SINPI(x), COSPI(x))",
        Asin => "Asin(x)",
        Acos => "Acos(x)",
        Atan => "Atan(x)",
        Sinh => "Mul(Sub(EXPM1(x), EXPM1(Neg(x))), 0.5)",
        Cosh => "Mul(Add(Exp(x), Exp(Neg(x))), 0.5)",
        Tanh => "Tanh(x)",
        Asinh => "Asinh(x)",
        Acosh => "Acosh(x)",
        Atanh => "Mul(Sub(LOG1P(x), LOG1P(Neg(x))), 0.5)",
        NormalCdf => "Where(Less(x, -2.5), LowerTail(Max(Neg(x), 2.5)), Mul(Add(Erf(Div(x, Sqrt(2))), 1), 0.5))",

        // A runtime's own may be exact only to 1e-7 of 1.
        Sigmoid => "Div(1, Add(Exp(Neg(x)), 1))",
        Softplus => "Add(Max(x, 0), LOG1P(Exp(Neg(Abs(x)))))",
        Relu => "Relu(x)",
        LeakyRelu => "Where(Less(x, 0), Mul(x, s), x)",
        Elu => "Where(Less(x, 0), EXPM1(x), x)",
        Silu => "Mul(x, SIGMOID(x))",
        Gelu => "Mul(x, SIGMOID(Mul(Sqrt(Div(8, pi)), Add(x, Mul(0.044715, Mul(x, Mul(x, x)))))))",
        GeluErf => "Mul(Mul(x, Add(Erf(Div(x, 1.4142135623730951)), 1)), 0.5)",
        GeluQuick => "Mul(x, SIGMOID(Mul(x, 1.702)))",
        HardSigmoid => "Min(Max(Div(Add(x, 3), 6), 0), 1)",
        HardSwish => "Mul(x, HARDSIGMOID(x))",

        Less => "Where(And(Equal(x, x), Equal(y, y)), Number(Less(x, y)), nan)",
        LessEqual => "Where(And(Equal(x, x), Equal(y, y)), Number(LessOrEqual(x, y)), nan)",
        Equal => "Where(And(Equal(x, x), Equal(y, y)), Number(Equal(x, y)), nan)",
        And => "Where(Or(Equal(x, 0), Equal(y, 0)), 0, Abs(Mul(SGN(x), SGN(y))))",
        Or => "Where(Or(Greater(Abs(x), 0), Greater(Abs(y), 0)), 1, Add(x, y))",
        IsNan => "Number(Not(Equal(x, x)))",
        Chain => "Where(Or(Equal(x, 0), And(Equal(y, 0), Equal(Abs(x), inf))), 0, Mul(x, y))",
        Select => "Where(Greater(Abs(x), 0), y, z)",
        Gamma | LogGamma | Polygamma => return None,
    })
}

/// The formula that a name within another stands for.
fn named_formula(name: &str) -> Option<String> {
    match name {
        "AtanhSeries" => {
            Some("Mul(x, Add(1, Mul(SQR(x), Add(Div(1, 3), Mul(SQR(x), Add(0.2, Div(SQR(x), 7)))))))".into())
        }
        // That of the normal distribution below `-x`, by Laplace's continued fraction.
        "LowerTail" => {
            let fraction = (1..=20).rev().fold("x".into(), |rest: String, term| format!("Add(x, Div({term}, {rest}))"));
            Some(format!("Div(Exp(Mul(SQR(x), -0.5)), Mul(Sqrt(Mul(2, pi)), {fraction}))"))
        }
        _ => Function::from_name(name).and_then(formula).map(String::from),
    }
}

struct Evaluation<'a> {
    writer: &'a Writer,
    operands: &'a [Named],
    scalars: [f64; 2],
    element: crate::Element,
}

impl Evaluation<'_> {
    /// That of the term with which `text` begins, which is then taken off.
    fn term(&self, text: &mut &str) -> Named {
        let (word, rest) = text.split_at(text.find(['(', ',', ')']).unwrap_or(text.len()));
        *text = rest;
        let mut arguments = Vec::new();
        let mut separator = "(";
        while let Some(rest) = text.strip_prefix(separator) {
            *text = rest;
            arguments.push(self.term(text));
            separator = ", ";
        }
        if arguments.is_empty() {
            return self.leaf(word);
        }
        *text = &text[1..];
        match named_formula(word) {
            Some(own) => Evaluation { operands: &arguments, ..*self }.term(&mut own.as_str()),
            None if word == "Number" => self.writer.cast(&arguments[0], self.element),
            None => self.writer.each(word, &Vec::from_iter(&arguments)),
        }
    }

    fn leaf(&self, word: &str) -> Named {
        let number = match word {
            "x" => return self.operands[0].clone(),
            "y" => return self.operands[1].clone(),
            "z" => return self.operands[2].clone(),
            "s" => self.scalars[0],
            "t" => self.scalars[1],
            "pi" => std::f64::consts::PI,
            _ => word.parse().expect("the formula is sound"),
        };
        self.writer.scalar(self.element, number)
    }
}

impl Writer {
    /// There is none if ONNX lacks the function. The operands have this type.
    pub fn function(
        &self,
        function: Function,
        scalars: [f64; 2],
        operands: &[Named],
        element: crate::Element,
    ) -> Option<Named> {
        let mut text = match (function, scalars) {
            (Function::Scale, [_, 0.0]) => "Mul(x, s)",
            (Function::Scale, [1.0, _]) => "Add(x, t)",
            _ => formula(function)?,
        };
        Some(Evaluation { writer: self, operands, scalars, element }.term(&mut text))
    }
}
