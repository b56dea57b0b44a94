//! The profile model, selectors and file formats.
