//! Interactive jobs, and following output.
