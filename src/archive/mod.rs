//! A Terraform module directory to a tarball, and back.
