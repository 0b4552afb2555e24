//! The part of Python's pickle format that a state dict needs.
//!
//! A pickle is a program for a stack machine, which can call any function by its name. This machine runs no code. It
//! knows what the few functions in [`Global`] would give, and refuses every other name and instruction.

use std::collections::HashMap;

use crate::error::{damaged, require};
use crate::{Error, Number, Result, quoted};

/// The position of an object among all of them. Objects may be shared, and may contain themselves.
pub type Id = usize;

#[derive(Clone, Copy, PartialEq)]
pub enum Global {
    OrderedDict,
    /// What another class is made from stands for it, such as the extents of a size.
    Wrapper,
    /// With the type of its storage, or else with one as its seventh argument.
    Tensor {
        has_type: bool,
    },
    /// A class of storage or an element type, by the name that safetensors has for that type.
    Type(&'static str),
}

pub enum Object {
    Nothing,
    Flag(bool),
    Number(Number),
    Text(String),
    /// A tuple or a list.
    Items(Vec<Id>),
    /// Keys and values in turn.
    Dict(Vec<Id>),
    Global(Global),
    /// What PyTorch keeps outside the pickle, by the tuple that describes it.
    Storage(Id),
    /// By the tuple of its arguments.
    Tensor {
        arguments: Id,
        has_type: bool,
    },
}

/// Each has the prefix of its class of storage, the name of its element type, and the name in safetensors.
const TYPES: &[[&str; 3]] = &[
    ["Float", "float32", "F32"],
    ["Double", "float64", "F64"],
    ["Half", "float16", "F16"],
    ["BFloat16", "bfloat16", "BF16"],
    ["Char", "int8", "I8"],
    ["Short", "int16", "I16"],
    ["Int", "int32", "I32"],
    ["Long", "int64", "I64"],
    ["Byte", "uint8", "U8"],
    ["Bool", "bool", "BOOL"],
    ["", "uint16", "U16"],
    ["", "uint32", "U32"],
    ["", "uint64", "U64"],
    ["", "float8_e5m2", "F8_E5M2"],
    ["", "float8_e4m3fn", "F8_E4M3"],
    ["", "float8_e8m0fnu", "F8_E8M0"],
];

fn global(module: &str, name: &str) -> Result<Global> {
    let is_named = |[storage, element, _]: &&[&str; 3]| {
        name == *element || (!storage.is_empty() && name.strip_suffix("Storage") == Some(storage))
    };
    let full = quoted(&format!("{module}.{name}"));
    Ok(match (module, name, TYPES.iter().find(is_named)) {
        ("collections", "OrderedDict", _) => Global::OrderedDict,
        ("torch", "Size" | "device", _) | ("collections", "Counter", _) => Global::Wrapper,
        ("torch._utils", "_rebuild_tensor_v2", _) => Global::Tensor { has_type: false },
        ("torch._utils", "_rebuild_tensor_v3", _) => Global::Tensor { has_type: true },
        ("torch._utils", "_rebuild_parameter", _) => Global::Wrapper,
        ("torch.storage", "UntypedStorage", _) => Global::Type("U8"),
        ("torch", _, Some([.., known])) => Global::Type(known),
        ("torch", ..) if name.ends_with("Storage") => {
            return Err(Error::Unsupported(format!("has the unsupported storage {full}.")));
        }
        _ => {
            return Err(Error::Unsupported(format!(
                "needs Python's {full}, but reading a checkpoint runs no code. Save only tensors, numbers and text, as \
                 `torch.save(model.state_dict(), path)` does."
            )));
        }
    })
}

fn malformed() -> Error {
    damaged!("its pickle is malformed.")
}

#[derive(Default)]
struct Machine<'a> {
    code: &'a [u8],
    objects: Vec<Object>,
    stack: Vec<Id>,
    /// The height of the stack at each open mark.
    marks: Vec<usize>,
    memo: HashMap<usize, Id>,
}

/// All the objects of a pickle, and the one that it gives.
pub fn unpickle(code: &[u8]) -> Result<(Vec<Object>, Id)> {
    let mut machine = Machine { code, ..Machine::default() };
    loop {
        match machine.take(1)?[0] {
            b'.' => return machine.pop().map(|root| (machine.objects, root)),
            instruction => machine.run(instruction)?,
        }
    }
}

