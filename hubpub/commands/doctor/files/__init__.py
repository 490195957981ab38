"""Read anyone's data files, and describe their types."""
