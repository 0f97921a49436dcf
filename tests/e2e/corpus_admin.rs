//! Real sites' qmgr, nodes and MOM files.
