"""Image files to exact pixels, by one set of rules. docs/images.md states them."""
