//! Makes the shader of a fusion, by giving `shaders/fused.comp` a body that calls its parts.
//!
//! The parts are compiled ahead of time, so all that is written here is calls, and at most one loop around some of
//! them.

use std::collections::{HashMap, HashSet};

use crate::spirv::{HEADER_WORDS, NO_CONTRACTION, OP_DECORATE, instructions, opcode};

/// The word of the header that is above every id.
const BOUND: usize = 3;

const OP_NAME: u32 = 5;
const OP_TYPE_INT: u32 = 21;
const OP_CONSTANT: u32 = 43;
const OP_FUNCTION: u32 = 54;
const OP_FUNCTION_END: u32 = 56;
const OP_FUNCTION_CALL: u32 = 57;
const OP_PHI: u32 = 245;
const OP_LOOP_MERGE: u32 = 246;
const OP_LABEL: u32 = 248;
const OP_BRANCH: u32 = 249;
const OP_BRANCH_CONDITIONAL: u32 = 250;
const OP_RETURN: u32 = 253;
/// NonWritable, NoContraction, RestrictPointer and AliasedPointer, which are the decorations of values within
/// functions.
const LOCAL_DECORATIONS: [u32; 4] = [24, NO_CONTRACTION, 5355, 5356];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Argument {
    Constant(u32),
    /// What the call with this number gave.
    Result(usize),
    /// The current value of the loop's variable with this number.
    Variable(usize),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    pub function: String,
    pub arguments: Vec<Argument>,
}

/// Calls that are repeated for as long as the first of them gives true.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Loop {
    pub calls: std::ops::Range<usize>,
    /// For each variable, the call that gives its first value, and the one that gives each next.
    pub variables: Vec<[usize; 2]>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Body {
    pub calls: Vec<Call>,
    pub repeated: Option<Loop>,
}

fn emit(code: &mut Vec<u32>, opcode: u32, operands: &[u32]) {
    code.push((operands.len() as u32 + 1) << 16 | opcode);
    code.extend(operands);
}

/// A module, taken apart.
struct Module<'a> {
    /// All that comes before the first function.
    declarations: Vec<&'a [u32]>,
    /// The words of each function, by its id. The second is the type of its result.
    functions: HashMap<u32, &'a [u32]>,
    ids: HashMap<String, u32>,
}

impl<'a> Module<'a> {
    fn new(words: &'a [u32]) -> Self {
        let mut module = Self { declarations: Vec::new(), functions: HashMap::new(), ids: HashMap::new() };
        let mut start = None;
        let mut at = HEADER_WORDS;
        for instruction in instructions(&words[at..]) {
            match (opcode(instruction), start) {
                (OP_FUNCTION, _) => start = Some(at),
                (OP_FUNCTION_END, Some(start)) => drop(module.functions.insert(words[start + 2], &words[start..=at])),
                (OP_NAME, _) => {
                    // The types of a function's parameters follow its name.
                    let bytes = instruction[2..].iter().flat_map(|word| word.to_le_bytes());
                    let name = bytes.map(char::from).take_while(|letter| !['(', '\0'].contains(letter)).collect();
                    module.ids.insert(name, instruction[1]);
                }
                (_, None) => module.declarations.push(instruction),
                _ => {}
            }
            at += instruction.len();
        }
        module
    }

    /// The functions that `main` calls, directly or not, and itself.
    fn reached(&self) -> Vec<&'a [u32]> {
        let mut ids = vec![self.ids["main"]];
        let mut functions = Vec::new();
        while let Some(id) = ids.get(functions.len()) {
            let function = self.functions[id];
            functions.push(function);
            for call in instructions(function).filter(|instruction| opcode(instruction) == OP_FUNCTION_CALL) {
                if !ids.contains(&call[3]) {
                    ids.push(call[3]);
                }
            }
        }
        functions
    }
}

impl Body {
    /// Adds a call, and gives its result.
    pub fn call(&mut self, function: impl Into<String>, arguments: &[Argument]) -> Argument {
        self.calls.push(Call { function: function.into(), arguments: arguments.to_vec() });
        Argument::Result(self.calls.len() - 1)
    }

