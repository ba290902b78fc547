//! The processor, its kernels, and where a run's time goes.
