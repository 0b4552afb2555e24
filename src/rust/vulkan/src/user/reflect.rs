//! What a shader declares: its buffers, constants, workgroup size and shared memory.

use std::collections::{BTreeMap, HashMap};

use ggmlrs_core::{Error, Result, ensure, error};
use rspirv::dr::{Instruction, Module, Operand};
use rspirv::spirv::{BuiltIn, Capability, Decoration, ExecutionMode, Op, StorageClass};

use super::scalar::Scalar;
use super::spirv;

/// No device has more bytes of push constants.
const MAX_PUSH_BYTES: usize = 4096;
/// Types and constants nest no deeper than this, and a damaged one that refers to itself stops here.
const MAX_DEPTH: usize = 12;

#[derive(Clone, Copy, Default)]
pub struct Binding {
    /// The type of all of the buffer's elements, if it has one.
    pub element: Option<Scalar>,
    pub written: bool,
}

/// A shader with its specialisation constants.
pub struct Shader {
    pub code: Vec<u32>,
    pub capabilities: Vec<Capability>,
    /// The bindings of set 0.
    pub bindings: BTreeMap<u32, Binding>,
    /// Each constant's id and bytes. It is empty if the defaults stand.
    pub constants: Vec<(u32, Vec<u8>)>,
    /// The offset and type of each scalar of the push constants, in the order of their declaration.
    pub pushed: Vec<(usize, Scalar)>,
    pub local_size: [u64; 3],
    /// Without padding, and without arrays whose length takes more than arithmetic to find.
    pub shared_bytes: u64,
}

fn malformed() -> Error {
    error!(Argument, "`shader` is not valid SPIR-V: its declarations do not fit together.")
}

fn id(instruction: &Instruction, index: usize) -> Option<u32> {
    instruction.operands.get(index)?.id_ref_any()
}

fn literal(operand: &Operand) -> Option<u64> {
    match *operand {
        Operand::LiteralBit32(value) => Some(value.into()),
        Operand::LiteralBit64(value) => Some(value),
        _ => None,
    }
}

struct Reflection<'a> {
    module: &'a Module,
    definitions: HashMap<u32, &'a Instruction>,
    /// By target and member, the operands of each decoration.
    decorations: HashMap<(u32, Option<u64>, Decoration), &'a [Operand]>,
    /// The values that the user gave, by specialisation id.
    given: HashMap<u64, u64>,
}

impl<'a> Reflection<'a> {
    fn new(module: &'a Module) -> Self {
        let definitions = module.types_global_values.iter().filter_map(|value| Some((value.result_id?, value)));
        let decorations = module.annotations.iter().filter_map(|annotation| match &annotation.operands[..] {
            [Operand::IdRef(target), Operand::Decoration(kind), rest @ ..] => Some(((*target, None, *kind), rest)),
            [Operand::IdRef(target), member, Operand::Decoration(kind), rest @ ..] => {
                Some(((*target, literal(member), *kind), rest))
            }
            _ => None,
        });
        Self { module, definitions: definitions.collect(), decorations: decorations.collect(), given: HashMap::new() }
    }

