//! Coder's provisioner protocol.