impl<'a> Machine<'a> {
    fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.code.split_off(..len).ok_or_else(malformed)
    }

    /// An unsigned number of so many bytes.
    fn count(&mut self, len: usize) -> Result<usize> {
        Ok(self.take(len)?.iter().rfold(0, |count, &byte| count << 8 | usize::from(byte)))
    }

    /// A signed number of so many bytes.
    fn whole(&mut self, len: usize) -> Result<Object> {
        let bytes = self.take(len)?;
        let sign = if bytes.last().is_some_and(|&top| top >= 0x80) { -1 } else { 0 };
        let whole = || bytes.iter().rfold(sign, |whole: i128, &byte| whole << 8 | i128::from(byte));
        // No count is so large, and no metadata holds it.
        Ok(if len > size_of::<i128>() { Object::Nothing } else { Object::Number(Number::Whole(whole())) })
    }

    /// Text after a length of so many bytes.
    fn text(&mut self, prefix: usize) -> Result<Object> {
        let len = self.count(prefix)?;
        Ok(Object::Text(String::from_utf8_lossy(self.take(len)?).into()))
    }

    fn line(&mut self) -> Result<&'a str> {
        let len = self.code.iter().position(|&byte| byte == b'\n').ok_or_else(malformed)?;
        str::from_utf8(&self.take(len + 1)?[..len]).map_err(|_| malformed())
    }

    fn top(&self) -> Result<Id> {
        self.stack.last().copied().ok_or_else(malformed)
    }

    fn pop(&mut self) -> Result<Id> {
        self.stack.pop().ok_or_else(malformed)
    }

    fn pop_last(&mut self, count: usize) -> Result<Vec<Id>> {
        Ok(self.stack.split_off(self.stack.len().checked_sub(count).ok_or_else(malformed)?))
    }

    fn pop_to_mark(&mut self) -> Result<Vec<Id>> {
        let mark = self.marks.pop().filter(|&mark| mark <= self.stack.len()).ok_or_else(malformed)?;
        Ok(self.stack.split_off(mark))
    }

    /// Adds to the list, or in pairs to the dict, that is on top of the stack.
    fn extend(&mut self, more: Vec<Id>, is_dict: bool) -> Result<()> {
        let top = self.top()?;
        match (&mut self.objects[top], is_dict) {
            (Object::Items(items), false) => items.extend(more),
            (Object::Dict(items), true) if more.len().is_multiple_of(2) => items.extend(more),
            _ => return Err(malformed()),
        }
        Ok(())
    }

    fn run(&mut self, instruction: u8) -> Result<()> {
        let object = match instruction {
            b'N' => Object::Nothing,
            0x88 | 0x89 => Object::Flag(instruction == 0x88),
            b'K' => Object::Number(Number::Whole(self.count(1)? as i128)),
            b'M' => Object::Number(Number::Whole(self.count(2)? as i128)),
            b'J' => self.whole(4)?,
            0x8a => self.count(1).and_then(|len| self.whole(len))?,
            b'G' => Object::Number(Number::Real(f64::from_be_bytes(self.take(8)?.try_into().expect("it has 8 bytes")))),
            0x8c => self.text(1)?,
            b'X' => self.text(4)?,
            b'}' => Object::Dict(Vec::new()),
            b']' | b')' => Object::Items(Vec::new()),
            0x85..=0x87 => Object::Items(self.pop_last(usize::from(instruction - 0x84))?),
            b't' => Object::Items(self.pop_to_mark()?),
            b'c' => Object::Global(global(self.line()?, self.line()?)?),
            0x93 => match &Vec::from_iter(self.pop_last(2)?.into_iter().map(|id| &self.objects[id]))[..] {
                [Object::Text(module), Object::Text(name)] => Object::Global(global(module, name)?),
                _ => return Err(malformed()),
            },
            b'Q' => Object::Storage(self.pop()?),
            b'R' => return self.call(),
            _ => return self.rearrange(instruction),
        };
        self.push(object);
        Ok(())
    }

    fn push(&mut self, object: Object) {
        self.stack.push(self.objects.len());
        self.objects.push(object);
    }

    fn call(&mut self) -> Result<()> {
        let (arguments, function) = (self.pop()?, self.pop()?);
        let (&Object::Global(function), Object::Items(items)) = (&self.objects[function], &self.objects[arguments])
        else {
            return Err(malformed());
        };
        match (function, &items[..]) {
            (Global::OrderedDict, []) => self.push(Object::Dict(Vec::new())),
            (Global::Tensor { has_type }, _) => self.push(Object::Tensor { arguments, has_type }),
            (Global::Wrapper, &[contents, ..]) => self.stack.push(contents),
            _ => return Err(malformed()),
        }
        Ok(())
    }

    /// The instructions that make no object.
    fn rearrange(&mut self, instruction: u8) -> Result<()> {
        match instruction {
            // The version of the protocol, and the length of a frame.
            0x80 => _ = self.take(1)?,
            0x95 => _ = self.take(8)?,
            b'(' => self.marks.push(self.stack.len()),
            b'q' | b'r' | 0x94 => {
                let key = if instruction == 0x94 {
                    self.memo.len()
                } else {
                    self.count(if instruction == b'q' { 1 } else { 4 })?
                };
                self.memo.insert(key, self.top()?);
            }
            b'h' | b'j' => {
                let key = self.count(if instruction == b'h' { 1 } else { 4 })?;
                self.stack.push(*self.memo.get(&key).ok_or_else(malformed)?);
            }
            b'a' => self.pop_last(1).and_then(|item| self.extend(item, false))?,
            b'e' => self.pop_to_mark().and_then(|items| self.extend(items, false))?,
            b's' => self.pop_last(2).and_then(|pair| self.extend(pair, true))?,
            b'u' => self.pop_to_mark().and_then(|pairs| self.extend(pairs, true))?,
            // The attributes of a state dict are the versions of its modules.
            b'b' => {
                self.pop()?;
                require!(matches!(self.objects[self.top()?], Object::Dict(_)), malformed());
            }
            _ => {
                return Err(Error::Unsupported(format!(
                    "has the pickle instruction {instruction:#04x}, which no state dict needs."
                )));
            }
        }
        Ok(())
    }
}