    /// The definition of an instruction's operand.
    fn operand(&self, instruction: &Instruction, index: usize) -> Option<&'a Instruction> {
        self.definitions.get(&id(instruction, index)?).copied()
    }

    fn type_of(&self, value: &Instruction) -> Option<&'a Instruction> {
        self.definitions.get(&value.result_type?).copied()
    }

    fn decoration(&self, target: &Instruction, member: Option<u64>, kind: Decoration) -> Option<&'a [Operand]> {
        self.decorations.get(&(target.result_id?, member, kind)).copied()
    }

    fn number(&self, target: &Instruction, member: Option<u64>, kind: Decoration) -> Option<u64> {
        literal(self.decoration(target, member, kind)?.first()?)
    }

    /// The global variables, each with its class and the type that it holds.
    fn variables(&self) -> impl Iterator<Item = (&'a Instruction, StorageClass, &'a Instruction)> {
        let variables = self.module.types_global_values.iter().filter(|value| value.class.opcode == Op::Variable);
        variables.filter_map(|variable| match variable.operands.first()? {
            Operand::StorageClass(class) => Some((variable, *class, self.operand(self.type_of(variable)?, 1)?)),
            _ => None,
        })
    }

    fn scalar(kind: &Instruction) -> Option<Scalar> {
        let size = kind.operands.first().and_then(literal).map(|bits| bits as usize / 8);
        match (kind.class.opcode, size) {
            (Op::TypeBool, _) => Some(Scalar::Bool),
            (Op::TypeFloat, Some(size @ (2 | 4 | 8))) => Some(Scalar::Float(size)),
            (Op::TypeInt, Some(size @ (1 | 2 | 4 | 8))) if literal(kind.operands.get(1)?)? == 1 => {
                Some(Scalar::Signed(size))
            }
            (Op::TypeInt, Some(size @ (1 | 2 | 4 | 8))) => Some(Scalar::Unsigned(size)),
            _ => None,
        }
    }

    /// The value of an integer constant, after specialisation.
    fn value(&self, constant: &Instruction, depth: usize) -> Option<u64> {
        let given = self.number(constant, None, Decoration::SpecId).and_then(|id| self.given.get(&id).copied());
        let argument = |index: usize| self.value(self.operand(constant, index)?, depth.checked_sub(1)?);
        match (constant.class.opcode, constant.operands.first()?) {
            (Op::Constant | Op::SpecConstant, value) => given.or(literal(value)),
            (Op::SpecConstantOp, Operand::LiteralSpecConstantOpInteger(operator)) => match operator {
                Op::IAdd => argument(1)?.checked_add(argument(2)?),
                Op::ISub => argument(1)?.checked_sub(argument(2)?),
                Op::IMul => argument(1)?.checked_mul(argument(2)?),
                Op::UDiv | Op::SDiv => argument(1)?.checked_div(argument(2)?),
                Op::ShiftLeftLogical => argument(1)?.checked_shl(argument(2)?.try_into().ok()?),
                Op::CompositeExtract => {
                    let part =
                        self.operand(self.operand(constant, 1)?, literal(constant.operands.get(2)?)? as usize)?;
                    self.value(part, depth.checked_sub(1)?)
                }
                _ => None,
            },
            _ => None,
        }
    }

    /// For a vector, matrix or array, the type and number of its parts.
    fn parts(&self, kind: &Instruction) -> Option<(&'a Instruction, u64)> {
        let count = match kind.class.opcode {
            Op::TypeVector | Op::TypeMatrix => literal(kind.operands.get(1)?)?,
            Op::TypeArray => self.value(self.operand(kind, 1)?, MAX_DEPTH)?,
            Op::TypeRuntimeArray => 0,
            _ => return None,
        };
        Some((self.operand(kind, 0)?, count))
    }

    /// The bytes of a type without padding, and its one scalar type if it has just one.
    fn contents(
        &self,
        kind: &Instruction,
        known: &HashMap<u32, (u64, Option<Scalar>)>,
    ) -> Option<(u64, Option<Scalar>)> {
        let of = |part: &Instruction| known.get(&part.result_id?).copied();
        if kind.class.opcode == Op::TypeStruct {
            let members: Vec<_> =
                (0..kind.operands.len()).map(|index| of(self.operand(kind, index)?)).collect::<Option<_>>()?;
            let scalar = members.first()?.1.filter(|&first| members.iter().all(|member| member.1 == Some(first)));
            return Some((members.iter().fold(0, |bytes, member| member.0.saturating_add(bytes)), scalar));
        }
        if let Some(scalar) = Self::scalar(kind) {
            return Some((scalar.size() as u64, Some(scalar)));
        }
        let (part, count) = self.parts(kind)?;
        of(part).map(|(bytes, scalar)| (bytes.saturating_mul(count), scalar))
    }

    /// Appends the scalars of a type in a block. `spacing` has a matrix's steps between columns and between rows.
    fn flatten(
        &self,
        kind: &Instruction,
        at: u64,
        spacing: [Option<u64>; 2],
        depth: usize,
        to: &mut Vec<(usize, Scalar)>,
    ) -> Option<()> {
        let depth = depth.checked_sub(1)?;
        if let Some(scalar) = Self::scalar(kind) {
            to.push((at as usize, scalar));
            return (at < MAX_PUSH_BYTES as u64 && to.len() <= MAX_PUSH_BYTES).then_some(());
        }
        if kind.class.opcode == Op::TypeStruct && !kind.operands.is_empty() {
            return (0..kind.operands.len()).try_for_each(|index| {
                let member = Some(index as u64);
                let stride = self.number(kind, member, Decoration::MatrixStride);
                let by_rows = self.decoration(kind, member, Decoration::RowMajor).is_some();
                let at = at + self.number(kind, member, Decoration::Offset)?;
                self.flatten(
                    self.operand(kind, index)?,
                    at,
                    if by_rows { [None, stride] } else { [stride, None] },
                    depth,
                    to,
                )
            });
        }
        let (part, count) = self.parts(kind).filter(|&(_, count)| count > 0)?;
        let size = |kind: &Instruction| Self::scalar(kind).map(|scalar| scalar.size() as u64);
        let step = match kind.class.opcode {
            Op::TypeVector => spacing[1].or(size(part))?,
            Op::TypeMatrix => spacing[0].or(size(self.operand(part, 0)?))?,
            _ => self.number(kind, None, Decoration::ArrayStride)?,
        };
        (0..count).try_for_each(|index| self.flatten(part, at + index * step, spacing, depth, to))
    }

    fn specialise(&mut self, values: &[f64]) -> Result<Vec<(u32, Vec<u8>)>> {
        let declared = self.module.types_global_values.iter().filter_map(|constant| {
            Some((self.number(constant, None, Decoration::SpecId)?, Self::scalar(self.type_of(constant)?)?))
        });
        let declared: BTreeMap<u64, Scalar> = declared.collect();
        ensure!(
            values.is_empty() || values.len() == declared.len(),
            Argument,
            "`spec_constants` has {} values, but the shader declares {} specialisation constants.",
            values.len(),
            declared.len()
        );
        let pack = |((id, scalar), &value): ((u64, Scalar), &f64)| {
            scalar.check("spec_constants", &[value])?;
            let mut bytes = vec![0; scalar.size()];
            scalar.encode(&[value], &mut bytes);
            self.given.insert(id, value as u64);
            Ok((id as u32, bytes))
        };
        declared.into_iter().zip(values).map(pack).collect()
    }

    fn local_size(&self) -> Result<[u64; 3]> {
        let is_size = |constant: &&Instruction| {
            self.decoration(constant, None, Decoration::BuiltIn) == Some(&[Operand::BuiltIn(BuiltIn::WorkgroupSize)])
        };
        let is_mode =
            |mode: &&Instruction| mode.operands.get(1) == Some(&Operand::ExecutionMode(ExecutionMode::LocalSize));
        let along = |axis: usize| match self.module.types_global_values.iter().find(is_size) {
            Some(constant) => self.value(self.operand(constant, axis)?, MAX_DEPTH),
            None => literal(self.module.execution_modes.iter().find(is_mode)?.operands.get(2 + axis)?),
        };
        let size = |axis| along(axis).ok_or_else(|| error!(Argument, "`shader` declares no `local_size`."));
        Ok([size(0)?, size(1)?, size(2)?])
    }

    /// The variables that some instruction may write through. Any use of a pointer but reading counts.
    fn written(&self) -> Vec<u32> {
        let mut roots: HashMap<u32, u32> =
            self.variables().filter_map(|(variable, ..)| variable.result_id).map(|id| (id, id)).collect();
        let mut written = Vec::new();
        for instruction in self.module.functions.iter().flat_map(|function| function.all_inst_iter()) {
            match instruction.class.opcode {
                Op::AccessChain | Op::InBoundsAccessChain | Op::CopyObject => {
                    let root = id(instruction, 0).and_then(|base| roots.get(&base).copied());
                    roots.extend(instruction.result_id.zip(root));
                }
                Op::Load | Op::AtomicLoad | Op::ArrayLength => {}
                _ => written.extend(spirv::references(instruction).filter_map(|id| roots.get(&id))),
            }
        }
        written.sort_unstable();
        written
    }
}