    /// The module `parts`, with this as its `body`, and without the functions that are then unused.
    pub fn link(&self, parts: &[u32]) -> Vec<u32> {
        let mut module = Module::new(parts);
        let (body, constants, bound) = self.code(&module, parts[BOUND]);
        module.functions.insert(module.ids["body"], &body);
        let functions = module.reached();

        let results = functions.iter().flat_map(|function| instructions(function)).filter_map(|words| words.get(2));
        let results: HashSet<&u32> = results.collect();
        let is_orphan = |instruction: &[u32]| {
            opcode(instruction) == OP_DECORATE
                && LOCAL_DECORATIONS.contains(&instruction[2])
                && !results.contains(&instruction[1])
        };
        let mut linked = parts[..HEADER_WORDS].to_vec();
        linked[BOUND] = bound;
        linked.extend(module.declarations.iter().copied().filter(|instruction| !is_orphan(instruction)).flatten());
        linked.extend(constants);
        linked.extend(functions.into_iter().flatten());
        linked
    }

    /// The function, the declarations of its constants, and the new bound on ids. Its own ids start at `first_id`.
    fn code(&self, module: &Module, first_id: u32) -> (Vec<u32>, Vec<u32>, u32) {
        let variables = self.repeated.as_ref().map_or(&[][..], |repeated| &repeated.variables);
        let [entry, header, test, round, next, after] = [0, 1, 2, 3, 4, 5].map(|label| first_id + label);
        let result_id = |call: usize| after + 1 + call as u32;
        let variable_id = |variable: usize| result_id(self.calls.len() + variable);
        let first_constant = variable_id(variables.len());
        let function_of = |call: usize| module.functions[&module.ids[&self.calls[call].function]];

        let mut constants: Vec<u32> = Vec::new();
        let mut id_of = |argument: &Argument| match *argument {
            Argument::Result(call) => result_id(call),
            Argument::Variable(variable) => variable_id(variable),
            Argument::Constant(value) => {
                let known = constants.iter().position(|&other| other == value).unwrap_or_else(|| {
                    constants.push(value);
                    constants.len() - 1
                });
                first_constant + known as u32
            }
        };
        let mut emit_calls = |code: &mut Vec<u32>, calls: std::ops::Range<usize>| {
            for call in calls {
                let function = function_of(call);
                let mut operands = vec![function[1], result_id(call), function[2]];
                operands.extend(self.calls[call].arguments.iter().map(&mut id_of));
                emit(code, OP_FUNCTION_CALL, &operands);
            }
        };

        let old_body = module.functions[&module.ids["body"]];
        let mut code = instructions(old_body).next().expect("a function has a first instruction").to_vec();
        emit(&mut code, OP_LABEL, &[entry]);
        let mut rest = 0..self.calls.len();
        if let Some(Loop { calls, .. }) = &self.repeated {
            emit_calls(&mut code, 0..calls.start);
            emit(&mut code, OP_BRANCH, &[header]);
            emit(&mut code, OP_LABEL, &[header]);
            for (variable, &[first, later]) in variables.iter().enumerate() {
                let phi =
                    [function_of(first)[1], variable_id(variable), result_id(first), entry, result_id(later), next];
                emit(&mut code, OP_PHI, &phi);
            }
            emit(&mut code, OP_LOOP_MERGE, &[after, next, 0]);
            emit(&mut code, OP_BRANCH, &[test]);
            emit(&mut code, OP_LABEL, &[test]);
            emit_calls(&mut code, calls.start..calls.start + 1);
            emit(&mut code, OP_BRANCH_CONDITIONAL, &[result_id(calls.start), round, after]);
            emit(&mut code, OP_LABEL, &[round]);
            emit_calls(&mut code, calls.start + 1..calls.end);
            emit(&mut code, OP_BRANCH, &[next]);
            emit(&mut code, OP_LABEL, &[next]);
            emit(&mut code, OP_BRANCH, &[header]);
            emit(&mut code, OP_LABEL, &[after]);
            rest.start = calls.end;
        }
        emit_calls(&mut code, rest);
        emit(&mut code, OP_RETURN, &[]);
        emit(&mut code, OP_FUNCTION_END, &[]);

        let is_unsigned = |instruction: &&&[u32]| opcode(instruction) == OP_TYPE_INT && instruction[2..] == [32, 0];
        let unsigned = module.declarations.iter().find(is_unsigned).expect("the parts use unsigned integers")[1];
        let mut declarations = Vec::new();
        for (id, &value) in (first_constant..).zip(&constants) {
            emit(&mut declarations, OP_CONSTANT, &[unsigned, id, value]);
        }
        (code, declarations, first_constant + constants.len() as u32)
    }
}
