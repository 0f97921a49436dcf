//! Listings as JSON.
