//! `torsion migrate`, on sites made from the corpus.
