//! A hash for ids, addresses and graphs, which every small computation takes several times.
//!
//! The standard one withstands keys that were chosen to collide, and takes as long as a small kernel. These keys are
//! the engine's own, and a collision only costs time.

use std::hash::{BuildHasherDefault, Hasher};

pub type HashMap<K, V> = std::collections::HashMap<K, V, BuildHasherDefault<WordHasher>>;
pub type HashSet<K> = std::collections::HashSet<K, BuildHasherDefault<WordHasher>>;

/// 2^64 divided by the golden ratio.
const MULTIPLIER: u64 = 0x9E37_79B9_7F4A_7C15;

pub struct WordHasher(u64);

impl Default for WordHasher {
    /// From zero, words of zero would leave no trace.
    fn default() -> Self {
        Self(MULTIPLIER)
    }
}

impl Hasher for WordHasher {
    /// The two halves of the product are folded together, so that high bits of a word reach the low ones of the hash.
    fn write_u64(&mut self, word: u64) {
        let product = u128::from(self.0 ^ word) * u128::from(MULTIPLIER);
        self.0 = (product >> 64) as u64 ^ product as u64;
    }

    fn write_usize(&mut self, word: usize) {
        self.write_u64(word as u64);
    }

    fn write(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks();
        for &word in words {
            self.write_u64(u64::from_le_bytes(word));
        }
        if !rest.is_empty() {
            self.write_u64(rest.iter().fold(1, |word, &byte| word << 8 | u64::from(byte)));
        }
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use std::hash::{BuildHasher, Hash};

    use super::*;

    fn hash(key: impl Hash) -> u64 {
        BuildHasherDefault::<WordHasher>::default().hash_one(key)
    }

    #[test]
    fn similar_keys_have_different_hashes() {
        let shapes = (0..1 << 15).map(|bits: usize| [0, 3, 6, 9, 12].map(|shift| bits >> shift & 7));
        assert_eq!(shapes.map(hash).collect::<HashSet<_>>().len(), 1 << 15);
        let zeros = (0..40).map(|len| "\0".repeat(len));
        assert_eq!(zeros.map(hash).collect::<HashSet<_>>().len(), 40);
    }

    #[test]
    fn ids_and_addresses_spread_over_a_table() {
        for step in [1, 64, 4096] {
            let buckets: HashSet<u64> = (0..1024u64).map(|number| hash(number * step) % 1024).collect();
            assert!(buckets.len() > 512, "keys {step} apart fill {} of 1,024 buckets", buckets.len());
        }
    }
}
