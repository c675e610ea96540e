//! This package has only examples, tests and benchmarks. It keeps their dependencies out of the
//! build of `hashfirst`.
