"""The data that `recordkit demo` generates."""
