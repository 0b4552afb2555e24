//! R's types, and how they are promoted.

use ggmlrs_ir::DType;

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
    /// Its values are real, but came from integers, and are stored as doubles so that they stay exact.
    pub is_wide: bool,
}

impl Type {
    pub fn plain(kind: Kind) -> Self {
        Self { kind, precision: DType::F64, is_plain: true, is_wide: false }
    }

    /// With a precision that the user chose.
    pub fn chosen(kind: Kind, precision: DType) -> Self {
        Self { kind, precision, is_plain: false, is_wide: false }
    }

    /// A double holds every integer, and sums of them, exactly.
    pub fn storage(self) -> DType {
        match self.kind {
            Kind::Logical => DType::F32,
            Kind::Real if !self.is_wide => self.precision,
            Kind::Integer | Kind::Real => DType::F64,
        }
    }

    /// Whether it may have whole numbers that its precision would round.
    pub fn holds_integers(self) -> bool {
        self.is_wide || (self.kind == Kind::Integer && self.precision != DType::F64)
    }

    /// Whether the user has had its values rounded to a precision.
    pub fn is_rounded(self) -> bool {
        self.kind == Kind::Real && !self.is_plain && !self.is_wide
    }

    /// Integers that become reals keep their values.
    pub fn with_kind(self, kind: Kind) -> Self {
        Self { kind, is_wide: kind == Kind::Real && self.holds_integers(), ..self }
    }

    /// That of a real result which need not be whole.
    pub fn fractional(self) -> Self {
        Self { kind: Kind::Real, is_wide: false, ..self }
    }

    pub fn at_least(self, kind: Kind) -> Self {
        self.with_kind(self.kind.max(kind))
    }

    /// Sums of 16-bit floats stay in F32.
    pub fn accumulated(self) -> Self {
        Self { precision: self.precision.accumulator(), ..self }
    }

    /// What both are promoted to. A precision that the user chose counts for more than that of plain values, and that
    /// of reals for more than that of integers. Between equals, the result has a precision that holds both.
    pub fn joined(self, other: Self) -> Self {
        let weight = |side: Self| (!side.is_plain, side.kind == Kind::Real && !side.is_wide);
        let precision = match weight(self).cmp(&weight(other)) {
            std::cmp::Ordering::Less => other.precision,
            std::cmp::Ordering::Equal if other.precision == DType::F64 => DType::F64,
            std::cmp::Ordering::Equal if other.precision != self.precision => self.precision.accumulator(),
            _ => self.precision,
        };
        let kind = self.kind.max(other.kind);
        let is_wide =
            kind == Kind::Real && precision != DType::F64 && (self.holds_integers() || other.holds_integers());
        Self { kind, precision, is_plain: self.is_plain && other.is_plain, is_wide }
    }
}
