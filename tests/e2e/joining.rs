//! How hosts join and leave a cluster.