impl Shader {
    /// `constants` go to the specialisation constants in the order of their ids. With none, the defaults stand.
    pub fn new(bytes: &[u8], constants: &[f64]) -> Result<Self> {
        let (code, module) = spirv::parse(bytes)?;
        let mut reflection = Reflection::new(&module);
        let constants = reflection.specialise(constants)?;
        let capabilities = module.capabilities.iter().filter_map(|declared| match declared.operands.first()? {
            Operand::Capability(capability) => Some(*capability),
            _ => None,
        });
        let mut shader = Self {
            code,
            capabilities: capabilities.collect(),
            bindings: BTreeMap::new(),
            constants,
            pushed: Vec::new(),
            local_size: reflection.local_size()?,
            shared_bytes: 0,
        };

        // Types come after their parts.
        let mut contents = HashMap::new();
        for kind in &module.types_global_values {
            let entry = kind.result_id.zip(reflection.contents(kind, &contents));
            contents.extend(entry);
            if kind.class.opcode == Op::TypeArray {
                let is_empty = reflection.parts(kind).is_some_and(|(_, count)| count == 0);
                ensure!(!is_empty, Argument, "`spec_constants` gives an array of the shader a length below 1.");
            }
        }
        let written = reflection.written();
        for (variable, class, kind) in reflection.variables() {
            let (bytes, element) = kind.result_id.and_then(|id| contents.get(&id).copied()).unwrap_or_default();
            let is_buffer = class == StorageClass::StorageBuffer
                || reflection.decoration(kind, None, Decoration::BufferBlock).is_some();
            match class {
                StorageClass::Workgroup => shader.shared_bytes = shader.shared_bytes.saturating_add(bytes),
                StorageClass::PushConstant => {
                    reflection.flatten(kind, 0, [None; 2], MAX_DEPTH, &mut shader.pushed).ok_or_else(|| {
                        error!(Argument, "the shader's push constants are malformed, or above {MAX_PUSH_BYTES} bytes.")
                    })?;
                }
                StorageClass::StorageBuffer | StorageClass::Uniform | StorageClass::UniformConstant => {
                    let number = reflection.number(variable, None, Decoration::Binding).ok_or_else(malformed)?;
                    let set = reflection.number(variable, None, Decoration::DescriptorSet).ok_or_else(malformed)?;
                    ensure!(
                        is_buffer && kind.class.opcode == Op::TypeStruct && set == 0,
                        Unsupported,
                        "binding {number} in set {set} of the shader must be one `buffer` block, in set 0."
                    );
                    let written = variable.result_id.is_some_and(|id| written.binary_search(&id).is_ok());
                    // A binding that is declared twice is meant to be seen as several types.
                    let merge =
                        |other: &mut Binding| *other = Binding { element: None, written: written || other.written };
                    shader.bindings.entry(number as u32).and_modify(merge).or_insert(Binding { element, written });
                }
                _ => {}
            }
        }
        Ok(shader)
    }

