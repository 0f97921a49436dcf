//! The commands that act on jobs, queues and nodes.
