//! Symbolic shapes, input limits and forecasts.
