use std::collections::{HashMap, hash_map::Entry};

use super::{Block, Conflict, Item, Merged, Overridden, Resource, Target, Unplaced};

/// Ends a circle of targets that pass blocks to each other.
const MAX_PASSES: usize = 8;

/// Merges `blocks` with the defaults of [`Merger`].
///
/// # Errors
///
/// If one resource gets two values for a key, or for `hide`, `icon` or `daily_cost`.
pub fn merge(
    targets: impl IntoIterator<Item = Target>,
    blocks: impl IntoIterator<Item = Block>,
) -> Result<Merged, Conflict> {
    Merger::new().merge(targets, blocks)
}

/// How to merge blocks.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Merger {
    later_wins: bool,
}

impl Merger {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Settles a conflict for the later block, so that a template overrides its modules, and
    /// [reports](Merged::overridden) that. By default a conflict is an error.
    pub fn later_wins(mut self, enabled: bool) -> Self {
        self.later_wins = enabled;
        self
    }

    /// Merges `blocks`, given in declaration order, into one for each resource.
    ///
    /// Equal values collapse. An item keeps the place of the first with its key, and is sensitive if any
    /// of them is. If a resource and something else share an address, the resource takes the block.
    ///
    /// # Errors
    ///
    /// If one resource gets two values for a key, or for `hide`, `icon` or `daily_cost`, unless the later wins.
    pub fn merge(
        &self,
        targets: impl IntoIterator<Item = Target>,
        blocks: impl IntoIterator<Item = Block>,
    ) -> Result<Merged, Conflict> {
        let mut known = HashMap::new();
        for target in targets {
            if target.other_kind.is_none() || !known.contains_key(&target.id) {
                known.insert(target.id.clone(), target);
            }
        }
        let mut merged =
            Merged { resources: Vec::new(), positions: HashMap::new(), unplaced: Vec::new(), overridden: Vec::new() };
        let mut drafts: Vec<Draft> = Vec::new();
        for block in blocks {
            let aim = known.get(&block.resource_id);
            let hosts = std::iter::successors(aim, |target| known.get(target.host.as_ref()?));
            let Some(resource) = hosts.take(MAX_PASSES + 1).find(|target| target.other_kind.is_none()) else {
                merged.unplaced.push(Unplaced { block, target_kind: aim.and_then(|target| target.other_kind.clone()) });
                continue;
            };
            let position = *merged.positions.entry(resource.id.clone()).or_insert(drafts.len());
            if position == drafts.len() {
                drafts.push(Draft { address: resource.id.clone(), ..Draft::default() });
            }
            for conflict in drafts[position].add(block) {
                if !self.later_wins {
                    return Err(conflict);
                }
                merged.overridden.push(Overridden(conflict));
            }
        }
        merged.resources = drafts.into_iter().map(|draft| (draft.address, draft.resource)).collect();
        Ok(merged)
    }
}

#[derive(Default)]
struct Draft {
    address: String,
    resource: Resource,
    places: HashMap<String, usize>,
    /// Who first gave each key its present value, and whether the key is an attribute's.
    origins: HashMap<(String, bool), String>,
}

impl Draft {
    /// The block's values replace the earlier ones.
    fn add(&mut self, block: Block) -> Vec<Conflict> {
        let mut given = Vec::new();
        for item in block.items {
            given.push((item.key.clone(), false, self.put(item)));
        }
        let Resource { hide, icon, daily_cost, .. } = &mut self.resource;
        let attributes = [
            ("hide", set(hide, block.hide)),
            ("icon", set(icon, block.icon)),
            ("daily_cost", set(daily_cost, block.daily_cost)),
        ];
        given.extend(attributes.into_iter().filter_map(|(name, differs)| Some((name.to_owned(), true, differs?))));

        let mut conflicts = Vec::new();
        for (key, is_attribute, differs) in given {
            let origin = self.origins.entry((key.clone(), is_attribute)).or_insert_with(|| block.origin.clone());
            if differs {
                let origins = [std::mem::replace(origin, block.origin.clone()), block.origin.clone()];
                conflicts.push(Conflict { resource_id: self.address.clone(), key, is_attribute, origins });
            }
        }
        conflicts
    }

    /// Returns whether it replaces another value.
    fn put(&mut self, item: Item) -> bool {
        match self.places.entry(item.key.clone()) {
            Entry::Vacant(place) => {
                place.insert(self.resource.items.len());
                self.resource.items.push(item);
                false
            }
            Entry::Occupied(place) => {
                let earlier = &mut self.resource.items[*place.get()];
                earlier.sensitive |= item.sensitive;
                std::mem::replace(&mut earlier.value, item.value) != earlier.value
            }
        }
    }
}

/// If a value is `given`, returns whether it replaces another.
fn set<T: PartialEq>(attribute: &mut Option<T>, given: Option<T>) -> Option<bool> {
    let earlier = attribute.replace(given?);
    Some(earlier.is_some() && earlier != *attribute)
}
