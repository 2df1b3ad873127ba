//! The objects that a heap refers to, but that Julia makes at each start: `nothing`, the small
//! numbers, and the symbols.

use std::cmp::Ordering;

use jlkiln_layout::heap::{
    BOXES, PERMANENT, ROOT_SYMBOL, SMALL_TAG_SHIFT, SYMBOL_HASH_SEED, SYMBOL_TAG, Tags,
};

use crate::block::{Block, WORD};
use crate::{Result, Unexpected};

/// Each object is its offset in the block.
pub struct RuntimeObjects {
    /// `nothing`, and then the boxed numbers.
    pub values: Vec<usize>,
    pub symbols: Vec<usize>,
    /// The children of the root symbol.
    pub top_symbols: [usize; 2],
}

/// A node of Julia's table of symbols, which is a search tree.
struct Node<'a> {
    name: &'a [u8],
    hash: u64,
    /// Their indices. Zero, which is the root's, stands for none.
    children: [usize; 2],
}

impl RuntimeObjects {
    /// `names` are those of the heap's symbols.
    pub fn append(block: &mut Block, names: &[&[u8]], tags: Tags) -> Result<Self> {
        let mut values = vec![append_object(block, tags.nothing, &[0; WORD])];
        for (tag, numbers) in tags.boxes.into_iter().zip(BOXES) {
            values.extend(numbers.map(|number| append_object(block, tag, &number.to_le_bytes())));
        }

        let nodes = search_tree(names)?;
        let mut symbols = Vec::with_capacity(nodes.len());
        for node in &nodes[1..] {
            let fields: [&[u8]; 4] = [&[0; 2 * WORD], &node.hash.to_le_bytes(), node.name, &[0]];
            symbols.push(append_object(block, SYMBOL_TAG, &fields.concat()));
        }
        let symbol_of = |child: usize| child.checked_sub(1).map(|index| symbols[index]);
        for (node, symbol) in nodes[1..].iter().zip(&symbols) {
            for (side, child) in node.children.into_iter().enumerate() {
                if let Some(child) = symbol_of(child) {
                    block.set_pointer(symbol + side * WORD, child);
                }
            }
        }
        let top_symbols = nodes[0].children.map(|child| symbol_of(child).unwrap_or(0));
        Ok(Self { values, symbols, top_symbols })
    }

    pub fn nothing(&self) -> usize {
        self.values[0]
    }
}

fn append_object(block: &mut Block, small_tag: u64, fields: &[u8]) -> usize {
    block.align(WORD);
    block.append(&(small_tag << SMALL_TAG_SHIFT | PERMANENT).to_le_bytes());
    block.append(fields)
}

/// The root symbol, and then the heap's, in their order.
fn search_tree<'a>(names: &[&'a [u8]]) -> Result<Vec<Node<'a>>> {
    let mut nodes = vec![Node::new(ROOT_SYMBOL.to_bytes())];
    for name in names {
        insert(&mut nodes, Node::new(name))?;
    }
    Ok(nodes)
}

fn insert<'a>(nodes: &mut Vec<Node<'a>>, new: Node<'a>) -> Result<()> {
    let index = nodes.len();
    let mut parent = &mut nodes[0];
    loop {
        let by_hash = (new.hash.wrapping_sub(parent.hash) as i64).cmp(&0);
        let side = match by_hash.then_with(|| new.name.cmp(parent.name)) {
            Ordering::Less => 0,
            Ordering::Greater => 1,
            Ordering::Equal => return Err(Unexpected("has a symbol twice")),
        };
        let child = parent.children[side];
        if child == 0 {
            parent.children[side] = index;
            nodes.push(new);
            return Ok(());
        }
        parent = &mut nodes[child];
    }
}

impl<'a> Node<'a> {
    fn new(name: &'a [u8]) -> Self {
        Self { name, hash: symbol_hash(name), children: [0; 2] }
    }
}

/// What `objectid` gives for a symbol.
pub fn symbol_hash(mut name: &[u8]) -> u64 {
    let murmur =
        murmur3::murmur3_x64_128(&mut name, SYMBOL_HASH_SEED).expect("a slice is readable");
    // The rest is Thomas Wang's mixing of 64 bits.
    let mut key = ((murmur >> 64) as u64 ^ (u64::MAX / 3 * 2)).wrapping_neg();
    key = (!key).wrapping_add(key << 21);
    key = (key ^ (key >> 24)).wrapping_mul(265);
    key = (key ^ (key >> 14)).wrapping_mul(21);
    key ^= key >> 28;
    key.wrapping_add(key << 31)
}
