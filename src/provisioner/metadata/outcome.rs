//! What comes out of a merge.

use std::{collections::HashMap, fmt};

use bytes::Bytes;
use prost::Message;

use super::{Block, Item};
use crate::{protocol::printable, provisioner::wire};

/// The result of a [`merge`](super::merge).
#[derive(Debug, Clone)]
#[must_use]
pub struct Merged {
    pub(super) resources: Vec<(String, Resource)>,
    pub(super) positions: HashMap<String, usize>,
    pub(super) unplaced: Vec<Unplaced>,
    pub(super) overridden: Vec<Overridden>,
}

impl Merged {
    /// One resource's list. It is empty if no block aims at it.
    pub fn items(&self, resource_id: &str) -> &[Item] {
        self.resource(resource_id).map_or(&[], Resource::items)
    }

    /// The resource with that address, if a block aims at it.
    pub fn resource(&self, address: &str) -> Option<&Resource> {
        self.positions.get(address).map(|&position| &self.resources[position].1)
    }

    /// What a [later block has won](super::Merger::later_wins), in the order of the blocks.
    pub fn overridden(&self) -> &[Overridden] {
        &self.overridden
    }

    /// Each resource that has a block, with its list, in the order of their first blocks.
    pub fn resources(&self) -> impl Iterator<Item = (&str, &[Item])> {
        self.resources.iter().map(|(id, resource)| (id.as_str(), resource.items()))
    }

    /// The blocks that no resource shows. Tell the template's author about them.
    pub fn unplaced(&self) -> &[Unplaced] {
        &self.unplaced
    }
}

/// A block that no resource shows. It prints as a warning.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Unplaced {
    pub(super) block: Block,
    pub(super) target_kind: Option<String>,
}

impl Unplaced {
    /// The block.
    pub fn block(&self) -> &Block {
        &self.block
    }

    /// The kind of the [`Target::other`](super::Target::other) that it aims at, or none if its id is unknown.
    pub fn target_kind(&self) -> Option<&str> {
        self.target_kind.as_deref()
    }
}

impl fmt::Display for Unplaced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Block { resource_id, origin, .. } = &self.block;
        let origin = printable(origin);
        match &self.target_kind {
            Some(kind) => write!(f, "the metadata from {origin} aims at {kind} {resource_id:?}, which cannot show it"),
            None => write!(f, "the metadata from {origin} aims at the unknown id {resource_id:?}"),
        }
    }
}

/// One resource got two values for a key. It holds neither of them.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{} {key:?} of resource {resource_id:?} has one value in {} and another in {}", if *is_attribute { "attribute" } else { "metadata" }, printable(&origins[0]), printable(&origins[1]))]
pub struct Conflict {
    pub(super) resource_id: String,
    pub(super) key: String,
    pub(super) is_attribute: bool,
    pub(super) origins: [String; 2],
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

    /// Whether the key is the block's own `hide`, `icon` or `daily_cost`, and not an item's.
    pub fn is_attribute(&self) -> bool {
        self.is_attribute
    }

    /// Where the two values are declared, the earlier one first.
    pub fn origins(&self) -> [&str; 2] {
        [&self.origins[0], &self.origins[1]]
    }
}

/// A conflict that the later block has won. It prints as a warning, and holds neither value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Overridden(pub(super) Conflict);

impl Overridden {
    /// What was overridden, and by whom.
    pub fn conflict(&self) -> &Conflict {
        &self.0
    }
}

impl fmt::Display for Overridden {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; the later one holds", self.0)
    }
}

/// All that the blocks say about one resource.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Resource {
    pub(super) items: Vec<Item>,
    pub(super) hide: Option<bool>,
    pub(super) icon: Option<String>,
    pub(super) daily_cost: Option<i32>,
}

impl Resource {
    /// Its items, in order.
    pub fn items(&self) -> &[Item] {
        &self.items
    }

    /// Whether Coder hides it, if a block says.
    pub fn hide(&self) -> Option<bool> {
        self.hide
    }

    /// Its icon, if a block names one.
    pub fn icon(&self) -> Option<&str> {
        self.icon.as_deref()
    }

    /// Its daily cost, if a block gives one.
    pub fn daily_cost(&self) -> Option<i32> {
        self.daily_cost
    }

    /// The fields `metadata`, `hide`, `icon` and `daily_cost` of Coder's `Resource` message. Append them to
    /// the encoding of its other fields, or merge them into your own generated type.
    pub fn encode(&self) -> Bytes {
        let item = |Item { key, value, sensitive }| wire::Metadata {
            key,
            is_null: value.is_none(),
            value: value.unwrap_or_default(),
            sensitive,
        };
        let Self { items, hide, icon, daily_cost } = self.clone();
        let metadata = items.into_iter().map(item).collect();
        wire::Resource {
            metadata,
            hide: hide.unwrap_or_default(),
            icon: icon.unwrap_or_default(),
            daily_cost: daily_cost.unwrap_or_default(),
        }
        .encode_to_vec()
        .into()
    }
}
