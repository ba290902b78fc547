//! Loading, checking, editing, optimising and saving models.
