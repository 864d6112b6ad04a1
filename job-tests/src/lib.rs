//! Tests that run real jobs on an installed Keel.
