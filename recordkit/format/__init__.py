"""The bytes on disk: frames, Examples and the manifest. docs/format.md is the reference."""
