"""A member that no launcher has started: its options, its plan and its life. `node start` and `Node` both use it."""
