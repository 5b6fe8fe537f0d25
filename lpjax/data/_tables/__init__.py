"""Tables. Only this package imports pyarrow, and it is itself imported on first use."""
