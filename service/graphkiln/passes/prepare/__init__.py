"""The default path, before clustering."""
