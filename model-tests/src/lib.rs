//! Property tests over the simulator, loom models and the field hangs.
