//! What the executor promises: it compiles once, keeps others off its memory, and never leaves a write half done.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ggmlrs_ir::DType::F32;
use ggmlrs_ir::{ErrorKind, Function, Graph, Layout, Op, Precision, Result, TensorType, error, shape_of};
use ggmlrs_runtime::{
    Access, Backend, Device, Executable, Executor, Kernel, Location, Memory, Plan, Pool, Port, Request, Task,
};

use crate::formulas::{download, upload, vector};
use crate::{backends, cpu};

/// Counts how often the backend behind it compiles.
struct Counting(Arc<dyn Backend>, AtomicUsize);

impl Backend for Counting {
    fn device(&self) -> Arc<dyn Device> {
        self.0.device()
    }

    fn supports(&self, kernel: &Kernel, layouts: &[Layout]) -> bool {
        self.0.supports(kernel, layouts)
    }

    fn compile(&self, tasks: Vec<Task<Arc<dyn Memory>>>) -> Result<Box<dyn Executable>> {
        self.1.fetch_add(1, Relaxed);
        self.0.compile(tasks)
    }
}

fn executor(graph: &Graph, backend: Arc<dyn Backend>) -> Executor {
    let ports = vec![Port::on(backend.device()); graph.inputs().count() + graph.outputs().len()];
    Executor::new(Plan::new(graph, &Request::new(&[backend], &ports)).unwrap()).unwrap()
}

#[test]
fn binding_other_memory_compiles_nothing() {
    let graph = Graph::of_formula([vector(F32, 3)], |_, x| vec![x[0] - x[0].max_along(0)]).unwrap();
    for (name, backend) in backends() {
        let counting = Arc::new(Counting(backend.clone(), AtomicUsize::new(0)));
        let mut executor = executor(&graph, counting.clone());
        for largest in [3.0, 5.0, 9.0] {
            let result = upload(&backend, F32, &[7.0; 3]);
            executor.bind(vec![upload(&backend, F32, &[1.0, largest, 2.0]), result.clone()], &Pool::default()).unwrap();
            executor.run(executor.pin().unwrap(), &|| Ok(())).unwrap();
            assert_eq!(download(&result, vector(F32, 3)), [1.0 - largest, 0.0, 2.0 - largest], "{name}");
        }
        assert_eq!(counting.1.load(Relaxed), 1, "{name}");
    }
}

/// Long enough on one thread to be asked about interrupts: powers of a matrix, each written over the one before.
fn slow_overwrites(side: usize, count: usize) -> (Executor, Location, TensorType) {
    let of = TensorType::new(F32, shape_of([side, side]));
    let graph = Graph::of_formula([of, of], |builder, inputs| {
        let (mut counter, ones) = (inputs[0], inputs[1]);
        for _ in 0..count {
            // Each element of the product is 1.
            let product = ones.matmul(ones, Precision::Exact) * (1.0 / side as f64);
            let add = Op::Overwrite { op: Box::new(Op::map(Function::Add, [0.0; 2], F32)), target: 0 };
            counter = builder.apply(add, &[counter, product]);
        }
        Vec::new()
    });
    let backend = cpu(1);
    let [counter, ones] = [0.0, 1.0].map(|value| upload(&backend, F32, &vec![value; of.elements()]));
    let mut executor = executor(&graph.unwrap(), backend);
    executor.bind(vec![counter.clone(), ones], &Pool::default()).unwrap();
    (executor, counter, of)
}

#[test]
fn memory_is_busy_during_a_check_and_free_afterwards() {
    let (mut executor, counter, _) = slow_overwrites(512, 1000);
    let refusal = Cell::new(None);
    let check = || {
        refusal.set(counter.allocation.acquire(Access::Read).err().map(|error| error.kind));
        Err(error!(Interrupted, "interrupted."))
    };
    assert_eq!(executor.run(executor.pin().unwrap(), &check).unwrap_err().kind, ErrorKind::Interrupted);
    assert_eq!(refusal.get(), Some(ErrorKind::State));
    assert!(counter.allocation.acquire(Access::Write).is_ok());
}

#[test]
fn an_interrupted_run_leaves_no_write_half_done() {
    // Each write is a product's epilogue, in many chunks, so nearly every interrupt comes in the middle of one.
    let (mut executor, counter, of) = slow_overwrites(512, 1000);
    for _ in 0..4 {
        assert!(executor.run(executor.pin().unwrap(), &|| Err(error!(Interrupted, "interrupted."))).is_err());
        let values = download(&counter, of);
        assert!(values.iter().all(|&value| value == values[0]), "some elements were written more often than others");
    }
}
