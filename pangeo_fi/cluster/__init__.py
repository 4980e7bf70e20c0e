"""The one place that knows where tasks run."""
