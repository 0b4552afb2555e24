//! What a shader declares: its buffers, constants, workgroup size and shared memory.

use std::collections::{BTreeMap, HashMap};

use ggmlrs_runtime::{Error, Result, ensure, error};
use rspirv::dr::{Instruction, Module, Operand};
use rspirv::spirv::{BuiltIn, Capability, Decoration, Dim, ExecutionMode, Op, StorageClass};

use crate::pixel::Pixel;
use crate::scalar::Scalar;
use crate::{bounds, spirv};

/// No device has more bytes of push constants.
const MAX_PUSH_BYTES: usize = 4096;
/// The bytes of one invocation's own variables. A software device keeps them on a thread's stack.
const MAX_PRIVATE_BYTES: u64 = 1 << 17;
/// Types and constants nest no deeper than this, and a damaged one that refers to itself stops here.
const MAX_DEPTH: usize = 12;

/// Values for a shader's constants. Only their order counts, but a name that says otherwise is an error.
#[derive(Clone, Default)]
pub struct Constants {
    pub values: Vec<f64>,
    /// One for each value, or none.
    pub names: Vec<String>,
}

impl Constants {
    /// `declared` has the name of the constant that each value is for, or is part of.
    fn check(&self, argument: &str, kind: &str, declared: &[String]) -> Result<()> {
        let given = self.values.len();
        let wanted = declared.len();
        ensure!(
            given == wanted,
            Argument,
            "`{argument}` has {given} values, but the shader declares {wanted} {kind} constants."
        );
        for (name, own) in self.names.iter().zip(declared).filter(|(name, _)| !name.is_empty()) {
            ensure!(
                name == own || !declared.contains(name),
                Argument,
                "`{argument}` has `{name}` in the place of `{own}`. The shader's order is {}.",
                declared.join(", ")
            );
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Default)]
pub struct Binding {
    /// The type of all of the buffer's elements, if it has one.
    pub element: Option<Scalar>,
    pub written: bool,
    /// Its format, if it is an image and no buffer.
    pub pixel: Option<Pixel>,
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
    pushed_names: Vec<String>,
    pub local_size: [u64; 3],
    /// Without padding.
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

/// The format of a type that is a plain storage image of two dimensions.
fn pixel_of(kind: &Instruction) -> Option<Pixel> {
    use Operand::LiteralBit32 as Word;
    match kind.operands[..] {
        [_, Operand::Dim(Dim::Dim2D), _, Word(0), Word(0), Word(2), Operand::ImageFormat(format), ..] => {
            Pixel::declared_as(format)
        }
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

    /// The name in the source, if the compiler kept it.
    fn name(&self, target: &Instruction, member: Option<u64>) -> String {
        let name = self.module.debug_names.iter().find_map(|name| match &name.operands[..] {
            [Operand::IdRef(id), rest @ .., Operand::LiteralString(name)]
                if Some(*id) == target.result_id && rest.first().and_then(literal) == member =>
            {
                Some(name)
            }
            _ => None,
        });
        name.cloned().unwrap_or_default()
    }

    /// The name of the member of a block that has the byte at `offset`.
    fn member_name(&self, block: &Instruction, offset: usize) -> String {
        let start = |&member: &u64| {
            self.number(block, Some(member), Decoration::Offset).filter(|&start| start <= offset as u64)
        };
        self.name(block, (0..block.operands.len() as u64).max_by_key(start))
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

    /// The value of a constant that is an integer from 0 up or a truth value, after specialisation.
    fn value(&self, constant: &Instruction, depth: usize) -> Option<u64> {
        let given = self.number(constant, None, Decoration::SpecId).and_then(|id| self.given.get(&id).copied());
        let argument = |index: usize| self.value(self.operand(constant, index)?, depth.checked_sub(1)?);
        let operator = match (constant.class.opcode, constant.operands.first()) {
            (Op::Constant | Op::SpecConstant, value) => {
                return given.or(literal(value?)).filter(|&value| value < 1 << 31);
            }
            (Op::ConstantTrue | Op::SpecConstantTrue, _) => return given.or(Some(1)),
            (Op::ConstantFalse | Op::SpecConstantFalse, _) => return given.or(Some(0)),
            (Op::SpecConstantOp, Some(&Operand::LiteralSpecConstantOpInteger(operator))) => operator,
            _ => return None,
        };
        if operator == Op::CompositeExtract {
            let part = self.operand(self.operand(constant, 1)?, literal(constant.operands.get(2)?)? as usize)?;
            return self.value(part, depth.checked_sub(1)?);
        }
        if operator == Op::Select {
            return argument(if argument(1)? != 0 { 2 } else { 3 });
        }
        let a = argument(1)?;
        let b = argument(2)?;
        let value = match operator {
            Op::IAdd => a + b,
            Op::ISub => a.checked_sub(b)?,
            Op::IMul => a * b,
            Op::UDiv | Op::SDiv => a.checked_div(b)?,
            Op::UMod | Op::SMod => a.checked_rem(b)?,
            Op::ShiftLeftLogical => a << b.min(32),
            Op::ShiftRightLogical | Op::ShiftRightArithmetic => a >> b.min(32),
            Op::BitwiseAnd | Op::LogicalAnd => a & b,
            Op::BitwiseOr | Op::LogicalOr => a | b,
            Op::IEqual => (a == b).into(),
            Op::INotEqual => (a != b).into(),
            Op::ULessThan | Op::SLessThan => (a < b).into(),
            Op::UGreaterThan | Op::SGreaterThan => (a > b).into(),
            Op::ULessThanEqual | Op::SLessThanEqual => (a <= b).into(),
            Op::UGreaterThanEqual | Op::SGreaterThanEqual => (a >= b).into(),
            _ => return None,
        };
        // Beyond this, the device's 32-bit arithmetic could give another result.
        (value < 1 << 31).then_some(value)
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

    fn specialise(&mut self, constants: &Constants) -> Result<Vec<(u32, Vec<u8>)>> {
        let declared = self.module.types_global_values.iter().filter_map(|constant| {
            let scalar = Self::scalar(self.type_of(constant)?)?;
            Some((self.number(constant, None, Decoration::SpecId)?, (scalar, self.name(constant, None))))
        });
        let declared: BTreeMap<u64, (Scalar, String)> = declared.collect();
        if !constants.values.is_empty() {
            let names: Vec<String> = declared.values().map(|(_, name)| name.clone()).collect();
            constants.check("spec_constants", "specialisation", &names)?;
        }
        let pack = |((id, (scalar, _)), &value): ((u64, (Scalar, String)), &f64)| {
            scalar.check("spec_constants", &[value])?;
            let mut bytes = vec![0; scalar.size()];
            scalar.encode(&[value], &mut bytes);
            self.given.insert(id, if value < 0.0 { u64::MAX } else { value as u64 });
            Ok((id as u32, bytes))
        };
        declared.into_iter().zip(&constants.values).map(pack).collect()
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
    pub fn new(bytes: &[u8], constants: &Constants) -> Result<Self> {
        let module = spirv::parse(bytes)?;
        let mut reflection = Reflection::new(&module);
        let constants = reflection.specialise(constants)?;
        let capabilities = module.capabilities.iter().filter_map(|declared| match declared.operands.first()? {
            Operand::Capability(capability) => Some(*capability),
            _ => None,
        });
        let mut shader = Self {
            code: bounds::guarded(module.clone()).ok_or_else(malformed)?,
            capabilities: capabilities.collect(),
            bindings: BTreeMap::new(),
            constants,
            pushed: Vec::new(),
            pushed_names: Vec::new(),
            local_size: reflection.local_size()?,
            shared_bytes: 0,
        };

        // Types come after their parts.
        let mut contents = HashMap::new();
        for kind in &module.types_global_values {
            let entry = kind.result_id.zip(reflection.contents(kind, &contents));
            contents.extend(entry);
            if kind.class.opcode == Op::TypeArray {
                let has_length = reflection.parts(kind).is_some_and(|(_, count)| count > 0);
                ensure!(
                    has_length,
                    Argument,
                    "an array of the shader does not get a length from 1 to 2^31 - 1 from `spec_constants`."
                );
            }
        }
        let is_private = |variable: &&Instruction| {
            matches!(variable.operands[..], [Operand::StorageClass(StorageClass::Private | StorageClass::Function), ..])
                && variable.class.opcode == Op::Variable
        };
        let bytes = |variable| Some(contents.get(&id(reflection.type_of(variable)?, 1)?)?.0);
        let private = module.all_inst_iter().filter(is_private).filter_map(bytes).fold(0, u64::saturating_add);
        ensure!(
            private <= MAX_PRIVATE_BYTES,
            Unsupported,
            "the shader has {private} bytes of local variables, but the limit is {MAX_PRIVATE_BYTES}."
        );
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
                    shader.pushed_names =
                        shader.pushed.iter().map(|&(at, _)| reflection.member_name(kind, at)).collect();
                }
                StorageClass::StorageBuffer | StorageClass::Uniform | StorageClass::UniformConstant => {
                    let number = reflection.number(variable, None, Decoration::Binding).ok_or_else(malformed)?;
                    let set = reflection.number(variable, None, Decoration::DescriptorSet).ok_or_else(malformed)?;
                    let pixel = pixel_of(kind);
                    ensure!(
                        ((is_buffer && kind.class.opcode == Op::TypeStruct) || pixel.is_some()) && set == 0,
                        Unsupported,
                        "binding {number} in set {set} of the shader must be one `buffer` block, or one `image2D` of 1, 2 \
                         or 4 channels of 32 bits, in set 0."
                    );
                    let is_one_kind = shader.bindings.get(&(number as u32)).is_none_or(|other| other.pixel == pixel);
                    ensure!(is_one_kind, Argument, "the shader declares binding {number} as two kinds of thing.");
                    let written = variable.result_id.is_some_and(|id| written.binary_search(&id).is_ok());
                    // A binding that is declared twice is meant to be seen as several types.
                    let merge = |other: &mut Binding| {
                        *other = Binding { element: None, written: written || other.written, pixel }
                    };
                    shader.bindings.entry(number as u32).and_modify(merge).or_insert(Binding {
                        element,
                        written,
                        pixel,
                    });
                }
                _ => {}
            }
        }
        Ok(shader)
    }

    /// Fails unless the shader can be given tensors of these types, which are `None` where GLSL has no such float.
    /// Integers may be signed or not, and may be the bits of 16-bit floats, for which plain GLSL has no type.
    pub fn check_tensors(&self, types: &[Option<Scalar>], given: &str) -> Result<()> {
        let declared = self.bindings.last_key_value().map_or(0, |(&last, _)| last as usize + 1);
        ensure!(declared == types.len(), Argument, "the shader has {declared} bindings, but {given}.");
        for (&number, binding) in &self.bindings {
            let (Some(wanted), found) = (binding.element, types[number as usize]) else { continue };
            let fits = match wanted {
                Scalar::Float(_) => found == Some(wanted),
                _ => !matches!(found, Some(Scalar::Float(4 | 8))),
            };
            let name = found.map_or("another type".into(), |found| found.to_string());
            ensure!(fits, Argument, "binding {number} of the shader holds {wanted}, but its tensor holds {name}.");
        }
        Ok(())
    }

    /// Fails unless it has images just where it is given those, and of their formats.
    pub fn check_images(&self, given: impl Fn(usize) -> Option<Pixel>) -> Result<()> {
        let name = |pixel: Option<Pixel>| pixel.map_or("a buffer".into(), |pixel| format!("an image of {pixel}"));
        for (&number, binding) in &self.bindings {
            let [wanted, found] = [binding.pixel, given(number as usize)];
            ensure!(
                wanted == found,
                Argument,
                "binding {number} of the shader is {}, but it is given {}.",
                name(wanted),
                name(found)
            );
        }
        Ok(())
    }

    pub fn push_bytes(&self) -> usize {
        self.pushed.iter().map(|(offset, scalar)| offset + scalar.size()).max().unwrap_or(0).next_multiple_of(4)
    }

    pub fn pack_push_constants(&self, constants: &Constants) -> Result<Vec<u8>> {
        constants.check("push_constants", "push", &self.pushed_names)?;
        let mut bytes = vec![0; self.push_bytes()];
        for (&(offset, scalar), &value) in self.pushed.iter().zip(&constants.values) {
            scalar.check("push_constants", &[value])?;
            scalar.encode(&[value], &mut bytes[offset..][..scalar.size()]);
        }
        Ok(bytes)
    }
}
