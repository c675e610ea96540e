//! Merges the `coder_metadata` blocks that aim at one resource.
//!
//! A module and a template often both describe the same resource, and Coder takes only one list.
//!
//! ```
//! use hashfirst::provisioner::metadata::{Block, Item, Target, merge};
//!
//! let module = Block::new("vm", "module.db")
//!     .item(Item::new("username", "admin"))
//!     .item(Item::new("password", "hunter2").sensitive(true));
//! let template = Block::new("vm", "main.tf")
//!     .item(Item::new("region", "eu-west-1"))
//!     .item(Item::new("instance type", "t3.large"));
//!
//! let merged = merge([Target::resource("vm")], [module, template])?;
//! let keys: Vec<_> = merged.items("vm").iter().map(Item::key).collect();
//! assert_eq!(keys, ["username", "password", "region", "instance type"]);
//! assert!(merged.unplaced().is_empty());
//! # Ok::<(), hashfirst::provisioner::metadata::Conflict>(())
//! ```

use std::{
    collections::{HashMap, hash_map::Entry},
    fmt,
};

/// One key and its value.
///
/// `Debug` shows no value at all, since another block may mark the same one as sensitive.
#[derive(Clone, PartialEq, Eq)]
#[must_use]
pub struct Item {
    key: String,
    value: Option<String>,
    sensitive: bool,
}

impl Item {
    /// An item that is not sensitive.
    pub fn new(key: impl Into<String>, value: impl Into<String>) -> Self {
        Self { key: key.into(), value: Some(value.into()), sensitive: false }
    }

    /// An item whose value is null, which differs from an empty one.
    pub fn null(key: impl Into<String>) -> Self {
        Self { key: key.into(), value: None, sensitive: false }
    }

    /// Marks the value as one that Coder hides.
    pub fn sensitive(mut self, sensitive: bool) -> Self {
        self.sensitive = sensitive;
        self
    }

    /// Its key.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// Its value, or none if it is null.
    pub fn value(&self) -> Option<&str> {
        self.value.as_deref()
    }

    /// Whether Coder hides the value.
    pub fn is_sensitive(&self) -> bool {
        self.sensitive
    }
}

impl fmt::Debug for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Item").field("key", &self.key).field("sensitive", &self.sensitive).finish_non_exhaustive()
    }
}

/// One `coder_metadata` block.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Block {
    resource_id: String,
    origin: String,
    items: Vec<Item>,
}

impl Block {
    /// An empty block. `origin` says where it is declared, for a person who must fix it.
    pub fn new(resource_id: impl Into<String>, origin: impl Into<String>) -> Self {
        Self { resource_id: resource_id.into(), origin: origin.into(), items: Vec::new() }
    }

    /// Adds an item.
    pub fn item(mut self, item: Item) -> Self {
        self.items.push(item);
        self
    }

    /// What it aims at.
    pub fn resource_id(&self) -> &str {
        &self.resource_id
    }

    /// Where it is declared.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// Its items, in order.
    pub fn items(&self) -> &[Item] {
        &self.items
    }
}

/// Something in the template that a block may aim at.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target {
    id: String,
    other_kind: Option<String>,
}

impl Target {
    /// A resource, which shows metadata.
    pub fn resource(id: impl Into<String>) -> Self {
        Self { id: id.into(), other_kind: None }
    }

    /// Something that cannot show metadata. `kind` says what it is, such as `coder_agent`.
    pub fn other(id: impl Into<String>, kind: impl Into<String>) -> Self {
        Self { id: id.into(), other_kind: Some(kind.into()) }
    }
}

