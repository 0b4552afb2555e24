//! The one way to walk a graph of any kind of node, without recursion.

use std::collections::HashSet;
use std::hash::Hash;

/// All that `roots` lead to, each once and after its inputs: depth first, left to right.
pub fn postorder<T, K: Eq + Hash, I: Iterator<Item = T>>(
    roots: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
    mut inputs: impl FnMut(&T) -> I,
) -> Vec<T> {
    let (mut seen, mut order, mut path) = (HashSet::new(), Vec::new(), Vec::<(T, I)>::new());
    let mut roots = roots.into_iter();
    loop {
        match path.last_mut().map_or_else(|| roots.next(), |(_, rest)| rest.next()) {
            Some(node) if seen.insert(key(&node)) => {
                let rest = inputs(&node);
                path.push((node, rest));
            }
            Some(_) => {}
            None => match path.pop() {
                Some((node, _)) => order.push(node),
                None => return order,
            },
        }
    }
}
