//! What the programs that speak `profd.v1` share.
