//! What a job may use on a node.