    /// Fails unless the shader can be given tensors of these types, which are `None` where GLSL has no such float.
    /// An integer buffer may see the bits of anything.
    pub fn check_tensors(&self, types: &[Option<Scalar>], given: &str) -> Result<()> {
        let declared = self.bindings.last_key_value().map_or(0, |(&last, _)| last as usize + 1);
        ensure!(declared == types.len(), Argument, "the shader has {declared} bindings, but {given}.");
        for (&number, binding) in &self.bindings {
            if let Some(wanted @ Scalar::Float(_)) = binding.element {
                let found = types[number as usize];
                let name = found.map_or("another type".into(), |found| found.to_string());
                ensure!(
                    found == Some(wanted),
                    Argument,
                    "binding {number} of the shader holds {wanted}, but its tensor holds {name}."
                );
            }
        }
        Ok(())
    }

    pub fn push_bytes(&self) -> usize {
        self.pushed.iter().map(|(offset, scalar)| offset + scalar.size()).max().unwrap_or(0).next_multiple_of(4)
    }

    pub fn pack_push_constants(&self, values: &[f64]) -> Result<Vec<u8>> {
        ensure!(
            values.len() == self.pushed.len(),
            Argument,
            "`push_constants` has {} values, but the shader declares {} push constants.",
            values.len(),
            self.pushed.len()
        );
        let mut bytes = vec![0; self.push_bytes()];
        for (&(offset, scalar), &value) in self.pushed.iter().zip(values) {
            scalar.check("push_constants", &[value])?;
            scalar.encode(&[value], &mut bytes[offset..][..scalar.size()]);
        }
        Ok(bytes)
    }
}
