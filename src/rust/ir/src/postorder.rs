//! The one way to walk a graph of any kind of node, without recursion.

use std::collections::HashSet;
use std::hash::Hash;

use crate::error::Result;
use crate::room;

/// All that `roots` lead to, each once and after its inputs: depth first, left to right.
pub fn postorder<T, K: Eq + Hash, I: Iterator<Item = T>>(
    roots: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
    mut inputs: impl FnMut(&T) -> I,
) -> Result<Vec<T>> {
    let mut roots = roots.into_iter();
    let mut seen = HashSet::new();
    let mut order = Vec::new();
    // The nodes from a root down to the current one, each with the inputs that it has yet to visit.
    let mut path: Vec<(T, I)> = Vec::new();
    loop {
        let next = match path.last_mut() {
            Some((_, unvisited)) => unvisited.next(),
            None => roots.next(),
        };
        match next {
            Some(node) if seen.insert(key(&node)) => {
                room::check_growth(seen.len(), 4 * size_of::<(K, T, I)>())?;
                let unvisited = inputs(&node);
                path.push((node, unvisited));
            }
            Some(_) => {}
            None => match path.pop() {
                Some((node, _)) => order.push(node),
                None => return Ok(order),
            },
        }
    }
}