/// Merges `blocks`, given in declaration order, into one list for each resource.
///
/// An item that repeats an earlier one's key and value collapses into it, and makes it sensitive
/// if either is. If a resource and something else share an id, the resource takes the block.
///
/// # Errors
///
/// If one resource gets two values for a key.
pub fn merge(
    targets: impl IntoIterator<Item = Target>,
    blocks: impl IntoIterator<Item = Block>,
) -> Result<Merged, Conflict> {
    let mut kinds = HashMap::new();
    for Target { id, other_kind } in targets {
        if other_kind.is_none() || !kinds.contains_key(&id) {
            kinds.insert(id, other_kind);
        }
    }
    let mut merged = Merged { lists: Vec::new(), positions: HashMap::new(), unplaced: Vec::new() };
    // For each list and key: the item's place in the list, and who declared it first.
    let mut declared: HashMap<(usize, String), (usize, String)> = HashMap::new();
    for block in blocks {
        let kind = kinds.get(&block.resource_id);
        if kind != Some(&None) {
            merged.unplaced.push(Unplaced { block, target_kind: kind.cloned().flatten() });
            continue;
        }
        let Block { resource_id, origin, items } = block;
        let position = *merged.positions.entry(resource_id.clone()).or_insert_with(|| {
            merged.lists.push((resource_id.clone(), Vec::new()));
            merged.lists.len() - 1
        });
        let list = &mut merged.lists[position].1;
        for item in items {
            match declared.entry((position, item.key.clone())) {
                Entry::Vacant(entry) => {
                    entry.insert((list.len(), origin.clone()));
                    list.push(item);
                }
                Entry::Occupied(entry) => {
                    let (place, first_origin) = entry.get();
                    if list[*place].value != item.value {
                        return Err(Conflict { resource_id, key: item.key, origins: [first_origin.clone(), origin] });
                    }
                    list[*place].sensitive |= item.sensitive;
                }
            }
        }
    }
    Ok(merged)
}

/// The result of a [`merge`].
#[derive(Debug, Clone)]
#[must_use]
pub struct Merged {
    lists: Vec<(String, Vec<Item>)>,
    positions: HashMap<String, usize>,
    unplaced: Vec<Unplaced>,
}

impl Merged {
    /// One resource's list. It is empty if no block aims at it.
    pub fn items(&self, resource_id: &str) -> &[Item] {
        self.positions.get(resource_id).map_or(&[], |&position| &self.lists[position].1)
    }

    /// Each resource that has a block, with its list, in the order of their first blocks.
    pub fn resources(&self) -> impl Iterator<Item = (&str, &[Item])> {
        self.lists.iter().map(|(id, items)| (id.as_str(), items.as_slice()))
    }

    /// The blocks that no resource shows. Tell the template's author about them.
    pub fn unplaced(&self) -> &[Unplaced] {
        &self.unplaced
    }
}

/// A block that no resource shows. It prints as a warning.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Unplaced {
    block: Block,
    target_kind: Option<String>,
}

impl Unplaced {
    /// The block.
    pub fn block(&self) -> &Block {
        &self.block
    }

    /// The kind of the [`Target::other`] that it aims at, or none if its id is unknown.
    pub fn target_kind(&self) -> Option<&str> {
        self.target_kind.as_deref()
    }
}

impl fmt::Display for Unplaced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Block { resource_id, origin, .. } = &self.block;
        match &self.target_kind {
            Some(kind) => write!(f, "the metadata from {origin} aims at {kind} {resource_id:?}, which cannot show it"),
            None => write!(f, "the metadata from {origin} aims at the unknown id {resource_id:?}"),
        }
    }
}

/// One resource got two values for a key. It holds neither of them.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("metadata {key:?} of resource {resource_id:?} has one value in {} and another in {}", origins[0], origins[1])]
pub struct Conflict {
    resource_id: String,
    key: String,
    origins: [String; 2],
}

impl Conflict {
    /// The resource.
    pub fn resource_id(&self) -> &str {
        &self.resource_id
    }

    /// The key.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// Where the two values are declared, the earlier one first.
    pub fn origins(&self) -> [&str; 2] {
        [&self.origins[0], &self.origins[1]]
    }
}
