//! Merges the `coder_metadata` blocks that aim at one resource.
//!
//! A module and a template often both describe the same resource, and Coder takes only one block.
//! A target's id is its Terraform *address*. The value of a block's `resource_id` attribute will not do:
//! it is unknown during a plan, and need not be unique.
//!
//! ```
//! use hashfirst::provisioner::metadata::{Block, Item, Target, merge};
//!
//! let module = Block::new("aws_instance.vm", "module.db")
//!     .item(Item::new("username", "admin"))
//!     .item(Item::new("password", "hunter2").sensitive(true));
//! let template = Block::new("aws_instance.vm", "main.tf")
//!     .item(Item::new("region", "eu-west-1"))
//!     .item(Item::new("instance type", "t3.large"))
//!     .daily_cost(3);
//!
//! let merged = merge([Target::resource("aws_instance.vm")], [module, template])?;
//! let keys: Vec<_> = merged.items("aws_instance.vm").iter().map(Item::key).collect();
//! assert_eq!(keys, ["username", "password", "region", "instance type"]);
//! assert_eq!(merged.resource("aws_instance.vm").unwrap().daily_cost(), Some(3));
//! assert!(merged.unplaced().is_empty());
//! # Ok::<(), hashfirst::provisioner::metadata::Conflict>(())
//! ```

mod block;
mod merger;
mod outcome;

pub use block::{Block, Item, Target};
pub use merger::{Merger, merge};
pub use outcome::{Conflict, Merged, Overridden, Resource, Unplaced};
